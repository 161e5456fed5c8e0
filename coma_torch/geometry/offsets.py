"""Offsets, which are errors in a face's marks, and fixed sets of them.

Offsets are (..., K, 2), indexed [mark, xy], in 1/28 of the eye distance. K is 2 for the eyes, or 5 with the nose and
the mouth corners.
"""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from coma_torch.geometry.frames import EYE_DISTANCE, MARK_SHAPES
from coma_torch.runtime.errors import InputError, require
from coma_torch.runtime.limits import MAX_OFFSET, MAX_SETTINGS

AXES = ("translation", "rotation", "scale")

_LEAST_EYE_GAP = 1  # one unit; eyes that are nearer fix no crop


def as_offsets(offsets: Any) -> Tensor:
    """Checked (S, 2, 2) or (S, 5, 2) float32 offsets on the CPU. A nose and mouth that are NaN follow the eyes."""
    try:
        offsets = torch.as_tensor(offsets).detach()
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"Offsets must be numbers of shape (S, 2, 2): {error}") from None
    require(
        offsets.shape[1:] in MARK_SHAPES and len(offsets),
        f"Offsets must have the shape (S, 2, 2), indexed [setting, eye, xy], not {tuple(offsets.shape)}.",
    )
    require(len(offsets) <= MAX_SETTINGS, f"{len(offsets):,} settings are past the limit of {MAX_SETTINGS:,}.")
    offsets = offsets.float().cpu()

    in_reach = offsets.abs() <= MAX_OFFSET  # false for NaN
    follows_eyes = offsets[:, 2:].isnan().flatten(1).all(1)
    require(
        in_reach[:, :2].all() and in_reach[~follows_eyes].all(),
        f"Offsets must be finite and at most {MAX_OFFSET:g}, one eye distance.",
    )

    eye_gap = offsets[:, 1] - offsets[:, 0] + torch.tensor([EYE_DISTANCE, 0])
    eyes_meet = eye_gap.norm(dim=1) < _LEAST_EYE_GAP
    bad_rows = eyes_meet.nonzero()[:, 0].tolist()
    require(not bad_rows, f"The offsets at index {bad_rows[:5]} put both eyes on one point.")
    return offsets


def join_offsets(parts: Sequence[Tensor]) -> Tensor:
    """(S, K, 2) offsets, one part after another. Where only some have five marks, the others get NaN for three."""
    marks = max(part.shape[1] for part in parts)
    padded = []
    for part in parts:
        missing = marks - part.shape[1]
        padded.append(F.pad(part, (0, 0, 0, missing), value=torch.nan))
    return torch.cat(padded)


def axis_offsets(axis: str, deviations: Tensor) -> Tensor:
    """(S, 2, 2) for (S, 2) deviations (dx, dy) along one of Shan's axes. Rotation and scale read dx alone."""
    if axis == "translation":
        return torch.stack([deviations, deviations], 1)
    deviation = deviations[:, 0]
    zero = torch.zeros(len(deviations))
    left_eye_by_axis = {"rotation": [zero, deviation], "scale": [-deviation, zero]}
    left_eye = torch.stack(left_eye_by_axis[axis], 1)
    return torch.stack([left_eye, -left_eye], 1)


def neighbour_offsets(step: float = 1.0) -> Tensor:
    """Each eye at its own place or at one of its eight neighbours (Shan et al., section 4.1.2).

    Args:
        step: How far a neighbour is along each axis, in 1/28 of the eye distance.

    Returns:
        (81, 2, 2) offsets, indexed [setting, eye, xy]. The middle one is zero.

    Example:
        >>> import coma_torch as coma
        >>> coma.neighbour_offsets()[0].tolist()
        [[-1.0, -1.0], [-1.0, -1.0]]
    """
    steps = torch.tensor([-step, 0, step])
    return torch.cartesian_prod(steps, steps, steps, steps).view(-1, 2, 2)


def star_offsets(step: float) -> Tensor:
    """One step each way along y, x, rotation and scale.

    Args:
        step: How far each eye moves, in 1/28 of the eye distance.

    Returns:
        (8, 2, 2) offsets, indexed [setting, eye, xy]. The first four are the positive steps.

    Example:
        >>> import coma_torch as coma
        >>> coma.star_offsets(2)[1].tolist()
        [[2.0, 0.0], [2.0, 0.0]]
    """
    along_x = torch.tensor([[step, 0.0]])
    along_y = torch.tensor([[0.0, step]])
    steps = [axis_offsets("translation", along_y)]
    steps += [axis_offsets(axis, along_x) for axis in AXES]
    positive = torch.cat(steps)
    return torch.cat([positive, -positive])
