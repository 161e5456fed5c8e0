"""Degradations that move pixels: turned heads, and pictures that end close to the face.

Sizes are in eye distances, as (x, y). They are round numbers, with which the shipped models were trained.
"""

from typing import NamedTuple

import torch
from kornia.geometry.transform import remap
from torch import Tensor

from coma_torch.data.degradations.arguments import float_batch, host_marks, require_rng
from coma_torch.geometry.frames import eye_distance
from coma_torch.runtime.devices import upload
from coma_torch.runtime.rng import Rng

_SLIDE_SIGMA = (0.11, 0.05)  # of the middle of the face
_MAX_SIGMAS = 2
_MIDDLE = (0, 0.3)  # from mid-eyes
_FALLOFF_X = 1.1  # of the slide, as exp(-falloff x²)
_FALLOFF_Y = 0.4
_INVERSION_STEPS = 5  # the slide's slope is under 0.25, so these leave under a thousandth of it

_MARGIN = (0.1, 1.2)  # the range of what is left beyond the eyes, on each side
_EXTRA_ABOVE = (0, 0.2)
_EXTRA_BELOW = (0, 0.9)


class _Turn(NamedTuple):
    """A Gaussian bulge on each face, which slides against the outline.

    Attributes:
        eye_distance: (N, 1, 1) in pixels.
        middle: (N, 2, 1) the bulge's top.
        slide: (N, 2, 1) how far that moves, in eye distances.
    """

    eye_distance: Tensor
    middle: Tensor
    slide: Tensor

    def to(self, device: torch.device) -> "_Turn":
        return _Turn(*(upload(part, device) for part in self))

    def source(self, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        """The x and y in the old image that these points of the new one show."""
        middle_x, middle_y = self.middle.split(1, dim=1)
        slide_x, slide_y = self.slide.split(1, dim=1)
        across = (x - middle_x) / self.eye_distance
        down = (y - middle_y) / self.eye_distance
        bulge_x = torch.exp(-_FALLOFF_X * across**2)
        bulge_y = torch.exp(-_FALLOFF_Y * down**2)
        depth = bulge_x * (bulge_y * self.eye_distance)
        return x - depth * slide_x, y - depth * slide_y

    def destination(self, points: Tensor) -> Tensor:
        """Where (N, K, 2) points of the old image go: the inverse of `source`, by fixed-point iteration."""
        moved = points
        for _ in range(_INVERSION_STEPS):
            x, y = moved.split(1, dim=-1)
            moved = moved + points - torch.cat(self.source(x, y), dim=-1)
        return moved


def turn_heads(images: Tensor, marks: Tensor, rng: Rng) -> tuple[Tensor, Tensor]:
    """Imitate a little yaw and pitch: slide the middle of each face against its outline.

    Args:
        images: (N, 1 or 3, H, W), uint8 or floats in 0..1.
        marks: (N, K, 2), of which the first two are the eyes.
        rng: On any device.

    Returns:
        Float32 images of the same shape, and the (N, K, 2) marks in them.
    """
    images = float_batch(images)
    require_rng(rng)
    old_marks = host_marks(marks, images)
    turn = _random_turn(old_marks[:, :2], rng)
    height, width = images.shape[2:]
    y = torch.arange(height, device=images.device)[:, None]
    x = torch.arange(width, device=images.device)
    source_x, source_y = turn.to(images.device).source(x, y)
    turned = remap(images, source_x, source_y, padding_mode="border", align_corners=True)
    return turned, upload(turn.destination(old_marks), marks.device)


def _random_turn(eyes: Tensor, rng: Rng) -> _Turn:
    sigmas = rng.host.normal(1, len(eyes), 2).clamp(-_MAX_SIGMAS, _MAX_SIGMAS)
    slide = sigmas * eyes.new_tensor(_SLIDE_SIGMA)
    distance = eye_distance(eyes)[:, None]
    middle = eyes.mean(1) + distance * eyes.new_tensor(_MIDDLE)
    return _Turn(distance[..., None], middle[..., None], slide[..., None])


def cut_off(images: Tensor, marks: Tensor, rng: Rng) -> Tensor:
    """End each picture at random close to its face, and repeat the border from there, as a crop past its edge does.

    Args:
        images: (N, 1 or 3, H, W), uint8 or floats in 0..1.
        marks: (N, K, 2), of which the first two are the eyes.
        rng: On any device.

    Returns:
        Float32 images of the same shape. The faces have not moved.
    """
    images = float_batch(images)
    require_rng(rng)
    eyes = host_marks(marks, images)[:, :2]
    distance = eye_distance(eyes)[:, None]
    margin_before = rng.host.uniform(*_MARGIN, len(eyes), 2) + eyes.new_tensor(_EXTRA_ABOVE)
    margin_after = rng.host.uniform(*_MARGIN, len(eyes), 2) + eyes.new_tensor(_EXTRA_BELOW)
    top_left = eyes.amin(1) - distance * margin_before
    bottom_right = eyes.amax(1) + distance * margin_after
    corners = upload(torch.stack([top_left, bottom_right]).long(), images.device)

    height, width = images.shape[2:]
    columns = _kept_indices(width, corners[..., :1])
    rows = _kept_indices(height, corners[..., 1:])
    narrowed = images.gather(3, columns[:, None, None, :].expand_as(images))
    return narrowed.gather(2, rows[:, None, :, None].expand_as(images))


def _kept_indices(length: int, ends: Tensor) -> Tensor:
    """(N, length) the nearest index to each that lies within the image and between the (2, N, 1) ends."""
    first, last = ends
    indices = torch.arange(length, device=ends.device)
    return indices.clamp(first, last).clamp(0, length - 1)
