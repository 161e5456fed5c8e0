"""Photometric normalisation of crops.

`standardised`, `equalised` and `square_root` can be traced, and their gradients stay finite on flat areas. Where no
gradient is asked for they work in place, which a sweep's speed rests on.
"""

import torch
from torch import Tensor

_FLAT_STD = 1e-4  # a fortieth of a grey level; a crop with less spread holds rounding noise only
_GREY_LEVELS = 256
_LEAST_LENGTH = 1e-30  # in place of zero, and still a normal float32


def standardise_(pixels: Tensor) -> Tensor:
    """Centre (..., P) rows and scale them to unit length, in place. A flat row becomes zeros, not NaN."""
    pixels -= pixels.mean(-1, keepdim=True)
    length = pixels.norm(dim=-1, keepdim=True)
    flat_length = _FLAT_STD * pixels.shape[-1] ** 0.5
    return pixels.mul_(torch.where(length > flat_length, 1 / length, 0))


def equalise(pixels: Tensor) -> Tensor:
    """Histogram equalisation of (..., P) rows in 0..1: each pixel becomes its grey level's cumulative share."""
    white = _GREY_LEVELS - 1
    levels = (pixels * white).round_().clamp_(0, white).long()
    ones = pixels.new_ones(1).expand_as(pixels)
    histogram = pixels.new_zeros(*pixels.shape[:-1], _GREY_LEVELS).scatter_add_(-1, levels, ones)
    cumulative_share = histogram.cumsum(-1) / pixels.shape[-1]
    return cumulative_share.gather(-1, levels)


def unit_length(vectors: Tensor) -> Tensor:
    """Scale (..., D) vectors to length one. Zero stays zero."""
    return vectors / vectors.norm(dim=-1, keepdim=True).clamp(min=_LEAST_LENGTH)


def standardised(rows: Tensor) -> Tensor:
    """(..., P) rows centred and of unit length, or zeros where they are flat. `rows` may be overwritten."""
    if not rows.requires_grad:
        return standardise_(rows)
    has_contrast = standardise_(rows.detach().clone()).any(-1, keepdim=True)
    centred = rows - rows.mean(-1, keepdim=True)
    return unit_length(centred) * has_contrast


def equalised(rows: Tensor) -> Tensor:
    """(..., P) rows with equalised histograms. That is a step function, so the gradient passes straight through."""
    values = equalise(rows.detach())
    if not rows.requires_grad:
        return values
    return values + (rows - rows.detach())


def square_root(values: Tensor) -> Tensor:
    """The square root, whose slope at zero is taken to be zero. `values` may be overwritten."""
    if not values.requires_grad:
        return values.sqrt_()
    is_zero = values == 0
    return values.masked_fill(is_zero, 1).sqrt().masked_fill(is_zero, 0)
