"""`Comparison`: the outcomes of aligners at each face width, and the table made from them."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from coma_torch.evaluation.intervals import estimate, resample
from coma_torch.evaluation.privacy import public_label, public_notes
from coma_torch.evaluation.sweeps.result import data_frame
from coma_torch.evaluation.sweeps.tables import Row, bounded
from coma_torch.evaluation.widths import width_label
from coma_torch.geometry.frames import eye_error
from coma_torch.runtime.files import PathLike
from coma_torch.runtime.storage import read_tensors, write_tensors

if TYPE_CHECKING:
    from pandas import DataFrame

COMPARISON_FILE = "comparison.safetensors"

NO_OUTCOMES = {"offsets": torch.empty(0, 2, 2), "hits": torch.empty(0, dtype=torch.bool), "person": torch.empty(0)}
NO_FIGURES = {"ms_per_face": None, "missed": None, "probes": 0}


def listed_note(name: str) -> str:
    """Why another tool's list of eyes has empty cells."""
    return (
        f"{name} lists eyes that were found in the images as they are, so it has no figure at a simulated width. "
        "To score a tool there, give it as a function (module:object)."
    )


def debiased_errors(offsets: Tensor) -> tuple[Tensor, Tensor]:
    """(N,) eye errors of (N, 2, 2) offsets once their (2, 2) median is removed, and that median.

    A missed face has NaN offsets. It counts as an error of one eye distance, which is also the most for any face.
    """
    median = offsets.nanmedian(0).values.nan_to_num(0)
    return eye_error(offsets - median).nan_to_num(1).clamp(max=1), median


@dataclass(frozen=True, eq=False, repr=False)
class Comparison:
    """Per-face outcomes: for each cell (an aligner at a width), its facts and its tensors.

    A cell whose method did not run at that width has empty tensors, and no figures.
    """

    cells: list[dict[str, Any]]
    tensors: dict[str, Tensor]
    notes: list[str]
    seed: int = 0

    def errors(self, cell: int) -> Tensor:
        """(N,) a cell's eye errors without the aligner's median offset. Empty if no face had marks."""
        offsets = self.tensors[f"{cell}/offsets"]
        return debiased_errors(offsets)[0] if len(offsets) else torch.empty(0)

    @property
    def width_labels(self) -> list[str]:
        """Each cell's width in words. An older file may not say whether it was simulated."""
        return [width_label(cell["width"], cell["simulated"] is not False) for cell in self.cells]

    def summary(self) -> "DataFrame":
        """Eye error, rank-1 and time per face, by aligner and width. Errors and rates are fractions."""
        return data_frame(self._rows()).astype(dict.fromkeys(("eye_error", "rank1", "ms_per_face", "missed"), float))

    def _rows(self) -> Iterator[Row]:
        for i, cell in enumerate(self.cells):
            offsets, hits, person = (self.tensors[f"{i}/{name}"] for name in ("offsets", "hits", "person"))
            row = {"aligner": cell["aligner"], "width": cell["width"], "eye_error": None, "rank1": None, **cell}
            if len(hits):
                row |= bounded("rank1", estimate(resample(hits[None], person, self.seed)))
            if len(offsets):
                errors, median = debiased_errors(offsets)
                row |= {
                    "eye_error": float(errors.mean()),
                    "raw_eye_error": float(eye_error(offsets).nan_to_num(1).clamp(max=1).mean()),
                }
                row |= dict(
                    zip(("left_dx", "left_dy", "right_dx", "right_dy"), (median / 28).flatten().tolist(), strict=True)
                )
            yield row

    def plot(self, ax: Any = None) -> Any:
        """Figure 7: rank-1 against face width, with intervals. Returns the figure."""
        from coma_torch.report.comparison_plots import plot_rates

        return plot_rates(self, ax)

    def store(self, path: PathLike) -> None:
        """Write the outcomes as one file. `coma.save_run` writes a whole folder with tables and a report."""
        header = {"cells": self.cells, "notes": public_notes(self.notes), "seed": self.seed}
        write_tensors(path, "comparison", header, self.tensors)

    @staticmethod
    def read(*paths: PathLike) -> "Comparison":
        """Stored comparisons, side by side."""
        cells: list[dict[str, Any]] = []
        tensors: dict[str, Tensor] = {}
        notes: list[str] = []
        seeds: list[int] = []
        for number, path in enumerate(paths, 1):
            file = read_tensors(path, "comparison")
            header = file.header
            stored = file.tensors
            if "simulated" not in header["cells"][0]:
                _upgrade(header, stored)
            tensors |= {f"{int(key.split('/')[0]) + len(cells)}/{key.split('/')[1]}": t for key, t in stored.items()}
            cells += [
                cell | {"aligner": cell["aligner"] + f" (run {number})" * (len(paths) > 1)} for cell in header["cells"]
            ]
            notes, seeds = notes + header["notes"], [*seeds, header["seed"]]
        return Comparison(cells, tensors, list(dict.fromkeys(notes)), seeds[0])


def _upgrade(header: dict[str, Any], tensors: dict[str, Tensor]) -> None:
    """Complete a file whose cells do not say whether their width was simulated.

    Such a file shows a list of eyes at every width. A list took no time and, unlike the marks, has errors.
    """
    simulated = len({cell["width"] for cell in header["cells"]}) > 1
    for i, cell in enumerate(header["cells"]):
        cell |= {"aligner": public_label(cell["aligner"]), "simulated": simulated or None}
        has_errors = not (tensors[f"{i}/offsets"].nan_to_num(0).abs() < 1e-3).all()
        if simulated and cell["ms_per_face"] == 0 and has_errors:
            cell |= NO_FIGURES
            tensors |= {f"{i}/{name}": empty for name, empty in NO_OUTCOMES.items()}
            header["notes"].append(listed_note(cell["aligner"]))
