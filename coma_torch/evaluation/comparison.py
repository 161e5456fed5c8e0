"""`Comparison`: the outcomes of aligners at each face width, and the table made from them."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from coma_torch.evaluation.metrics import resampled_means
from coma_torch.evaluation.result import data_frame
from coma_torch.evaluation.tables import Row, bounded
from coma_torch.files import PathLike
from coma_torch.geometry.frames import eye_error
from coma_torch.storage import read_tensors, write_tensors

if TYPE_CHECKING:
    from pandas import DataFrame

COMPARISON_FILE = "comparison.safetensors"


def debiased_errors(offsets: Tensor) -> tuple[Tensor, Tensor]:
    """(N,) eye errors of (N, 2, 2) offsets once their (2, 2) median is removed, and that median.

    A missed face has NaN offsets. It counts as an error of one eye distance, which is also the most for any face.
    """
    median = offsets.nanmedian(0).values.nan_to_num(0)
    return eye_error(offsets - median).nan_to_num(1).clamp(max=1), median


@dataclass(frozen=True, eq=False, repr=False)
class Comparison:
    """Per-face outcomes: for each cell (an aligner at a width), its facts and its tensors."""

    cells: list[dict[str, Any]]
    tensors: dict[str, Tensor]
    notes: list[str]
    seed: int = 0

    def errors(self, cell: int) -> Tensor:
        """(N,) a cell's eye errors without the aligner's median offset. Empty if no face had marks."""
        offsets = self.tensors[f"{cell}/offsets"]
        return debiased_errors(offsets)[0] if len(offsets) else torch.empty(0)

    def summary(self) -> "DataFrame":
        """Eye error, rank-1 and time per face, by aligner and width. Errors and rates are fractions."""
        return data_frame(self._rows())

    def _rows(self) -> Iterator[Row]:
        for i, cell in enumerate(self.cells):
            offsets, hits, person = (self.tensors[f"{i}/{name}"] for name in ("offsets", "hits", "person"))
            row = {"aligner": cell["aligner"], "width": cell["width"], "eye_error": None, "rank1": None, **cell}
            if len(hits):
                row |= bounded("rank1", hits.double().mean(), resampled_means(hits[:, None], person, self.seed)[:, 0])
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
        from coma_torch.report.aligners import plot_rates

        return plot_rates(self, ax)

    def store(self, path: PathLike) -> None:
        """Write the outcomes as one file. `coma.save_run` writes a whole folder with tables and a report."""
        write_tensors(path, "comparison", {"cells": self.cells, "notes": self.notes, "seed": self.seed}, self.tensors)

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
            tensors |= {f"{int(key.split('/')[0]) + len(cells)}/{key.split('/')[1]}": t for key, t in stored.items()}
            cells += [
                cell | {"aligner": cell["aligner"] + f" (run {number})" * (len(paths) > 1)} for cell in header["cells"]
            ]
            notes, seeds = notes + header["notes"], [*seeds, header["seed"]]
        return Comparison(cells, tensors, list(dict.fromkeys(notes)), seeds[0])
