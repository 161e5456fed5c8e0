"""Sampling, blurring and shrinking batches of images."""

import torch
import torch.nn.functional as F
from kornia.geometry.transform import remap
from torch import Tensor

BLUR_RADIUS = 3
_LUMA = (0.299, 0.587, 0.114)


def as_float(images: Tensor, channels: int) -> Tensor:
    """(..., 1 or 3, H, W) uint8 or float images as float32 in 0..1, with that many channels."""
    scale = 1 / 255 if images.dtype == torch.uint8 else 1.0
    if images.shape[-3] == 3 and channels == 1:
        red, green, blue = images.float().split(1, -3)
        return (red * (_LUMA[0] * scale)).add_(green, alpha=_LUMA[1] * scale).add_(blue, alpha=_LUMA[2] * scale)
    images = images.float().mul_(scale) if images.dtype == torch.uint8 else images.float()
    return images.expand(*images.shape[:-3], channels, -1, -1)


def sample(images: Tensor, image_from_crop: Tensor, x: Tensor, y: Tensor) -> Tensor:
    """Bilinear samples of (N, C, H, W) images, whose border repeats. This defines every warp.

    Args:
        image_from_crop: (N, ..., 2, 3), with as many middle dimensions as `x` and `y` have.
        x, y: Crop coordinates. They broadcast with the middle dimensions to (A, B).

    Returns:
        (N, C, A, B).
    """
    maps = []
    for row, side in zip(image_from_crop.unbind(-2), images.shape[:1:-1], strict=True):
        along_x, along_y, shift = (row * (2 / side)).unbind(-1)
        maps.append(torch.addcmul(torch.addcmul(shift + (1 / side - 1), along_y, y), along_x, x))
    return remap(images, maps[0], maps[1], padding_mode="border", align_corners=False, normalized_coordinates=True)


def gaussian_blur(images: Tensor, sigma_px: Tensor, radius: int = BLUR_RADIUS) -> Tensor:
    """Blur (N, C, H, W) images, each by its own (N,) sigma. The border repeats."""
    taps = torch.arange(-radius, radius + 1, device=images.device)
    kernels = torch.softmax(-0.5 * (taps / sigma_px.clamp(min=1e-2)[:, None]) ** 2, 1)
    kernels = kernels.repeat_interleave(images.shape[1], 0)[:, None]
    planes = F.pad(images.flatten(0, 1)[None], [radius] * 4, mode="replicate")
    planes = F.conv2d(planes, kernels[..., None], groups=len(kernels))
    return F.conv2d(planes, kernels[..., None, :], groups=len(kernels)).reshape(images.shape)


def block_means(images: Tensor, factor: int, channels: int, stride: int = 1) -> Tensor:
    """`as_float` of (N, C, H, W) images shrunk by a whole factor. A remainder at the right and bottom is dropped.

    Args:
        stride: The images hold only one in so many of their rows. It divides the factor.
    """
    if factor == 1:
        return as_float(images, channels)
    tall, whole = factor // stride, images.dtype == torch.uint8
    height, width = images.shape[2] // tall * tall, images.shape[3] // factor * factor
    # Whole rows add fastest, and in 16 bits faster still; avg_pool2d takes several times as long on the CPU.
    rows = images[:, :, :height:tall, :width].to(torch.int16 if whole and tall <= 128 else torch.float32, copy=True)
    for first in range(1, tall):
        rows += images[:, :, first:height:tall, :width]
    rows = as_float(rows, channels)
    blocks = rows[..., ::factor] + rows[..., 1::factor]
    for first in range(2, factor):
        blocks += rows[..., first::factor]
    return blocks.mul_((1 / 255 if whole else 1) / (factor * tall))
