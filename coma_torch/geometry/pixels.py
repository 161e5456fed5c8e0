"""Sampling, blurring and shrinking batches of images."""

import torch
import torch.nn.functional as F
from kornia.geometry.transform import remap
from torch import Tensor

BLUR_RADIUS = 3
"""In pixels. It holds 2.6 sigmas of the widest Gaussian by which a warp anti-aliases."""

# Each colour's share of the luma, by ITU-R BT.601.
_RED = 0.299
_GREEN = 0.587
_BLUE = 0.114

_LEAST_SIGMA_PX = 0.01  # in place of zero; its kernel is an impulse
_MOST_INT16_ROWS = 128  # 128 * 255 is below 2**15


def as_float(images: Tensor, channels: int) -> Tensor:
    """(..., 1 or 3, H, W) uint8 or float images as float32 in 0..1, with that many channels."""
    is_uint8 = images.dtype == torch.uint8
    scale = 1 / 255 if is_uint8 else 1.0
    images = images.float()
    if images.shape[-3] == 3 and channels == 1:
        # kornia's rgb_to_grayscale took 1.4 to 1.75 times as long.
        red, green, blue = images.split(1, -3)
        grey = red * (_RED * scale)
        grey.add_(green, alpha=_GREEN * scale)
        return grey.add_(blue, alpha=_BLUE * scale)
    if is_uint8:
        images.mul_(scale)  # `float` made a copy
    return images.expand(*images.shape[:-3], channels, -1, -1)


def sample(images: Tensor, image_from_crop: Tensor, x: Tensor, y: Tensor) -> Tensor:
    """Bilinear samples of (N, C, H, W) images, whose border repeats. This defines every warp.

    Args:
        image_from_crop: (N, ..., 2, 3), with as many middle dimensions as `x` and `y` have.
        x, y: Crop coordinates. They broadcast with the middle dimensions to (A, B).

    Returns:
        (N, C, A, B).
    """
    height, width = images.shape[2:]
    x_row, y_row = image_from_crop.unbind(-2)
    map_x = _normalised_coordinate(x_row, x, y, width)
    map_y = _normalised_coordinate(y_row, x, y, height)
    return remap(images, map_x, map_y, padding_mode="border", align_corners=False, normalized_coordinates=True)


def _normalised_coordinate(matrix_row: Tensor, x: Tensor, y: Tensor, side: int) -> Tensor:
    """u = matrix_row . (x, y, 1), as (2u + 1) / side - 1, which is -1 and 1 at the image's outer edges."""
    per_x, per_y, shift = (matrix_row * (2 / side)).unbind(-1)
    origin = shift + (1 / side - 1)
    row_starts = torch.addcmul(origin, per_y, y)
    return torch.addcmul(row_starts, per_x, x)


def gaussian_blur(images: Tensor, sigma_px: Tensor, radius: int = BLUR_RADIUS) -> Tensor:
    """Blur (N, C, H, W) images, each by its own (N,) sigma. The border repeats."""
    # On the CPU, kornia's gaussian_blur2d took 1.15 to 1.6 times as long on batches, and 4.8 on one small image.
    # Its filter2d alone, with these kernels, made whole warps up to 1.3 times as slow.
    taps = torch.arange(-radius, radius + 1, device=images.device)
    distances = taps / sigma_px.clamp(min=_LEAST_SIGMA_PX)[:, None]
    kernels = torch.softmax(-0.5 * distances**2, 1)
    kernels = kernels.repeat_interleave(images.shape[1], 0)[:, None]

    planes = images.flatten(0, 1)[None]  # one image of N C channels, each with a kernel of its own
    planes = F.pad(planes, [radius] * 4, mode="replicate")
    planes = F.conv2d(planes, kernels[..., :, None], groups=len(kernels))
    planes = F.conv2d(planes, kernels[..., None, :], groups=len(kernels))
    return planes.reshape(images.shape)


def block_means(images: Tensor, factor: int, channels: int, stride: int = 1) -> Tensor:
    """`as_float` of (N, C, H, W) images shrunk by a whole factor. A remainder at the right and bottom is dropped.

    Whole rows are added first, and in 16 bits where they fit. `avg_pool2d` takes several times as long on the CPU.

    Args:
        stride: The images hold only one in so many of their rows. It divides the factor.
    """
    if factor == 1:
        return as_float(images, channels)
    block_rows = factor // stride
    height = images.shape[2] // block_rows * block_rows
    width = images.shape[3] // factor * factor
    images = images[:, :, :height, :width]

    is_uint8 = images.dtype == torch.uint8
    fits_int16 = is_uint8 and block_rows <= _MOST_INT16_ROWS
    row_sums = images[:, :, ::block_rows].to(torch.int16 if fits_int16 else torch.float32, copy=True)
    for row in range(1, block_rows):
        row_sums += images[:, :, row::block_rows]
    row_sums = as_float(row_sums, channels)  # no longer uint8, so not scaled

    block_sums = row_sums[..., ::factor] + row_sums[..., 1::factor]
    for column in range(2, factor):
        block_sums += row_sums[..., column::factor]
    scale = 1 / 255 if is_uint8 else 1
    return block_sums.mul_(scale / (factor * block_rows))
