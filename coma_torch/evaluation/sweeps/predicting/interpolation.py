"""Which few settings to compute first, and how to predict a face's embedding at the others from those computed.

A network's embedding is smooth in the four numbers of a crop's pose, so it is taken as a Gaussian process over poses.
The numbers were chosen by trial, on SFace and ResNet-18, with LFW probes that the benchmark does not use.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from coma_torch.geometry.frames import EYE_DISTANCE, from_face, move_marks, transform
from coma_torch.geometry.templates import Template
from coma_torch.ops.normalise import unit_length
from coma_torch.runtime.devices import upload

# Two poses are as far apart as they move these points of the face frame, in the root mean square.
_FACE_POINTS = ((-20.0, 12.0), (20.0, 12.0), (0.0, -8.0), (0.0, 32.0))

_LENGTH = 10.0  # of the kernel, in units of offsets
_PRIOR_VARIANCE = 2.0  # the kernel at a distance of zero
_NUGGET = 0.005  # the variance of what no smooth function explains, such as a strided network's aliasing
_ENOUGH = 0.5  # the largest posterior deviation, at which no more anchors are added
_SETTINGS_PER_ANCHOR = 6  # at least
_FEWEST_ANCHORS = 7
_MOST_ANCHORS = 32
MOST_KNOTS = 48
"""Of one face's computed crops, the most that predictions rest on."""


class Plan(NamedTuple):
    """The (S, 8) `poses` of S settings, and the (A,) `anchors` that are computed for every face. They ascend from 0."""

    poses: Tensor
    anchors: Tensor


def plan_interpolation(settings: Tensor, template: Template, mark_count: int) -> Plan:
    """For (S, K, 2) offsets, of which the first is zero, on faces with that many marks."""
    poses = _poses(settings, template, mark_count)
    return Plan(poses, _choose_anchors(poses))


class Interpolator:
    """One Gaussian process for each of N faces, through its knots: the crops that were computed so far."""

    def __init__(self, poses: Tensor, faces: int, dimensions: int, device: torch.device) -> None:
        self.poses = upload(poses, device)
        self.counts = torch.zeros(faces, dtype=torch.long)
        self.knots = torch.zeros(faces, MOST_KNOTS, dtype=torch.long)
        self.features = torch.zeros(faces, MOST_KNOTS, dimensions, device=device)

    def add(self, computed: Tensor, features: Tensor) -> None:
        """Take the crops of an (S, N) mask as knots, with their (M, D) features, while their faces have room."""
        settings, faces = computed.nonzero().unbind(1)
        slots = (self.counts + computed.cumsum(0) - 1)[computed]
        rows = (slots < MOST_KNOTS).nonzero()[:, 0]
        self.knots[faces[rows], slots[rows]] = settings[rows]
        self.counts = (self.counts + computed.sum(0)).clamp(max=MOST_KNOTS)
        rows, faces, slots = upload(torch.stack([rows, faces[rows], slots[rows]]), features.device)
        self.features[faces, slots] = features[rows]

    def predict(self, settings: Tensor, faces: Tensor) -> tuple[Tensor, Tensor]:
        """(S', N', D) unit features, and the (S', N') posterior deviation, to which their error is proportional."""
        device = self.poses.device
        counts = self.counts[faces]
        longest = int(counts.max())
        is_knot = upload(torch.arange(longest) < counts[:, None], device)
        at_knots = self.poses[upload(self.knots[faces, :longest], device)]

        among_knots = _kernel(at_knots, at_knots) * (is_knot[:, :, None] & is_knot[:, None])
        among_knots += _NUGGET * torch.eye(longest, device=device)
        to_knots = _kernel(at_knots, self.poses[upload(settings, device)]) * is_knot[..., None]
        factor, _ = torch.linalg.cholesky_ex(among_knots)  # the nugget keeps it definite, and a check would wait
        weights = torch.cholesky_solve(to_knots, factor)

        features = weights.mT @ self.features[upload(faces, device), :longest]
        variance = _PRIOR_VARIANCE - (weights * to_knots).sum(1)
        deviation = (variance.clamp(min=0) + _NUGGET).sqrt()
        return unit_length(features).transpose(0, 1), deviation.T


def _poses(settings: Tensor, template: Template, mark_count: int) -> Tensor:
    """(S, 8) from the first setting, whose distances are in units of offsets."""
    marks = torch.tensor(template.marks[:mark_count], dtype=torch.float64)
    moved_from_crop = template.image_from_crop(move_marks(marks[None], settings.double()))
    points = from_face(torch.tensor(_FACE_POINTS, dtype=torch.float64), marks[:2])
    in_units = transform(moved_from_crop, points) * (EYE_DISTANCE / template.eye_distance)
    return ((in_units - in_units[0]).flatten(1) / len(points) ** 0.5).float()


def _kernel(first: Tensor, second: Tensor) -> Tensor:
    """Matérn's of order 3/2, and a constant for the face's own mean. A Gaussian one is too sure near its knots."""
    distance = torch.cdist(first, second, compute_mode="donot_use_mm_for_euclid_dist") * (3**0.5 / _LENGTH)
    return (1 + distance) * torch.exp(-distance) + 1


def _choose_anchors(poses: Tensor) -> Tensor:
    """Each time the setting that is least certain, so that the extremes need no extrapolation (pivoted Cholesky)."""
    most = min(_MOST_ANCHORS, len(poses) // _SETTINGS_PER_ANCHOR)
    factor = poses.new_empty(len(poses), 0)
    variance = torch.full((len(poses),), _PRIOR_VARIANCE)
    chosen = [0]
    while True:
        latest = chosen[-1]
        covariance = _kernel(poses, poses[latest, None])[:, 0] - factor @ factor[latest]
        column = covariance / (variance[latest] + _NUGGET).sqrt()
        factor = torch.cat([factor, column[:, None]], 1)
        variance -= column.square()
        variance[latest] = -torch.inf
        is_enough = len(chosen) >= _FEWEST_ANCHORS and variance.max() < _ENOUGH**2
        if is_enough or len(chosen) >= most:
            return torch.tensor(sorted(chosen))
        chosen.append(int(variance.argmax()))
