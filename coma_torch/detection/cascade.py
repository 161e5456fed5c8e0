"""The four-stage 16x16 census cascade, with merging by a face certainty map (Jun and Kim, 2007)."""

from typing import NamedTuple

import torch
from torch import Tensor

from coma_torch.detection.pyramid import STRIDE, WINDOW, pyramid
from coma_torch.models.base import Model
from coma_torch.ops.census import CODES, census_codes
from coma_torch.ops.lut import SlidingTables, window_scores
from coma_torch.runtime.devices import download, upload

SIDE = WINDOW.width - 2


class Candidates(NamedTuple):
    """Possible faces, on the host: the (M,) frame of each, its (M, 2, 2) rough eyes and its (M,) certainty."""

    frame: Tensor
    eyes: Tensor
    certainty: Tensor


def windows_at(codes: Tensor, where: Tensor) -> Tensor:
    """(M, 14, 14) the codes of the windows at (M, 3) places (frame, row, column) of (N, H, W) codes."""
    return codes.unfold(1, SIDE, STRIDE).unfold(2, SIDE, STRIDE)[where.unbind(1)]


class Cascade(Model):
    """A window passes a stage when its score is at most the stage's threshold (Ban et al., H <= T)."""

    kind = "cascade"
    tables: Tensor
    thresholds: Tensor

    def __init__(self, stages: int = 4) -> None:
        super().__init__()
        self.stages = stages
        self.register_buffer("tables", torch.zeros(stages, SIDE, SIDE, CODES))
        self.register_buffer("thresholds", torch.zeros(stages))

    def survivors(self, codes: Tensor, valid: Tensor, stages: int) -> tuple[Tensor, Tensor]:
        """The (M, 3) places of the valid windows that pass that many stages, and their (M,) summed margins."""
        margins = self.thresholds[0] - SlidingTables(self.tables[0], STRIDE).scores(codes)
        where = ((margins >= 0) & valid).nonzero()
        total, windows = margins[where.unbind(1)], windows_at(codes, where)
        for tables, threshold in zip(self.tables[1:stages], self.thresholds[1:], strict=False):
            margin = threshold - window_scores(windows, tables)
            kept = (margin >= 0).nonzero()[:, 0]
            where, windows, total = where[kept], windows.index_select(0, kept), (total + margin)[kept]
        return where, total

    def scan(self, frames: Tensor) -> Candidates:
        """Peaks of the certainty map of (N, 1, H, W) float frames.

        The map holds each surviving window's margin. A window whose margin beats its eight neighbours'
        is a peak; their sum is its certainty, and their centre of mass its place.
        """
        layout = pyramid(*frames.shape[2:])
        owner = upload(layout.owner, frames.device)
        where, margin = self.survivors(census_codes(layout.mosaic(frames)), owner >= 0, self.stages)
        certainty_map = frames.new_zeros(len(frames), len(owner) + 2, owner.shape[1] + 2)
        certainty_map[:, 1:-1, 1:-1][where.unbind(1)] = margin + 1e-3
        around = certainty_map.unfold(1, 3, 1).unfold(2, 3, 1)[where.unbind(1)]
        where, around = download(where, around)
        peaks = (around.flatten(1).argmax(1) == 4).nonzero()[:, 0]
        where, around = where[peaks], around[peaks]
        certainty, across, down = around.sum((1, 2)), around.sum(1), around.sum(2)
        pull = torch.stack([across[:, 2] - across[:, 0], down[:, 2] - down[:, 0]], 1) / certainty[:, None]
        eyes = layout.eyes(layout.owner[where[:, 1], where[:, 2]].long(), where[:, 1:].flip(1) + pull)
        return Candidates(where[:, 0], eyes, certainty)
