"""What all figures share."""

import base64
import io
from collections.abc import Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter
from PIL import Image
from torch import Tensor

# Okabe and Ito's colours, which people with any common colour blindness can tell apart.
_COLOURS = ("#D55E00", "#0072B2", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")


def line_style(index: int) -> dict[str, Any]:
    """The colour and marker of the index-th line."""
    return {"color": _COLOURS[index % len(_COLOURS)], "marker": "osD^vP"[index % 6], "markersize": 4}


def plain(text: str) -> str:
    """A user's text as Matplotlib must get it to draw it literally."""
    return text.replace("$", r"\$")


def panels(count: int, ax: Any, width: float = 3.9, height: float = 3.3, detached: bool = False) -> list[Axes]:
    """The user's axes, or `count` new ones in rows of three. A `detached` figure is unknown to pyplot."""
    if ax is not None:
        return [ax] if isinstance(ax, Axes) else list(getattr(ax, "flat", ax))
    columns, rows = min(count, 3), -(-count // 3)
    options: dict[str, Any] = {"figsize": (width * columns, height * rows), "layout": "constrained"}
    if detached:
        figure = Figure(**options)
    else:
        from matplotlib import pyplot

        figure = pyplot.figure(**options)
    return [figure.add_subplot(rows, columns, i + 1) for i in range(count)]


def tidy(ax: Axes, percent: bool = True) -> None:
    """A light grid, and rates in percent."""
    ax.grid(color="0.9")
    ax.set_axisbelow(True)
    ax.spines[["top", "right"]].set_visible(False)
    if percent:
        ax.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))


def legend(ax: Axes, lines: Sequence[Any], names: Sequence[str]) -> None:
    """A legend of names, whatever characters they hold."""
    ax.legend(lines, [plain(name) for name in names], frameon=False, fontsize=8)


def figure_bytes(figure: Any, suffix: str) -> bytes:
    """A figure as the content of a PDF, SVG or PNG file."""
    file = io.BytesIO()
    figure.savefig(file, format=suffix, dpi=150)
    return file.getvalue()


def picture_bytes(pixels: Tensor, file_format: str = "PNG") -> bytes:
    """(H, W) or (C, H, W) uint8 pixels as the content of an image file."""
    file = io.BytesIO()
    Image.fromarray((pixels.movedim(0, -1).squeeze(-1) if pixels.ndim == 3 else pixels).numpy()).save(file, file_format)
    return file.getvalue()


def data_uri(content: bytes, media_type: str) -> str:
    """Bytes as the source of an image inside a page."""
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"
