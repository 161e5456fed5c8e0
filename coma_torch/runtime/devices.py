"""Devices, transfers and precision."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import torch
from torch import Tensor

from coma_torch.runtime.errors import InputError


def choose_device(name: str | None) -> torch.device:
    """The named device, checked; by default CUDA if there is one."""
    if name in (None, "auto"):
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    try:
        return torch.zeros(1, device=name).device
    except (RuntimeError, AssertionError, ImportError) as error:
        raise InputError(f"The device {name!r} cannot be used: {str(error).splitlines()[0]}") from None


def upload(values: Any, device: torch.device, dtype: torch.dtype | None = None) -> Tensor:
    """A tensor, an array or numbers on the device. Unlike `to` and `new_tensor`, this does not wait for a GPU."""
    tensor = torch.as_tensor(values, dtype=dtype)
    if device.type in ("cpu", "mps") or not tensor.is_cpu:  # MPS may read the source after it is freed
        return tensor.to(device)
    if is_cuda(device) and not tensor.is_pinned():
        tensor = torch.empty_like(tensor, pin_memory=True).copy_(tensor)
    return tensor.to(device, non_blocking=True)


def is_cuda(device: torch.device) -> bool:
    """Whether it is a CUDA device that exists."""
    return device.type == "cuda" and torch.cuda.is_available()


def upload_like(like: Tensor, values: Any) -> Tensor:
    """`upload` to the device and the dtype of `like`."""
    return upload(values, like.device, like.dtype)


def download(*tensors: Tensor) -> list[Tensor]:
    """Tensors of one device on the host, for one wait."""
    if tensors[0].is_cpu:
        return list(tensors)
    as_bytes = [_bytes_of(tensor) for tensor in tensors]
    pieces = torch.cat(as_bytes).cpu().split([len(part) for part in as_bytes])
    # Each piece is copied, since it may not start at a multiple of its type's size.
    return [piece.clone().view(like.dtype).view(like.shape) for piece, like in zip(pieces, tensors, strict=True)]


def _bytes_of(tensor: Tensor) -> Tensor:
    dense = tensor.new_empty(tensor.numel()).copy_(tensor.reshape(-1))
    return dense.view(torch.uint8)


def full_precision(device: torch.device) -> AbstractContextManager[object]:
    """Switch autocast and TF32 off: geometry and scores are decided in float32."""
    if device.type == "cuda":
        return _without_tf32(_without_autocast(device))
    return _without_autocast(device)


@contextmanager
def _without_tf32(inner: AbstractContextManager[object]) -> Iterator[None]:
    """TF32 keeps 10 bits of each factor. It is cuDNN's default, and many programs switch it on for products too."""
    backends: list[Any] = [torch.backends.cuda.matmul, torch.backends.cudnn.conv]  # type: ignore[attr-defined]
    earlier = [backend.fp32_precision for backend in backends]
    changed = [backend for backend, precision in zip(backends, earlier, strict=True) if precision == "tf32"]
    for backend in changed:
        backend.fp32_precision = "ieee"
    try:
        with inner:
            yield
    finally:
        for backend in changed:
            backend.fp32_precision = "tf32"


def _without_autocast(device: torch.device) -> AbstractContextManager[object]:
    if torch.amp.is_autocast_available(device.type) and torch.is_autocast_enabled(device.type):
        return torch.autocast(device.type, enabled=False)
    return nullcontext()


def has_fast_bfloat16(device: torch.device) -> bool:
    """Whether the hardware computes in bfloat16. Elsewhere torch emulates it, more slowly than float32."""
    if device.type == "cuda":
        return torch.cuda.is_available() and torch.cuda.is_bf16_supported(including_emulation=False)
    capabilities = torch.cpu.get_capabilities()
    return device.type == "cpu" and bool(capabilities.get("avx512_bf16") or capabilities.get("amx_bf16"))


def mixed_precision(device: torch.device) -> AbstractContextManager[object]:
    """Autocast to bfloat16, on hardware that gains by it."""
    if has_fast_bfloat16(device):
        return torch.autocast(device.type, torch.bfloat16)
    return nullcontext()


def float64_device(device: torch.device) -> torch.device:
    """Where float64 sums and solves run: Apple's MPS has no float64."""
    return torch.device("cpu") if device.type == "mps" else device
