"""Figures of a sweep."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter
from pandas import DataFrame

from coma_torch.evaluation.sweeps.result import SweepResult
from coma_torch.evaluation.widths import width_label
from coma_torch.geometry.frames import EYE_DISTANCE
from coma_torch.geometry.offsets import AXES
from coma_torch.report.style import legend, line_style, panels, plain, tidy
from coma_torch.runtime.errors import require

_X_LABELS = {"translation": "horizontal shift", "rotation": "one eye down, the other up", "scale": "both eyes outwards"}


def plot_curves(result: SweepResult, axis: str | None = None, ax: Any = None, detached: bool = False) -> Any:
    """The rate (or else the drift) along each axis. Sampled axes are drawn against the eye error."""
    table = result.curves()
    names = list(table["axis"].unique())
    require(axis is None or axis in names, f"This sweep has no axis {axis!r}. It has {', '.join(names)}.")
    names = [axis] if axis else names[:1] if isinstance(ax, Axes) else names
    value = "rate" if "rate" in table else "drift"
    axes = panels(len(names), ax, detached=detached)
    require(len(axes) == len(names), f"Give one Matplotlib axes for each of {', '.join(names)}.")
    for name, panel in zip(names, axes, strict=True):
        lines, labels = [], []
        for i, run in enumerate(result.runs):
            rows = table[(table["recognizer"] == run.name) & (table["axis"] == name)]
            if len(rows):
                lines.append(_draw(panel, rows, name, value, line_style(i)))
                labels.append(run.name + (f" ({run.facts['people']:,} enrolled)" if value == "rate" else ""))
        tidy(panel, percent=value == "rate")
        panel.set_title("Errors of growing size" if name == "rings" else plain(name.capitalize()))
        if name in AXES:
            panel.set_xlabel(f"{_X_LABELS[name]} (1/28 eye distance)")
            top = panel.secondary_xaxis("top", functions=(lambda d: d / EYE_DISTANCE, lambda f: f * EYE_DISTANCE))  # type: ignore[operator]
            top.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
            top.tick_params(labelsize=8, colors="0.4")
        else:
            panel.set_xlabel("eye error (% of the eye distance)")
            panel.xaxis.set_major_formatter(PercentFormatter(1))
        if value == "rate":
            panel.set_ylim(0, min(1.02, 1.3 * table["rate_high"].max() + 0.02))
        if panel is axes[0]:
            panel.set_ylabel(f"rank-{result.rank} rate" if value == "rate" else "drift (1 - cosine)")
            legend(panel, lines, labels)
    return axes[0].figure


def _draw(ax: Axes, rows: DataFrame, name: str, value: str, style: dict[str, Any]) -> Any:
    if name in AXES:
        x, rows = "dx", rows[rows["dy"] == 0]
    elif name == "rings":
        x, rows = "eye_error", rows.groupby("dx").mean(numeric_only=True)
    else:
        return ax.plot(rows["eye_error"], rows[value], linestyle="", alpha=0.6, rasterized=len(rows) > 2000, **style)[0]
    if value == "rate":
        ax.fill_between(rows[x], rows["rate_low"], rows["rate_high"], color=style["color"], alpha=0.15, linewidth=0)
    return ax.plot(rows[x], rows[value], **style)[0]


def _heat_map(ax: Axes, grid: DataFrame, title: str, limits: tuple[float, float], percent: bool = True) -> None:
    values = grid.to_numpy(float)
    image = ax.imshow(values, cmap="viridis" if percent else "viridis_r", vmin=limits[0], vmax=limits[1], aspect="auto")
    if max(values.shape) <= 11 and percent:
        for (y, x), rate in np.ndenumerate(values):
            ax.text(
                x,
                y,
                f"{100 * rate:.0f}",
                ha="center",
                va="center",
                fontsize=7,
                color="k" if rate > sum(limits) / 2 else "w",
            )
    else:
        ax.figure.colorbar(image, ax=ax, format=PercentFormatter(1, decimals=0) if percent else None)
    every = max(values.shape) // 10 + 1
    ax.set_xticks(range(0, values.shape[1], every), list(grid.columns[::every]), fontsize=7)
    ax.set_yticks(range(0, values.shape[0], every), list(grid.index[::every]), fontsize=7)
    ax.set_title(plain(title), fontsize=10)


def plot_translation(result: SweepResult, ax: Any = None, detached: bool = False) -> Any:
    """The rate at every translation, one heat map per recognizer."""
    table = result.curves().query("axis == 'translation'")
    require(len(table), "This sweep has no translation axis.")
    value, groups = "rate" if "rate" in table else "drift", table.groupby("recognizer", sort=False)
    axes = panels(len(groups), ax, height=3.7, detached=detached)
    for (name, rows), panel in zip(groups, axes, strict=True):
        grid = rows.pivot_table(value, "dy", "dx")
        grid = grid.rename(
            index=lambda d: f"{d:g} ({d / EYE_DISTANCE:.0%})", columns=lambda d: f"{d:g}\n{d / EYE_DISTANCE:.0%}"
        )
        _heat_map(panel, grid, str(name), (table[value].min(), table[value].max()), percent=value == "rate")
        panel.set(xlabel="shift right", ylabel="shift down")
    return axes[0].figure


def plot_tolerance(result: SweepResult, ax: Any = None, detached: bool = False) -> Any:
    """Rank-1 by eye error and face width, one heat map per recognizer."""
    table = result.tolerance()
    require(len(table), "This sweep has no tolerance budget. Sweep with budget=True or widths.")
    groups = table.groupby("recognizer", sort=False)
    axes = panels(len(groups), ax, width=4.6, height=2.8, detached=detached)
    for (name, rows), panel in zip(groups, axes, strict=True):
        labels = list(map(width_label, rows["width"].round(1), rows["simulated"]))
        grid = (
            rows.assign(width=labels)
            .pivot_table("rank1", "width", "eye_error", sort=False)
            .rename(columns="{:.1%}".format)
        )
        _heat_map(panel, grid, str(name), (table["rank1"].min(), table["rank1"].max()))
        panel.set(xlabel="eye error (% of the eye distance)", ylabel="face width")
    return axes[0].figure
