"""Degradations of the whole image that need no marks: motion and light."""

import math
from numbers import Real

import torch
import torch.nn.functional as F
from torch import Tensor

from coma_torch.data.degradations.arguments import float_batch, per_image, require_rng
from coma_torch.runtime.errors import require
from coma_torch.runtime.rng import Rng

_MAX_BLUR_PX = 255  # a round limit, far past any blur that leaves a face in a crop

# The ranges that `relight` draws from. They are round numbers, with which the shipped models were trained.
_SHADING_GRID = 5  # control points a side
_SHADING_SIGMA = (0, 0.3)  # of the logarithm of the light
_GAMMA = (0.65, 1.55)
_CONTRAST = (0.65, 1.15)
_FAINT_SHARE = 0.15
_FAINT_CONTRAST = (0.15, 0.6)
_HAZE = (0, 0.8)  # the grey that fills what the contrast leaves
_DARKEST = 1e-3  # keeps the logarithm of black finite


def motion_blur(
    images: Tensor, length_px: Tensor | float, angle_rad: Tensor | float = 0.0, *, max_length_px: float = 7
) -> Tensor:
    """Smear each image along a centred, anti-aliased line. The border repeats.

    Args:
        images: (N, 1 or 3, H, W), uint8 or floats in 0..1.
        length_px: The line's length: one number, or (N,). Up to 1 it changes nothing along an axis.
        angle_rad: Its direction, clockwise from the x axis: one number, or (N,).
        max_length_px: The longest line that `length_px` may hold. It sets the kernel's size, which could
            otherwise be known only by waiting for the device.

    Returns:
        Float32 images of the same shape.

    Example:
        >>> import torch
        >>> import coma_torch as coma
        >>> dot = torch.zeros(1, 1, 3, 7)
        >>> dot[0, 0, 1, 3] = 1
        >>> coma.degradations.motion_blur(dot, length_px=5)[0, 0, 1]
        tensor([0.0000, 0.2000, 0.2000, 0.2000, 0.2000, 0.2000, 0.0000])
    """
    images = float_batch(images)
    require(
        isinstance(max_length_px, Real) and 0 <= max_length_px <= _MAX_BLUR_PX,
        f"max_length_px is {max_length_px!r}. It must lie from 0 to the limit of {_MAX_BLUR_PX}.",
    )
    length_px = per_image(length_px, "length_px, which max_length_px limits,", images, limits=(0, max_length_px))
    angle_rad = per_image(angle_rad, "angle_rad", images)
    radius = math.ceil(max_length_px / 2 + 0.5)
    kernels = _line_kernels(length_px, angle_rad, radius)
    # With the images as channels, a grouped convolution gives each its own kernel.
    padded = F.pad(images.transpose(0, 1), [radius] * 4, mode="replicate")
    blurred = F.conv2d(padded, kernels[:, None], groups=len(images))
    return blurred.transpose(0, 1)


def _line_kernels(length_px: Tensor, angle_rad: Tensor, radius: int) -> Tensor:
    """(N, 2 radius + 1, 2 radius + 1) lines that each sum to 1. kornia's have one whole length for the batch."""
    x = torch.arange(-radius, radius + 1, device=length_px.device)
    y = x[:, None]
    cos = angle_rad.cos()[:, None, None]
    sin = angle_rad.sin()[:, None, None]
    along = x * cos + y * sin
    across = y * cos - x * sin
    half_length = length_px[:, None, None] / 2
    on_line = (1 - across.abs()).clamp(min=0)
    within_ends = (half_length + 0.5 - along.abs()).clamp(0, 1)
    kernels = on_line * within_ends
    return kernels / kernels.sum((1, 2), keepdim=True)


def relight(images: Tensor, rng: Rng) -> Tensor:
    """Give each image a random gamma, smooth shading, contrast and haze. The light is white.

    The result is contrast * image ** gamma * exp(shading) + max(1 - contrast, 0) * haze.

    Args:
        images: (N, 1 or 3, H, W), uint8 or floats in 0..1.
        rng: On the images' device.

    Returns:
        Float32 images of the same shape. Highlights may pass 1, as light does before a sensor clips it.
    """
    images = float_batch(images)
    require_rng(rng, images)
    each = (len(images), 1, 1, 1)
    control_points = rng.normal(1, len(images), 1, _SHADING_GRID, _SHADING_GRID)
    strength = rng.uniform(*_SHADING_SIGMA, *each)
    shading = F.interpolate(control_points * strength, images.shape[2:], mode="bilinear")
    gamma = rng.log_uniform(*_GAMMA, *each)
    lit = images.clamp(min=_DARKEST).log_().mul_(gamma).add_(shading).exp_()

    is_faint = rng.chance(_FAINT_SHARE, *each)
    faint_contrast = rng.uniform(*_FAINT_CONTRAST, *each)
    usual_contrast = rng.uniform(*_CONTRAST, *each)
    contrast = torch.where(is_faint, faint_contrast, usual_contrast)
    haze = (1 - contrast).clamp(min=0) * rng.uniform(*_HAZE, *each)
    return (lit * contrast).add_(haze)
