"""Made coverings for aligned faces: sunglasses, scarves and masks, hats, and things held before the face."""

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from coma_torch.geometry.frames import EYE_DISTANCE, to_face
from coma_torch.geometry.templates import Template
from coma_torch.runtime.devices import upload
from coma_torch.runtime.rng import Rng


class Coverings(NamedTuple):
    """Their (N, 1, H, W) `mask` in 0..1, (N, 3, H, W) `pixels`, and (N, 1, 1, 1) `opacity`."""

    mask: Tensor
    pixels: Tensor
    opacity: Tensor


def random_coverings(count: int, template: Template, clutter: Tensor, rng: Rng) -> Coverings:
    """Coverings for crops in the template. Their textures come in part from (M, 1, H', W') uint8 clutter."""
    on_face = to_face(template.pixels, torch.tensor(template.marks[:2]))
    x, y = upload(on_face.T.unflatten(1, template.size), rng.device)
    shape = (count, 1, 1, 1)
    x = x - rng.normal(1.5, *shape)
    y = y - rng.normal(1.5, *shape) + x * rng.normal(0.05, *shape)

    # Each is the distance inside the outline, in the face frame.
    depths = torch.stack([draw(x, y, rng) for draw in (_lenses, _lenses, _scarf, _scarf, _hat, _blob, _blob)])
    kind = rng.below(len(depths), *shape)
    depth = depths.gather(0, kind.expand_as(x)[None])[0]
    mask = (depth * (template.eye_distance / EYE_DISTANCE) + 0.5).clamp(0, 1)

    pixels = _cloth(x, y, clutter, rng)
    is_lens = kind < 2
    dark = is_lens & rng.chance(0.7, *shape)
    pixels = torch.where(dark, pixels * rng.uniform(0.05, 0.5, *shape), pixels)
    opacity = torch.where(is_lens, rng.uniform(0.6, 1.3, *shape).clamp(max=1), 1)
    return Coverings(mask, pixels, opacity)


def _rounded_box(x: Tensor, y: Tensor, half_width: Tensor, half_height: Tensor, rng: Rng) -> Tensor:
    """The depth inside a superellipse, which is anything from an ellipse to a rectangle."""
    power = rng.log_uniform(2, 8, *half_width.shape)
    radius = ((x / half_width).abs() ** power + (y / half_height).abs() ** power) ** (1 / power)
    return (1 - radius) * half_width.minimum(half_height)


def _lenses(x: Tensor, y: Tensor, rng: Rng) -> Tensor:
    shape = (len(x), 1, 1, 1)
    across = x.abs() - rng.uniform(13, 16, *shape)
    down = y - rng.uniform(-1, 3, *shape)
    lenses = _rounded_box(across, down, rng.uniform(9, 16, *shape), rng.uniform(5.5, 12, *shape), rng)
    bridge = (rng.uniform(-1, 2, *shape) - (down + 3).abs()).minimum(30 - x.abs())
    return lenses.maximum(bridge)


def _scarf(x: Tensor, y: Tensor, rng: Rng) -> Tensor:
    shape = (len(x), 1, 1, 1)
    top = rng.uniform(4, 28, *shape) + rng.uniform(-0.1, 0.5, *shape) * x.abs()
    side = rng.uniform(22, 55, *shape) - rng.uniform(0, 0.4, *shape) * (y - 25).clamp(min=0)
    bottom = rng.uniform(42, 70, *shape)
    return (y - top).minimum(side - x.abs()).minimum(bottom - y)


def _hat(x: Tensor, y: Tensor, rng: Rng) -> Tensor:
    shape = (len(x), 1, 1, 1)
    brim = rng.uniform(-16, -3, *shape) + rng.uniform(0, 0.01, *shape) * x.square()
    return (brim - y).minimum(rng.uniform(28, 55, *shape) - x.abs())


def _blob(x: Tensor, y: Tensor, rng: Rng) -> Tensor:
    shape = (len(x), 1, 1, 1)
    across = x - rng.uniform(-28, 28, *shape)
    down = y - rng.uniform(-15, 40, *shape)
    angle = rng.uniform(0, math.pi, *shape) * rng.chance(0.5, *shape)
    along = across * angle.cos() + down * angle.sin()
    beside = down * angle.cos() - across * angle.sin()
    return _rounded_box(along, beside, rng.uniform(8, 40, *shape), rng.uniform(6, 28, *shape), rng)


def _cloth(x: Tensor, y: Tensor, clutter: Tensor, rng: Rng) -> Tensor:
    """(N, 3, H, W): two colours, mixed by a picture, by stripes or by noise, or nearly plain."""
    count, _, height, width = x.shape
    shape = (count, 1, 1, 1)
    picture = clutter[rng.below(len(clutter), count), :, :height, :width] / 255
    angle = rng.below(8, *shape) * (math.pi / 8)
    phase = (x * angle.cos() + y * angle.sin()) * rng.log_uniform(0.2, 1.5, *shape)
    stripes = (0.5 + phase.sin() * rng.log_uniform(0.3, 3, *shape)).clamp(0, 1)
    grain = round(rng.log_number(4, height))
    noise = F.interpolate(rng.uniform(0, 1, count, 1, grain, grain), (height, width), mode="bilinear")
    patterns = torch.stack([picture, picture, stripes, noise])
    pattern = patterns.gather(0, rng.below(len(patterns), *shape).expand_as(x)[None])[0]
    strength = rng.uniform(-0.3, 1.4, *shape).clamp(0, 1)

    greys = rng.uniform(0, 1, 2, *shape)
    first, second = greys.lerp(rng.uniform(0, 1, 2, count, 3, 1, 1), rng.uniform(0, 1, 2, *shape))
    return first.lerp(second, pattern * strength)
