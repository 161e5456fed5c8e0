"""Distributions of the error in the marks, from which sweeps and augmentations draw offsets."""

import math
from dataclasses import dataclass
from typing import Protocol

import torch
from numpy.typing import ArrayLike
from torch import Tensor

from coma_torch.geometry.frames import MARK_SHAPES, face_eyes, from_face, offsets_between, to_face
from coma_torch.geometry.templates import TEMPLATES
from coma_torch.runtime.errors import require
from coma_torch.runtime.limits import MAX_OFFSET

# Round numbers. A draw past MAX_OFFSET is refused, and that is 5.6 of the largest sigma. Two eyes that each move by
# the largest radius stay 4 units apart.
_MAX_SIGMA = 5
_MAX_RADIUS = 12


class ErrorModel(Protocol):
    """A distribution of offsets."""

    def sample(self, count: int, generator: torch.Generator | None = None, marks: int = 2) -> Tensor:
        """(count, marks, 2) on the CPU. A model that knows the eyes only may return (count, 2, 2)."""
        ...


@dataclass(frozen=True)
class Jitter:
    """Every mark moves on its own, by a Gaussian on each axis.

    Attributes:
        sigma: The Gaussian's standard deviation, in 1/28 of the eye distance, from 0 to 5.

    Example:
        >>> import coma_torch as coma
        >>> coma.Jitter(2).sample(81).shape
        torch.Size([81, 2, 2])
    """

    sigma: float = 1.0

    def __post_init__(self) -> None:
        require(
            0 <= self.sigma <= _MAX_SIGMA,
            f"The jitter's sigma is {self.sigma}. It must lie in 0..{_MAX_SIGMA} (units of 1/28 eye distance).",
        )

    def sample(self, count: int, generator: torch.Generator | None = None, marks: int = 2) -> Tensor:
        """Draw offsets. The eyes are drawn first, so that a seed moves them alike on two marks and on five.

        Args:
            count: The number of draws.
            generator: By default torch's global one.
            marks: 2 for the eyes, or 5 with the nose and the mouth corners.

        Returns:
            (count, marks, 2) offsets on the CPU.
        """
        eyes = torch.randn(count, 2, 2, generator=generator)
        others = torch.randn(count, marks - 2, 2, generator=generator)
        return torch.cat([eyes, others], 1) * self.sigma


@dataclass(frozen=True)
class Ring:
    """Every mark moves by the same distance, in a direction of its own.

    Attributes:
        radius: That distance, in 1/28 of the eye distance, from 0 to 12.
    """

    radius: float = 1.0

    def __post_init__(self) -> None:
        require(
            0 <= self.radius <= _MAX_RADIUS,
            f"The radius is {self.radius}. It must lie in 0..{_MAX_RADIUS} (units of 1/28 eye distance).",
        )

    def sample(self, count: int, generator: torch.Generator | None = None, marks: int = 2) -> Tensor:
        """Draw offsets. The eyes are drawn first, so that a seed moves them alike on two marks and on five.

        Args:
            count: The number of draws.
            generator: By default torch's global one.
            marks: 2 for the eyes, or 5 with the nose and the mouth corners.

        Returns:
            (count, marks, 2) offsets on the CPU.
        """
        eye_turns = torch.rand(count, 2, generator=generator)
        other_turns = torch.rand(count, marks - 2, generator=generator)
        angle = torch.cat([eye_turns, other_turns], 1) * (2 * math.pi)
        return torch.stack([angle.cos(), angle.sin()], -1) * self.radius


@dataclass(frozen=True, eq=False)
class Measured:
    """The errors that a real aligner or a second marker made.

    Attributes:
        offsets: (M, 2, 2), or (M, 5, 2) with the nose and the mouth corners, in 1/28 of the eye distance.

    Example:
        >>> import coma_torch as coma
        >>> errors = coma.Measured.between([[[20, 50], [76, 50]]], [[[22, 50], [76, 54]]])
        >>> errors.sample(1).tolist()
        [[[1.0, 0.0], [0.0, 2.0]]]
    """

    offsets: Tensor

    @staticmethod
    def between(true_marks: Tensor | ArrayLike, found_marks: Tensor | ArrayLike) -> "Measured":
        """The errors of one set of marks against another.

        Faces whose eyes are NaN on either side are left out. An error past one eye distance is cut to that.

        Args:
            true_marks: (N, 2, 2) or (N, 5, 2), in pixels.
            found_marks: (N, 2, 2) or (N, 5, 2), of the same faces.

        Returns:
            Errors of five marks if any face has five on both sides, and else of the eyes. On a face that lacks the
            nose and mouth on either side, they follow the eyes.
        """
        true = torch.as_tensor(true_marks).detach().float().cpu()
        found = torch.as_tensor(found_marks).detach().float().cpu()
        are_marks = true.shape[1:] in MARK_SHAPES and found.shape[1:] in MARK_SHAPES
        require(
            are_marks and len(true) == len(found),
            f"Both sets of marks must be (N, 2, 2) or (N, 5, 2), not {tuple(true.shape)} and {tuple(found.shape)}.",
        )
        offsets = offsets_between(true, found).clamp(-MAX_OFFSET, MAX_OFFSET)
        has_eyes = ~offsets.isnan().flatten(1).any(1)
        require(has_eyes.any(), "No face has eyes in both sets of marks.")
        offsets = offsets[has_eyes]
        if true.shape[1] == found.shape[1] == 5:
            offsets = _with_nose_and_mouth(offsets, true[has_eyes], found[has_eyes])
        return Measured(offsets)

    def sample(self, count: int, generator: torch.Generator | None = None, marks: int = 2) -> Tensor:
        """Draw offsets, without replacement for as long as there are any.

        Args:
            count: The number of draws.
            generator: By default torch's global one.
            marks: 2 for the eyes, or 5 with the nose and the mouth corners. A seed draws the same faces for both.

        Returns:
            (count, marks, 2) offsets, or (count, 2, 2) if only the eyes were measured.
        """
        available = len(self.offsets)
        rounds = math.ceil(count / available)
        order = torch.cat([torch.randperm(available, generator=generator) for _ in range(rounds)])
        return self.offsets[order[:count], :marks]


def _with_nose_and_mouth(eye_offsets: Tensor, true: Tensor, found: Tensor) -> Tensor:
    """Extend (N, 2, 2) offsets to those between (N, 5, 2) marks, unless no face has five marks on both sides."""
    true_on_face = to_face(true[:, 2:], true[:, :2])
    measured = to_face(found[:, 2:], true[:, :2]) - true_on_face
    is_measured = measured.isfinite().flatten(1).all(1)
    if not is_measured.any():
        return eye_offsets

    # How far a mark follows the eyes depends on where it is. ArcFace's template stands in for one that is not known.
    typical = torch.tensor(TEMPLATES["arcface"].marks)
    on_face = torch.where(true_on_face.isfinite(), true_on_face, to_face(typical[2:], typical[:2]))
    following = from_face(on_face, face_eyes(eye_offsets) + eye_offsets) - on_face

    others = torch.where(is_measured[:, None, None], measured, following)
    return torch.cat([eye_offsets, others.clamp(-MAX_OFFSET, MAX_OFFSET)], 1)
