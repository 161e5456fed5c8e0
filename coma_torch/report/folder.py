"""Run folders."""

import hashlib
import platform
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Any

import yaml

from coma_torch import __version__
from coma_torch.data.faces import Faces
from coma_torch.data.readers.manifest import write_manifest
from coma_torch.evaluation.aligners.result import COMPARISON_FILE, Comparison
from coma_torch.evaluation.privacy import remove_names
from coma_torch.evaluation.sweeps import checkpoint
from coma_torch.evaluation.sweeps.result import OUTCOMES_FILE, SweepResult
from coma_torch.runtime.errors import require
from coma_torch.runtime.files import PathLike, as_path, claim, write_bytes, write_csv
from coma_torch.runtime.journal import Journal, locked_folder

REPORT_FILE = "report.html"
CHECKPOINT_FOLDER = "unfinished"
_TABLES = ("summary", "curves", "differences", "verification", "drift", "tolerance")
_FIGURES = [
    f"{name}.{suffix}"
    for name in ("curves", "translation", "tolerance", "rates", "errors")
    for suffix in ("pdf", "svg")
]
_DERIVED = (*(f"{name}.csv" for name in _TABLES), "table.tex", REPORT_FILE, *_FIGURES)
RUN_FILES = (OUTCOMES_FILE, COMPARISON_FILE, "config.yaml", "split.csv", *_DERIVED)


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
    """Write the outcomes, the tables and the report, and return the report's path.

    Args:
        figures: Also write the figures as "pdf" or "svg" files.
        config: What made the run. It is saved with the versions in use.
    """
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
        write_bytes(folder / "config.yaml", settings.encode())
        written = [outcomes, "config.yaml"]
        if split:
            write_manifest(folder / "split.csv", split)
            written.append("split.csv")
        written += _draw(result, folder, figures)
        yield folder / REPORT_FILE
        checkpoint.clear(folder / CHECKPOINT_FOLDER)
        journal.finish(written)


def _earlier_files(folder: Path, job: str) -> frozenset[str]:
    """The files of the run that is being replaced. Without one, files of those names are somebody else's."""
    stopped = Journal.read(folder)
    if stopped and stopped.job == job:
        return stopped.ours
    present = frozenset(name for name in RUN_FILES if (folder / name).exists())
    return present if present & {OUTCOMES_FILE, COMPARISON_FILE} else frozenset()


def _versions() -> dict[str, str]:
    libraries = {name: version(name) for name in ("torch", "kornia", "numpy", "pillow")}
    return {"coma_torch": __version__, "python": platform.python_version(), **libraries}


def redraw_run(result: SweepResult | Comparison, folder: Path, figures: Sequence[str] = ()) -> Path:
    """Write again what derives from the outcomes, with any figure files that the run has. Returns the report."""
    if isinstance(result, SweepResult):
        remove_names(folder / OUTCOMES_FILE, "sweep")
    else:
        remove_names(folder / COMPARISON_FILE, "comparison")
    present = {Path(name).suffix.removeprefix(".") for name in _FIGURES if (folder / name).exists()}
    _draw(result, folder, sorted({*figures, *present}))
    return folder / REPORT_FILE


def _draw(result: SweepResult | Comparison, folder: Path, figures: Sequence[str]) -> list[str]:
    """Write what derives from the outcomes, and return the files' names."""
    from coma_torch.report import html, text  # Matplotlib is slow to import
    from coma_torch.report.style import figure_bytes

    tables = [result.summary()]
    if isinstance(result, SweepResult):
        tables += [
            result.curves(),
            result.differences(),
            text.verified(result),
            result.having("drift").drift(),
            result.tolerance(),
        ]
    written = []
    for name, table in zip(_TABLES, tables, strict=False):
        if len(table):
            write_csv(folder / f"{name}.csv", table)
            written.append(f"{name}.csv")
    write_bytes(folder / "table.tex", text.latex_table(result).encode())
    drawn = html.figures_of(result)
    for suffix in figures:
        for name, figure in drawn.items():
            write_bytes(folder / f"{name}.{suffix}", figure_bytes(figure, suffix))
            written.append(f"{name}.{suffix}")
    write_bytes(folder / REPORT_FILE, html.render(result, drawn).encode())
    return [*written, "table.tex", REPORT_FILE]
