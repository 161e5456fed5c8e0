"""What both stages of training `net` share: crops, the loss and distillation. Its numbers were chosen by trial."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from coma_torch.alignment.net import NetAligner, Regressor
from coma_torch.geometry.frames import eye_distance, invert, transform
from coma_torch.geometry.templates import Template
from coma_torch.geometry.warp import select, warp
from coma_torch.runtime.devices import upload, upload_like
from coma_torch.runtime.rng import Rng
from coma_torch.training.aligners.base import GOOD_FIT
from coma_torch.training.synthetic.camera import Camera
from coma_torch.training.synthetic.poses import PoseNoise

NO_FACE = 1e3  # where the eyes of clutter are said to be, in pixels: far out of any regressor's reach
DISTILLATION_STREAM = -1

_STRETCH_SIGMA = 0.05  # of a crop's height, so that the faces' proportions vary
_SHEAR_SIGMA = 0.025

_FINISHING_REACH = 0.4  # the largest eye error that a last pass is asked to mend
_SQUARED_ERROR_FLOOR = 1e-4  # rounds the loss off within 1% of the eye distance, where the root has no gradient
_CONFIDENCE_WEIGHT = 0.3

_TEACHER_START = PoseNoise(shift=0.05, log_scale=0.05, angle_deg=3)
_TEACHER_DRAWS = 4
_TEACHER_BATCH = 512


class Examples(NamedTuple):
    """(N, 1, H, W) `crops` and the true (N, 2, 2) `eyes` in them, both on the device."""

    crops: Tensor
    eyes: Tensor

    @staticmethod
    def joined(parts: Sequence["Examples"]) -> "Examples":
        """One batch of all the parts."""
        crops = torch.cat([part.crops for part in parts])
        eyes = torch.cat([part.eyes for part in parts])
        return Examples(crops, eyes)


def cut_examples(
    frames: Tensor, rows: Tensor, true_eyes: Tensor, guessed_eyes: Tensor, template: Template, rng: Rng
) -> Examples:
    """Crops of those (N,) rows of the frames at the guessed eyes, a little stretched and sheared.

    Args:
        rng: On the host, like the rows and the eyes.
    """
    image_from_crop = template.image_from_crop(guessed_eyes)
    across, down, origin = image_from_crop.unbind(-1)  # views, through which the matrices change
    stretch = down * rng.normal(_STRETCH_SIGMA, len(rows), 1)
    shear = across * rng.normal(_SHEAR_SIGMA, len(rows), 1)
    distortion = stretch + shear
    eye_row = template.marks[0][1]
    down += distortion
    origin -= distortion * eye_row  # so that the row of the eyes stays in place

    crops = warp(select(frames, rows), image_from_crop, template.size, smooth=False, device=frames.device)
    eyes_in_crop = transform(invert(image_from_crop), true_eyes)
    return Examples(crops, upload(eyes_in_crop, frames.device))


def regressor_loss(
    regressor: Regressor, examples: Examples, reach: float = _FINISHING_REACH, good_fit: float = GOOD_FIT
) -> Tensor:
    """The mean eye error, plus the cross-entropy of the confidence that the error is below `good_fit`.

    Args:
        reach: A crop that was cut further off than this eye error trains only the confidence.
    """
    found, logits = regressor(examples.crops)
    distance = eye_distance(examples.eyes).clamp(min=1)  # both eyes of clutter are in one place
    template_eyes = upload_like(examples.eyes, regressor.template.marks)
    start_error = (examples.eyes - template_eyes).norm(dim=-1).mean(-1) / distance

    squared_error = (found - examples.eyes).square().sum(-1) / distance[:, None] ** 2
    error = (squared_error + _SQUARED_ERROR_FLOOR).sqrt().mean(-1)
    regression = torch.where(start_error < reach, error, 0).mean() / regressor.gain
    confidence = F.binary_cross_entropy_with_logits(logits, (error < good_fit).float())
    return regression + _CONFIDENCE_WEIGHT * confidence


def distilled_eyes(camera: Camera, teacher: NetAligner, share: float, rng: Rng) -> Tensor:
    """(N, 2, 2) the camera's marks, moved that share of the way to the teacher's mean answer on the sharp tiles."""
    batches = zip(camera.tiles.split(_TEACHER_BATCH), camera.eyes.split(_TEACHER_BATCH), strict=True)
    answers = []
    for tiles, eyes in batches:
        draws = [teacher.align_from(tiles, _TEACHER_START.move(eyes, rng)).eyes for _ in range(_TEACHER_DRAWS)]
        answers.append(torch.stack(draws).mean(0))
    return camera.eyes.lerp(torch.cat(answers), share)
