"""JPEG's loss, for a whole batch on its device. kornia's codec takes only RGB, and measured 20 times slower."""

import io
import math
from functools import cache
from typing import NamedTuple

import torch
import torch.nn.functional as F
from kornia.color import rgb_to_ycbcr, ycbcr_to_rgb
from PIL import Image, JpegImagePlugin
from torch import Tensor

from coma_torch.data.degradations.arguments import float_batch, per_image
from coma_torch.runtime.devices import full_precision, upload

# These are the standard's (ITU-T T.81) and libjpeg's.
_BLOCK = 8  # pixels a side
_LEVEL_SHIFT = 128 / 255
_UNSCALED_QUALITY = 50  # at which the tables are used as they stand
_CHROMA_STEP = 2  # 4:2:0 subsampling

_NEUTRAL_CHROMA = 0.5  # in kornia's YCbCr. Shifting by JPEG's 128 would give grey a cast.


class _Tables(NamedTuple):
    """The (64,) quantization step of each DCT coefficient, in grey levels."""

    luma: Tensor
    chroma: Tensor


def compress(images: Tensor, quality: Tensor | float) -> Tensor:
    """What saving as baseline JPEG and reading back does. Colour is subsampled 4:2:0, as Pillow does by default.

    The coefficients are rounded, so no gradient passes.

    Args:
        images: (N, 1 or 3, H, W), uint8 or floats in 0..1.
        quality: From 1 to 100, on libjpeg's scale: one number, or (N,).

    Returns:
        Float32 images of the same shape in 0..1. They are not rounded to 8 bits.

    Example:
        >>> import torch
        >>> import coma_torch as coma
        >>> images = torch.stack(coma.load_orl()[:2].images()) / 255
        >>> compressed = coma.degradations.compress(images, quality=torch.tensor([10, 90]))
        >>> poor, good = (compressed - images).abs().mean((1, 2, 3))
        >>> bool(poor > good)
        True
    """
    images = float_batch(images)
    quality = per_image(quality, "quality", images, limits=(1, 100))
    with full_precision(images.device):
        if images.shape[1] == 1:
            return _quantize(images, _standard_tables().luma, quality)
        return _compress_colour(images, quality)


def _compress_colour(images: Tensor, quality: Tensor) -> Tensor:
    tables = _standard_tables()
    height, width = images.shape[2:]
    luma, chroma = rgb_to_ycbcr(images).split([1, 2], dim=1)
    luma = _quantize(luma, tables.luma, quality)
    chroma = F.avg_pool2d(chroma, _CHROMA_STEP, ceil_mode=True)
    chroma = _quantize(chroma, tables.chroma, quality, level_shift=_NEUTRAL_CHROMA)
    chroma = F.interpolate(chroma, scale_factor=_CHROMA_STEP, mode="bilinear")
    planes = torch.cat([luma, chroma[..., :height, :width]], dim=1)
    return ycbcr_to_rgb(planes).clamp(0, 1)


def _quantize(planes: Tensor, table: Tensor, quality: Tensor, level_shift: float = _LEVEL_SHIFT) -> Tensor:
    """(N, C, H, W) planes after the DCT coefficients of each block are rounded to the table's steps."""
    dct = upload(_block_dct(), planes.device)
    steps = _scaled_steps(upload(table, planes.device), quality)
    height, width = planes.shape[2:]
    padding = (0, -width % _BLOCK, 0, -height % _BLOCK)
    padded = F.pad(planes, padding, mode="replicate") - level_shift
    strips = padded.unflatten(3, (-1, _BLOCK))
    blocks = strips.unflatten(2, (-1, _BLOCK)).transpose(3, 4)

    coefficients = blocks.reshape(len(planes), -1, _BLOCK**2) @ dct.T
    coefficients.div_(steps).round_().mul_(steps)

    restored_blocks = (coefficients @ dct).view(blocks.shape)
    restored = restored_blocks.transpose(3, 4).reshape(padded.shape)
    return (restored[..., :height, :width] + level_shift).clamp_(0, 1)


def _scaled_steps(table: Tensor, quality: Tensor) -> Tensor:
    """(N, 1, 64) the table at each quality by libjpeg's rule, for pixels in 0..1."""
    is_low = quality < _UNSCALED_QUALITY
    factor = torch.where(is_low, _UNSCALED_QUALITY / quality, 2 - quality / _UNSCALED_QUALITY)
    levels = table * factor[:, None, None]
    return (levels + 0.5).floor().clamp(1, 255) / 255


@cache
def _block_dct() -> Tensor:
    """(64, 64) the orthonormal DCT of a flattened block."""
    position = torch.arange(float(_BLOCK))
    frequency = position[:, None]
    basis = torch.cos(math.pi * (2 * position + 1) * frequency / (2 * _BLOCK)) / 2
    basis[0] /= math.sqrt(2)
    return torch.kron(basis, basis)


@cache
def _standard_tables() -> _Tables:
    """The standard's example tables, read from a file that Pillow writes."""
    file = io.BytesIO()
    Image.new("RGB", (_BLOCK, _BLOCK)).save(file, "JPEG", quality=_UNSCALED_QUALITY)
    file.seek(0)
    tables = JpegImagePlugin.JpegImageFile(file).quantization
    luma = torch.tensor(tables[0], dtype=torch.float32)
    chroma = torch.tensor(tables[1], dtype=torch.float32)
    return _Tables(luma, chroma)
