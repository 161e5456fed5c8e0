"""Axes: named sets of offsets, each with a rule that reduces its rates to one r*."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
import torch.nn.functional as F
from numpy.typing import ArrayLike
from torch import Tensor

from coma_torch.geometry.error_models import ErrorModel, Ring
from coma_torch.geometry.offsets import AXES, as_offsets, axis_offsets, join_offsets, star_offsets
from coma_torch.runtime.errors import require
from coma_torch.runtime.limits import MAX_DIRECTIONS, MAX_SETTINGS, require_count

_RING_RADII = (0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0)  # round numbers, from 1.8% to 21% of the eye distance
_SIGMAS_IN_RANGE = 3  # the usual cut, which holds 99.7% of a Gaussian
_MOST_REACH = 13  # at 14, the scale axis would put both eyes on one point
_ROUNDING = 1e-6  # so that a range of 0.3 holds three steps of 0.1


@dataclass(frozen=True, eq=False)
class Axis:
    """A named set of offsets, with the rule that reduces the rates at them to one r*.

    `paper_axes`, `given_axis`, `sampled_axis` and `worst_axis` make them, and `sweep` takes them.

    Attributes:
        name: What tables and plots call it. The axes of one sweep have different names.
        rule: "gaussian" weights by the deviations; "mean" weights all alike; "worst" takes each probe's worst
            setting; "rings" has no r*, and serves the tolerance budget.
        offsets: (R, 2, 2) or (R, 5, 2), indexed [setting, mark, xy], in 1/28 of the eye distance. The last three
            marks count only where the face and the template have five.
        deviations: (R, 2): (dx, dy) on the paper's axes, (radius, 0) on rings, and zeros elsewhere.
        drawn: Whether the offsets are a random sample of the errors, which widens the interval of r*.
    """

    name: str
    rule: str
    offsets: Tensor
    deviations: Tensor
    drawn: bool = False

    def matches(self, other: "Axis") -> bool:
        """Whether both have one name and move the eyes alike, so that their results can be paired.

        Args:
            other: An axis of another sweep. Its offsets of the nose and the mouth may differ.

        Returns:
            True if they match.
        """
        return self.name == other.name and torch.equal(self.offsets[:, :2], other.offsets[:, :2])

    def weights(self, sigma: float) -> Tensor:
        """P(d) of Shan et al., eq. 1: exp(-|d|² / 2 sigma²), normalised over the axis.

        Args:
            sigma: In the unit of offsets. The axis must reach three times as far.

        Returns:
            (R,) float64 weights that sum to one. They are all equal unless the rule is "gaussian".
        """
        require(math.isfinite(sigma) and sigma > 0, f"sigma is {sigma}. It must be positive.")
        if self.rule != "gaussian":
            return torch.full((len(self.offsets),), 1 / len(self.offsets), dtype=torch.float64)
        reach = float(self.deviations.max())
        needed = _SIGMAS_IN_RANGE * sigma
        require(
            needed <= reach + _ROUNDING,
            f"A range of {reach:g} would truncate a sigma of {sigma:g}. Sweep with a range of {needed:g} or more.",
        )
        squared_distance = (self.deviations.double() / sigma).square().sum(1)
        return torch.softmax(-squared_distance / 2, 0)


def paper_axes(reach: float = 4.0, step: float = 1.0) -> list[Axis]:
    """Shan's translation, rotation and scale. r* is the Gaussian mean of the rates along each.

    Args:
        reach: Deviations run from -reach to reach, in 1/28 of the eye distance. At most 13.
        step: Between neighbouring deviations.

    Returns:
        The axes "translation", "rotation" and "scale", by default with 81, 9 and 9 settings.
    """
    require(
        0 < step <= reach <= _MOST_REACH,
        f"The range is {reach} and the step {step}. Give 0 < step <= range <= {_MOST_REACH}.",
    )
    steps_each_way = int(min(reach / step, MAX_SETTINGS) + _ROUNDING)  # the quotient can be infinite
    side = 2 * steps_each_way + 1
    require(side**2 <= MAX_SETTINGS, f"That range and step are past the limit of {MAX_SETTINGS:,} settings.")
    line = torch.arange(-steps_each_way, steps_each_way + 1) * float(step)
    grid = torch.cartesian_prod(line, line).flip(1)  # dx runs fastest

    axes = []
    for name in AXES:
        deviations = grid if name == "translation" else _along_x(line)
        axes.append(Axis(name, "gaussian", axis_offsets(name, deviations), deviations))
    return axes


def given_axis(offsets: Tensor | ArrayLike, name: str = "offsets", rule: str = "mean") -> Axis:
    """An axis of your own offsets.

    Args:
        offsets: (R, 2, 2) or (R, 5, 2), indexed [setting, mark, xy], in 1/28 of the eye distance. A nose and a
            mouth that are absent or NaN follow the eyes.
        name: What tables and plots call it.
        rule: "mean" makes r* the mean rate. "worst" makes it the share of probes that are right at every setting.

    Returns:
        The axis, with its offsets checked and on the CPU.
    """
    require(rule in ("mean", "worst"), f"The rule is {rule!r}. Give mean or worst.")
    checked = as_offsets(offsets)
    return Axis(name, rule, checked, deviations=torch.zeros(len(checked), 2))


def sampled_axis(errors: ErrorModel, count: int = 100, seed: int = 0, marks: int = 5, name: str | None = None) -> Axis:
    """An axis of random offsets, which all probes share. r* is the mean rate over them.

    Args:
        errors: Their distribution, such as `Jitter`, `Ring` or `Measured`.
        count: How many to draw. More narrow the interval of r*.
        seed: Of the draws. It moves the eyes alike on two marks and on five.
        marks: The most marks that move on their own. By default all that a face and its template have. With 2,
            the nose and the mouth follow the eyes.
        name: What tables and plots call it. By default the name of the errors' class, in lower case.

    Returns:
        The axis. Its offsets are (count, marks, 2), or (count, 2, 2) if the errors are known for the eyes only.

    Example:
        >>> import coma_torch as coma
        >>> axis = coma.sampled_axis(coma.Jitter(sigma=1.5), count=20)
        >>> axis.name, tuple(axis.offsets.shape)
        ('jitter', (20, 5, 2))
    """
    require_count("draws", count, MAX_SETTINGS)
    require(marks in (2, 5), f"marks is {marks}. Give 2 or 5.")
    offsets = errors.sample(count, torch.Generator().manual_seed(seed), marks)
    if not name:
        name = type(errors).__name__.lower()
    return replace(given_axis(offsets, name), drawn=True)


def worst_axis(radius: float, directions: int = 8) -> Axis:
    """The worst case with each eye within a radius. r* is the share of probes that are right at every setting.

    Args:
        radius: In 1/28 of the eye distance. At most 12.
        directions: How many, evenly spread, each eye takes at that radius.

    Returns:
        The axis "worst": no offset, eight at half the radius, and every pair of directions at the radius.
    """
    require_count("directions", directions, MAX_DIRECTIONS)
    checked_radius = Ring(radius).radius
    each = torch.arange(directions)
    angle = each * (2 * math.pi / directions)
    circle = torch.stack([angle.cos(), angle.sin()], 1) * checked_radius
    on_circle = circle[torch.cartesian_prod(each, each)]
    offsets = torch.cat([torch.zeros(1, 2, 2), star_offsets(radius / 2), on_circle])
    return given_axis(offsets, name="worst", rule="worst")


def ring_axis(draws: int = 12, seed: int = 0) -> Axis:
    """Eye errors of growing size, in the same `draws` random directions at each size."""
    directions = Ring(1).sample(draws, torch.Generator().manual_seed(seed))
    radii = torch.tensor(_RING_RADII).repeat_interleave(draws)
    offsets = directions.repeat(len(_RING_RADII), 1, 1) * radii[:, None, None]
    return Axis("rings", "rings", offsets, deviations=_along_x(radii))


def _along_x(dx: Tensor) -> Tensor:
    """(R, 2) deviations (dx, 0)."""
    return F.pad(dx[:, None], (0, 1))


class Settings(NamedTuple):
    """The offsets of several axes, once each.

    Attributes:
        offsets: (S, K, 2), of which the first is zero.
        rows: Each axis's (R,) positions among them, by its name.
    """

    offsets: Tensor
    rows: dict[str, Tensor]


def distinct_settings(axes: Sequence[Axis]) -> Settings:
    """The settings that a sweep of these axes has to run."""
    names = [axis.name for axis in axes]
    require(len(set(names)) == len(names), "Two axes have the same name.")
    listed = join_offsets([torch.zeros(1, 2, 2), *(axis.offsets for axis in axes)])
    marks = listed.shape[1]
    keys = listed.nan_to_num(torch.inf) + 0.0  # NaN never equals itself, and adding zero turns -0.0 into 0.0

    row_of: dict[tuple[float, ...], int] = {}
    rows = [row_of.setdefault(tuple(key), len(row_of)) for key in keys.flatten(1).tolist()]
    require(len(row_of) <= MAX_SETTINGS + 1, f"{len(row_of):,} settings are past the limit of {MAX_SETTINGS:,}.")
    offsets = torch.tensor(list(row_of)).view(-1, marks, 2).nan_to_num(posinf=torch.nan)
    rows_by_axis = torch.tensor(rows)[1:].split([len(axis.offsets) for axis in axes])
    return Settings(offsets, dict(zip(names, rows_by_axis, strict=True)))
