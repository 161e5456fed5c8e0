"""What one recognizer did in a sweep: per-probe outcomes, from which every figure is derived."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NotRequired, TypedDict

import torch
from torch import Tensor

from coma_torch.evaluation.metrics import overall_rate, require_rank
from coma_torch.evaluation.privacy import public_notes
from coma_torch.evaluation.protocol import Task
from coma_torch.evaluation.sweeps.axes import Axis, distinct_settings
from coma_torch.runtime.errors import InputError

_ERROR_MODELS = ("jitter", "ring", "measured")  # the drawn axes, in a file that does not list its own
_WEIGHTED_AT_ONCE = 64  # settings: a round number that bounds the float64 copy of their values


class SweepFacts(TypedDict):
    """The plain data of one recognizer's sweep, as its file's header stores it.

    Attributes:
        task: What was scored.
        people: How many are enrolled.
        probe_set: A checksum of the probes and the gallery. Sweeps that share it can be paired.
        face_width: The probes' own median, in pixels.
        border_share: Of the crops' pixels that lie past their image's edge.
        notes: What was found, made or left out on the way.
        widths: The simulated face widths, in the order of "rank_by_width".
        gallery_faces: How many are enrolled. Older files lack this and the next two.
        input: The recognizer's crops, in words.
        verified_far: If most scores are predictions: the one false-accept rate at which their decisions hold.
    """

    task: Task
    people: int
    probe_set: str
    face_width: float
    border_share: float
    notes: list[str]
    widths: list[float]
    gallery_faces: NotRequired[int]
    input: NotRequired[str]
    verified_far: NotRequired[float | None]


@dataclass(frozen=True, eq=False)
class Outcomes:
    """One recognizer's sweep.

    Attributes:
        measures: "person" (N,), and as the sweep made them: "rank", "genuine" and "drift" (S, N), "impostor"
            (S, N, M), "rank_by_width" (widths, S', N) and the pictures. Setting 0 is the aligned one.
    """

    name: str
    axes: list[Axis]
    facts: SweepFacts
    measures: dict[str, Tensor]

    @cached_property
    def rows(self) -> dict[str, Tensor]:
        """Each axis's positions among the settings."""
        return distinct_settings(self.axes).rows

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
        raise self._lacks_scores()

    def _lacks_scores(self) -> InputError:
        far = self.facts.get("verified_far")
        kept = "rank-1" if far is None else f"its decisions at a false-accept rate of {far:g}"
        return InputError(f"The sweep of {self.name} kept {kept} only. Sweep again with scores=True (--scores).")

    def require_verified(self, far: float) -> None:
        """Refuse a false-accept rate at which the scores may be predictions that nothing checked."""
        if self.facts.get("verified_far") not in (None, far):
            raise self._lacks_scores()

    def hits(self, rank: int = 1) -> Tensor:
        """(S, N) whether each probe's own person is among the first `rank`."""
        require_rank(rank)
        if rank > 1:
            self.measure("genuine")  # refuses a sweep without scores, whose ranks past the first are not exact
            if self.facts.get("verified_far") is not None:
                raise self._lacks_scores()
        return self.measure("rank") <= rank

    def over(self, axis: Axis, values: Tensor, sigma: float, high_is_bad: bool = False) -> Tensor:
        """(S, ...) values reduced over an axis by its rule, to (...) float64."""
        rows = self.rows[axis.name]
        if axis.rule == "worst":
            worst = values[rows].amax(0) if high_is_bad else values[rows].amin(0)
            return worst.double()
        weights = axis.weights(sigma)
        total = torch.zeros((), dtype=torch.float64)
        for start in range(0, len(rows), _WEIGHTED_AT_ONCE):
            some = slice(start, start + _WEIGHTED_AT_ONCE)
            total = total + overall_rate(values[rows[some]], weights[some])
        return total

    def pack(self) -> tuple[dict[str, Any], dict[str, Tensor]]:
        """As a JSON header and named tensors, which name no person and no file."""
        public_facts = {**self.facts, "notes": public_notes(self.facts["notes"])}
        rules = [[axis.name, axis.rule] for axis in self.axes]
        drawn = [axis.name for axis in self.axes if axis.drawn]
        header = {"name": self.name, "facts": public_facts, "axes": rules, "drawn": drawn}
        tensors = {f"measure.{name}": tensor for name, tensor in self.measures.items()}
        for i, axis in enumerate(self.axes):
            tensors[f"offsets.{i}"] = axis.offsets
            tensors[f"deviations.{i}"] = axis.deviations
        return header, tensors

    @staticmethod
    def unpack(header: dict[str, Any], tensors: dict[str, Tensor]) -> "Outcomes":
        """Undo `pack`."""
        drawn = header.get("drawn", _ERROR_MODELS)
        axes = []
        for i, (name, rule) in enumerate(header["axes"]):
            offsets = tensors[f"offsets.{i}"]
            deviations = tensors[f"deviations.{i}"]
            axes.append(Axis(name, rule, offsets, deviations, drawn=name in drawn))
        return Outcomes(header["name"], axes, header["facts"], tensors_under("measure.", tensors))


def tensors_under(prefix: str, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    """The tensors whose names begin with the prefix, named without it."""
    return {name.removeprefix(prefix): tensor for name, tensor in tensors.items() if name.startswith(prefix)}
