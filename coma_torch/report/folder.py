"""Run folders."""

import hashlib
import platform
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any

import yaml

from coma_torch import __version__
from coma_torch.data.faces import Faces
from coma_torch.data.readers.manifest import write_manifest
from coma_torch.evaluation.aligners.result import COMPARISON_FILE, Comparison
from coma_torch.evaluation.privacy import remove_names
from coma_torch.evaluation.sweeps import checkpoint
from coma_torch.evaluation.sweeps.result import OUTCOMES_FILE, SweepResult
from coma_torch.report.encoding import figure_bytes
from coma_torch.runtime.errors import require
from coma_torch.runtime.files import PathLike, as_path, claim, write_bytes, write_csv
from coma_torch.runtime.journal import Journal, locked_folder

if TYPE_CHECKING:
    from pandas import DataFrame

REPORT_FILE = "report.html"
CHECKPOINT_FOLDER = "unfinished"

_CONFIG_FILE = "config.yaml"
_SPLIT_FILE = "split.csv"
_LATEX_FILE = "table.tex"
_TABLES = ("summary", "curves", "differences", "verification", "drift", "tolerance")
_FIGURES = ("curves", "translation", "tolerance", "rates", "errors")
_TABLE_FILES = [f"{name}.csv" for name in _TABLES]
_FIGURE_FILES = [f"{name}.{suffix}" for name in _FIGURES for suffix in ("pdf", "svg")]
_DERIVED_FILES = (*_TABLE_FILES, _LATEX_FILE, REPORT_FILE, *_FIGURE_FILES)

RUN_FILES = (OUTCOMES_FILE, COMPARISON_FILE, _CONFIG_FILE, _SPLIT_FILE, *_DERIVED_FILES)
"""Every file that a run may write."""


def job_of(config: Mapping[str, Any]) -> str:
    """A digest that every attempt at the same run shares."""
    return hashlib.sha256(yaml.safe_dump(dict(config)).encode()).hexdigest()


def claim_folder(folder: Path, config: Mapping[str, Any], overwrite: bool) -> bool:
    """Refuse a folder in which writing a run would lose something. Returns whether its files may be replaced.

    They may with `overwrite`, and where the same run was stopped while it wrote them.
    """
    stopped = Journal.to_finish(folder, job_of(config), overwrite)
    may_replace = overwrite or stopped is not None
    for name in RUN_FILES:
        claim(folder / name, may_replace)
    return may_replace


def save_run(
    result: SweepResult | Comparison,
    folder: PathLike,
    *,
    figures: Sequence[str] = (),
    config: Mapping[str, Any] | None = None,
    overwrite: bool = False,
) -> Path:
    """Write a run folder as the commands do: the outcomes, the tables as CSV and LaTeX, and an HTML report.

    Args:
        result: From `sweep` or `compare`. `load_run` or `Comparison.read` opens the folder again.
        folder: It is made if it does not exist.
        figures: Also write the figures as files of these formats: "pdf", "svg" or both.
        config: What made the run, as plain values. It is saved with the versions in use.
        overwrite: Replace a run that is already there. Other files in the folder stay.

    Returns:
        The report's path.
    """
    require(set(figures) <= {"pdf", "svg"}, f"figures is {figures!r}. Give a list with pdf, svg or both.")
    with writing_run(result, as_path(folder), figures, config or {}, overwrite) as page:
        return page


@contextmanager
def writing_run(
    result: SweepResult | Comparison,
    folder: Path,
    figures: Sequence[str],
    config: Mapping[str, Any],
    overwrite: bool,
    split: Faces | None = None,
) -> Iterator[Path]:
    """Write a run, and yield its report's path. It counts as finished once the block has ended."""
    require(folder.is_dir() or not folder.exists(), f"{folder} is a file. Name a folder.")
    with locked_folder(folder):
        claim_folder(folder, config, overwrite)
        job = job_of(config)
        journal = Journal.begin(folder, job, _earlier_files(folder, job))
        outcomes = OUTCOMES_FILE if isinstance(result, SweepResult) else COMPARISON_FILE
        result.store(folder / outcomes)  # first, since `coma report` can make the tables and figures from it
        settings = yaml.safe_dump({**config, "versions": _versions()}, sort_keys=False)
        write_bytes(folder / _CONFIG_FILE, settings.encode())
        written = [outcomes, _CONFIG_FILE]
        if split:
            write_manifest(folder / _SPLIT_FILE, split)
            written.append(_SPLIT_FILE)
        written += _write_derived(result, folder, figures)
        yield folder / REPORT_FILE
        checkpoint.clear(folder / CHECKPOINT_FOLDER)
        journal.finish(written)


def _earlier_files(folder: Path, job: str) -> frozenset[str]:
    """The files of the run that is being replaced. Without one, files of those names are somebody else's."""
    stopped = Journal.read(folder)
    if stopped and stopped.job == job:
        return stopped.ours
    present = frozenset(name for name in RUN_FILES if (folder / name).exists())
    holds_run = OUTCOMES_FILE in present or COMPARISON_FILE in present
    return present if holds_run else frozenset()


def _versions() -> dict[str, str]:
    libraries = {name: version(name) for name in ("torch", "kornia", "numpy", "pillow")}
    return {"coma_torch": __version__, "python": platform.python_version(), **libraries}


def redraw_run(result: SweepResult | Comparison, folder: Path, figures: Sequence[str] = ()) -> Path:
    """Write again what derives from the outcomes, with any figure files that the run has. Returns the report."""
    if isinstance(result, SweepResult):
        remove_names(folder / OUTCOMES_FILE, "sweep")
    else:
        remove_names(folder / COMPARISON_FILE, "comparison")
    formats = set(figures)
    for name in _FIGURE_FILES:
        if (folder / name).exists():
            formats.add(Path(name).suffix.removeprefix("."))
    _write_derived(result, folder, sorted(formats))
    return folder / REPORT_FILE


def _write_derived(result: SweepResult | Comparison, folder: Path, figures: Sequence[str]) -> list[str]:
    """Write the tables, the figures and the page, and return the files' names."""
    from coma_torch.report import html  # Matplotlib and pandas are slow to import
    from coma_torch.report.latex import latex_table

    written = []
    for name, table in _csv_tables(result).items():
        if len(table):
            write_csv(folder / f"{name}.csv", table)
            written.append(f"{name}.csv")
    write_bytes(folder / _LATEX_FILE, latex_table(result).encode())
    drawn = html.figures_of(result)
    for suffix in figures:
        for name, figure in drawn.items():
            write_bytes(folder / f"{name}.{suffix}", figure_bytes(figure, suffix))
            written.append(f"{name}.{suffix}")
    write_bytes(folder / REPORT_FILE, html.render(result, drawn).encode())
    return [*written, _LATEX_FILE, REPORT_FILE]


def _csv_tables(result: SweepResult | Comparison) -> dict[str, "DataFrame"]:
    """The result's tables by their names in `_TABLES`. One that it has no data for is empty."""
    from coma_torch.report.tables import shown_verification

    if isinstance(result, Comparison):
        return {"summary": result.summary(), "differences": result.differences()}
    return {
        "summary": result.summary(),
        "curves": result.curves(),
        "differences": result.differences(),
        "verification": shown_verification(result),
        "drift": result.having("drift").drift(),
        "tolerance": result.tolerance(),
    }
