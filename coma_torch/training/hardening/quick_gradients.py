"""Faster gradients on the CPU for the two layers of face networks whose own are not vectorised.

With torch's, PReLU took 40 ms of SFace's 90 a crop, and its four strided depthwise convolutions 17. Both are frozen,
so only the gradient of their input is needed.
"""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode

from coma_torch.training.hardening.calls import CONVOLUTIONS, PRELUS, LayerCall


class QuickGradients(TorchFunctionMode):
    """Inside, those layers give the same outputs and gradients, in less time."""

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func in PRELUS and not kwargs and _is_frozen_on_cpu(*args):
            return _FrozenPrelu.apply(*args)
        if func in CONVOLUTIONS:
            call = LayerCall(*args, **kwargs)
            if _is_frozen_on_cpu(call.input, call.weight, call.bias) and _is_halving_depthwise(call):
                return _HalvingDepthwise.apply(call.input, call.weight, call.bias)
        return func(*args, **kwargs)


def _is_frozen_on_cpu(inputs: Tensor, *weights: Tensor | None) -> bool:
    is_trained = any(weight is not None and weight.requires_grad for weight in weights)
    return inputs.is_cpu and inputs.ndim == 4 and inputs.requires_grad and not is_trained


def _is_halving_depthwise(call: LayerCall) -> bool:
    """Whether it has one 3x3 filter for each channel, a stride of 2 and a padding of 1."""
    channels = call.input.shape[1]
    is_depthwise = call.groups == channels and call.weight.shape == (channels, 1, 3, 3)
    return is_depthwise and _both(call.stride, 2) and _both(call.padding, 1) and _both(call.dilation, 1)


def _both(sizes: Any, size: int) -> bool:
    return sizes in (size, (size, size), [size, size])


class _FrozenPrelu(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, inputs: Tensor, slopes: Tensor) -> Tensor:
        slopes = slopes.to(inputs.dtype)
        context.save_for_backward(inputs, slopes)
        return F.prelu(inputs, slopes)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        inputs, slopes = context.saved_tensors
        through_relu = torch.ops.aten.threshold_backward(gradient, inputs, 0)
        return through_relu.lerp_(gradient, slopes.view(-1, 1, 1)), None


class _HalvingDepthwise(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, inputs: Tensor, filters: Tensor, bias: Tensor | None) -> Tensor:
        context.save_for_backward(filters)
        context.input_shape = inputs.shape
        return F.conv2d(inputs, filters, bias, stride=2, padding=1, groups=len(filters))

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        """The transposed convolution, as a plain one with turned filters on the gradient with zeros in its gaps."""
        (filters,) = context.saved_tensors
        spread = torch.empty(context.input_shape, dtype=gradient.dtype, memory_format=torch.channels_last).zero_()
        spread[..., ::2, ::2] = gradient
        return F.conv2d(spread, filters.flip(2, 3).to(gradient.dtype), padding=1, groups=len(filters)), None, None
