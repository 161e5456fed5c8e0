"""`SweepResult`: the outcomes of one or more recognizers, and the tables made from them."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from coma_torch.evaluation.metrics import DEFAULT_FAR
from coma_torch.evaluation.sweeps import tables
from coma_torch.evaluation.sweeps.outcomes import Outcomes, tensors_under
from coma_torch.evaluation.sweeps.tolerance import budget_sentences, tolerance_rows
from coma_torch.geometry.offsets import join_offsets
from coma_torch.runtime.errors import require
from coma_torch.runtime.files import PathLike, as_path
from coma_torch.runtime.storage import read_tensors, write_tensors

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure
    from pandas import DataFrame

OUTCOMES_FILE = "outcomes.safetensors"


def data_frame(rows: Iterable[dict[str, Any]]) -> "DataFrame":
    """Rows as a DataFrame. pandas is slow to import, so that waits until here."""
    import pandas as pd

    return pd.DataFrame(list(rows))


def distinct_names(names: Sequence[str]) -> list[str]:
    """The names, with a number after each that repeats an earlier one."""
    seen: Counter[str] = Counter()
    distinct = []
    for name in names:
        seen[name] += 1
        distinct.append(name if seen[name] == 1 else f"{name} ({seen[name]})")
    return distinct


@dataclass(frozen=True, eq=False, repr=False)
class SweepResult:
    """What `sweep` and `load_run` return: per-probe outcomes, so that a new sigma, rank or plot needs no new sweep.

    `result["name"]` picks one recognizer. Rates are shares from 0 to 1. Columns that end in `_low` and `_high`
    are the ends of 95% intervals over people.

    Attributes:
        runs: Each recognizer's outcomes.
        sigma: Of the Gaussian that weights the paper's axes.
        rank: The k of rank-k in tables and plots.
        far: The false-accept rate at which verification sets its threshold. None is 1%.
        seed: Of the bootstrap.
    """

    runs: list[Outcomes]
    sigma: float = 1.0
    rank: int = 1
    far: float | None = None
    seed: int = 0

    def __repr__(self) -> str:
        return f"SweepResult({', '.join(run.name for run in self.runs)})"

    def __getitem__(self, name: str) -> "SweepResult":
        """The result of the recognizer with this name alone."""
        runs = [run for run in self.runs if run.name == name]
        require(runs, f"{self!r} has no recognizer {name!r}.")
        return replace(self, runs=runs)

    def _only(self) -> Outcomes:
        require(
            len(self.runs) == 1, f"{self!r} holds several recognizers. Pick one, as in result[{self.runs[0].name!r}]."
        )
        return self.runs[0]

    @property
    def mark_offsets(self) -> Tensor:
        """(S, K, 2) the offsets of all axes, one after another. Sweeping them again gives the same `hits`.

        K is 5 if an axis moves five marks. The nose and the mouth are then NaN where they follow the eyes.
        """
        return join_offsets([axis.offsets for axis in self.runs[0].axes])

    @property
    def offsets(self) -> Tensor:
        """(S, 2, 2) the eyes' part of `mark_offsets`."""
        return self.mark_offsets[:, :2].contiguous()

    @property
    def hits(self) -> Tensor:
        """(S, N) whether each probe was right at each of `offsets`."""
        run = self._only()
        rows = torch.cat(list(run.rows.values()))
        return run.hits()[rows]

    @property
    def rank1(self) -> Tensor:
        """(S,) the rank-1 rate at each of `offsets`."""
        hits = self.hits
        return hits.sum(1) / hits.shape[1]

    @property
    def notes(self) -> list[str]:
        """What was found, made or left out on the way."""
        return list(dict.fromkeys(note for run in self.runs for note in run.facts["notes"]))

    def having(self, measure: str) -> "SweepResult":
        """Pick the recognizers whose sweeps kept a measure.

        Args:
            measure: Such as "rank", "genuine" or "drift".

        Returns:
            The result of those recognizers, which may be none.
        """
        return replace(self, runs=[run for run in self.runs if measure in run.measures])

    def summary(self, sigma: float | None = None, rank: int | None = None) -> "DataFrame":
        """The aligned rate r0, the overall rate r* and the robustness R = r* / r0 (Shan et al., Table 3).

        Args:
            sigma: In place of the result's own.
            rank: In place of the result's own. Above 1, the sweep must have kept scores.

        Returns:
            A row per recognizer and axis, with `r0`, `r_star`, `R` and their intervals. A sweep of pairs has no
            ranks and gives its `verification`, and one without a gallery gives its `drift`.
        """
        ranked = self.having("rank").runs
        if not ranked and self.having("genuine").runs:
            return self.verification(sigma=sigma)
        if not ranked:
            return self.drift(sigma)
        if rank is None:
            rank = self.rank
        sigma = self._sigma(sigma)
        return data_frame(row for run in ranked for row in tables.summary_rows(run, sigma, rank, self.seed))

    def differences(self, sigma: float | None = None) -> "DataFrame":
        """Each later recognizer's figures minus the first one's, with paired intervals.

        Args:
            sigma: In place of the result's own.

        Returns:
            A row per later recognizer and shared axis, with the differences in `r0`, `r_star` and `R`.
            A recognizer that was swept on other faces has none.
        """
        ranked = self.having("rank").runs
        rows: list[tables.Row] = []
        for run in ranked[1:]:
            rows += tables.difference_rows(run, ranked[0], self._sigma(sigma), self.rank, self.seed)
        return data_frame(rows)

    def curves(self) -> "DataFrame":
        """The figures at every setting.

        Returns:
            A row per recognizer, axis and setting, with the eyes' offsets, and with `rate`, its interval and
            `drift` where the sweep has them. Pairs have `accuracy` and `tar` in place of `rate`.
        """
        far = DEFAULT_FAR if self.far is None else self.far
        return data_frame(row for run in self.runs for row in tables.curve_rows(run, self.rank, far, self.seed))

    def verification(self, far: float | None = None, sigma: float | None = None) -> "DataFrame":
        """EER, and TAR and FAR at a threshold that is set on aligned faces and then held. It needs scores.

        Args:
            far: The false-accept rate that sets the threshold, in place of the result's own.
            sigma: In place of the result's own.

        Returns:
            A row per recognizer and axis, with `eer0`, `tar0` and `far0` of the aligned faces, `eer_star`,
            `tar_star` and `far_star` over the axis, the `threshold` and the numbers of trials. Pairs also have LFW's
            ten-fold `accuracy` as aligned and `accuracy_star` over the axis, each with its standard error (`_se`).
        """
        if far is None:
            far = DEFAULT_FAR if self.far is None else self.far
        sigma = self._sigma(sigma)
        return data_frame(row for run in self.runs for row in tables.verification_rows(run, sigma, far, self.seed))

    def drift(self, sigma: float | None = None) -> "DataFrame":
        """How far the features move: one minus their cosine with the aligned face's. It needs scores.

        Args:
            sigma: In place of the result's own.

        Returns:
            A row per recognizer and axis, with the mean `drift` and its interval.
        """
        sigma = self._sigma(sigma)
        return data_frame(row for run in self.runs for row in tables.drift_rows(run, sigma, self.seed))

    def tolerance(self) -> "DataFrame":
        """Rank-1 by face width and eye error. The nose and the mouth follow the eyes.

        Returns:
            A row per recognizer, `width` and `eye_error`, with `rank1`. It is empty unless the sweep had
            `budget=True` or `widths`.
        """
        return data_frame(row for run in self.runs for row in tolerance_rows(run))

    def budget(self) -> list[str]:
        """The `tolerance` table in plain words.

        Returns:
            Sentences on the eye errors that cost 1 and 5 points, and on what would gain most at each width.
        """
        return [sentence for run in self.runs for sentence in budget_sentences(run)]

    def _sigma(self, sigma: float | None) -> float:
        return self.sigma if sigma is None else sigma

    def plot(self, axis: str | None = None, ax: "Axes | Iterable[Axes] | None" = None) -> "Figure":
        """Draw the curves with their interval bands.

        Args:
            axis: The name of one axis to draw. By default all.
            ax: Matplotlib axes to draw on: one, or one per axis. By default a new figure's.

        Returns:
            The figure.
        """
        from coma_torch.report.sweep_plots import plot_curves

        return plot_curves(self, axis, ax)

    def store(self, path: PathLike) -> None:
        """Write the outcomes as one file. `coma.save_run` writes a whole folder with tables and a report.

        Args:
            path: The safetensors file to write, which `load_run` reads.
        """
        run_headers = []
        tensors: dict[str, Tensor] = {}
        for i, run in enumerate(self.runs):
            run_header, run_tensors = run.pack()
            run_headers.append(run_header)
            tensors |= {f"{i}/{name}": tensor for name, tensor in run_tensors.items()}
        header = {"runs": run_headers, "sigma": self.sigma, "rank": self.rank, "far": self.far, "seed": self.seed}
        write_tensors(path, "sweep", header, tensors)


def load_run(*folders: PathLike) -> SweepResult:
    """Read finished sweeps.

    Args:
        folders: One or more that `coma sweep` or `save_run` wrote, or files from `SweepResult.store`.

    Returns:
        All their recognizers in one result, with the first sweep's sigma, rank, false-accept rate and seed.
        Recognizers that share a name are told apart by their folders' names.
    """
    require(folders, "load_run needs the folder of a run.")
    paths = [as_path(folder) for folder in folders]
    results = [_read_result(path) for path in paths]
    name_counts = Counter(run.name for result in results for run in result.runs)

    runs = []
    names = []
    for path, result in zip(paths, results, strict=True):
        for run in result.runs:
            runs.append(run)
            is_shared = name_counts[run.name] > 1
            names.append(f"{run.name} in {path.resolve().name}" if is_shared else run.name)
    renamed = [replace(run, name=name) for run, name in zip(runs, distinct_names(names), strict=True)]
    return replace(results[0], runs=renamed)


def _read_result(folder: Path) -> SweepResult:
    """Undo `SweepResult.store`, from its file or from the run's folder."""
    path = folder if folder.is_file() else folder / OUTCOMES_FILE
    require(path.exists(), f"{folder} holds no finished sweep: there is no {OUTCOMES_FILE}.")
    stored = read_tensors(path, "sweep")
    options = dict(stored.header)
    run_headers = options.pop("runs")
    runs = [Outcomes.unpack(header, tensors_under(f"{i}/", stored.tensors)) for i, header in enumerate(run_headers)]
    return SweepResult(runs, **options)
