"""Images from files, arrays and tensors, as (C, H, W) tensors with C of 1 or 3."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from coma_torch.data.pixels.bit_depth import OVERSHOOT, unit_range
from coma_torch.data.pixels.decode import from_pillow, read_pixels
from coma_torch.geometry.warp import Images
from coma_torch.runtime.errors import InputError, require
from coma_torch.runtime.files import PathLike

__all__ = ["ImageLike", "ImagesLike", "as_images", "read_pixels"]

type ImageLike = Tensor | np.ndarray | Image.Image | PathLike
"""One image: a (C, H, W) tensor, an (H, W, C) RGB array, (H, W) of either, a Pillow image or a path."""

type ImagesLike = ImageLike | Iterable[ImageLike]
"""One image, a batch in a tensor or an array, or any collection of images."""

_MOST_CHANNELS = 4
_MASK_EXTREMES = 0.9  # the least share of a mask that is wholly clear or opaque; a round number
_WITH_ALPHA = (2, 4)
_LAYOUTS = "Tensors are (C, H, W) and arrays are (H, W, C), with 1 to 4 channels; either may be (H, W)."


def as_images(images: ImagesLike, *, differentiable: bool = False) -> Images:
    """One image or several: an (N, C, H, W) tensor as it is, or else a list of (C, H, W) tensors.

    Args:
        images: Pixels are integers of any depth, or floats in 0..1.
        differentiable: Whether float tensors stay attached to their graph.
    """
    tensors = _as_tensors(images)
    if differentiable:
        return tensors
    if isinstance(tensors, Tensor):
        return _detached(tensors)
    return [_detached(tensor) for tensor in tensors]


def _detached(pixels: Tensor) -> Tensor:
    return pixels.detach() if pixels.requires_grad else pixels


def _as_tensors(images: Any) -> Images:
    if _is_one_image(images):
        return [_as_tensor(images)]
    is_batch = isinstance(images, Tensor) and images.ndim == 4 and images.shape[1] in (1, 3)
    if is_batch and (images.dtype == torch.uint8 or images.is_floating_point()):
        return _checked_floats(images, "The batch of images")
    return [_as_tensor(image, f"Image {i}") for i, image in enumerate(images)]


def _is_one_image(images: Any) -> bool:
    """False for what holds images. What is neither counts as one, for `_as_tensor` to refuse."""
    if isinstance(images, np.ndarray) and images.dtype.kind in "OU":
        return images.ndim == 0
    if not isinstance(images, np.ndarray | Tensor):
        return isinstance(images, str | bytes | Mapping) or not isinstance(images, Iterable)
    if images.ndim != 3:
        return images.ndim != 4
    if images.shape[2] <= _MOST_CHANNELS:
        return True
    if isinstance(images, Tensor):
        return len(images) == 3 or (len(images) in _WITH_ALPHA and _is_alpha(images[-1]))
    require(
        len(images) != 3,
        f"An array of the shape {images.shape} may be three grey images, or one with its channels first. "
        "Give list(array) for three, or array.transpose(1, 2, 0) for one.",
    )
    return False


def _is_alpha(plane: Tensor) -> bool:
    """Most of a mask is wholly clear or wholly opaque, and most of a grey photo is neither."""
    levels = plane.detach().float()
    if not levels.numel():
        return False
    extreme = (levels == 0) | (levels == levels.max())
    return bool(extreme.float().mean() > _MASK_EXTREMES)


def _as_tensor(image: object, label: str = "The image") -> Tensor:
    """A (C, H, W) tensor, an (H, W, C) RGB array, (H, W) of either, a Pillow image or the path of an image file.

    Pixels are not copied unless they have an alpha channel or more than 8 bits, which are read as in a file.
    """
    if isinstance(image, str | os.PathLike):
        path = Path(image).expanduser()
        require(not path.is_dir(), f"{path} is a folder. Give its images, as with load_faces(folder).images().")
        return torch.from_numpy(read_pixels(path))
    if isinstance(image, Image.Image):
        require(image.width and image.height, f"{label} has no pixels.")
        return torch.from_numpy(from_pillow(image, label))
    if isinstance(image, np.ndarray):
        tensor = _from_array(image, label)
    elif isinstance(image, Tensor):
        tensor = image[None] if image.ndim == 2 else image
    else:
        raise InputError(f"{label} is a {type(image).__name__}, not a tensor, an array, a Pillow image or a path.")
    if tensor.ndim != 3 or len(tensor) > _MOST_CHANNELS or not tensor.numel():
        raise InputError(f"{label} has the shape {tuple(image.shape)}. {_LAYOUTS}")
    if tensor.dtype == torch.bool or tensor.is_complex():
        raise InputError(f"{label} has the type {tensor.dtype}. Give integers, or floats in 0..1.")
    if len(tensor) in _WITH_ALPHA:
        colour = _scaled(tensor[:-1], label)
        alpha = _scaled(tensor[-1:], label)
        return _on_white(colour, alpha)
    return _scaled(tensor, label)


def _from_array(array: np.ndarray, label: str) -> Tensor:
    if array.dtype.kind not in "uif":  # `require` would build its message for every image, at a tenth of `net`'s time
        raise InputError(f"{label} has the type {array.dtype}. Give integers, or floats in 0..1.")
    if array.ndim not in (2, 3):
        raise InputError(f"{label} has the shape {array.shape}. {_LAYOUTS}")
    if not (array.flags.writeable and array.dtype.isnative and array.flags.c_contiguous):
        array = array.astype(array.dtype.newbyteorder("="), order="C")
    return torch.from_numpy(array.transpose(2, 0, 1) if array.ndim == 3 else array[None])


def _scaled(pixels: Tensor, label: str) -> Tensor:
    """uint8, or floats in 0..1."""
    if pixels.dtype == torch.uint8 or pixels.is_floating_point():
        return _checked_floats(pixels, label)
    return torch.from_numpy(unit_range(pixels.numpy(force=True), label)).to(pixels.device)


def _checked_floats(pixels: Tensor, label: str) -> Tensor:
    if pixels.dtype == torch.uint8 or not pixels.numel():
        return pixels
    low, high = torch.stack(pixels.detach().aminmax()).tolist()
    within = low >= -OVERSHOOT and high <= 1 + OVERSHOOT  # NaN fails both comparisons
    require(within, f"{label} has values from {low:g} to {high:g}. Floats must lie in 0..1.")
    return pixels


def _on_white(colour: Tensor, alpha: Tensor) -> Tensor:
    """As for a file: transparent pixels are white, and an alpha of all zeros is padding."""
    white = 255 if colour.dtype == torch.uint8 else 1
    if not alpha.any() or (alpha == white).all():
        return colour
    shown = white - (white - colour) * (alpha / white)
    return shown.round().byte() if colour.dtype == torch.uint8 else shown
