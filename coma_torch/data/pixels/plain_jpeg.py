"""Small JPEG files with no metadata, as sets of cropped faces have them. Opening one takes Pillow as long as decoding.

simplejpeg is libjpeg-turbo too, so the pixels are the same. Unlike kornia's decoder, it lets other threads run.
"""

import struct

import numpy as np
import simplejpeg

from coma_torch.runtime.limits import MAX_PIXELS

_START = b"\xff\xd8"
_FRAME_HEADERS = (0xFFC0, 0xFFC2)  # baseline and progressive
_PLAIN_SEGMENTS = (0xFFE0, 0xFFDB, 0xFFC4, 0xFFDD, 0xFFFE)  # JFIF, the two kinds of table, restarts and comments
_MODES = {1: "GRAY", 3: "RGB"}


def decode_plain_jpeg(content: bytes) -> np.ndarray | None:
    """(C, H, W) uint8, or None for any other file and for a damaged one."""
    if not content.startswith(_START):
        return None
    try:
        position = len(_START)
        while (marker := struct.unpack_from(">HH", content, position))[0] in _PLAIN_SEGMENTS:
            position += 2 + marker[1]
        height, width, channels = struct.unpack_from(">xHHB", content, position + 4)
        if marker[0] not in _FRAME_HEADERS or channels not in _MODES or height * width > MAX_PIXELS:
            return None
        return simplejpeg.decode_jpeg(content, _MODES[channels]).transpose(2, 0, 1)
    except (struct.error, ValueError):
        return None
