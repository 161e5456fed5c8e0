"""What made coverings are made of. Lengths are in the face frame, and all ranges are round numbers."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from coma_torch.geometry.pixels import as_float
from coma_torch.runtime.rng import Rng

_LATTICE_CHANCE = 0.22
_PHOTO_CHANCE = 0.2
_SKIN_CHANCE = 0.15
_SKIN_TINT_SIGMA = 0.06  # of the logarithm of each channel
_SKIN_LIGHT = (0.7, 1.4)
_SKIN_CREASES = (0.05, 0.45)  # their contrast


def varied_materials(x: Tensor, y: Tensor, faces: Tensor, photos: Tensor, clutter: Tensor, rng: Rng) -> Tensor:
    """(N, 3, H, W) `cloth`, or dots and checks, pieces of photos, or skin.

    Args:
        x, y: (N, 1, H, W) each pixel's place.
        faces: (N, 3, H, W) that are to be covered, whose colour the skin takes.
        photos: (M, 3, H', W') uint8.
        clutter: (M, 1, H', W') uint8.
    """
    count, _, height, width = x.shape
    each = (count, 1, 1, 1)
    pixels = cloth(x, y, clutter, rng)
    pixels = torch.where(rng.chance(_LATTICE_CHANCE, *each), _dyed(_lattice(x, y, rng), rng), pixels)
    pixels = torch.where(rng.chance(_PHOTO_CHANCE, *each), _photo_pieces(photos, count, height, width, rng), pixels)
    return torch.where(rng.chance(_SKIN_CHANCE, *each), _skin(x, y, faces, rng), pixels)


def cloth(x: Tensor, y: Tensor, clutter: Tensor, rng: Rng) -> Tensor:
    """(N, 3, H, W): two colours, mixed by a picture, by stripes or by noise, or nearly plain."""
    count, _, height, width = x.shape
    each = (count, 1, 1, 1)
    picture = clutter[rng.below(len(clutter), count), :, :height, :width] / 255
    stripes = _stripes(x, y, rng)
    noise = smooth_noise(count, height, width, round(rng.log_number(4, height)), rng)
    patterns = torch.stack([picture, picture, stripes, noise])  # by how often each is wanted
    pattern = patterns.gather(0, rng.below(len(patterns), *each).expand_as(picture)[None])[0]
    contrast = rng.uniform(-0.3, 1.4, *each).clamp(0, 1)  # so that some are plain, and some at full contrast
    return _dyed(pattern * contrast, rng)


def smooth_noise(count: int, height: int, width: int, cells: int, rng: Rng) -> Tensor:
    """(N, 1, H, W) in 0..1, with that many cells along a side."""
    return F.interpolate(rng.uniform(0, 1, count, 1, cells, cells), (height, width), mode="bilinear")


def _dyed(pattern: Tensor, rng: Rng) -> Tensor:
    """(N, 3, H, W) two random colours, mixed by (N, 1, H, W) shares."""
    each = (len(pattern), 1, 1, 1)
    greys = rng.uniform(0, 1, 2, *each)
    colours = rng.uniform(0, 1, 2, len(pattern), 3, 1, 1)
    saturation = rng.uniform(0, 1, 2, *each)
    first, second = greys.lerp(colours, saturation)
    return first.lerp(second, pattern)


def _stripes(x: Tensor, y: Tensor, rng: Rng) -> Tensor:
    """(N, 1, H, W) in 0..1: waves in one of eight directions, from faint to hard-edged."""
    each = (len(x), 1, 1, 1)
    angle = rng.below(8, *each) * (math.pi / 8)
    frequency = rng.log_uniform(0.2, 1.5, *each)  # radians per unit
    amplitude = rng.log_uniform(0.3, 3, *each)
    phase = (x * angle.cos() + y * angle.sin()) * frequency
    return (0.5 + phase.sin() * amplitude).clamp(0, 1)


def _lattice(x: Tensor, y: Tensor, rng: Rng) -> Tensor:
    """(N, 1, H, W) in 0..1: two crossed waves, cut at a level that makes dots, checks or a mesh."""
    each = (len(x), 1, 1, 1)
    angle = rng.below(4, *each) * (math.pi / 8)
    frequency = rng.log_uniform(0.3, 1.3, *each)
    along = ((x * angle.cos() + y * angle.sin()) * frequency + rng.uniform(0, 7, *each)).sin()
    beside = ((y * angle.cos() - x * angle.sin()) * frequency + rng.uniform(0, 7, *each)).sin()
    waves = torch.where(rng.chance(0.7, *each), along + beside, 2 * along * beside)
    return (0.5 + (waves - rng.uniform(-1.1, 1.1, *each)) * rng.log_uniform(0.4, 3, *each)).clamp(0, 1)


def _photo_pieces(photos: Tensor, count: int, height: int, width: int, rng: Rng) -> Tensor:
    """(N, 3, H, W) from one edge of each of some photos, upside down: clothes, hair, hands and rooms."""
    top = round(rng.number(0, photos.shape[2] - height))
    left = (0, photos.shape[3] - width)[rng.number(0, 1) < 0.5]
    pieces = photos[rng.below(len(photos), count), :, top : top + height, left : left + width]
    return as_float(pieces.flip(2), 3)


def _skin(x: Tensor, y: Tensor, faces: Tensor, rng: Rng) -> Tensor:
    """(N, 3, H, W) about the colour of the middle of each face, with creases."""
    count, _, height, width = faces.shape
    each = (count, 1, 1, 1)
    colour = faces[..., height // 2 : height * 2 // 3, width // 3 : width * 2 // 3].mean((2, 3), keepdim=True)
    tint = rng.normal(_SKIN_TINT_SIGMA, count, 3, 1, 1).exp() * rng.log_uniform(*_SKIN_LIGHT, *each)
    creases = _stripes(x, y, rng).lerp(smooth_noise(count, height, width, 8, rng), rng.uniform(0, 1, *each))
    return (colour * tint * (1 - rng.uniform(*_SKIN_CREASES, *each) * (creases - 0.5))).clamp(0, 1)
