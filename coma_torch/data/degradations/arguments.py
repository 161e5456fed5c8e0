"""The checks of arguments that the degradations share. None reads a value back from a device, except for marks."""

import torch
from torch import Tensor

from coma_torch.geometry.frames import eye_distance
from coma_torch.geometry.pixels import as_float
from coma_torch.runtime.devices import upload
from coma_torch.runtime.errors import InputError, require
from coma_torch.runtime.rng import Rng


def float_batch(images: Tensor) -> Tensor:
    """An (N, 1 or 3, H, W) batch as float32 in 0..1. One that is so already is not copied."""
    expected = "images must be a tensor of the shape (N, 1, H, W) or (N, 3, H, W)"
    require(isinstance(images, Tensor), f"{expected}, not a {type(images).__name__}.")
    is_batch = images.ndim == 4 and images.shape[1] in (1, 3)
    require(is_batch, f"{expected}, not {tuple(images.shape)}.")
    require(images.numel(), f"images has the shape {tuple(images.shape)}, and so no pixels.")
    is_readable = images.dtype == torch.uint8 or images.is_floating_point()
    require(is_readable, f"images has the type {images.dtype}. Give uint8, or floats in 0..1.")
    return as_float(images, channels=images.shape[1])


def require_marks(marks: Tensor) -> None:
    """Refuse what is not (N, K, 2) marks that start with two eyes."""
    expected = "marks must be a tensor of the shape (N, K, 2) that starts with the two eyes"
    require(isinstance(marks, Tensor), f"{expected}, not a {type(marks).__name__}.")
    has_eyes = marks.ndim == 3 and marks.shape[1] >= 2 and marks.shape[2] == 2
    require(has_eyes, f"{expected}, not {tuple(marks.shape)}.")


def host_marks(marks: Tensor, images: Tensor) -> Tensor:
    """(N, K, 2) float32 marks on the CPU: one face for each image, with two different eyes."""
    require_marks(marks)
    require(len(marks) == len(images), f"There are {len(images)} images, but marks for {len(marks)}.")
    marks = marks.detach().float().cpu()
    distance = eye_distance(marks[:, :2])
    unusable = ~distance.isfinite() | (distance == 0)
    if unusable.any():
        row = int(unusable.nonzero()[0])
        raise InputError(f"Image {row}: the eyes are {marks[row, :2].tolist()}. Give two different, finite points.")
    return marks


def require_rng(rng: Rng, images: Tensor | None = None) -> None:
    """Refuse what is no `Rng`, and one that draws on another kind of device than the images are on."""
    require(isinstance(rng, Rng), f"rng is {rng!r}. Give coma.degradations.Rng(seed).")
    if images is not None and rng.device.type != images.device.type:
        raise InputError(
            f"The images are on {images.device}, and rng draws on {rng.device}. Give Rng(seed, images.device)."
        )


def per_image(values: Tensor | float, name: str, images: Tensor, limits: tuple[float, float] | None = None) -> Tensor:
    """(N,) float32 on the images' device, from one number for all or one for each.

    Values outside the limits are refused if they are on the CPU. On a device they are clamped, which needs no wait.
    """
    expected = f"{name} must be one number, or one for each of the {len(images)} images"
    try:
        numbers = torch.as_tensor(values, dtype=torch.float32)
    except (TypeError, ValueError):
        raise InputError(f"{expected}, not {values!r}.") from None
    require(numbers.shape in ((), (len(images),)), f"{expected}, not of the shape {tuple(numbers.shape)}.")
    if numbers.is_cpu:
        require(numbers.isfinite().all(), f"{name} must be finite.")
    if limits:
        numbers = _within(numbers, name, *limits)
    return upload(numbers, images.device).expand(len(images))


def _within(numbers: Tensor, name: str, low: float, high: float) -> Tensor:
    if not numbers.is_cpu:
        return numbers.clamp(low, high)
    outside = numbers[(numbers < low) | (numbers > high)]
    if len(outside):
        raise InputError(f"{name} is {outside[0]:g}. It must lie from {low:g} to {high:g}.")
    return numbers
