"""One picture from several frames of a tiny face.

Each frame samples the face at another fraction of a pixel, and has its own noise. Their aligned mean has little noise
or aliasing left, so its blur can be undone much further than one frame's.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from coma_torch.data.degradations.distance import blur_at_width
from coma_torch.geometry.frames import EYE_DISTANCE, eye_distance, from_face, invert, to_face, transform
from coma_torch.geometry.templates import TEMPLATES, Template
from coma_torch.geometry.warp import warp
from coma_torch.ops.normalise import standardised

FUSED_BELOW = 30
"""The face width in pixels from which the best frame alone is as good."""

# These were chosen by trial, with SFace on simulated tracks of LFW's people who are not in the benchmark.
_PX_PER_UNIT = 0.75  # of the fused picture, whose eyes are then 21 px apart
_MARGIN_PX = 8
_UNDONE_BLUR = 0.88  # of the distance protocol's. Too little costs less than too much
_NOISE_TO_SIGNAL = 0.1  # of one frame
_LEAST_NOISE_TO_SIGNAL = 0.01  # of any number, since a codec repeats its errors
_UNLIKE = 3.0  # times the usual difference from the best frame, at which a frame's weight falls to 1/e


class Shot(NamedTuple):
    """A (C, H, W) `patch` of a frame round one face, the (5, 2) `marks` in it, and the `quality` of that view."""

    patch: Tensor
    marks: Tensor
    quality: float

    @property
    def width(self) -> float:
        """Of the face, in pixels."""
        return 2 * float(eye_distance(self.marks))


def fusion_layout(window: Tensor) -> Template:
    """The picture that holds a recognizer's (M, 2) window of the face frame."""
    low, high = (window * _PX_PER_UNIT).aminmax(dim=0)
    width, height = (high - low + 2 * _MARGIN_PX).ceil().long().tolist()
    typical = torch.tensor(TEMPLATES["arcface"].marks)
    marks = to_face(typical, typical[:2]) * _PX_PER_UNIT - low + _MARGIN_PX
    return Template(width, height, tuple(map(tuple, marks.tolist())))


def fuse(shots: Sequence[Shot], layout: Template, channels: int) -> Shot:
    """From shots of one face, of which the first is the best. Its quality is the sum of those that agree with that."""
    marks = torch.stack([shot.marks for shot in shots])
    patch_from_picture = layout.image_from_crop(marks)
    pictures = warp([shot.patch for shot in shots], patch_from_picture, layout.size, channels)
    weights = torch.tensor([shot.quality for shot in shots]) * _agreement(pictures, layout)
    shares = weights / weights.sum()
    mean = torch.tensordot(shares, pictures, 1)
    mean_marks = torch.tensordot(shares, transform(invert(patch_from_picture), marks), 1)

    frames = 1 / float(shares.square().sum())
    sigma_px = _UNDONE_BLUR * blur_at_width(shots[0].width) * _PX_PER_UNIT
    restored = _deconvolved(mean, sigma_px, _NOISE_TO_SIGNAL / frames + _LEAST_NOISE_TO_SIGNAL)
    return Shot(restored.clamp_(0, 1), mean_marks, float(weights.sum()))


def _agreement(pictures: Tensor, layout: Template) -> Tensor:
    """(N,) near 1 for a picture that is as like the first as the most alike are, and near 0 for a turned head."""
    corners = torch.tensor([[-EYE_DISTANCE, -EYE_DISTANCE / 2], [EYE_DISTANCE, 1.5 * EYE_DISTANCE]]) * 0.8
    (left, top), (right, bottom) = from_face(corners, torch.tensor(layout.marks[:2])).clamp(min=0).long().tolist()
    faces = standardised(pictures[..., top:bottom, left:right].mean(1).flatten(1))
    differences = (1 - faces @ faces[0]).clamp(min=0)
    usual = differences[1:].quantile(0.25) + 1e-4
    return torch.exp(-((differences / (_UNLIKE * usual)) ** 2))


def _deconvolved(picture: Tensor, sigma_px: float, noise_to_signal: float) -> Tensor:
    """Wiener's filter for a Gaussian blur, scaled to keep the mean grey level."""
    padded = F.pad(picture, [_MARGIN_PX] * 4, mode="reflect")
    height, width = padded.shape[1:]
    squared_frequency = torch.fft.fftfreq(height)[:, None] ** 2 + torch.fft.rfftfreq(width) ** 2
    response = torch.exp(-2 * (math.pi * sigma_px) ** 2 * squared_frequency)
    gain = response * (1 + noise_to_signal) / (response**2 + noise_to_signal)
    restored = torch.fft.irfft2(torch.fft.rfft2(padded) * gain, (height, width))
    return restored[:, _MARGIN_PX:-_MARGIN_PX, _MARGIN_PX:-_MARGIN_PX]
