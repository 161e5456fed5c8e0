"""Scores of look-up tables over census codes (Ban et al., eq. 2). Tables are (h, w, 511); low means a match."""

import torch
import torch.nn.functional as F
from torch import Tensor

from coma_torch.ops.census import CODES

_VECTOR_FLOATS = 8  # in an AVX2 register. Look-ups are padded to whole registers.


def window_scores(codes: Tensor, tables: Tensor) -> Tensor:
    """(..., h, w) codes -> (...,) the sum over locations of each table's entry. Differentiable in the tables."""
    height, width, _ = tables.shape
    starts = _table_starts(height * width, codes.device).view(height, width)
    indices = (codes + starts).reshape(-1)
    entries = tables.reshape(-1).index_select(0, indices)
    return entries.view(*codes.shape[:-2], height * width).sum(-1)


def _table_starts(count: int, device: torch.device) -> Tensor:
    """(count,) where each table starts, when they are laid end to end."""
    return torch.arange(count, device=device, dtype=torch.int32) * CODES


class SlidingTables:
    """Tables laid out to score every `stride`-th window of large images.

    Rows of codes are taken in bands of `stride`. A band lies in several windows, one above the other: it is the first
    band of one, the second of the next one up, and so on. A code's entries for all of those lie side by side, so one
    look-up adds a whole vector, and a sum along diagonals then collects each window's share.

    Args:
        tables: (h, w, 511), with h a multiple of the stride.
        stride: The step between windows, in x and in y.
    """

    def __init__(self, tables: Tensor, stride: int = 1) -> None:
        height, width, _ = tables.shape
        self.stride = stride
        self.bands_per_window = height // stride
        by_band = tables.unflatten(0, (self.bands_per_window, stride))
        vectors = by_band.permute(2, 1, 3, 0).flatten(0, 2)  # [(column, row in the band, code), band]
        padding = -self.bands_per_window % _VECTOR_FLOATS
        self.vectors = F.pad(vectors, (0, padding)).contiguous()
        self.starts = _table_starts(width * stride, tables.device)

    def scores(self, codes: Tensor) -> Tensor:
        """(N, H, W) codes -> (N, (H - h) // stride + 1, (W - w) // stride + 1)."""
        shares = self._band_shares(codes)
        window_rows = shares.shape[1] - self.bands_per_window + 1
        scores = shares[:, :window_rows, :, 0].clone(memory_format=torch.contiguous_format)
        for band in range(1, self.bands_per_window):
            scores += shares[:, band : band + window_rows, :, band]
        return scores

    def _band_shares(self, codes: Tensor) -> Tensor:
        """(N, bands, windows across, B) what a band adds to a window's score, as that window's b-th band."""
        stride = self.stride
        whole_rows = codes.shape[1] // stride * stride
        rows_of_bands = [codes[:, row:whole_rows:stride].int() for row in range(stride)]
        bands = torch.stack(rows_of_bands, -1).flatten(2)  # each band's codes, column by column
        spans = bands.unfold(2, size=len(self.starts), step=stride * stride)
        indices = torch.add(spans, self.starts, out=bands.new_empty(spans.shape))  # `out` makes them contiguous
        shares = F.embedding_bag(indices.flatten(0, 2), self.vectors, mode="sum")
        return shares.view(*spans.shape[:3], -1)
