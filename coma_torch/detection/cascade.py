"""The four-stage 16x16 census cascade (Ban et al., III.2), merged by a face certainty map (Jun and Kim, 2007)."""

import torch
from torch import Tensor

from coma_torch.detection.candidates import Candidates, Scanner
from coma_torch.detection.pyramid import STRIDE, WINDOW, pyramid
from coma_torch.ops.census import CODES, census_codes
from coma_torch.ops.lut import SlidingTables, window_scores
from coma_torch.runtime.devices import download, upload

SIDE = WINDOW.width - 2
"""Census codes along a window: its outermost pixels have no 3x3 neighbourhood."""

_MARGIN_FLOOR = 1e-3  # any small number, so that a window that passes with no margin still beats an empty place
_CENTRE = 4  # of a flattened 3x3 neighbourhood


def windows_at(codes: Tensor, where: Tensor) -> Tensor:
    """(M, 14, 14) the codes of the windows at (M, 3) places (frame, row, column) of (N, H, W) codes."""
    windows = codes.unfold(1, SIDE, STRIDE).unfold(2, SIDE, STRIDE)
    return windows[where.unbind(1)]


class Cascade(Scanner):
    """A window passes a stage when its score is at most the stage's threshold (Ban et al., H <= T).

    Attributes:
        tables: (stages, 14, 14, CODES) the score of each census code at each place of the window.
        thresholds: (stages,). A window's margin in a stage is T - H.
    """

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
        total_margin = margins[where.unbind(1)]
        windows = windows_at(codes, where)
        for tables, threshold in zip(self.tables[1:stages], self.thresholds[1:stages], strict=True):
            margin = threshold - window_scores(windows, tables)
            passed = (margin >= 0).nonzero()[:, 0]
            where = where[passed]
            windows = windows.index_select(0, passed)
            total_margin = (total_margin + margin)[passed]
        return where, total_margin

    def scan(self, frames: Tensor) -> Candidates:
        """Peaks of the certainty map of (N, 1, H, W) float frames.

        The map holds each surviving window's margin. A window whose margin beats its eight neighbours'
        is a peak; their sum is its certainty, and their centre of mass its place.
        """
        layout = pyramid(*frames.shape[2:])
        owner = upload(layout.owner, frames.device)
        codes = census_codes(layout.mosaic(frames))
        where, margin = self.survivors(codes, owner >= 0, self.stages)
        neighbourhoods = _neighbourhoods(where, margin, len(frames), owner.shape)
        where, neighbourhoods = download(where, neighbourhoods)

        is_peak = neighbourhoods.flatten(1).argmax(1) == _CENTRE
        frame, row, column = where[is_peak].unbind(1)
        neighbourhoods = neighbourhoods[is_peak]
        certainty = neighbourhoods.sum((1, 2))
        cells = torch.stack([column, row], 1) + _centre_of_mass(neighbourhoods, certainty)
        level = layout.owner[row, column].long()
        return Candidates(frame, layout.eyes(level, cells), certainty)


def _neighbourhoods(where: Tensor, margin: Tensor, frame_count: int, grid: torch.Size) -> Tensor:
    """(M, 3, 3) the certainty map around each of the survivors at (M, 3) places, on a grid of (rows, columns)."""
    rows, columns = grid
    padded_map = margin.new_zeros(frame_count, rows + 2, columns + 2)
    certainty_map = padded_map[:, 1:-1, 1:-1]
    places = where.unbind(1)
    certainty_map[places] = margin + _MARGIN_FLOOR
    return padded_map.unfold(1, 3, 1).unfold(2, 3, 1)[places]


def _centre_of_mass(neighbourhoods: Tensor, mass: Tensor) -> Tensor:
    """(M, 2) the (x, y) from the middle cell of (M, 3, 3) neighbourhoods, whose (M,) sums are `mass`."""
    left, _, right = neighbourhoods.sum(1).unbind(1)
    above, _, below = neighbourhoods.sum(2).unbind(1)
    moments = torch.stack([right - left, below - above], 1)
    return moments / mass[:, None]
