"""The quick warp of one image on the CPU, planned in plain numbers.

It gives the crop that `planning` would, in under half the time: for a few faces, planning in arrays is most of a warp.
"""

from functools import lru_cache

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from coma_torch.geometry.pixels import block_means
from coma_torch.geometry.planning import QUICK_ROUNDING, quick_blocks


def quick_crop(image: Tensor, image_from_crop: list[list[float]], size: tuple[int, int], channels: int) -> Tensor:
    """(1, channels, *size) from a (C, H, W) image and a 2 x 3 matrix, as `warp` gives it with `smooth=False`."""
    _, height, width = image.shape
    x_row, y_row = image_from_crop
    step = abs(x_row[0] * y_row[1] - y_row[0] * x_row[1]) ** 0.5
    block, row_stride = _blocks(int(step + QUICK_ROUNDING), min(height, width))

    columns, grid_x = _along_axis(x_row, 0, width, block, size)
    rows, grid_y = _along_axis(y_row, (row_stride - 1) / 2, height, block, size)
    patch = image[None, :, rows.start : rows.stop : row_stride, columns]
    patch = block_means(patch, block, min(channels, len(image)), row_stride)
    grid = _crop_pixels(*size) @ np.array([grid_x, grid_y], np.float32).T
    crop = F.grid_sample(patch, torch.from_numpy(grid).view(1, *size, 2), padding_mode="border", align_corners=False)
    return crop.expand(-1, channels, -1, -1)


def _along_axis(
    matrix_row: list[float], shift: float, side: int, block: int, size: tuple[int, int]
) -> tuple[slice, tuple[float, float, float]]:
    """The image's pixels that the crop reads along one axis, and the row of the matrix into their blocks, as -1..1."""
    per_x = matrix_row[0] / block
    per_y = matrix_row[1] / block
    origin = (matrix_row[2] + shift + 0.5) / block - 0.5
    across = per_x * (size[1] - 1)
    down = per_y * (size[0] - 1)
    last_block = side // block - 1
    first = int(max(0, min(origin + min(across, 0) + min(down, 0), last_block)))
    last = int(max(0, min(origin + max(across, 0) + max(down, 0) + 1, last_block)))
    to_unit = 2 / (last - first + 1)
    pixels = slice(first * block, (last + 1) * block)
    return pixels, (per_x * to_unit, per_y * to_unit, (origin - first + 0.5) * to_unit - 1)


@lru_cache(maxsize=256)
def _blocks(wanted_block: int, shorter_side: int) -> tuple[int, int]:
    block, row_stride = quick_blocks(wanted_block, shorter_side)
    return int(block), int(row_stride)


@lru_cache(maxsize=8)
def _crop_pixels(height: int, width: int) -> np.ndarray:
    """(H W, 3) each pixel's (x, y, 1), row by row."""
    y, x = np.indices((height, width), np.float32).reshape(2, -1)
    return np.stack([x, y, np.ones_like(x)], 1)
