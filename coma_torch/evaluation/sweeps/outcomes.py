"""What one recognizer did in a sweep: per-probe outcomes, from which every figure is derived."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from coma_torch.evaluation.metrics import WORST_RANK, overall_rate
from coma_torch.evaluation.privacy import public_notes
from coma_torch.evaluation.sweeps.axes import Axis, distinct_settings
from coma_torch.runtime.errors import InputError, require

_ERROR_MODELS = ("jitter", "ring", "measured")  # the drawn axes, in a file that does not list its own


@dataclass(frozen=True, eq=False)
class Outcomes:
    """One recognizer's sweep.

    Attributes:
        facts: Plain data: the task, the gallery's size, notes, and whether ranks past the first are exact.
        measures: "person" (N,), and as the sweep made them: "rank", "genuine" and "drift" (S, N), "impostor"
            (S, N, M), "rank_by_width" (widths, S', N) and the pictures. Setting 0 is the aligned one.
    """

    name: str
    axes: list[Axis]
    facts: dict[str, Any]
    measures: dict[str, Tensor]

    @cached_property
    def rows(self) -> dict[str, Tensor]:
        """Each axis's positions among the settings."""
        return dict(zip((axis.name for axis in self.axes), distinct_settings(self.axes)[1], strict=True))

    @property
    def rated_axes(self) -> Iterator[Axis]:
        """The axes that have an r*."""
        return (axis for axis in self.axes if axis.rule != "rings")

    def measure(self, name: str) -> Tensor:
        """One of the measures, or the reason why this sweep lacks it."""
        if name in self.measures:
            return self.measures[name]
        task = self.facts["task"]
        if task == "drift" or (task == "pairs" and name == "rank"):
            raise InputError(f"A sweep of {task} has no {name} figures.")
        raise InputError(f"The sweep of {self.name} kept rank-1 only. Sweep again with scores=True (--scores).")

    def hits(self, rank: int = 1) -> Tensor:
        """(S, N) whether each probe's own person is among the first `rank`."""
        require(1 <= rank < WORST_RANK, f"The rank is {rank}. It must lie in 1..{WORST_RANK - 1}.")
        if rank > 1:
            self.measure("genuine")
        return self.measure("rank") <= rank

    def over(self, axis: Axis, values: Tensor, sigma: float, high_is_bad: bool = False) -> Tensor:
        """(S, ...) values reduced over an axis by its rule, to (...) float64."""
        rows = self.rows[axis.name]
        if axis.rule == "worst":
            return (values[rows].amax(0) if high_is_bad else values[rows].amin(0)).double()
        parts = zip(rows.split(64), axis.weights(sigma).split(64), strict=True)
        return sum(
            (overall_rate(values[some], weights) for some, weights in parts), torch.zeros((), dtype=torch.float64)
        )

    def pack(self) -> tuple[dict[str, Any], dict[str, Tensor]]:
        """As a JSON header and named tensors, which name no person and no file."""
        header = {
            "name": self.name,
            "facts": self.facts | {"notes": public_notes(self.facts["notes"])},
            "axes": [[axis.name, axis.rule] for axis in self.axes],
            "drawn": [axis.name for axis in self.axes if axis.drawn],
        }
        tensors = {f"measure.{name}": tensor for name, tensor in self.measures.items()}
        for i, axis in enumerate(self.axes):
            tensors |= {f"offsets.{i}": axis.offsets, f"deviations.{i}": axis.deviations}
        return header, tensors

    @staticmethod
    def unpack(header: dict[str, Any], tensors: dict[str, Tensor]) -> "Outcomes":
        """Undo `pack`."""
        drawn = header.get("drawn", _ERROR_MODELS)
        axes = [
            Axis(name, rule, tensors[f"offsets.{i}"], tensors[f"deviations.{i}"], name in drawn)
            for i, (name, rule) in enumerate(header["axes"])
        ]
        measures = {name.removeprefix("measure."): t for name, t in tensors.items() if name.startswith("measure.")}
        return Outcomes(header["name"], axes, header["facts"], measures)
