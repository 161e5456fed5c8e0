"""What all figures share. Sizes and colours in this package were chosen by eye."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import PercentFormatter

type AxesLike = Axes | Iterable[Axes] | None
"""The user's axes: one, a list, or an array from `pyplot.subplots`. None asks for a new figure."""

EYE_ERROR_LABEL = "eye error (% of the eye distance)"
TOP_OF_RATES = 1.02  # so that the frame does not cut a line at 100%

# Okabe and Ito's colours, which people with any common colour blindness can tell apart.
_COLOURS = ("#D55E00", "#0072B2", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
_MARKERS = "osD^vP"
_PANELS_PER_ROW = 3


def line_colour(index: int) -> str:
    """The colour of the index-th line."""
    return _COLOURS[index % len(_COLOURS)]


def line_style(index: int) -> dict[str, Any]:
    """The colour and marker of the index-th line."""
    marker = _MARKERS[index % len(_MARKERS)]
    return {"color": line_colour(index), "marker": marker, "markersize": 4}


def literal(text: str) -> str:
    """A user's text as Matplotlib must get it to draw it literally."""
    return text.replace("$", r"\$")


def whole_percent() -> PercentFormatter:
    """A formatter that shows the fraction 0.25 as 25%."""
    return PercentFormatter(1, decimals=0)


def make_panels(
    count: int, ax: AxesLike, width: float = 3.9, height: float = 3.3, detached: bool = False
) -> list[Axes]:
    """The user's axes, or `count` new ones of that size in inches. A `detached` figure is unknown to pyplot."""
    if isinstance(ax, Axes):
        return [ax]
    if ax is not None:
        return list(getattr(ax, "flat", ax))

    columns = min(count, _PANELS_PER_ROW)
    rows = math.ceil(count / _PANELS_PER_ROW)
    size = (width * columns, height * rows)
    if detached:
        figure = Figure(figsize=size, layout="constrained")
    else:
        from matplotlib import pyplot

        figure = pyplot.figure(figsize=size, layout="constrained")
    return [figure.add_subplot(rows, columns, number) for number in range(1, count + 1)]


def figure_of(ax: Axes) -> Figure:
    """The whole figure, even where the axes lie in a sub-figure."""
    return ax.figure.figure


def apply_style(ax: Axes, percent: bool = True) -> None:
    """A light grid, and rates in percent."""
    ax.grid(color="0.9")
    ax.set_axisbelow(True)
    ax.spines[["top", "right"]].set_visible(False)
    if percent:
        ax.yaxis.set_major_formatter(whole_percent())


def add_legend(ax: Axes, lines: Sequence[Line2D], names: Sequence[str]) -> None:
    """A legend of names, whatever characters they hold."""
    ax.legend(lines, [literal(name) for name in names], frameon=False, fontsize=8)
