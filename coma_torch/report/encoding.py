"""Figures and pixels as the content of files, without the slow imports of Matplotlib and torchvision."""

import base64
import io
from typing import TYPE_CHECKING

from PIL import Image
from torch import Tensor

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_DPI = 150  # of the parts of a vector figure that are pixels


def figure_bytes(figure: "Figure", suffix: str) -> bytes:
    """A figure as the content of a PDF, SVG or PNG file."""
    file = io.BytesIO()
    figure.savefig(file, format=suffix, dpi=_DPI)
    return file.getvalue()


def png_bytes(pixels: Tensor) -> bytes:
    """(H, W) or (C, H, W) uint8 pixels as the content of a PNG file."""
    if pixels.ndim == 3:
        pixels = pixels.movedim(0, -1).squeeze(-1)
    file = io.BytesIO()
    Image.fromarray(pixels.numpy()).save(file, "PNG")
    return file.getvalue()


def data_uri(content: bytes, media_type: str) -> str:
    """Bytes as the source of an image inside a page."""
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"
