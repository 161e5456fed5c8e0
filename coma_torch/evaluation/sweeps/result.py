"""`SweepResult`: the outcomes of one or more recognizers, and the tables made from them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from coma_torch.evaluation.sweeps import tables
from coma_torch.evaluation.sweeps.outcomes import Outcomes
from coma_torch.evaluation.sweeps.tolerance import budget_sentences, tolerance_rows
from coma_torch.runtime.errors import require
from coma_torch.runtime.files import PathLike, as_path
from coma_torch.runtime.storage import read_tensors, write_tensors

if TYPE_CHECKING:
    from pandas import DataFrame

OUTCOMES_FILE = "outcomes.safetensors"


def data_frame(rows: Iterable[dict[str, Any]]) -> "DataFrame":
    """Rows as a DataFrame. pandas is slow to import, so that waits until here."""
    import pandas as pd

    return pd.DataFrame(list(rows))


def distinct_names(names: Sequence[str]) -> list[str]:
    """The names, with a number after each that repeats an earlier one."""
    return [name if name not in names[:i] else f"{name} ({names[:i].count(name) + 1})" for i, name in enumerate(names)]


@dataclass(frozen=True, eq=False, repr=False)
class SweepResult:
    """Per-probe outcomes. A new sigma, rank or plot needs no new sweep. `result["name"]` picks one recognizer.

    Attributes:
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
        runs = [run for run in self.runs if run.name == name]
        require(runs, f"{self!r} has no recognizer {name!r}.")
        return replace(self, runs=runs)

    def _only(self) -> Outcomes:
        require(
            len(self.runs) == 1, f"{self!r} holds several recognizers. Pick one, as in result[{self.runs[0].name!r}]."
        )
        return self.runs[0]

    @property
    def offsets(self) -> Tensor:
        """(S, 2, 2) the eyes' offsets of all axes, one after another."""
        return torch.cat([axis.offsets[:, :2] for axis in self.runs[0].axes])

    @property
    def hits(self) -> Tensor:
        """(S, N) whether each probe was right at each of `offsets`."""
        run = self._only()
        return run.hits()[torch.cat(list(run.rows.values()))]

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
        """The recognizers that have this measure."""
        return replace(self, runs=[run for run in self.runs if measure in run.measures])

    def summary(self, sigma: float | None = None, rank: int | None = None) -> "DataFrame":
        """r0, r* and R per recognizer and axis, with intervals. Without ranks, `verification` or else `drift`."""
        if not self.having("rank").runs:
            return self.verification(sigma=sigma) if self.having("genuine").runs else self.drift(sigma)
        options = (self._sigma(sigma), self.rank if rank is None else rank, self.seed)
        return data_frame(row for run in self.having("rank").runs for row in tables.summary_rows(run, *options))

    def differences(self, sigma: float | None = None) -> "DataFrame":
        """Each later recognizer minus the first, with paired intervals."""
        runs, options = self.having("rank").runs, (self._sigma(sigma), self.rank, self.seed)
        return data_frame(row for run in runs[1:] for row in tables.difference_rows(run, runs[0], *options))

    def curves(self) -> "DataFrame":
        """The rate, its interval and the drift at every setting."""
        return data_frame(row for run in self.runs for row in tables.curve_rows(run, self.rank, self.seed))

    def verification(self, far: float | None = None, sigma: float | None = None) -> "DataFrame":
        """EER, and TAR and FAR at a threshold that is set on aligned faces and then held."""
        options = (self._sigma(sigma), (self.far or 0.01) if far is None else far, self.seed)
        return data_frame(row for run in self.runs for row in tables.verification_rows(run, *options))

    def drift(self, sigma: float | None = None) -> "DataFrame":
        """How far the features move: one minus their cosine with the aligned face's."""
        return data_frame(row for run in self.runs for row in tables.drift_rows(run, self._sigma(sigma), self.seed))

    def tolerance(self) -> "DataFrame":
        """Rank-1 by face width and eye error. Empty unless the sweep had `budget=True` or `widths`."""
        return data_frame(row for run in self.runs for row in tolerance_rows(run))

    def budget(self) -> list[str]:
        """The tolerance budget in plain words."""
        return [sentence for run in self.runs for sentence in budget_sentences(run)]

    def _sigma(self, sigma: float | None) -> float:
        return self.sigma if sigma is None else sigma

    def plot(self, axis: str | None = None, ax: Any = None) -> Any:
        """Draw the curves with their interval bands, and return the figure.

        Args:
            axis: One axis to draw. By default all.
            ax: Matplotlib axes to draw on: one, or one per axis.
        """
        from coma_torch.report.sweep_plots import plot_curves

        return plot_curves(self, axis, ax)

    def store(self, path: PathLike) -> None:
        """Write the outcomes as one file. `coma.save_run` writes a whole folder with tables and a report."""
        packed = [run.pack() for run in self.runs]
        header = {
            "runs": [h for h, _ in packed],
            "sigma": self.sigma,
            "rank": self.rank,
            "far": self.far,
            "seed": self.seed,
        }
        write_tensors(
            path, "sweep", header, {f"{i}/{name}": t for i, (_, ts) in enumerate(packed) for name, t in ts.items()}
        )


def load_run(*folders: PathLike) -> SweepResult:
    """The result in one sweep's folder, or several overlaid with the first one's sigma."""
    results = []
    for folder in map(as_path, folders):
        path = folder if folder.is_file() else folder / OUTCOMES_FILE
        require(path.exists(), f"{folder} holds no finished sweep: there is no {OUTCOMES_FILE}.")
        stored = read_tensors(path, "sweep")
        header = stored.header
        tensors = stored.tensors
        runs = [
            Outcomes.unpack(h, {name.split("/")[1]: t for name, t in tensors.items() if name.startswith(f"{i}/")})
            for i, h in enumerate(header.pop("runs"))
        ]
        results.append((folder.resolve().name, SweepResult(runs, **header)))
    everyone = [(source, run) for source, result in results for run in result.runs]
    names = [run.name for _, run in everyone]
    names = distinct_names(
        [f"{run.name} in {source}" if names.count(run.name) > 1 else run.name for source, run in everyone]
    )
    return replace(
        results[0][1], runs=[replace(run, name=name) for name, (_, run) in zip(names, everyone, strict=True)]
    )
