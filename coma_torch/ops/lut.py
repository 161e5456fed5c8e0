"""Scores of look-up tables over census codes (Ban et al., eq. 2). Tables are (h, w, 511); low means a match."""

import torch
import torch.nn.functional as F
from torch import Tensor

from coma_torch.ops.census import CODES


def window_scores(codes: Tensor, tables: Tensor) -> Tensor:
    """(..., h, w) codes -> (...,) the sum over locations of each table's entry. Differentiable in the tables."""
    starts = torch.arange(tables[..., 0].numel(), device=codes.device, dtype=torch.int32).view(tables.shape[:2]) * CODES
    entries = tables.reshape(-1).index_select(0, (codes + starts).reshape(-1))
    return entries.view(*codes.shape[:-2], starts.numel()).sum(-1)


class SlidingTables:
    """Tables laid out to score every `stride`-th window of large images.

    A code belongs to one window for each of the tables' rows. Its entries for all of them lie side by side,
    so one look-up adds a whole vector, and a sum along diagonals then collects each window's share.
    """

    def __init__(self, tables: Tensor, stride: int = 1) -> None:
        height, self.width, _ = tables.shape
        self.stride, self.depth = stride, height // stride
        by_phase = tables.unflatten(0, (self.depth, stride)).permute(2, 1, 3, 0).reshape(-1, self.depth)
        self.vectors = F.pad(by_phase, (0, -self.depth % 8)).contiguous()
        self.starts = torch.arange(self.width * stride, device=tables.device, dtype=torch.int32) * CODES

    def scores(self, codes: Tensor) -> Tensor:
        """(N, H, W) codes -> (N, (H - h) // stride + 1, (W - w) // stride + 1)."""
        stride, bands = self.stride, codes.shape[1] // self.stride
        woven = torch.stack([codes[:, phase : bands * stride : stride].int() for phase in range(stride)], -1).flatten(2)
        windows = woven.unfold(2, len(self.starts), stride * stride)
        rows = torch.add(windows, self.starts, out=woven.new_empty(windows.shape))
        sums = F.embedding_bag(rows.flatten(0, 2), self.vectors, mode="sum").view(*rows.shape[:3], -1)
        tops = bands - self.depth + 1
        scores = sums[:, :tops, :, 0].clone(memory_format=torch.contiguous_format)
        for row in range(1, self.depth):
            scores += sums[:, row : row + tops, :, row]
        return scores
