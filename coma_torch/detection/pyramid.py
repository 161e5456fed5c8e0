"""An image pyramid packed into one mosaic, so that a batch of frames is scanned in a single pass."""

import math
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from coma_torch.geometry.frames import resize_points
from coma_torch.geometry.templates import Template

WINDOW = Template(16, 16, ((4.25, 5.5), (10.75, 5.5)))
"""The cascade's window. Its size is from Ban et al., III.2, and its eyes make the face 13 px wide, as at their 3 m."""

STRIDE = 2
"""Pixels between windows. The paper leaves this and `_LEVEL_SCALE` open; the shipped cascade was trained with both."""

_LEVEL_SCALE = 0.8  # the size of a level, over that of the one before
_BORDER = 4  # pixels repeated round each level, for faces at the image's edge: a quarter of the window
_SHORTEST_SIDE = 9  # of the last level, which a tightly cropped face fills. With its border it just holds a window
_NO_LEVEL = -1


class Level(NamedTuple):
    """Where a level lies in the mosaic, with its border, and its size without."""

    left: int
    top: int
    width: int
    height: int


@dataclass
class _Shelf:
    """A row of the mosaic, which is filled with levels from the left."""

    top: int
    used_width: int = 0


class Pyramid:
    """The layout for frames of one size. Get it from `pyramid`.

    Attributes:
        levels: L levels, from the frame's own size down.
        width: Of the mosaic.
        height: Of the mosaic.
        owner: (rows, columns) the level of each window of the mosaic, or -1 where it lies in no single one.
        corners: (L, 2) the (x, y) in the mosaic of each level's first pixel, inside its border.
        pixel_sizes: (L, 2) the width and height of each level's pixels, in pixels of the frame.
    """

    def __init__(self, height: int, width: int) -> None:
        self.width = max(WINDOW.width, _slot_length(width))
        self.levels, self.height = _pack(_level_sizes(height, width), self.width)
        self.owner = _window_owners(self.levels, self.height, self.width)
        self.corners = torch.tensor([(level.left, level.top) for level in self.levels]) + _BORDER
        self.pixel_sizes = torch.tensor([(width / level.width, height / level.height) for level in self.levels])

    def mosaic(self, frames: Tensor) -> Tensor:
        """(N, 1, H, W) floats in 0..1 -> (N, height, width) uint8. Each level is resized from the one before."""
        mosaic = torch.zeros(len(frames), self.height, self.width, dtype=torch.uint8, device=frames.device)
        frames = frames * 255 + 0.5  # so that the cast to uint8 rounds
        for level in self.levels:
            size = (level.height, level.width)
            if frames.shape[2:] != size:
                frames = F.interpolate(frames, size, mode="bilinear")
            padded = F.pad(frames, [_BORDER] * 4, mode="replicate")[:, 0]
            bottom = level.top + padded.shape[1]
            right = level.left + padded.shape[2]
            mosaic[:, level.top : bottom, level.left : right] = padded
        return mosaic

    def eyes(self, level: Tensor, cells: Tensor) -> Tensor:
        """(M, 2, 2) the eyes, in the frame, of the windows at (M, 2) cells (x, y) of their (M,) levels."""
        in_mosaic = cells[:, None] * STRIDE + self.pixel_sizes.new_tensor(WINDOW.marks)
        in_level = in_mosaic - self.corners[level, None]
        return resize_points(in_level, self.pixel_sizes[level, None])


@lru_cache(maxsize=16)
def pyramid(height: int, width: int) -> Pyramid:
    """The layout for frames of this size."""
    return Pyramid(height, width)


def _level_sizes(height: int, width: int) -> list[tuple[int, int]]:
    """The height and width of each level. The frame itself is one, however small it is."""
    sizes = [(height, width)]
    scale = _LEVEL_SCALE
    while min(height, width) * scale >= _SHORTEST_SIDE:
        sizes.append((round(height * scale), round(width * scale)))
        scale *= _LEVEL_SCALE
    return sizes


def _pack(sizes: list[tuple[int, int]], mosaic_width: int) -> tuple[list[Level], int]:
    """Put each level on the first shelf that has room. Returns the levels, and the height of the mosaic."""
    levels = []
    shelves: list[_Shelf] = []
    mosaic_height = 0
    for height, width in sizes:
        room = mosaic_width - width - 2 * _BORDER
        shelf = next((shelf for shelf in shelves if shelf.used_width <= room), None)
        if shelf is None:
            shelf = _Shelf(top=mosaic_height)
            shelves.append(shelf)
            mosaic_height += max(WINDOW.height, _slot_length(height))
        levels.append(Level(shelf.used_width, shelf.top, width, height))
        shelf.used_width += _slot_length(width)
    return levels, mosaic_height


def _slot_length(side: int) -> int:
    """A level's side with its border, rounded up so that the next level starts on the grid of windows."""
    return STRIDE * math.ceil((side + 2 * _BORDER) / STRIDE)


def _window_owners(levels: list[Level], mosaic_height: int, mosaic_width: int) -> Tensor:
    shape = (_window_count(mosaic_height), _window_count(mosaic_width))
    owner = torch.full(shape, _NO_LEVEL, dtype=torch.int8)
    for index, level in enumerate(levels):
        bottom = level.top + level.height + 2 * _BORDER
        right = level.left + level.width + 2 * _BORDER
        rows = slice(level.top // STRIDE, _window_count(bottom))
        columns = slice(level.left // STRIDE, _window_count(right))
        owner[rows, columns] = index
    return owner


def _window_count(length: int) -> int:
    """How many windows fit along this many pixels."""
    return max(0, (length - WINDOW.width) // STRIDE + 1)
