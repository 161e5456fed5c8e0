"""Samples for hardening, made on the device: a sharp crop, and the same face as distant cameras and aligners give it.

The numbers were chosen by trial on held-out web faces, or are round. They reach to both sides of the distance protocol.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from coma_torch.data import degradations as degrade
from coma_torch.data.faces import Faces
from coma_torch.geometry.error_models import ErrorModel
from coma_torch.geometry.frames import move_marks, resize_points
from coma_torch.geometry.pixels import as_float, gaussian_blur, sample
from coma_torch.geometry.templates import Template
from coma_torch.geometry.warp import warp
from coma_torch.ops.resample import area_shrink
from coma_torch.runtime.devices import upload
from coma_torch.runtime.rng import Rng


class Band(NamedTuple):
    """A range of face widths, and the most by which each eye is off there: a sigma, in units of offsets."""

    widths_px: tuple[float, float]
    eye_error: float


_TINY = Band((10, 16), 1.5)
_SMALL = Band((11, 20), 2.5)
_MIDDLE = Band((18, 36), 4.0)
_SHARP = Band((36, 100), 3.0)
_AROUND_A_WIDTH = 1.2  # the factor, each way, round a width that the user aims at

_MARGIN = 0.18  # of the crop's width, on each side of a canvas
_MOST_CUT_PX = 8  # off a canvas's corner, so that the camera's pixels and JPEG's blocks fall anywhere on the face

_LENS_SIGMA_PX = (0.3, 0.8)
_NOISE = (0, 4 / 255)
_JPEG_QUALITY = (60, 98)
_FACES_PER_SMEAR = 8
_SMEAR_PX = (1, 3)

# A network soon learns a few thousand faces by heart, so most samples are people who do not exist.
_MORPHED_SHARE = 0.25
_MORPH = (0.15, 0.5)  # the share of the second face
_PIECED_SHARE = 0.35
_PIECES_A_SIDE = 6
_PIECE_SHARPNESS = 3
_GAMMA = (0.75, 1.35)
_EXPOSURE = (0.8, 1.15)
_TINT = (0.95, 1.05)
_DARKEST = 0.02


def bands_for(widths: Sequence[float]) -> list[Band]:
    """The bands that take turns. A quarter of them are sharp, so that those faces keep their embeddings."""
    if not widths:
        return [_TINY, _MIDDLE, _SMALL, _SHARP]
    aimed = [Band((width / _AROUND_A_WIDTH, width * _AROUND_A_WIDTH), _MIDDLE.eye_error) for width in widths]
    return [each for band in aimed for each in (band, band, band, _SHARP)]


class Canvases(nn.Module):
    """The training faces as aligned uint8 crops with a margin, from which samples are made.

    Args:
        faces: They all have marks.
        template: The network's.
        channels: 1 for grey, or 3.
    """

    pixels: Tensor

    def __init__(self, faces: Faces, template: Template, channels: int) -> None:
        super().__init__()
        self.template = template
        self.layout = canvas_layout(template)
        self.margin = (self.layout.width - template.width) // 2
        pixels = torch.empty(len(faces), channels, *self.layout.size, dtype=torch.uint8)
        for chunk, images in faces.stream(faces.chunks(32)):
            image_from_canvas = self.layout.image_from_crop(faces.marks[chunk])
            pixels[chunk] = warp(images, image_from_canvas, self.layout.size, channels).mul_(255).round_()
        self.register_buffer("pixels", pixels, persistent=False)

    def people(self, count: int, rng: Rng) -> Tensor:
        """(count, C, H, W) canvases of faces, of morphs of two, and of faces pieced together from two."""
        first = self._faces(count, rng)
        second = self._faces(count, rng)
        second = (second * self._skin(first) / self._skin(second)).clamp_(0, 1)

        kind = rng.uniform(0, 1, count, 1, 1, 1)
        morph = rng.uniform(*_MORPH, count, 1, 1, 1) * (kind < _MORPHED_SHARE)
        knots = rng.normal(_PIECE_SHARPNESS, count, 1, _PIECES_A_SIDE, _PIECES_A_SIDE)
        pieces = F.interpolate(knots, self.layout.size, mode="bicubic").sigmoid()
        mixed = first.lerp(second, torch.where(kind > 1 - _PIECED_SHARE, pieces, morph))

        gamma = rng.log_uniform(*_GAMMA, count, 1, 1, 1)
        gain = rng.log_uniform(*_EXPOSURE, count, 1, 1, 1) * rng.log_uniform(*_TINT, count, mixed.shape[1], 1, 1)
        return mixed.pow_(gamma).mul_(gain).clamp_(0, 1)

    def _faces(self, count: int, rng: Rng) -> Tensor:
        """Random canvases. Every other one is mirrored, if the template is symmetric."""
        faces = self.pixels[rng.below(len(self.pixels), count)]
        (left_x, _), (right_x, _) = self.template.marks[:2]
        if abs(left_x + right_x - (self.template.width - 1)) <= 1:
            faces[::2] = faces[::2].flip(3)
        return as_float(faces, faces.shape[1])

    def _skin(self, canvases: Tensor) -> Tensor:
        """(N, C, 1, 1) the mean colour from the eyes to the mouth."""
        (left_x, eye_y), (right_x, _) = (map(round, mark) for mark in self.layout.marks[:2])
        patch = canvases[..., eye_y : eye_y + right_x - left_x, left_x:right_x]
        return patch.mean((2, 3), keepdim=True) + _DARKEST

    def sharp_crops(self, people: Tensor) -> Tensor:
        """What the original network is shown."""
        return people[..., self.margin : -self.margin, self.margin : -self.margin]

    def distant_crops(self, people: Tensor, band: Band, errors: ErrorModel | None, rng: Rng) -> Tensor:
        """Crops of those canvases through one camera of the band, with marks that are off by `errors` or the band's."""
        corner = [int(rng.number(0, _MOST_CUT_PX)) for _ in "xy"]
        frames = people[..., corner[1] :, corner[0] :]
        scale = min(1.0, rng.log_number(*band.widths_px) / (2 * self.template.eye_distance))
        if scale < 1:
            frames = _through_camera(area_shrink(frames, scale), rng)

        marks = move_marks(torch.tensor(self.layout.marks), _offsets(len(people), band, errors, rng.host))
        frame_from_crop = self.template.image_from_crop(resize_points(marks - torch.tensor(corner), scale))
        x = torch.arange(self.template.width, device=frames.device)
        y = torch.arange(self.template.height, device=frames.device)[:, None]
        return sample(frames, upload(frame_from_crop, frames.device)[:, None, None], x, y)


def canvas_layout(template: Template) -> Template:
    """The template with a margin all round."""
    margin = max(_MOST_CUT_PX, round(_MARGIN * template.width))
    marks = tuple((x + margin, y + margin) for x, y in template.marks)
    return replace(template, width=template.width + 2 * margin, height=template.height + 2 * margin, marks=marks)


def _offsets(count: int, band: Band, errors: ErrorModel | None, rng: Rng) -> Tensor:
    """(count, K, 2) on the host. With two marks, the whole face moves with the eyes."""
    if errors is not None:
        return errors.sample(count, torch.Generator().manual_seed(int(rng.below(2**31, 1))), marks=5)
    return rng.normal(1, count, 2, 2) * rng.uniform(0, band.eye_error, count, 1, 1)


def _through_camera(frames: Tensor, rng: Rng) -> Tensor:
    count = len(frames)
    frames = gaussian_blur(frames, rng.uniform(*_LENS_SIGMA_PX, count))
    if smeared := count // _FACES_PER_SMEAR:
        length_px = rng.uniform(*_SMEAR_PX, smeared)
        direction = rng.uniform(0, math.pi, smeared)
        frames[:smeared] = degrade.motion_blur(frames[:smeared], length_px, direction, max_length_px=_SMEAR_PX[1])
    noisy = frames + rng.normal(1, *frames.shape) * rng.uniform(*_NOISE, count, 1, 1, 1)
    return degrade.compress(noisy.clamp_(0, 1), rng.uniform(*_JPEG_QUALITY, count))
