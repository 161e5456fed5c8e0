"""What both stages of training `net` share: crops, the loss and distillation. Its numbers were chosen by trial."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from coma_torch.alignment.net import NetAligner
from coma_torch.alignment.regressor import Regressor
from coma_torch.geometry.frames import eye_distance, eye_error, invert, offsets_between, pad_marks, transform
from coma_torch.geometry.templates import Template
from coma_torch.geometry.warp import select, warp
from coma_torch.runtime.devices import mixed_precision, upload
from coma_torch.runtime.rng import Rng
from coma_torch.training.aligners.base import GOOD_FIT
from coma_torch.training.synthetic.camera import Camera
from coma_torch.training.synthetic.poses import PoseNoise

NO_FACE = 1e3  # where the marks of clutter are said to be, in pixels: far out of any regressor's reach
DISTILLATION_STREAM = -1

_FINISHING_REACH = 0.4  # the largest eye error that a last pass is asked to mend
_SQUARED_ERROR_FLOOR = 1e-4  # rounds the loss off within 1% of the eye distance, where the root has no gradient
_CONFIDENCE_WEIGHT = 0.3
_UPRIGHT_COSINE = 0.5  # a face that is rolled by over 60° in its crop is not followed

_TEACHER_START = PoseNoise(shift=0.05, log_scale=0.05, angle_deg=3)
_TEACHER_DRAWS = 4
_TEACHER_BATCH = 512


class Emphasis(NamedTuple):
    """What a stage of training asks for.

    Attributes:
        stretch_sigma: Of a crop's height, so that the faces' proportions vary. Its shear has half of that.
        nose_and_mouth: The weight of their error, against that of the eyes.
    """

    stretch_sigma: float
    nose_and_mouth: float


BROAD = Emphasis(stretch_sigma=0.05, nose_and_mouth=0.5)
EXACT = Emphasis(stretch_sigma=0.02, nose_and_mouth=0.25)  # real proportions say much about where the eyes are


class Examples(NamedTuple):
    """(N, 1, H, W) `crops` and the true (N, K, 2) `marks` in them, both on the device."""

    crops: Tensor
    marks: Tensor

    @staticmethod
    def joined(parts: Sequence["Examples"]) -> "Examples":
        """One batch of all the parts."""
        crops = torch.cat([part.crops for part in parts])
        marks = torch.cat([part.marks for part in parts])
        return Examples(crops, marks)


def cut_examples(
    frames: Tensor,
    rows: Tensor,
    true_marks: Tensor,
    guessed_eyes: Tensor,
    template: Template,
    rng: Rng,
    emphasis: Emphasis = EXACT,
) -> Examples:
    """Crops of those (N,) rows of the frames at the guessed eyes, a little stretched and sheared.

    Args:
        rng: On the host, like the rows and the eyes.
    """
    image_from_crop = template.image_from_crop(guessed_eyes)
    across, down, origin = image_from_crop.unbind(-1)  # views, through which the matrices change
    stretch = down * rng.normal(emphasis.stretch_sigma, len(rows), 1)
    shear = across * rng.normal(emphasis.stretch_sigma / 2, len(rows), 1)
    distortion = stretch + shear
    eye_row = template.marks[0][1]
    down += distortion
    origin -= distortion * eye_row  # so that the row of the eyes stays in place

    crops = warp(select(frames, rows), image_from_crop, template.size, smooth=False, device=frames.device)
    marks_in_crop = transform(invert(image_from_crop), true_marks)
    return Examples(crops, upload(marks_in_crop, frames.device))


def regressor_loss(
    regressor: Regressor,
    examples: Examples,
    emphasis: Emphasis = EXACT,
    reach: float = _FINISHING_REACH,
    good_fit: float = GOOD_FIT,
) -> Tensor:
    """The marks' mean error, plus the cross-entropy of the confidence that the eye error is below `good_fit`.

    Args:
        reach: A crop that was cut further off than this eye error trains only the confidence.
    """
    with mixed_precision(examples.crops.device):
        found, logits = regressor(examples.crops)
    marks = examples.marks[:, : regressor.mark_count]
    distance = eye_distance(marks).clamp(min=1)  # both eyes of clutter are in one place
    start_error = (marks - regressor.mean_marks)[:, :2].norm(dim=-1).mean(-1) / distance
    roll_cosine = (marks[:, 1, 0] - marks[:, 0, 0]) / distance
    reachable = (start_error < reach) & (roll_cosine > _UPRIGHT_COSINE)

    marks = torch.where(marks.isnan(), found.detach(), marks)  # a mark that is not given teaches nothing
    squared_errors = (found - marks).square().sum(-1) / distance[:, None] ** 2
    errors = (squared_errors + _SQUARED_ERROR_FLOOR).sqrt()
    error_of_eyes = errors[:, :2].mean(-1)
    error = error_of_eyes + emphasis.nose_and_mouth * errors[:, 2:].sum(-1) / 3
    regression = torch.where(reachable, error, 0).mean() / regressor.gain
    confidence = F.binary_cross_entropy_with_logits(logits, (error_of_eyes < good_fit).float())
    return regression + _CONFIDENCE_WEIGHT * confidence


def distilled_marks(camera: Camera, teacher: NetAligner, share: float, rng: Rng) -> Tensor:
    """(N, K, 2) the camera's marks, moved that share of the way to the teacher's mean answer on the sharp tiles.

    They are as many as the teacher gives, and those that the camera lacks are the teacher's own.
    """
    batches = zip(camera.tiles.split(_TEACHER_BATCH), camera.eyes.split(_TEACHER_BATCH), strict=True)
    parts = []
    for tiles, eyes in batches:
        draws = [teacher.align_from(tiles, _TEACHER_START.move(eyes, rng)).marks for _ in range(_TEACHER_DRAWS)]
        parts.append(torch.stack(draws).mean(0))
    answers = torch.cat(parts)
    given = pad_marks(camera.marks[:, : teacher.mark_count], teacher.mark_count)
    moved = torch.where(given.isnan(), answers, given.lerp(answers, share))
    # Where the teacher lost a hard face, its answer says nothing about the marks' noise.
    is_lost = eye_error(offsets_between(given, answers)) > GOOD_FIT
    return torch.where(is_lost[:, None, None], given, moved)
