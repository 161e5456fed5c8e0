"""Self-contained HTML reports. They name no file, and show individual people only if the sweep was asked to."""

from importlib.resources import files
from typing import Any

import jinja2
from torch import Tensor

from coma_torch import __version__
from coma_torch.evaluation.aligners.result import Comparison
from coma_torch.evaluation.privacy import public_notes
from coma_torch.evaluation.sweeps.pictures import FEWEST_PEOPLE, SHOWN_DEVIATIONS
from coma_torch.evaluation.sweeps.result import SweepResult
from coma_torch.geometry.offsets import AXES
from coma_torch.report import text
from coma_torch.report.comparison_plots import plot_errors, plot_rates
from coma_torch.report.style import data_uri, figure_bytes, picture_bytes
from coma_torch.report.sweep_plots import plot_curves, plot_tolerance, plot_translation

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


def figures_of(result: SweepResult | Comparison) -> dict[str, Any]:
    """The figures that the result has data for, by short name."""
    if isinstance(result, Comparison):
        table = result.summary()
        drawn = (("rates", plot_rates, "rank1"), ("errors", plot_errors, "eye_error"))
        return {name: plot(result, detached=True) for name, plot, column in drawn if table[column].notna().any()}
    figures = {"curves": plot_curves(result, detached=True)}
    if any("translation" in run.rows for run in result.runs):
        figures["translation"] = plot_translation(result, detached=True)
    if len(result.tolerance()):
        figures["tolerance"] = plot_tolerance(result, detached=True)
    return figures


def _pictures(pixels: Tensor) -> list[str]:
    return [data_uri(picture_bytes(picture), "image/png") for picture in pixels]


def render(result: SweepResult | Comparison, figures: dict[str, Any]) -> str:
    """The page."""
    content: dict[str, Any]
    if isinstance(result, Comparison):
        notes = result.notes
        content = {"title": "Aligners by face width", "finding": text.comparison_finding(result), "fragile_faces": {}}
        content |= {
            "tables": text.comparison_tables(result),
            "key": "Face width is twice the eye distance. A missed face is an error. A dash is no figure.",
        }
    else:
        notes, means = text.sweep_notes(result), result.runs[0].measures["mean_faces"]
        if not len(means):
            notes.append(
                f"The mean face is shown only for {FEWEST_PEOPLE} named people or more, so that it is nobody's face."
            )
        content = {
            "title": "The cost of mis-alignment",
            "finding": text.sweep_finding(result),
            "sentences": result.budget(),
            "tables": text.sweep_tables(result),
            "key": _SWEEP_KEY,
            "deviations": SHOWN_DEVIATIONS,
            "mean_faces": {axis: _pictures(row) for axis, row in zip(AXES, means, strict=False)},
            "fragile_faces": {
                run.name: _pictures(run.measures["fragile_faces"]) for run in result.having("fragile_faces").runs
            },
        }
    template = jinja2.Environment(autoescape=True).from_string(
        files(__package__).joinpath("page.html").read_text("utf-8")
    )
    return template.render(
        figures={
            _HEADINGS[name]: data_uri(figure_bytes(figure, "svg"), "image/svg+xml") for name, figure in figures.items()
        },
        notes=public_notes(notes),
        version=__version__,
        **content,
    )
