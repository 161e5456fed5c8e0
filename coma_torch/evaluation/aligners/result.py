"""`Comparison`: the outcomes of aligners at each face width, and the table made from them."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from torch import Tensor

from coma_torch.evaluation.intervals import estimate, estimate_difference, resample
from coma_torch.evaluation.privacy import public_label, public_notes
from coma_torch.evaluation.sweeps.result import data_frame
from coma_torch.evaluation.sweeps.tables import Row, bounded
from coma_torch.evaluation.widths import width_label
from coma_torch.geometry.frames import EYE_DISTANCE, eye_error
from coma_torch.runtime.errors import require
from coma_torch.runtime.files import PathLike, as_path
from coma_torch.runtime.storage import read_tensors, write_tensors

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure
    from pandas import DataFrame

COMPARISON_FILE = "comparison.safetensors"

_FLOAT_COLUMNS = ("eye_error", "rank1", "ms_per_face", "missed")
_OFFSET_COLUMNS = ("left_dx", "left_dy", "right_dx", "right_dy")
_ROUNDING_OFFSET = 1e-3  # a round number above float32's error in the offset of marks from themselves


class CellOutcomes(NamedTuple):
    """What one method did at one width.

    Attributes:
        offsets: (M, 2, 2) from the true eyes to the method's, per draw of a face with marks. NaN is a missed face.
        hits: (N,) whether each draw of a probe was named at rank 1. Empty without a gallery.
        person: (N,) whom each draw shows, for intervals over people.
        accepts: (N,) whether it passed verification as its own person. Empty unless that was asked for.
    """

    offsets: Tensor
    hits: Tensor
    person: Tensor
    accepts: Tensor

    def by_key(self, cell: int) -> dict[str, Tensor]:
        """The tensors under the keys that `Comparison.tensors` has for that cell."""
        return {f"{cell}/{name}": tensor for name, tensor in self._asdict().items()}


_NO_DECISIONS = torch.empty(0, dtype=torch.bool)
NO_OUTCOMES = CellOutcomes(
    offsets=torch.empty(0, 2, 2), hits=_NO_DECISIONS, person=torch.empty(0), accepts=_NO_DECISIONS
)
NO_FIGURES = {"ms_per_face": None, "missed": None, "probes": 0}


def listed_note(name: str) -> str:
    """Why another tool's list of eyes has empty cells."""
    return (
        f"{name} lists eyes that were found in the images as they are, so it has no figure at a simulated width. "
        "To score a tool there, give it as a function (module:object)."
    )


def debiased_errors(offsets: Tensor) -> tuple[Tensor, Tensor]:
    """(N,) eye errors of (N, 2, 2) offsets once their (2, 2) median is removed, and that median."""
    median = offsets.nanmedian(0).values.nan_to_num(0)
    return _capped_errors(offsets - median), median


def _capped_errors(offsets: Tensor) -> Tensor:
    """(N,) eye errors of at most one eye distance, which is also the error of a missed face (NaN offsets)."""
    return eye_error(offsets).nan_to_num(1).clamp(max=1)


@dataclass(frozen=True, eq=False, repr=False)
class Comparison:
    """What `compare` returns: per-face outcomes for each cell, which is one aligner at one width.

    A cell whose aligner did not run at that width has empty tensors, and no figures.

    Attributes:
        cells: Each cell's facts: its `aligner`, `width`, `ms_per_face` and the other plain columns of `summary`.
        tensors: For cell i, "i/offsets" (M, 2, 2) from the true eyes to the aligner's, NaN where it missed the
            face; "i/hits" (N,) whether each probe was named at rank 1; and "i/person" (N,) whom it shows.
        notes: What was found, made or left out on the way.
        seed: Of the bootstrap.
        paired: Whether all cells had the same faces. Those of several runs may not.
    """

    cells: list[dict[str, Any]]
    tensors: dict[str, Tensor]
    notes: list[str]
    seed: int = 0
    paired: bool = True

    def errors(self, cell: int) -> Tensor:
        """One cell's eye errors, without the aligner's median offset.

        Args:
            cell: A position in `cells`, which is also a row of `summary`.

        Returns:
            (M,) fractions of the eye distance, with 1 for a missed face. Empty if no face had marks.
        """
        offsets = self.tensors[f"{cell}/offsets"]
        if not len(offsets):
            return torch.empty(0)
        errors, _ = debiased_errors(offsets)
        return errors

    @property
    def width_labels(self) -> list[str]:
        """Each cell's width in words. An older file may not say whether it was simulated."""
        return [width_label(cell["width"], cell["simulated"] is not False) for cell in self.cells]

    def summary(self) -> "DataFrame":
        """Eye error, rank-1 and time per face, by aligner and width.

        Returns:
            A row per cell, which starts with `aligner`, `width`, `eye_error`, `rank1` and `ms_per_face`. Later
            columns have the share of faces `missed`, the 95% interval of `rank1`, the `raw_eye_error` and the
            median offset (`left_dx` to `right_dy`). Errors and rates are fractions, and NaN where there is none.
        """
        table = data_frame(self._row(cell) for cell in range(len(self.cells)))
        return table.astype(dict.fromkeys(_FLOAT_COLUMNS, float))

    @property
    def baseline(self) -> str | None:
        """The user's own aligner: the first one that is not "marked". None unless the cells are paired."""
        if not self.paired:
            return None
        return next((cell["aligner"] for cell in self.cells if cell["aligner"] != "marked"), None)

    def differences(self) -> "DataFrame":
        """Each other aligner's rates minus those of `baseline`, with paired intervals.

        Returns:
            A row per aligner and width, with the differences in `rank1` and, under verification, in `tar`. A cell
            that was scored on other probes than the baseline's has none.
        """
        labels = self.width_labels
        baselines = {labels[cell]: cell for cell, facts in enumerate(self.cells) if facts["aligner"] == self.baseline}
        rows = []
        for cell, facts in enumerate(self.cells):
            if baselines.get(labels[cell], cell) == cell:
                continue
            figures = _paired_figures(self._outcomes(cell), self._outcomes(baselines[labels[cell]]), self.seed)
            if figures:
                place = {"aligner": facts["aligner"], "baseline": self.baseline, "width": facts["width"]}
                rows.append(place | figures | {"label": labels[cell]})
        return data_frame(rows)

    def _outcomes(self, cell: int) -> CellOutcomes:
        """An older file has no `accepts`."""
        keys = {name: f"{cell}/{name}" for name in CellOutcomes._fields}
        return NO_OUTCOMES._replace(**{name: self.tensors[key] for name, key in keys.items() if key in self.tensors})

    def _row(self, cell: int) -> Row:
        facts = self.cells[cell]
        outcomes = self._outcomes(cell)
        row: Row = dict.fromkeys(("aligner", "width", "eye_error", "rank1"))  # these columns come first
        row |= facts
        if len(outcomes.hits):
            rates = resample(outcomes.hits[None], outcomes.person, self.seed)
            row |= bounded("rank1", estimate(rates))
        if len(outcomes.accepts):
            row |= bounded("tar", estimate(resample(outcomes.accepts[None], outcomes.person, self.seed)))
        if len(outcomes.offsets):
            row |= _error_columns(outcomes.offsets)
        return row

    def plot(self, ax: "Axes | None" = None) -> "Figure":
        """Draw rank-1 against face width, with intervals (Ban et al., Figure 7).

        Args:
            ax: Matplotlib axes to draw on. By default a new figure is made.

        Returns:
            The figure.
        """
        from coma_torch.report.comparison_plots import plot_rates

        return plot_rates(self, ax)

    def store(self, path: PathLike) -> None:
        """Write the outcomes as one file. `coma.save_run` writes a whole folder with tables and a report.

        Args:
            path: The file, which is replaced if it exists. `Comparison.read` opens it.
        """
        header = {"cells": self.cells, "notes": public_notes(self.notes), "seed": self.seed, "paired": self.paired}
        write_tensors(path, "comparison", header, self.tensors)

    @staticmethod
    def read(*paths: PathLike) -> "Comparison":
        """Open a stored comparison, or several side by side.

        Args:
            paths: Folders from `coma compare` or `save_run`, or files from `store`.

        Returns:
            The comparison. Of several, each aligner's name ends in "(run 1)", "(run 2)" and so on, and the seed is
            the first one's.
        """
        require(paths, "Give the folder or the file of a comparison.")
        runs = [_read_one(path) for path in paths]
        return runs[0] if len(runs) == 1 else _side_by_side(runs)


def _paired_figures(ours: CellOutcomes, theirs: CellOutcomes, seed: int) -> Row:
    if not len(ours.hits) or not torch.equal(ours.person, theirs.person):
        return {}
    figures: Row = {}
    for name, first, second in (("rank1", ours.hits, theirs.hits), ("tar", ours.accepts, theirs.accepts)):
        if len(first) and len(second):
            rates = resample(torch.stack([first, second]), ours.person, seed).unbind()
            figures |= bounded(name, estimate_difference(*rates))
    return figures


def _error_columns(offsets: Tensor) -> Row:
    """The mean eye errors of (N, 2, 2) offsets, and their median, in fractions of the eye distance."""
    errors, median = debiased_errors(offsets)
    median_offset = (median / EYE_DISTANCE).flatten().tolist()
    return {
        "eye_error": float(errors.mean()),
        "raw_eye_error": float(_capped_errors(offsets).mean()),
        **dict(zip(_OFFSET_COLUMNS, median_offset, strict=True)),
    }


def _read_one(path: PathLike) -> Comparison:
    if as_path(path).is_dir():
        folder = as_path(path)
        path = folder / COMPARISON_FILE
        require(path.exists(), f"{folder} holds no finished comparison: there is no {COMPARISON_FILE}.")
    stored = read_tensors(path, "comparison")
    header = stored.header
    if "simulated" not in header["cells"][0]:
        _upgrade(header, stored.tensors)
    notes = list(dict.fromkeys(header["notes"]))
    return Comparison(header["cells"], stored.tensors, notes, header["seed"], header.get("paired", True))


def _side_by_side(runs: list[Comparison]) -> Comparison:
    cells: list[dict[str, Any]] = []
    tensors: dict[str, Tensor] = {}
    notes: list[str] = []
    for number, run in enumerate(runs, 1):
        for key, tensor in run.tensors.items():
            cell, name = key.split("/")
            tensors[f"{len(cells) + int(cell)}/{name}"] = tensor
        for facts in run.cells:
            cells.append(facts | {"aligner": f"{facts['aligner']} (run {number})"})
        notes += run.notes
    return Comparison(cells, tensors, list(dict.fromkeys(notes)), runs[0].seed, paired=False)


def _upgrade(header: dict[str, Any], tensors: dict[str, Tensor]) -> None:
    """Complete, in place, a file whose cells do not say whether their width was simulated.

    Several widths were surely simulated, and of a single one it is unknown (None). Such a file shows another tool's
    list of eyes at every width, where it never ran. A list took no time and, unlike the marks, has errors.
    """
    widths = {facts["width"] for facts in header["cells"]}
    simulated = True if len(widths) > 1 else None
    for cell, facts in enumerate(header["cells"]):
        facts["aligner"] = public_label(facts["aligner"])
        facts["simulated"] = simulated
        offsets = tensors[f"{cell}/offsets"].nan_to_num(0)
        has_errors = (offsets.abs() >= _ROUNDING_OFFSET).any()
        is_list = facts["ms_per_face"] == 0 and has_errors
        if simulated and is_list:
            facts |= NO_FIGURES
            tensors |= NO_OUTCOMES.by_key(cell)
            header["notes"].append(listed_note(facts["aligner"]))
