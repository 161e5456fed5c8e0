"""Run folders."""

import platform
from collections.abc import Iterable, Mapping, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

import yaml

from coma_torch import __version__
from coma_torch.errors import require
from coma_torch.evaluation.comparison import COMPARISON_FILE, Comparison
from coma_torch.evaluation.result import OUTCOMES_FILE, SweepResult
from coma_torch.files import PathLike, claim, write_bytes, write_csv

_TABLES = ("summary", "curves", "differences", "verification", "drift", "tolerance")
_FIGURES = [
    f"{name}.{suffix}"
    for name in ("curves", "translation", "tolerance", "rates", "errors")
    for suffix in ("pdf", "svg")
]
_DERIVED = (*(f"{name}.csv" for name in _TABLES), "table.tex", "report.html", *_FIGURES)
_RECORDS = (OUTCOMES_FILE, COMPARISON_FILE, "config.yaml", "split.csv")


def claim_folder(folder: PathLike, overwrite: bool, inputs: Iterable[object] = ()) -> Path:
    """Return a folder in which a run may be written: one that holds none of a run's files, unless `overwrite`."""
    folder, inputs = Path(folder), list(inputs)
    require(folder.is_dir() or not folder.exists(), f"{folder} is a file. Name a folder.")
    for name in (*_RECORDS, *_DERIVED):
        claim(folder / name, overwrite, inputs)
    return folder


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
    folder = claim_folder(folder, overwrite)
    ours, other = (OUTCOMES_FILE, COMPARISON_FILE)[:: 1 if isinstance(result, SweepResult) else -1]
    replaces_run = (folder / ours).exists() or (folder / other).exists()
    result.store(folder / ours)  # first, since `coma report` can make everything else from it
    if replaces_run:
        for name in (other, "split.csv", *_DERIVED):
            (folder / name).unlink(missing_ok=True)
    libraries = {name: version(name) for name in ("torch", "kornia", "numpy", "pillow")}
    versions = {"coma_torch": __version__, "python": platform.python_version(), **libraries}
    write_bytes(
        folder / "config.yaml", yaml.safe_dump({**(config or {}), "versions": versions}, sort_keys=False).encode()
    )
    return draw_run(result, folder, figures)


def draw_run(result: SweepResult | Comparison, folder: Path, figures: Sequence[str] = ()) -> Path:
    """Write what derives from the outcomes."""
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
    for name, table in zip(_TABLES, tables, strict=False):
        if len(table):
            write_csv(folder / f"{name}.csv", table)
    write_bytes(folder / "table.tex", text.latex_table(result).encode())
    drawn = html.figures_of(result)
    for suffix in figures:
        for name, figure in drawn.items():
            write_bytes(folder / f"{name}.{suffix}", figure_bytes(figure, suffix))
    write_bytes(folder / "report.html", html.render(result, drawn).encode())
    return folder / "report.html"
