"""Colour images as grey bytes, for work that reads an image many times and never needs its colour."""

from typing import Any

import kornia_rs
import torch
from torch import Tensor

from coma_torch.geometry.warp import Images

# ITU-R BT.601 in the 14 bits of kornia-rs and OpenCV. Sums of bytes by these are exact in float32.
_RED = 4899 / 2**14
_GREEN = 9617 / 2**14
_BLUE = 1868 / 2**14


def grey_images(images: Images) -> Images:
    """The uint8 colour images as uint8 grey, which is the same in every memory layout and on every device."""
    if isinstance(images, Tensor) and not images.is_cpu:
        return _grey(images)
    return [_grey(image) for image in images]


def _grey(pixels: Tensor) -> Tensor:
    """Of (..., C, H, W)."""
    if pixels.dtype != torch.uint8 or pixels.shape[-3] == 1:
        return pixels
    interleaved = pixels.movedim(-3, -1)
    if pixels.is_cpu and interleaved.is_contiguous():  # as files decode. Torch takes ten times as long on these
        operations: Any = kornia_rs.imgproc
        return torch.from_numpy(operations.gray_from_rgb(interleaved.numpy())).view(1, *pixels.shape[1:])
    red, green, blue = pixels.split(1, -3)
    grey = red * _RED
    grey.add_(green, alpha=_GREEN)
    grey.add_(blue, alpha=_BLUE)
    return grey.add_(0.5).byte()
