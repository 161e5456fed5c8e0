"""Which few settings to compute, and how to predict a face's embedding at the others from them.

A network's embedding is smooth in the four numbers of a crop's pose, so it is taken as a Gaussian process over poses.
The weights depend on the settings alone. The numbers were chosen by trial, on SFace and LFW.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from coma_torch.geometry.frames import EYE_DISTANCE, from_face, move_marks, transform
from coma_torch.geometry.templates import Template

# Two poses are as far apart as they move these points of the face frame, in the root mean square.
_FACE_POINTS = ((-20.0, 12.0), (20.0, 12.0), (0.0, -8.0), (0.0, 32.0))

_LENGTH = 9.0  # of the kernel, in units of offsets
_NUGGET = 0.01  # the variance of what no smooth function explains, such as a strided network's aliasing
_ENOUGH = 0.115  # the root mean square of the posterior's deviation, at which no more anchors are added
_SETTINGS_PER_ANCHOR = 6  # at least
_FEWEST_ANCHORS = 7
_MOST_ANCHORS = 48
_MOST_CANDIDATES = 512


class Interpolation(NamedTuple):
    """A plan for S settings.

    Attributes:
        anchors: (A,) the settings that are computed for every face. They ascend from 0.
        weights: (S, A) of their embeddings, in the prediction at each setting.
        deviation: (S,) of the posterior, to which the prediction's error is about proportional.
    """

    anchors: Tensor
    weights: Tensor
    deviation: Tensor


def plan_interpolation(settings: Tensor, template: Template, mark_count: int) -> Interpolation:
    """For (S, K, 2) offsets, of which the first is zero, on faces with that many marks."""
    poses = _poses(settings, template, mark_count)
    anchors = _choose_anchors(poses)
    among_anchors = _kernel(poses[anchors], poses[anchors]) + _NUGGET * torch.eye(len(anchors))
    to_anchors = _kernel(poses, poses[anchors])
    weights = torch.linalg.solve(among_anchors, to_anchors.T).T
    variance = _kernel(poses[:1], poses[:1])[0] + _NUGGET - (weights * to_anchors).sum(1)
    return Interpolation(anchors, weights.float(), variance.clamp(min=_NUGGET).sqrt().float())


def _poses(settings: Tensor, template: Template, mark_count: int) -> Tensor:
    """(S, 8) float64, whose distances are in units of offsets."""
    marks = torch.tensor(template.marks[:mark_count], dtype=torch.float64)
    moved_from_crop = template.image_from_crop(move_marks(marks[None], settings.double()))
    points = from_face(torch.tensor(_FACE_POINTS, dtype=torch.float64), marks[:2])
    in_units = transform(moved_from_crop, points) * (EYE_DISTANCE / template.eye_distance)
    return in_units.flatten(1) / len(points) ** 0.5


def _kernel(first: Tensor, second: Tensor) -> Tensor:
    """A Gaussian, and a constant for the face's own mean."""
    return torch.exp(-0.5 * (torch.cdist(first, second) / _LENGTH) ** 2) + 1


def _choose_anchors(poses: Tensor) -> Tensor:
    """Greedily, the setting that takes most off the variance at all the others."""
    candidates = torch.arange(0, len(poses), len(poses) // _MOST_CANDIDATES + 1)
    covariance = _kernel(poses[candidates], poses[candidates])
    most = min(_MOST_ANCHORS, len(poses) // _SETTINGS_PER_ANCHOR)
    chosen = [0]
    while True:
        column = covariance[chosen[-1]].clone()
        covariance -= torch.outer(column, column) / (column[chosen[-1]] + _NUGGET)
        is_enough = len(chosen) >= _FEWEST_ANCHORS and covariance.diagonal().mean() < _ENOUGH**2
        if is_enough or len(chosen) >= most:
            return candidates[sorted(chosen)]
        gains = covariance.square().sum(1) / (covariance.diagonal() + _NUGGET)
        gains[chosen] = 0
        chosen.append(int(gains.argmax()))
