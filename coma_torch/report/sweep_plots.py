"""Figures of a sweep."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import PercentFormatter
from pandas import DataFrame, Series

from coma_torch.evaluation.sweeps.result import SweepResult
from coma_torch.evaluation.widths import width_label
from coma_torch.geometry.frames import EYE_DISTANCE
from coma_torch.geometry.offsets import AXES
from coma_torch.report import style
from coma_torch.report.style import AxesLike
from coma_torch.runtime.errors import require

_X_LABELS = {"translation": "horizontal shift", "rotation": "one eye down, the other up", "scale": "both eyes outwards"}

_OTHER_MEASURES = {"accuracy": "ten-fold accuracy", "tar": "true-accept rate", "drift": "drift (1 - cosine)"}

# Round numbers, for figures that stay legible and small.
_HEADROOM_FACTOR = 1.3  # with the margin, room for the legend above low rates
_HEADROOM_MARGIN = 0.02
_MOST_VECTOR_POINTS = 2000
_MOST_NUMBERED_CELLS = 11  # along a side of a heat map
_MOST_TICKS = 10


def plot_curves(result: SweepResult, axis: str | None = None, ax: AxesLike = None, detached: bool = False) -> Figure:
    """Draw the rate (or else the accuracy or the drift) along each axis. Sampled axes are drawn against the eye error.

    Args:
        result: From `sweep` or `load_run`.
        axis: One axis to draw. By default all, or the first if `ax` is a single panel.
        ax: Matplotlib axes to draw on: one, or one per axis. By default a new figure is made.
        detached: Keep a new figure from pyplot, so that it is never shown and need not be closed.

    Returns:
        The figure.
    """
    table = result.curves()
    names = list(table["axis"].unique())
    require(axis is None or axis in names, f"This sweep has no axis {axis!r}. It has {', '.join(names)}.")
    if axis:
        names = [axis]
    elif isinstance(ax, Axes):
        names = names[:1]
    panels = style.make_panels(len(names), ax, detached=detached)
    require(len(panels) == len(names), f"Give one Matplotlib axes for each of {', '.join(names)}.")

    has_rates = "rate" in table
    for name, panel in zip(names, panels, strict=True):
        lines, labels = _draw_curves(panel, result, table[table["axis"] == name], name)
        style.apply_style(panel, percent=_measure(table) != "drift")
        _label_axis(panel, name)
        if has_rates:
            top = _HEADROOM_FACTOR * table["rate_high"].max() + _HEADROOM_MARGIN
            panel.set_ylim(0, min(style.TOP_OF_RATES, top))
        if panel is panels[0]:
            panel.set_ylabel(f"rank-{result.rank} rate" if has_rates else _OTHER_MEASURES[_measure(table)])
            style.add_legend(panel, lines, labels)
    return style.figure_of(panels[0])


def plot_translation(result: SweepResult, ax: AxesLike = None, detached: bool = False) -> Figure:
    """Draw the rate (or else the accuracy or the drift) at every translation, one heat map per recognizer.

    Args:
        result: A sweep that has the translation axis.
        ax: Matplotlib axes to draw on, one per recognizer. By default a new figure is made.
        detached: Keep a new figure from pyplot, so that it is never shown and need not be closed.

    Returns:
        The figure.
    """
    table = result.curves().query("axis == 'translation'")
    require(len(table), "This sweep has no translation axis.")
    measure = _measure(table)
    groups = table.groupby("recognizer", sort=False)
    panels = style.make_panels(len(groups), ax, height=3.7, detached=detached)
    for (recognizer, rows), panel in zip(groups, panels, strict=True):
        grid = rows.pivot_table(measure, index="dy", columns="dx")
        grid = grid.rename(index=lambda dy: f"{dy:g} ({dy / EYE_DISTANCE:.0%})")
        grid = grid.rename(columns=lambda dx: f"{dx:g}\n{dx / EYE_DISTANCE:.0%}")
        _draw_heat_map(panel, grid, str(recognizer), table[measure], are_rates=measure != "drift")
        panel.set(xlabel="shift right", ylabel="shift down")
    return style.figure_of(panels[0])


def plot_tolerance(result: SweepResult, ax: AxesLike = None, detached: bool = False) -> Figure:
    """Draw rank-1 by eye error and face width, one heat map per recognizer.

    Args:
        result: A sweep with `budget=True` or `widths`.
        ax: Matplotlib axes to draw on, one per recognizer. By default a new figure is made.
        detached: Keep a new figure from pyplot, so that it is never shown and need not be closed.

    Returns:
        The figure.
    """
    table = result.tolerance()
    require(len(table), "This sweep has no tolerance budget. Sweep with budget=True or widths.")
    labels = map(width_label, table["width"].round(1), table["simulated"])
    table = table.assign(width=list(labels))
    groups = table.groupby("recognizer", sort=False)
    panels = style.make_panels(len(groups), ax, width=4.6, height=2.8, detached=detached)
    for (recognizer, rows), panel in zip(groups, panels, strict=True):
        grid = rows.pivot_table("rank1", index="width", columns="eye_error", sort=False)
        grid = grid.rename(columns=lambda error: f"{error:.1%}")
        _draw_heat_map(panel, grid, str(recognizer), table["rank1"], are_rates=True)
        panel.set(xlabel=style.EYE_ERROR_LABEL, ylabel="face width")
    return style.figure_of(panels[0])


def _measure(curves: DataFrame) -> str:
    """The column to draw. A sweep of pairs has no ranks, and one without a gallery has only drift."""
    return next(name for name in ("rate", *_OTHER_MEASURES) if name in curves)


def _draw_curves(panel: Axes, result: SweepResult, curves: DataFrame, axis: str) -> tuple[list[Line2D], list[str]]:
    """Draw each recognizer that has rows among one axis's curves. Returns the lines and their labels."""
    lines = []
    labels = []
    for index, run in enumerate(result.runs):
        rows = curves[curves["recognizer"] == run.name]
        if not len(rows):
            continue
        lines.append(_draw_curve(panel, rows, axis, index))
        if "rate" in curves:
            labels.append(f"{run.name} ({run.facts['people']:,} enrolled)")
        else:
            labels.append(run.name)
    return lines, labels


def _draw_curve(panel: Axes, rows: DataFrame, axis: str, index: int) -> Line2D:
    """The index-th recognizer along one axis: a line in its band, or points where the settings have no order."""
    if axis in AXES:
        rows = rows[rows["dy"] == 0]
        x = rows["dx"]
    elif axis == "rings":
        rows = rows.groupby("dx").mean(numeric_only=True)
        x = rows["eye_error"]
    else:
        return _draw_points(panel, rows, index)
    if "rate" in rows:
        colour = style.line_colour(index)
        panel.fill_between(x, rows["rate_low"], rows["rate_high"], color=colour, alpha=0.15, linewidth=0)
    (line,) = panel.plot(x, rows[_measure(rows)], **style.line_style(index))
    return line


def _draw_points(panel: Axes, rows: DataFrame, index: int) -> Line2D:
    values = rows[_measure(rows)]
    are_many = len(rows) > _MOST_VECTOR_POINTS
    look = style.line_style(index)
    (points,) = panel.plot(rows["eye_error"], values, linestyle="", alpha=0.6, rasterized=are_many, **look)
    return points


def _label_axis(panel: Axes, axis: str) -> None:
    """The title and the x scale. The paper's axes get a second scale on top, in percent of the eye distance."""
    panel.set_title("Errors of growing size" if axis == "rings" else style.literal(axis.capitalize()))
    if axis not in AXES:
        panel.set_xlabel(style.EYE_ERROR_LABEL)
        panel.xaxis.set_major_formatter(PercentFormatter(1))
        return
    panel.set_xlabel(f"{_X_LABELS[axis]} (1/28 eye distance)")
    conversions = (lambda offset: offset / EYE_DISTANCE, lambda fraction: fraction * EYE_DISTANCE)
    top = panel.secondary_xaxis("top", functions=conversions)
    top.xaxis.set_major_formatter(style.whole_percent())
    top.tick_params(labelsize=8, colors="0.4")


def _draw_heat_map(panel: Axes, grid: DataFrame, title: str, all_values: Series, are_rates: bool) -> None:
    """A grid in which brighter is better. The colours span `all_values`, so that all panels share them."""
    values = grid.to_numpy(float)
    low = all_values.min()
    high = all_values.max()
    colour_map = "viridis" if are_rates else "viridis_r"
    image = panel.imshow(values, cmap=colour_map, vmin=low, vmax=high, aspect="auto")
    if are_rates and max(values.shape) <= _MOST_NUMBERED_CELLS:
        _write_rates(panel, values, bright_from=(low + high) / 2)
    else:
        tick_format = style.whole_percent() if are_rates else None
        panel.figure.colorbar(image, ax=panel, format=tick_format)

    rows, columns = values.shape
    step = max(rows, columns) // _MOST_TICKS + 1
    panel.set_xticks(range(0, columns, step), list(grid.columns[::step]), fontsize=7)
    panel.set_yticks(range(0, rows, step), list(grid.index[::step]), fontsize=7)
    panel.set_title(style.literal(title), fontsize=10)


def _write_rates(panel: Axes, rates: np.ndarray, bright_from: float) -> None:
    for (y, x), rate in np.ndenumerate(rates):
        colour = "black" if rate > bright_from else "white"
        panel.text(x, y, f"{100 * rate:.0f}", ha="center", va="center", fontsize=7, color=colour)
