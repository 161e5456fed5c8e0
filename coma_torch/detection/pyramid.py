"""An image pyramid packed into one mosaic, so that a batch of frames is scanned in a single pass."""

from functools import lru_cache
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from coma_torch.geometry.templates import Template

WINDOW = Template(16, 16, ((4.25, 5.5), (10.75, 5.5)))
STRIDE = 2

_SHRINK = 0.8
_BORDER = 4  # repeated round each level, for faces at the image's edge
_SMALLEST = 9  # the shorter side of the last level, which a tightly cropped face fills


class Level(NamedTuple):
    """Where a level lies in the mosaic, with its border, and its size without."""

    left: int
    top: int
    width: int
    height: int


class Pyramid:
    """The layout for frames of one size. Get it from `pyramid`."""

    def __init__(self, height: int, width: int) -> None:
        self.levels: list[Level] = []
        shelves: list[list[int]] = []  # the top of each, and the width that is taken
        self.width, self.height, scale = max(16, _even(width + 2 * _BORDER)), 0, 1.0
        while not self.levels or min(height, width) * scale >= _SMALLEST:
            w, h = round(width * scale), round(height * scale)
            shelf = next((s for s in shelves if s[1] + w + 2 * _BORDER <= self.width), None)
            if shelf is None:
                shelves.append(shelf := [self.height, 0])
                self.height += max(16, _even(h + 2 * _BORDER))
            self.levels.append(Level(shelf[1], shelf[0], w, h))
            shelf[1] += _even(w + 2 * _BORDER)
            scale *= _SHRINK
        # Each window's level, or -1 where it straddles two; and each level's corner and pixel size in the frame.
        self.owner = torch.full(
            ((self.height - 16) // STRIDE + 1, (self.width - 16) // STRIDE + 1), -1, dtype=torch.int8
        )
        for i, (left, top, w, h) in enumerate(self.levels):
            right, bottom = ((start + side + 2 * _BORDER - 16) // STRIDE + 1 for start, side in ((left, w), (top, h)))
            self.owner[top // STRIDE : max(bottom, 0), left // STRIDE : max(right, 0)] = i
        self.corners = torch.tensor([level[:2] for level in self.levels]) + _BORDER
        self.pixel_sizes = torch.tensor([(width / level.width, height / level.height) for level in self.levels])

    def mosaic(self, frames: Tensor) -> Tensor:
        """(N, 1, H, W) floats in 0..1 -> (N, height, width) uint8."""
        mosaic = torch.zeros(len(frames), self.height, self.width, dtype=torch.uint8, device=frames.device)
        frames = frames * 255 + 0.5
        for left, top, width, height in self.levels:
            if frames.shape[2:] != (height, width):
                frames = F.interpolate(frames, (height, width), mode="bilinear")
            padded = F.pad(frames, [_BORDER] * 4, mode="replicate")[:, 0]
            mosaic[:, top : top + padded.shape[1], left : left + padded.shape[2]] = padded
        return mosaic

    def eyes(self, level: Tensor, cells: Tensor) -> Tensor:
        """(M, 2, 2) the eyes, in the frame, of the windows at (M, 2) cells (x, y) of their (M,) levels."""
        corners, sizes = self.corners[level, None], self.pixel_sizes[level, None]
        return (cells[:, None] * STRIDE + sizes.new_tensor(WINDOW.marks) - corners + 0.5) * sizes - 0.5


def _even(number: int) -> int:
    return number + number % 2


@lru_cache(maxsize=16)
def pyramid(height: int, width: int) -> Pyramid:
    """The layout for frames of this size."""
    return Pyramid(height, width)
