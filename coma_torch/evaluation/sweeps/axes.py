"""Axes: named sets of offsets, each with a rule that reduces its rates to one r*."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from coma_torch.geometry.offsets import AXES, ErrorModel, Ring, as_offsets, axis_offsets, join_offsets, star_offsets
from coma_torch.runtime.errors import require
from coma_torch.runtime.limits import MAX_DIRECTIONS, MAX_SETTINGS, require_count

_RADII = (0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0)


@dataclass(frozen=True, eq=False)
class Axis:
    """A named set of offsets.

    Attributes:
        rule: "gaussian" weights by the deviations; "mean" weights all alike; "worst" takes each probe's worst
            setting; "rings" has no r*, and serves the tolerance budget.
        offsets: (R, 2, 2) or (R, 5, 2). The last three count only where the face and the template have five marks.
        deviations: (R, 2): (dx, dy) on the paper's axes, (radius, 0) on rings, and zeros elsewhere.
        drawn: Whether the offsets are a random sample of the errors, which widens the interval of r*.
    """

    name: str
    rule: str
    offsets: Tensor
    deviations: Tensor
    drawn: bool = False

    def matches(self, other: "Axis") -> bool:
        """Whether both have one name and move the eyes alike, so that their results can be paired."""
        return self.name == other.name and torch.equal(self.offsets[:, :2], other.offsets[:, :2])

    def weights(self, sigma: float) -> Tensor:
        """(R,) P(d) of Shan et al., eq. 1, normalised over the axis."""
        require(math.isfinite(sigma) and sigma > 0, f"sigma is {sigma}. It must be positive.")
        if self.rule != "gaussian":
            return torch.full((len(self.offsets),), 1 / len(self.offsets), dtype=torch.float64)
        reach = float(self.deviations.max())
        require(
            3 * sigma <= reach + 1e-6,
            f"A range of {reach:g} would truncate a sigma of {sigma:g}. Sweep with a range of {3 * sigma:g} or more.",
        )
        return torch.softmax(-(self.deviations.double() / sigma).square().sum(1) / 2, 0)


def paper_axes(reach: float = 4.0, step: float = 1.0) -> list[Axis]:
    """Shan's translation, rotation and scale, for deviations from -reach to reach."""
    require(0 < step <= reach <= 13, f"The range is {reach} and the step {step}. Give 0 < step <= range <= 13.")
    count = int(min(reach / step, MAX_SETTINGS) + 1e-6)  # the quotient can be infinite
    require(
        (2 * count + 1) ** 2 <= MAX_SETTINGS, f"That range and step are past the limit of {MAX_SETTINGS:,} settings."
    )
    line = torch.arange(-count, count + 1) * float(step)
    grids = (torch.cartesian_prod(line, line).flip(1), *[F.pad(line[:, None], (0, 1))] * 2)
    return [Axis(name, "gaussian", axis_offsets(name, grid), grid) for name, grid in zip(AXES, grids, strict=True)]


def given_axis(offsets: Any, name: str = "offsets", rule: str = "mean") -> Axis:
    """The user's own offsets."""
    offsets = as_offsets(offsets)
    return Axis(name, rule, offsets, torch.zeros(len(offsets), 2))


def sampled_axis(errors: ErrorModel, count: int = 100, seed: int = 0, marks: int = 5, name: str | None = None) -> Axis:
    """`count` draws from an error model such as `Jitter` or `Measured`. r* is their mean rate.

    Args:
        marks: The most marks that move on their own. By default all that a face and its template have. With 2,
            the nose and the mouth follow the eyes.
    """
    require_count("draws", count, MAX_SETTINGS)
    require(marks in (2, 5), f"marks is {marks}. Give 2 or 5.")
    offsets = errors.sample(count, torch.Generator().manual_seed(seed), marks)
    return replace(given_axis(offsets, name or type(errors).__name__.lower()), drawn=True)


def worst_axis(radius: float, directions: int = 8) -> Axis:
    """The worst case with each eye within a radius: every pair of directions at the radius, and some inside it."""
    require_count("directions", directions, MAX_DIRECTIONS)
    angle = torch.arange(directions) * (2 * math.pi / directions)
    ring = torch.stack([angle.cos(), angle.sin()], 1) * Ring(radius).radius
    pairs = ring[torch.cartesian_prod(*[torch.arange(directions)] * 2)]
    return given_axis(torch.cat([torch.zeros(1, 2, 2), star_offsets(radius / 2), pairs]), "worst", "worst")


def ring_axis(draws: int = 12, seed: int = 0) -> Axis:
    """Eye errors of growing size, in the same random directions at each size."""
    directions = Ring(1).sample(draws, torch.Generator().manual_seed(seed))
    radii = torch.tensor(_RADII).repeat_interleave(draws)
    return Axis(
        "rings", "rings", directions.repeat(len(_RADII), 1, 1) * radii[:, None, None], F.pad(radii[:, None], (0, 1))
    )


def distinct_settings(axes: Sequence[Axis]) -> tuple[Tensor, list[Tensor]]:
    """The (S, K, 2) offsets to run, of which the first is zero, and each axis's (R,) positions among them."""
    require(len({axis.name for axis in axes}) == len(axes), "Two axes have the same name.")
    listed = join_offsets([torch.zeros(1, 2, 2), *(axis.offsets for axis in axes)])
    marks = listed.shape[1]
    listed = listed.nan_to_num(torch.inf) + 0.0  # as keys: NaN never equals itself, and -0.0 is 0.0
    seen: dict[tuple[float, ...], int] = {}
    position = torch.tensor([seen.setdefault(tuple(row), len(seen)) for row in listed.flatten(1).tolist()])
    require(len(seen) <= MAX_SETTINGS + 1, f"{len(seen):,} settings are past the limit of {MAX_SETTINGS:,}.")
    settings = torch.tensor(list(seen)).view(-1, marks, 2).nan_to_num(posinf=torch.nan)
    return settings, list(position[1:].split([len(axis.offsets) for axis in axes]))
