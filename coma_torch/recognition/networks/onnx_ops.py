"""ONNX's operators in torch, as far as face and image networks use them.

Each takes the node's inputs in order, and its attributes by name. Integer tensors, which hold shapes, stay on the host.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

Integers = Sequence[int] | Tensor

_DTYPES = {1: torch.float32, 2: torch.uint8, 6: torch.int32, 7: torch.int64, 9: torch.bool, 10: torch.float16}


def _ints(values: Integers) -> list[int]:
    return values.reshape(-1).tolist() if isinstance(values, Tensor) else list(values)


def _explicit_pads(x: Tensor, kernel: Sequence[int], strides: Sequence[int], auto_pad: bytes) -> list[int]:
    """TensorFlow's "same" padding as (top, left, bottom, right)."""
    sides = zip(x.shape[2:], kernel, strides, strict=True)
    totals = [max(0, (math.ceil(side / stride) - 1) * stride + length - side) for side, length, stride in sides]
    less = [total // 2 for total in totals]
    more = [total - total // 2 for total in totals]
    return less + more if auto_pad == b"SAME_UPPER" else more + less


def _padded(
    x: Tensor, kernel: Sequence[int], strides: Sequence[int], pads: Sequence[int], auto_pad: bytes, fill: float
) -> tuple[Tensor, tuple[int, int]]:
    """The input, and the padding that torch's own operator can add to it, which is the same on opposite sides."""
    top, left, bottom, right = _explicit_pads(x, kernel, strides, auto_pad) if b"SAME" in auto_pad else pads
    if (top, left) == (bottom, right):
        return x, (top, left)
    return F.pad(x, (left, right, top, bottom), value=fill), (0, 0)


def _conv(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    strides: Sequence[int] = (1, 1),
    pads: Sequence[int] = (0, 0, 0, 0),
    dilations: Sequence[int] = (1, 1),
    group: int = 1,
    auto_pad: bytes = b"",
    **_: Any,
) -> Tensor:
    x, padding = _padded(x, weight.shape[2:], strides, pads, auto_pad, 0)
    return F.conv2d(x, weight, bias, tuple(strides), padding, tuple(dilations), group)


def _max_pool(
    x: Tensor,
    *,
    kernel_shape: Sequence[int],
    strides: Sequence[int] = (1, 1),
    pads: Sequence[int] = (0, 0, 0, 0),
    ceil_mode: int = 0,
    auto_pad: bytes = b"",
    **_: Any,
) -> Tensor:
    x, padding = _padded(x, kernel_shape, strides, pads, auto_pad, -math.inf)
    return F.max_pool2d(x, tuple(kernel_shape), tuple(strides), padding, ceil_mode=bool(ceil_mode))


def _average_pool(
    x: Tensor,
    *,
    kernel_shape: Sequence[int],
    strides: Sequence[int] = (1, 1),
    pads: Sequence[int] = (0, 0, 0, 0),
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    auto_pad: bytes = b"",
    **_: Any,
) -> Tensor:
    x, padding = _padded(x, kernel_shape, strides, pads, auto_pad, 0)
    return F.avg_pool2d(x, tuple(kernel_shape), tuple(strides), padding, bool(ceil_mode), bool(count_include_pad))


def _batch_norm(
    x: Tensor, scale: Tensor, bias: Tensor, mean: Tensor, variance: Tensor, *, epsilon: float = 1e-5, **_: Any
) -> Tensor:
    return F.batch_norm(x, mean.detach(), variance.detach(), scale, bias, eps=epsilon)


def _layer_norm(
    x: Tensor, scale: Tensor, bias: Tensor | None = None, *, axis: int = -1, epsilon: float = 1e-5, **_: Any
) -> Tensor:
    return F.layer_norm(x, x.shape[axis:], scale, bias, epsilon)


def _prelu(x: Tensor, slope: Tensor) -> Tensor:
    along_channels = slope.ndim >= x.ndim - 1 and slope.numel() == slope.shape[1 - x.ndim]
    if along_channels or slope.numel() == 1:
        return F.prelu(x, slope.reshape(-1).to(x.dtype))
    return torch.where(x > 0, x, x * slope)


def _gemm(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    alpha: float = 1,
    beta: float = 1,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    product = F.linear(x.T if transA else x, weight if transB else weight.T) * alpha
    return product if bias is None else product + beta * bias


def _reshape(x: Tensor, shape: Integers, allowzero: int = 0, written_batch: int | None = None) -> Tensor:
    sizes = _ints(shape)
    if not allowzero:
        sizes = [size or x.shape[axis] for axis, size in enumerate(sizes)]
    names_the_batch = sizes[:1] == [written_batch] and x.ndim > 0 and x.is_floating_point()
    if names_the_batch and (-1 in sizes or math.prod(sizes) != x.numel()):
        sizes[0] = x.shape[0]
    return x.reshape(sizes)


def _unsqueeze(x: Tensor, axes: Integers) -> Tensor:
    rank = x.ndim + len(_ints(axes))
    for axis in sorted(axis % rank for axis in _ints(axes)):
        x = x.unsqueeze(axis)
    return x


def _slice(x: Tensor, starts: Integers, ends: Integers, axes: Integers | None = None, steps: Integers = ()) -> Tensor:
    starts = _ints(starts)
    axes = range(len(starts)) if axes is None else _ints(axes)
    index = [slice(None)] * x.ndim
    for axis, start, end, step in zip(axes, starts, _ints(ends), _ints(steps) or [1] * len(starts), strict=True):
        index[axis] = slice(start, end, step)
    return x[tuple(index)]


def _gather(x: Tensor, indices: Tensor, axis: int = 0) -> Tensor:
    index: list[Any] = [slice(None)] * x.ndim
    index[axis] = indices
    return x[tuple(index)]


def _pad(x: Tensor, pads: Integers, value: Tensor | float | None = None, mode: bytes = b"constant") -> Tensor:
    if mode != b"constant":
        raise NotImplementedError(f"Pad in the mode {mode.decode()}")
    amounts = _ints(pads)
    by_axis = list(zip(amounts[: x.ndim], amounts[x.ndim :], strict=True))
    return F.pad(x, [amount for pair in reversed(by_axis) for amount in pair], value=float(value or 0))


def _reduction(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def reduce(x: Tensor, axes: Integers | None = None, keepdims: int = 1, **_: Any) -> Tensor:
        return function(x, dim=list(range(x.ndim)) if axes is None else _ints(axes), keepdim=bool(keepdims))

    return reduce


def _divide(x: Tensor, y: Tensor) -> Tensor:
    return x / y if x.is_floating_point() else torch.div(x, y, rounding_mode="trunc")


TAKE_SIZES = ("Expand", "Pad", "ReduceL2", "ReduceMean", "ReduceSum", "Reshape", "Slice", "Squeeze", "Unsqueeze")
"""The operators whose integer inputs after the first are sizes or axes, and may be lists."""

OPERATORS: dict[str, Callable[..., Tensor]] = {
    "Add": torch.add,
    "AveragePool": _average_pool,
    "BatchNormalization": _batch_norm,
    "Cast": lambda x, to, **_: x.to(_DTYPES[to]),
    "Clip": lambda x, min=None, max=None: x.clamp(min, max),
    "Concat": lambda *parts, axis: torch.cat(parts, axis),
    "Conv": _conv,
    "Div": _divide,
    "Dropout": lambda x, *_, **__: x,
    "Erf": torch.erf,
    "Expand": lambda x, shape: x.expand(torch.broadcast_shapes(x.shape, _ints(shape))),
    "Flatten": lambda x, axis=1: x.reshape(math.prod(x.shape[:axis]), -1),
    "Gather": _gather,
    "Gelu": lambda x, approximate=b"none": F.gelu(x, approximate=approximate.decode()),
    "Gemm": _gemm,
    "GlobalAveragePool": lambda x: x.mean((2, 3), keepdim=True),
    "HardSigmoid": lambda x, alpha=0.2, beta=0.5: (alpha * x + beta).clamp(0, 1),
    "HardSwish": F.hardswish,
    "Identity": lambda x: x,
    "LayerNormalization": _layer_norm,
    "LeakyRelu": lambda x, alpha=0.01: F.leaky_relu(x, alpha),
    "LpNormalization": lambda x, axis=-1, p=2: F.normalize(x, p, axis),
    "MatMul": torch.matmul,
    "Max": torch.maximum,
    "MaxPool": _max_pool,
    "Min": torch.minimum,
    "Mul": torch.mul,
    "Neg": torch.neg,
    "PRelu": _prelu,
    "Pad": _pad,
    "Pow": torch.pow,
    "Reciprocal": torch.reciprocal,
    "ReduceL2": _reduction(torch.linalg.vector_norm),
    "ReduceMean": _reduction(torch.mean),
    "ReduceSum": _reduction(torch.sum),
    "Relu": F.relu,
    "Reshape": _reshape,
    "Shape": lambda x, start=0, end=None: torch.tensor(x.shape[start:end], dtype=torch.long),
    "Sigmoid": torch.sigmoid,
    "Slice": _slice,
    "Softmax": lambda x, axis=-1: x.softmax(axis),
    "Sqrt": torch.sqrt,
    "Squeeze": lambda x, axes=None: x.squeeze() if axes is None else x.squeeze(_ints(axes)),
    "Sub": torch.sub,
    "Tanh": torch.tanh,
    "Transpose": lambda x, perm: x.permute(perm),
    "Unsqueeze": _unsqueeze,
}
