"""The aligned and the mis-aligned windows that `mct` learns from. Its numbers were chosen by trial, on LFW."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from coma_torch.alignment.mct import SMALL_WINDOW, WINDOW
from coma_torch.geometry.frames import EYE_DISTANCE, eye_error, move_marks
from coma_torch.geometry.pixels import gaussian_blur, sample
from coma_torch.geometry.templates import Template
from coma_torch.ops.census import census_codes
from coma_torch.runtime.devices import upload
from coma_torch.runtime.rng import Rng
from coma_torch.training.synthetic.poses import PoseNoise

_PIXEL_SIGMA = 0.5  # the blur that a sharp picture is taken to have, in its own pixels
_COMMON_SHIFT_SIGMA = 1.2  # of both eyes of a negative, where each eye also moves alone with a sigma of 1
_RIVALS = 23  # windows that the aligned one must beat, per face and step
_RIVAL_NOISE = PoseNoise(shift=1, log_scale=1.2, angle_deg=65)  # per unit of spread


class Level(NamedTuple):
    """One of the aligner's two windows, and how its samples are placed.

    Attributes:
        window: Its size, and where its eyes are.
        positive_noise: How far off an aligned window may be.
        negative_offsets: The range of a negative's mean offset, where the eye distance is 28.
        rival_spreads: The range of the rivals' sigma, in eye distances.
    """

    window: Template
    positive_noise: PoseNoise | None
    negative_offsets: tuple[float, float]
    rival_spreads: tuple[float, float]


LEVELS = (
    # Ban et al. (II.4) leave the negatives' errors open. These are 7% to 50% of the eye distance.
    Level(WINDOW, positive_noise=None, negative_offsets=(2, 14), rival_spreads=(0.025, 0.11)),
    # The half-size scan steps coarsely, so its positives are as far off as its nearest window may be.
    Level(
        SMALL_WINDOW,
        positive_noise=PoseNoise(shift=0.03, log_scale=0.055, angle_deg=4.3),
        negative_offsets=(5, 20),
        rival_spreads=(0.08, 0.25),
    ),
)


def window_codes(frames: Tensor, eyes: Tensor, window: Template, width: float) -> Tensor:
    """(N, K, h, w) census codes of the windows at (N, K, 2, 2) eyes, in frames whose faces are about that wide."""
    shrinkage = width / 2 / window.eye_distance
    if shrinkage > 1:
        anti_alias_px = _PIXEL_SIGMA * math.sqrt(shrinkage**2 - 1)
        frames = gaussian_blur(frames, frames.new_full((len(frames),), anti_alias_px))
    x, y = upload(window.pixels.T.contiguous(), frames.device)
    image_from_window = upload(window.image_from_crop(eyes), frames.device)
    pixels = sample(frames, image_from_window[:, :, None], x, y)
    return census_codes(pixels[:, 0].unflatten(-1, window.size))


def positive_and_negatives(eyes: Tensor, level: Level, negatives: int, rng: Rng) -> Tensor:
    """(N, 1 + negatives, 2, 2) for boosting: an aligned window of each face, then some off in random directions."""
    shape = (len(eyes), negatives)
    alone = rng.host.normal(1, *shape, 2, 2)
    together = rng.host.normal(_COMMON_SHIFT_SIGMA, *shape, 1, 2)
    offsets = alone + together
    wanted_length = rng.host.log_uniform(*level.negative_offsets, *shape)
    drawn_length = EYE_DISTANCE * eye_error(offsets)
    offsets *= (wanted_length / drawn_length)[..., None, None]
    positive = _aligned(eyes, level, rng)
    return torch.cat([positive[:, None], move_marks(eyes[:, None], offsets)], 1)


def positive_and_rivals(eyes: Tensor, level: Level, rng: Rng) -> Tensor:
    """(N, 1 + 23, 2, 2) for ranking: an aligned window of each face, then its rivals.

    The rivals scatter round a centre that is itself off, so their places do not give the answer away.
    """
    spread = rng.host.log_uniform(*level.rival_spreads, len(eyes))
    positive = _aligned(eyes, level, rng)
    centre = _RIVAL_NOISE.times(spread).move(positive, rng)
    noise_of_each = _RIVAL_NOISE.times(spread.repeat_interleave(_RIVALS))
    rivals = noise_of_each.move(centre.repeat_interleave(_RIVALS, 0), rng)
    return torch.cat([positive[:, None], rivals.unflatten(0, (-1, _RIVALS))], 1)


def _aligned(eyes: Tensor, level: Level, rng: Rng) -> Tensor:
    if level.positive_noise is None:
        return eyes
    return level.positive_noise.move(eyes, rng)
