"""Scenes to train the proposer on: small heads pasted over backgrounds, and filmed by a poor camera.

Backs of heads and upended faces are pasted as faces are, so that a seam tells nothing. All shares and ranges are
round numbers.
"""

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from coma_torch.data import degradations as degrade
from coma_torch.data.degradations.occlusion import coverage, face_grid
from coma_torch.geometry.frames import eye_distance, invert, transform
from coma_torch.geometry.pixels import as_float, block_means, sample
from coma_torch.runtime.devices import upload
from coma_torch.runtime.rng import Rng
from coma_torch.training.synthetic.camera import Camera, sensed

PLOT = 48
"""The side in pixels of the square that each head gets."""
PLOTS_PER_SIDE = 4
HEADS_PER_SCENE = PLOTS_PER_SIDE**2

_WIDTH_RANGES_PX = ((10.5, 14.5), (13, 19.5), (18, 28))  # every batch has scenes from each
_OVERSAMPLING = 1.3  # heads are posed this much larger, since sampling them blurs
_JITTER_PX = 11  # of a head from the middle of its plot
_ROLL_SIGMA_DEG = 8
_ROLLED_CHANCE = 0.35
_ROLLED_DEG = (-48, 48)
_UPENDED_CHANCE = 0.16
_UPENDED_DEG = (82, 278)
_MASKED_SHARE = 0.08
_BACK_SHARE = 0.12

# What is pasted: an ellipse round the head, in the face frame. The largest ones hold the whole photo.
_HALF_WIDTH = (30, 75)
_HALF_HEIGHT = (48, 85)
_CENTRE_Y = 6
_EDGE = (2, 20)

_BACKGROUND_SIDE = 96
_CLOSE_STEP = (0.6, 1.3)  # tile pixels for each of the scene's
_FAR_STEP = (0.7, 1.3)  # the same, of tiles at half their size
_SIDEWAYS_SIGMA = 0.12  # radians
_LEAST_SUBJECT_PX = 21  # between the eyes, in a photo that serves as a background. That is too large for a candidate
_NOISE_CHANCE = 0.06
_NOISE_SIGMA = (0.003, 0.3)
_DIM_CHANCE = 0.2
_DIM_LIGHT = (0.1, 0.5)
_HAZY_CHANCE = 0.2
_HAZY_CONTRAST = (0.3, 0.8)
_HAZE_GREY = (0.2, 0.7)
_SMEARED_PX = (1, 3.5)
_SCENES_PER_SHARP_ONE = 3  # the octaves above the first have next to no blur, noise or compression


class Scenes(NamedTuple):
    """(S, 1, 192, 192) `frames`, with the heads of their plots row by row.

    Attributes:
        eyes: (S, 4, 4, 2, 2) on the host, in the pixels of each head's own plot; NaN where there is no face to find.
    """

    frames: Tensor
    eyes: Tensor


def make_scenes(camera: Camera, scenes_per_range: int, empty_scenes: int, rng: Rng) -> Scenes:
    """That many scenes for each range of widths, followed by the empty ones."""
    heads = [
        _heads(camera, rng.log_number(*widths), scenes_per_range * HEADS_PER_SCENE, rng) for widths in _WIDTH_RANGES_PX
    ]
    order = rng.host.uniform(0, 1, sum(len(part.eyes) for part in heads)).argsort()
    layers = torch.cat([part.layers for part in heads])[upload(order, rng.device)]
    pictures, opacity = _side_by_side(layers, PLOTS_PER_SIDE).split(1, 1)

    count = len(pictures) + empty_scenes
    per_side = PLOT * PLOTS_PER_SIDE // _BACKGROUND_SIDE
    frames = _side_by_side(_backgrounds(camera, count * per_side**2, rng), per_side)
    frames[: len(pictures)].lerp_(pictures, opacity)

    eyes = torch.full((count * HEADS_PER_SCENE, 2, 2), torch.nan)
    eyes[: len(order)] = torch.cat([part.eyes for part in heads])[order]
    return Scenes(_filmed(frames, rng), eyes.view(count, PLOTS_PER_SIDE, PLOTS_PER_SIDE, 2, 2))


class _Heads(NamedTuple):
    """(N, 2, 48, 48) `layers` of grey and opacity, and (N, 2, 2) `eyes` as in `Scenes`."""

    layers: Tensor
    eyes: Tensor


def _heads(camera: Camera, width: float, count: int, rng: Rng) -> _Heads:
    """Posing is the dearest step, so each head is placed twice: once in its own light, and once relit."""
    posed = count // 2
    backs = round(posed * _BACK_SHARE)
    shot = camera.pose(rng, width * _OVERSAMPLING, posed, masked=round(posed * _MASKED_SHARE), backs=backs)
    frames = torch.cat([shot.frames, degrade.relight(shot.frames, rng)])
    eyes_in_frame = shot.eyes.repeat(2, 1, 1)
    is_back = (torch.arange(posed) >= posed - backs).repeat(2)

    is_upended = rng.host.chance(_UPENDED_CHANCE, count)
    frame_from_plot = _placements(eyes_in_frame, is_upended, rng.host)
    along = torch.arange(PLOT, dtype=torch.float32, device=rng.device)
    matrices = upload(frame_from_plot, rng.device)[:, None, None]
    pictures = sample(frames, matrices, along, along[:, None])

    eyes = transform(invert(frame_from_plot), eyes_in_frame)
    layers = torch.cat([pictures, _opacity(pictures, eyes, rng)], 1)
    eyes[is_upended | is_back] = torch.nan
    return _Heads(layers, eyes)


def _placements(eyes: Tensor, is_upended: Tensor, rng: Rng) -> Tensor:
    """(N, 2, 3) frame_from_plot, which rolls each head and puts it near the middle of its plot."""
    count = len(eyes)
    is_rolled = rng.chance(_ROLLED_CHANCE, count)
    roll_deg = torch.where(is_rolled, rng.uniform(*_ROLLED_DEG, count), rng.normal(_ROLL_SIGMA_DEG, count))
    roll_deg = torch.where(is_upended, rng.uniform(*_UPENDED_DEG, count), roll_deg)
    linear = _OVERSAMPLING * _rotations(roll_deg.deg2rad())
    mid_eyes_in_plot = PLOT / 2 + rng.uniform(-_JITTER_PX, _JITTER_PX, count, 1, 2)
    shift = eyes.mean(1) - (linear * mid_eyes_in_plot).sum(2)
    return torch.cat([linear, shift[..., None]], 2)


def _rotations(angle: Tensor) -> Tensor:
    return torch.stack([angle.cos(), -angle.sin(), angle.sin(), angle.cos()], 1).view(-1, 2, 2)


def _opacity(pictures: Tensor, eyes: Tensor, rng: Rng) -> Tensor:
    x, y, _ = face_grid(pictures, eyes)
    each = (len(pictures), 1, 1, 1)
    half_width = rng.uniform(*_HALF_WIDTH, *each)
    half_height = rng.uniform(*_HALF_HEIGHT, *each)
    radius = ((x / half_width).square() + ((y - _CENTRE_Y) / half_height).square()).sqrt()
    return coverage((radius - 1) * half_width, rng.log_uniform(*_EDGE, *each))


def _backgrounds(camera: Camera, count: int, rng: Rng) -> Tensor:
    """(count, 1, 96, 96) views of photos and of clutter, and some of noise.

    A photo is seen from so close that its face is no candidate, or else from afar and on its side.
    """
    rows = rng.host.below(len(camera.tiles), count // 2)
    photos = camera.tiles[upload(rows, rng.device)]
    clutter = camera.clutter[rng.below(len(camera.clutter), count - len(rows))]
    close, far = torch.stack([photos, clutter], 1).chunk(2)

    step = rng.host.log_uniform(*_CLOSE_STEP, len(close), 2)
    step[:, 0].clamp_(max=eye_distance(camera.eyes[rows[: len(close)]]) / _LEAST_SUBJECT_PX)
    angle = rng.host.below(4, len(close), 2) * math.pi / 2
    angle[::2] += rng.host.uniform(0, math.pi / 2, *angle[::2].shape)
    close_views = _views(as_float(close.flatten(0, 1), 1), step.flatten(), angle.flatten(), rng)

    step = rng.host.log_uniform(*_FAR_STEP, 2 * len(far))
    angle = math.pi / 2 + rng.host.normal(_SIDEWAYS_SIGMA, len(step))
    angle[::4] = math.pi / 2
    views = torch.cat([close_views, _views(block_means(far.flatten(0, 1), 2, 1), step, angle, rng)])

    noisy = views[: math.ceil(count * _NOISE_CHANCE)]
    each = (len(noisy), 1, 1, 1)
    noisy.copy_(rng.uniform(0, 1, *each) + rng.normal(1, *noisy.shape) * rng.log_uniform(*_NOISE_SIGMA, *each))
    return views[rng.uniform(0, 1, count).argsort()].clamp_(0, 1)


def _views(tiles: Tensor, step: Tensor, angle: Tensor, rng: Rng) -> Tensor:
    """A view of each tile at a random place, with that (N,) step and angle. Past its edges a tile is mirrored."""
    linear = _rotations(angle) * step[:, None, None] * (_BACKGROUND_SIDE / tiles.shape[3])
    matrices = upload(torch.cat([linear, rng.host.uniform(-1, 1, len(tiles), 2, 1)], 2), tiles.device)
    grid = F.affine_grid(matrices, [len(tiles), 1, _BACKGROUND_SIDE, _BACKGROUND_SIDE], align_corners=False)
    return F.grid_sample(tiles, grid, padding_mode="reflection", align_corners=False)


def _side_by_side(squares: Tensor, per_side: int) -> Tensor:
    """(N / per_side², C, H per_side, W per_side) from (N, C, H, W), row by row."""
    grid = squares.unflatten(0, (-1, per_side, per_side))  # scene, row, column, channel, y, x
    return grid.permute(0, 3, 1, 4, 2, 5).flatten(4).flatten(2, 3)


def _filmed(frames: Tensor, rng: Rng) -> Tensor:
    """Some frames are dimmed or hazy, one is smeared, and most get the camera's faults."""
    each = (len(frames), 1, 1, 1)
    contrast = torch.where(rng.chance(_HAZY_CHANCE, *each), rng.log_uniform(*_HAZY_CONTRAST, *each), 1)
    frames = rng.uniform(*_HAZE_GREY, *each).lerp(frames, contrast)
    frames = frames * torch.where(rng.chance(_DIM_CHANCE, *each), rng.log_uniform(*_DIM_LIGHT, *each), 1)
    frames[:1] = degrade.motion_blur(frames[:1], rng.number(*_SMEARED_PX), rng.number(0, math.pi))
    for first in range(1, _SCENES_PER_SHARP_ONE):
        rows = slice(first, None, _SCENES_PER_SHARP_ONE)
        frames[rows] = sensed(frames[rows], _WIDTH_RANGES_PX[0][0], rng)
    return frames.clamp_(0, 1)
