"""Models of the error in the eyes. Offsets are (..., 2, 2), indexed [eye, xy], in 1/28 of the eye distance."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import torch
import torch.nn.functional as F
from torch import Tensor

from coma_torch.geometry.frames import EYE_DISTANCE, offsets_between
from coma_torch.runtime.errors import InputError, require
from coma_torch.runtime.limits import MAX_OFFSET, MAX_SETTINGS

AXES = ("translation", "rotation", "scale")


def as_offsets(offsets: Any) -> Tensor:
    """Checked (S, 2, 2) or (S, 5, 2) float32 offsets on the CPU. A nose and mouth that are NaN follow the eyes."""
    try:
        offsets = torch.as_tensor(offsets).detach()
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"Offsets must be numbers of shape (S, 2, 2): {error}") from None
    require(
        offsets.ndim == 3 and len(offsets) and offsets.shape[1:] in ((2, 2), (5, 2)),
        f"Offsets must have the shape (S, 2, 2), indexed [setting, eye, xy], not {tuple(offsets.shape)}.",
    )
    require(len(offsets) <= MAX_SETTINGS, f"{len(offsets):,} settings are past the limit of {MAX_SETTINGS:,}.")
    offsets = offsets.float().cpu()
    following = offsets[:, 2:].isnan().flatten(1).all(1)
    in_reach = (offsets[:, :2].abs() <= MAX_OFFSET).all() and (offsets[~following].abs() <= MAX_OFFSET).all()
    require(in_reach, f"Offsets must be finite and at most {MAX_OFFSET:g}, one eye distance.")
    gap = offsets[:, 1] - offsets[:, 0] + torch.tensor([EYE_DISTANCE, 0])
    meeting = (gap.norm(dim=1) < 1).nonzero()[:, 0].tolist()
    require(not meeting, f"The offsets at index {meeting[:5]} put both eyes on one point.")
    return offsets


def join_offsets(parts: Sequence[Tensor]) -> Tensor:
    """(S, K, 2) offsets, one part after another. Where only some have five marks, the others get NaN for three."""
    marks = max(part.shape[1] for part in parts)
    return torch.cat([F.pad(part, (0, 0, 0, marks - part.shape[1]), value=torch.nan) for part in parts])


def axis_offsets(axis: str, deviations: Tensor) -> Tensor:
    """(S, 2, 2) for (S, 2) deviations (dx, dy) along one of Shan's axes. Rotation and scale read dx alone."""
    d, zero = deviations[:, 0], torch.zeros(len(deviations))
    if axis == "translation":
        return torch.stack([deviations, deviations], 1)
    left = torch.stack([zero, d] if axis == "rotation" else [-d, zero], 1)
    return torch.stack([left, -left], 1)


def neighbour_offsets(step: float = 1.0) -> Tensor:
    """(81, 2, 2): each eye at its own place or at one of its eight neighbours (Shan et al., section 4.1.2)."""
    return torch.cartesian_prod(*[torch.tensor([-step, 0, step])] * 4).view(81, 2, 2)


def star_offsets(step: float) -> Tensor:
    """(8, 2, 2): one step each way along x, y, rotation and scale. The first four are the positive steps."""
    one = torch.tensor([[step, 0.0]])
    forward = torch.cat([axis_offsets("translation", one.flip(1)), *(axis_offsets(axis, one) for axis in AXES)])
    return torch.cat([forward, -forward])


class ErrorModel(Protocol):
    """A distribution of offsets."""

    def sample(self, count: int, generator: torch.Generator | None = None, marks: int = 2) -> Tensor:
        """(count, marks, 2) on the CPU. A model that knows the eyes only may return (count, 2, 2)."""
        ...


def _eyes_first(draw: Callable[[int], Tensor], marks: int) -> Tensor:
    """Draw for the eyes, then for any other marks, so that a seed moves the eyes alike on two marks and on five."""
    return torch.cat([draw(2), draw(marks - 2)], 1)


@dataclass(frozen=True)
class Jitter:
    """Every mark moves on its own, by a Gaussian of this sigma on each axis."""

    sigma: float = 1.0

    def __post_init__(self) -> None:
        require(
            0 <= self.sigma <= 5,
            f"The jitter's sigma is {self.sigma}. It must lie in 0..5 (units of 1/28 eye distance).",
        )

    def sample(self, count: int, generator: torch.Generator | None = None, marks: int = 2) -> Tensor:
        return _eyes_first(lambda some: torch.randn(count, some, 2, generator=generator), marks) * self.sigma


@dataclass(frozen=True)
class Ring:
    """Every mark moves by exactly this radius, in a direction of its own."""

    radius: float = 1.0

    def __post_init__(self) -> None:
        require(
            0 <= self.radius <= 12, f"The radius is {self.radius}. It must lie in 0..12 (units of 1/28 eye distance)."
        )

    def sample(self, count: int, generator: torch.Generator | None = None, marks: int = 2) -> Tensor:
        angle = _eyes_first(lambda some: torch.rand(count, some, generator=generator), marks) * (2 * math.pi)
        return torch.stack([angle.cos(), angle.sin()], -1) * self.radius


@dataclass(frozen=True, eq=False)
class Measured:
    """The (M, 2, 2) offsets that a real aligner or a second marker made."""

    offsets: Tensor

    @staticmethod
    def between(true_eyes: Any, found_eyes: Any) -> "Measured":
        """From the eyes among (N, 2, 2) or (N, 5, 2) marks.

        Faces whose eyes are NaN on either side are left out. An error past one eye distance is cut to that.
        """
        true, found = (torch.as_tensor(eyes).detach().float().cpu() for eyes in (true_eyes, found_eyes))
        require(
            all(eyes.shape[1:] in ((2, 2), (5, 2)) for eyes in (true, found)) and len(true) == len(found),
            f"Both sets of eyes must be (N, 2, 2), not {tuple(true.shape)} and {tuple(found.shape)}.",
        )
        offsets = offsets_between(true[:, :2], found[:, :2])
        both = ~offsets.isnan().flatten(1).any(1)
        require(both.any(), "No face has eyes in both sets of marks.")
        return Measured(offsets[both].clamp(-MAX_OFFSET, MAX_OFFSET))

    def sample(self, count: int, generator: torch.Generator | None = None, marks: int = 2) -> Tensor:
        """Draws without replacement for as long as there are any."""
        rounds: Iterable[int] = range(-(-count // len(self.offsets)))
        order = torch.cat([torch.randperm(len(self.offsets), generator=generator) for _ in rounds])
        return self.offsets[order[:count]]
