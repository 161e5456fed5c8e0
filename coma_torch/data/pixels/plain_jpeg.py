"""Small JPEG files with no metadata, as sets of cropped faces have them. Opening one takes Pillow as long as decoding.

kornia's decoder is libjpeg-turbo too, so the pixels are the same.
"""

import struct
from typing import Any

import kornia_rs
import numpy as np

_START = b"\xff\xd8"
_FRAME_HEADERS = (0xFFC0, 0xFFC2)  # baseline and progressive
_PLAIN_SEGMENTS = (0xFFE0, 0xFFDB, 0xFFC4, 0xFFDD, 0xFFFE)  # JFIF, the two kinds of table, restarts and comments
_MODES = {1: "mono", 3: "rgb"}
_MOST_PIXELS = 400 * 400  # of larger ones, Pillow decodes several at once in less time


def decode_plain_jpeg(content: bytes) -> np.ndarray | None:
    """(C, H, W) uint8, or None for any other file and for a damaged one."""
    if not content.startswith(_START):
        return None
    try:
        position = len(_START)
        while (marker := struct.unpack_from(">HH", content, position))[0] in _PLAIN_SEGMENTS:
            position += 2 + marker[1]
        height, width, channels = struct.unpack_from(">xHHB", content, position + 4)
        if marker[0] not in _FRAME_HEADERS or channels not in _MODES or height * width > _MOST_PIXELS:
            return None
        decoders: Any = kornia_rs.io
        return decoders.decode_image_jpegturbo(content, _MODES[channels]).transpose(2, 0, 1)
    except Exception:  # it has no error class of its own
        return None
