"""Figures of a comparison of aligners."""

from typing import Any

import torch
from matplotlib.ticker import PercentFormatter

from coma_torch.evaluation.aligners.result import Comparison
from coma_torch.report.style import legend, line_style, panels, tidy
from coma_torch.runtime.errors import require


def plot_rates(comparison: Comparison, ax: Any = None, detached: bool = False) -> Any:
    """Ban's Figure 7: rank-1 against face width, with intervals."""
    table = comparison.summary().assign(label=comparison.width_labels).dropna(subset="rank1")
    require(len(table), "This comparison has no recognition rates.")
    (panel,), groups, lines = (
        panels(1, ax, width=6.5, height=4, detached=detached),
        table.groupby("aligner", sort=False),
        [],
    )
    widths = list(table.sort_values("width", ascending=False, kind="stable")["label"].unique())
    for i, (_, rows) in enumerate(groups):
        x = [widths.index(label) + 0.03 * (i - len(groups) / 2) for label in rows["label"]]
        lines += panel.plot(x, rows["rank1"], **line_style(i))
        panel.vlines(x, rows["rank1_low"], rows["rank1_high"], color=line_style(i)["color"], alpha=0.5)
    panel.set_xticks(range(len(widths)), widths)
    panel.set(xlabel="face width", ylabel=f"rank-1 rate ({table['gallery_size'].iloc[0]:,} enrolled)")
    tidy(panel)
    legend(panel, lines, [str(name) for name, _ in groups])
    return panel.figure


def plot_errors(comparison: Comparison, ax: Any = None, detached: bool = False) -> Any:
    """The share of faces within each eye error, one panel per width. A missed face is never within."""
    labels = comparison.width_labels
    widths = list(dict.fromkeys(label for i, label in enumerate(labels) if len(comparison.errors(i))))
    require(widths, "This comparison has no eye errors, since no face had marks.")
    names = list(dict.fromkeys(cell["aligner"] for cell in comparison.cells))
    axes, limits = panels(len(widths), ax, detached=detached), torch.linspace(0, 0.25, 101)
    for width, panel in zip(widths, axes, strict=True):
        lines = {}
        for i, cell in enumerate(comparison.cells):
            if labels[i] == width and (errors := comparison.errors(i)).sum() > 1e-4 * len(errors):
                within = torch.searchsorted(errors.sort().values, limits) / len(errors)
                lines[cell["aligner"]] = panel.plot(
                    limits, within, color=line_style(names.index(cell["aligner"]))["color"]
                )[0]
        panel.set(title=width, xlabel="eye error (% of the eye distance)", ylim=(0, 1.02))
        panel.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
        tidy(panel)
        if panel is axes[0]:
            panel.set_ylabel("faces within that error")
            legend(panel, list(lines.values()), list(lines))
    return axes[0].figure
