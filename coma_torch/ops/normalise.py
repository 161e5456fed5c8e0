"""Photometric normalisation of crops."""

import torch
from torch import Tensor

_FLAT = 1e-4  # a crop with less spread than this, in 0..1, holds rounding noise only


def standardise_(pixels: Tensor) -> Tensor:
    """Centre (..., P) rows and scale them to unit length, in place. A flat row becomes zeros, not NaN."""
    pixels -= pixels.mean(-1, keepdim=True)
    length = pixels.norm(dim=-1, keepdim=True)
    return pixels.mul_(torch.where(length > _FLAT * pixels.shape[-1] ** 0.5, 1 / length, 0))


def equalise(pixels: Tensor) -> Tensor:
    """Histogram equalisation of (..., P) rows in 0..1: each pixel becomes its grey level's cumulative share."""
    levels = (pixels * 255).round_().clamp_(0, 255).long()
    counts = pixels.new_zeros(*pixels.shape[:-1], 256).scatter_add_(-1, levels, pixels.new_ones(1).expand_as(pixels))
    return (counts.cumsum(-1) / pixels.shape[-1]).gather(-1, levels)


def unit_length(vectors: Tensor) -> Tensor:
    """Scale (..., D) vectors to length one. Zero stays zero."""
    return vectors / vectors.norm(dim=-1, keepdim=True).clamp(min=1e-30)
