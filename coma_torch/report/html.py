"""Self-contained HTML reports. They name no file, and show individual people only if the sweep was asked to."""

from importlib.resources import files
from typing import Any

import jinja2
from matplotlib.figure import Figure
from torch import Tensor

from coma_torch import __version__
from coma_torch.evaluation.aligners.result import Comparison
from coma_torch.evaluation.privacy import public_notes
from coma_torch.evaluation.sweeps.pictures import FEWEST_PEOPLE, SHOWN_DEVIATIONS
from coma_torch.evaluation.sweeps.result import SweepResult
from coma_torch.geometry.offsets import AXES
from coma_torch.report.comparison_plots import plot_errors, plot_rates
from coma_torch.report.encoding import data_uri, figure_bytes, png_bytes
from coma_torch.report.sweep_plots import plot_curves, plot_tolerance, plot_translation
from coma_torch.report.tables import comparison_setup_table, comparison_tables, setup_table, sweep_tables
from coma_torch.report.text import comparison_finding, sweep_finding, sweep_notes

_HEADINGS = {
    "curves": "Along each axis",
    "translation": "At every translation",
    "tolerance": "By face width and eye error",
    "rates": "Recognition by face width",
    "errors": "Eye errors",
}
_SWEEP_KEY = (
    "A figure with 0 is for the eyes as given, and one with * is its mean over the eye errors; R = r*/r0. "
    "Offsets are in 1/28 of the eye distance, so 1 is 3.6% of it. Brackets and bands are 95% intervals."
)
_COMPARISON_KEY = "Face width is twice the eye distance. A missed face is an error. A dash is no figure."
_NO_MEAN_FACE = f"The mean face is shown only for {FEWEST_PEOPLE} named people or more, so that it is nobody's face."


def figures_of(result: SweepResult | Comparison) -> dict[str, Figure]:
    """The figures that the result has data for, by short name."""
    return _sweep_figures(result) if isinstance(result, SweepResult) else _comparison_figures(result)


def render(result: SweepResult | Comparison, figures: dict[str, Figure]) -> str:
    """The page, with the figures of `figures_of` inside it."""
    content = _sweep_content(result) if isinstance(result, SweepResult) else _comparison_content(result)
    images = {_HEADINGS[name]: _svg_uri(figure) for name, figure in figures.items()}
    source = files(__package__).joinpath("page.html").read_text("utf-8")
    template = jinja2.Environment(autoescape=True).from_string(source)
    return template.render(figures=images, version=__version__, **content)


def _sweep_figures(result: SweepResult) -> dict[str, Figure]:
    figures = {"curves": plot_curves(result, detached=True)}
    if any("translation" in run.rows for run in result.runs):
        figures["translation"] = plot_translation(result, detached=True)
    if len(result.tolerance()):
        figures["tolerance"] = plot_tolerance(result, detached=True)
    return figures


def _comparison_figures(comparison: Comparison) -> dict[str, Figure]:
    summary = comparison.summary()
    figures = {}
    if summary["rank1"].notna().any():
        figures["rates"] = plot_rates(comparison, detached=True)
    if summary["eye_error"].notna().any():
        figures["errors"] = plot_errors(comparison, detached=True)
    return figures


def _sweep_content(result: SweepResult) -> dict[str, Any]:
    """The variables of page.html for a sweep."""
    notes = sweep_notes(result)
    mean_faces = _mean_faces(result)
    if not len(result.runs[0].measures["mean_faces"]):
        notes.append(_NO_MEAN_FACE)
    return {
        "title": "The cost of mis-alignment",
        "finding": sweep_finding(result),
        "sentences": result.budget(),
        "tables": sweep_tables(result) | {"What was measured": setup_table(result)},
        "key": _SWEEP_KEY,
        "deviations": SHOWN_DEVIATIONS,
        "mean_faces": mean_faces,
        "fragile_faces": _fragile_faces(result),
        "notes": public_notes(notes),
    }


def _comparison_content(comparison: Comparison) -> dict[str, Any]:
    """The variables of page.html for a comparison."""
    return {
        "title": "Aligners by face width",
        "finding": comparison_finding(comparison),
        "tables": comparison_tables(comparison) | {"What was measured": comparison_setup_table(comparison)},
        "key": _COMPARISON_KEY,
        "fragile_faces": {},
        "notes": public_notes(comparison.notes),
    }


def _mean_faces(result: SweepResult) -> dict[str, list[str]]:
    """The mean face at each deviation, by the axes that ran. Empty if the sweep had too few people."""
    pictures = result.runs[0].measures["mean_faces"]
    swept = {name for run in result.runs for name in run.rows}
    return {axis: _png_uris(row) for axis, row in zip(AXES, pictures, strict=False) if axis in swept}


def _fragile_faces(result: SweepResult) -> dict[str, list[str]]:
    """The probes that suffer most, by recognizer. Empty unless the sweep was asked to show faces."""
    runs = result.having("fragile_faces").runs
    return {run.name: _png_uris(run.measures["fragile_faces"]) for run in runs}


def _png_uris(pictures: Tensor) -> list[str]:
    return [data_uri(png_bytes(picture), "image/png") for picture in pictures]


def _svg_uri(figure: Figure) -> str:
    return data_uri(figure_bytes(figure, "svg"), "image/svg+xml")
