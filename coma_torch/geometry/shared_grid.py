"""Bilinear sampling of many images at the same points, which is how a sweep crops on the CPU.

With the images as the columns of a table, a sample of them all is a weighted sum of four rows. `embedding_bag` makes
such sums about five times as fast as a grid sampler. The results equal those of `pixels.sample`.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from coma_torch.geometry.templates import Template

_KEPT_BYTES = 2**25  # about 300 settings of the paper's template


def pixel_table(images: Tensor) -> Tensor:
    """(H, W, N C) from (N, C, H, W) images: the values of all images at one pixel lie together."""
    height, width = images.shape[2:]
    planes = images.reshape(1, -1, height * width)
    return _transpose(planes).view(height, width, -1)


class _Taps(NamedTuple):
    """For each of S P points, the (S P, 4) rows of a table that lie round it, and their weights."""

    rows: Tensor
    weights: Tensor


class SharedGrids:
    """Samples the tables of one stage. Every chunk of faces asks for the same grids, so the first ones are kept."""

    def __init__(self) -> None:
        self._kept: dict[tuple[Template, bytes], _Taps] = {}
        self._bytes_left = _KEPT_BYTES

    def sample(self, table: Tensor, template: Template, marks: Tensor) -> Tensor:
        """(S, N C, P) a `pixel_table` at the template's pixels, for (S, K, 2) marks. The border repeats."""
        taps = self._taps(table, template, marks)
        samples = F.embedding_bag(taps.rows, table.flatten(0, 1), mode="sum", per_sample_weights=taps.weights)
        return _transpose(samples.view(len(marks), -1, table.shape[2]))

    def _taps(self, table: Tensor, template: Template, marks: Tensor) -> _Taps:
        if marks.requires_grad or table.requires_grad:
            return _bilinear_taps(table, template, marks)
        key = (template, marks.numpy().tobytes())
        if key in self._kept:
            return self._kept[key]
        taps = _bilinear_taps(table, template, marks)
        size = taps.rows.nbytes + taps.weights.nbytes
        if size <= self._bytes_left:
            self._kept[key] = taps
            self._bytes_left -= size
        return taps


def _bilinear_taps(table: Tensor, template: Template, marks: Tensor) -> _Taps:
    height, width = table.shape[:2]
    x, y = template.pixels.T.contiguous()
    per_x, per_y, shift = template.image_from_crop(marks).split(1, -1)
    points = torch.addcmul(shift, per_x, x).addcmul_(per_y, y)
    image_x = points[:, 0].clamp(0, width - 1)
    image_y = points[:, 1].clamp(0, height - 1)

    left = image_x.floor().clamp_(max=width - 2)
    top = image_y.floor().clamp_(max=height - 2)
    weights = _bilinear_weights(image_x.sub_(left), image_y.sub_(top))
    top_left = top.int() * width + left.int()
    neighbours = torch.stack([top_left, top_left + 1, top_left + width, top_left + (width + 1)], -1)
    return _Taps(neighbours.view(-1, 4), weights.view(-1, 4))


def _bilinear_weights(right: Tensor, down: Tensor) -> Tensor:
    """(..., 4) of the top-left, top-right, bottom-left and bottom-right pixel, for a point so far from the first."""
    both = right * down
    return torch.stack([1 - right - down + both, right - both, down - both, both], -1)


def _transpose(matrices: Tensor) -> Tensor:
    """(B, R, C) -> contiguous (B, C, R). The CPU's channel shuffle is vectorised, and `contiguous` is not."""
    count, rows, columns = matrices.shape
    channels_last = matrices.reshape(count, 1, 1, rows * columns).permute(0, 3, 1, 2)
    return F.channel_shuffle(channels_last, rows).reshape(count, columns, rows)
