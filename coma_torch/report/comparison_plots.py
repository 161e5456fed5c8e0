"""Figures of a comparison of aligners."""

import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from coma_torch.evaluation.aligners.result import Comparison
from coma_torch.report import style
from coma_torch.report.style import AxesLike
from coma_torch.runtime.errors import require

_DODGE = 0.03  # of the gap between two widths; it keeps the aligners' intervals from hiding each other
_LARGEST_ERROR = 0.25  # of the eye distance; a round number at which the curves end
_CURVE_POINTS = 101
_ROUNDING_ERROR = 1e-4  # a round number above the mean error of the marks against themselves, which get no curve


def plot_rates(comparison: Comparison, ax: Axes | None = None, detached: bool = False) -> Figure:
    """Draw rank-1 against face width, with intervals (Ban et al., Figure 7).

    Args:
        comparison: From `compare`, on faces that have a gallery.
        ax: Matplotlib axes to draw on. By default a new figure is made.
        detached: Keep a new figure from pyplot, so that it is never shown and need not be closed.

    Returns:
        The figure.
    """
    table = comparison.summary().assign(label=comparison.width_labels)
    table = table.dropna(subset="rank1")
    require(len(table), "This comparison has no recognition rates.")
    widest_first = table.sort_values("width", ascending=False, kind="stable")
    widths = list(widest_first["label"].unique())
    aligners = list(table["aligner"].unique())

    (panel,) = style.make_panels(1, ax, width=6.5, height=4, detached=detached)
    lines = []
    for index, aligner in enumerate(aligners):
        rows = table[table["aligner"] == aligner]
        dodge = _DODGE * (index - len(aligners) / 2)
        x = [widths.index(label) + dodge for label in rows["label"]]
        lines += panel.plot(x, rows["rank1"], **style.line_style(index))
        panel.vlines(x, rows["rank1_low"], rows["rank1_high"], color=style.line_colour(index), alpha=0.5)

    enrolled = table["gallery_size"].iloc[0]
    panel.set_xticks(range(len(widths)), widths)
    panel.set(xlabel="face width", ylabel=f"rank-1 rate ({enrolled:,} enrolled)")
    style.apply_style(panel)
    style.add_legend(panel, lines, [str(aligner) for aligner in aligners])
    return style.figure_of(panel)


def plot_errors(comparison: Comparison, ax: AxesLike = None, detached: bool = False) -> Figure:
    """Draw the cumulative distribution of each aligner's eye errors, one panel per width.

    Errors are without the aligner's median offset, and a missed face is never within any.

    Args:
        comparison: From `compare`, on faces that have marks.
        ax: Matplotlib axes to draw on, one per width. By default a new figure is made.
        detached: Keep a new figure from pyplot, so that it is never shown and need not be closed.

    Returns:
        The figure.
    """
    measured = [label for cell, label in enumerate(comparison.width_labels) if len(comparison.errors(cell))]
    widths = list(dict.fromkeys(measured))
    require(widths, "This comparison has no eye errors, since no face had marks.")

    panels = style.make_panels(len(widths), ax, detached=detached)
    for width, panel in zip(widths, panels, strict=True):
        lines = _draw_error_curves(panel, comparison, width)
        panel.set(title=width, xlabel=style.EYE_ERROR_LABEL, ylim=(0, style.TOP_OF_RATES))
        panel.xaxis.set_major_formatter(style.whole_percent())
        style.apply_style(panel)
        if panel is panels[0]:
            panel.set_ylabel("faces within that error")
            style.add_legend(panel, list(lines.values()), list(lines))
    return style.figure_of(panels[0])


def _draw_error_curves(panel: Axes, comparison: Comparison, width: str) -> dict[str, Line2D]:
    """Draw the cells with that width label, and return their lines by aligner."""
    aligners = list(dict.fromkeys(facts["aligner"] for facts in comparison.cells))
    thresholds = torch.linspace(0, _LARGEST_ERROR, _CURVE_POINTS)
    cells = [cell for cell, label in enumerate(comparison.width_labels) if label == width]
    lines = {}
    for cell in cells:
        errors = comparison.errors(cell)
        if not len(errors) or errors.mean() <= _ROUNDING_ERROR:
            continue
        aligner = comparison.cells[cell]["aligner"]
        within = torch.searchsorted(errors.sort().values, thresholds) / len(errors)
        colour = style.line_colour(aligners.index(aligner))
        (lines[aligner],) = panel.plot(thresholds, within, color=colour)
    return lines
