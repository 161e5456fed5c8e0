"""A copy of a video with boxes and names drawn in."""

import itertools
from collections.abc import Sequence
from fractions import Fraction
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageFont, ImageOps
from torch import Tensor

from coma_torch.data.pixels.video import Frame
from coma_torch.runtime.errors import missing_extra, require
from coma_torch.runtime.files import atomic
from coma_torch.video.footage import Footage

_TIME_BASE = Fraction(1, 1000)
_LINES_OF_TEXT = 32  # that would fill a frame's height
_LEAST_TEXT_PX = 11
_COLOUR = (255, 214, 0)


def require_drawable(path: Path) -> None:
    """Refuse, before any long work, a file that cannot be written."""
    require(path.suffix.lower() in (".mp4", ".mov", ".mkv"), f"{path} must end in .mp4, .mov or .mkv.")
    if not find_spec("av"):
        raise missing_extra("Writing a video", "video")


def draw_tracks(
    footage: Footage, frames: int, frame_of_row: Tensor, boxes: Tensor, labels: Sequence[str], path: Path
) -> None:
    """Write the first so many frames as H.264, at their own times, with each row's (M, 4) box and its label."""
    require_drawable(path)
    import av

    starts = torch.searchsorted(frame_of_row.contiguous(), torch.arange(frames + 1)).tolist()
    with atomic(path) as scratch, av.open(str(scratch.absolute()), "w") as container:
        stream: Any = container.add_stream("h264", options={"preset": "veryfast"})
        codec = stream.codec_context
        last_tick = -1
        for frame in itertools.islice(footage, frames):
            rows = slice(starts[frame.number], starts[frame.number + 1])
            picture = _annotated(frame, boxes[rows].tolist(), labels[rows])
            if not frame.number:
                codec.width, codec.height = picture.size
                codec.time_base = stream.time_base = _TIME_BASE
            encoded = av.VideoFrame.from_image(picture)
            encoded.pts = last_tick = max(last_tick + 1, round(frame.time / _TIME_BASE))
            encoded.time_base = _TIME_BASE
            container.mux(stream.encode(encoded))
        container.mux(stream.encode())


def _annotated(frame: Frame, boxes: list[list[float]], labels: Sequence[str]) -> Image.Image:
    """In RGB, and padded to the even sides that H.264 needs."""
    pixels = frame.pixels if frame.pixels.dtype == np.uint8 else (255 * frame.pixels).astype(np.uint8)
    picture = Image.fromarray(np.broadcast_to(pixels, (3, *pixels.shape[1:])).transpose(1, 2, 0))
    picture = ImageOps.expand(picture, (0, 0, picture.width % 2, picture.height % 2))
    text_px = max(_LEAST_TEXT_PX, picture.height // _LINES_OF_TEXT)
    font = ImageFont.load_default(text_px)
    pen = ImageDraw.Draw(picture)
    for (x, y, width, height), label in zip(boxes, labels, strict=True):
        if not np.isnan(x):
            pen.rectangle((x, y, x + width, y + height), outline=_COLOUR, width=1 + text_px // 16)
            pen.text((x, y + height + 2), label, _COLOUR, font, stroke_width=1, stroke_fill="black")
    return picture
