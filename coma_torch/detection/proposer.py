"""The default detector's first half: a small fully convolutional network that is run over every octave of a frame.

The layers and scales below are those that the shipped weights were trained with.
"""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from coma_torch.detection.candidates import Candidates, Scanner
from coma_torch.geometry.pixels import block_means
from coma_torch.ops.layers import as_channels_last, convolution_body
from coma_torch.runtime.devices import download, full_precision

CELL = 8
"""The side in pixels of the squares for each of which the network answers."""

_KERNEL_SIZES = (8, 3, 3, 3)
_STRIDES = (4, 2, 1, 1)
_MEAN_EYES = ((-4.5, -3.0), (4.5, -3.0))  # from a cell's centre, in pixels
_PRIOR_LOGIT = -4.0  # of an untrained network: about one cell in fifty holds a face in training

# The network reads the logarithm of the grey level, in which dim light is only a shift.
_BLACK = 0.03
_MID_GREY = 0.4

_SHORTEST_SIDE = 12  # of the last octave, which a tightly cropped face fills
_LEAST_LOGIT = -2.5  # of a candidate. A higher one loses more of the masked faces
_EVIDENCE_WEIGHT = 0.5  # of its logit beside `net`'s, rounded from a logistic regression on held-out faces


class CellAnswers(NamedTuple):
    """For each cell: the (..., R, C) `logits` that a face is centred near it, and that face's (..., R, C, 2, 2) `eyes`.

    The eyes are in pixels from the cell's centre.
    """

    logits: Tensor
    eyes: Tensor


class Proposer(Scanner):
    """Says where faces from 10 to 30 px wide are. Larger ones are found in the octaves above.

    Args:
        channels: Of each of the four convolutions. A stored proposer that names none has these.
    """

    kind = "proposer"
    mean_eyes: Tensor

    def __init__(self, channels: Sequence[int] = (32, 48, 32, 32)) -> None:
        super().__init__()
        self.channels = tuple(channels)
        self.body = convolutions(channels, batch_norm=False)
        self.head = nn.Linear(channels[-1], 5)  # the logit, and then x and y of each eye
        nn.init.constant_(self.head.bias[:1], _PRIOR_LOGIT)
        self.register_buffer("mean_eyes", torch.tensor(_MEAN_EYES), persistent=False)

    def forward(self, frames: Tensor) -> CellAnswers:
        """From (N, 1, H, W) frames in 0..1, whose sides are multiples of `CELL`."""
        output = self._output(frames.clone())
        return CellAnswers(output[..., 0], self._eyes(output))

    def _output(self, frames: Tensor) -> Tensor:
        """(N, R, C, 5). It overwrites the frames."""
        pixels = frames.add_(_BLACK).log_().sub_(math.log(_MID_GREY + _BLACK))
        features = self.body(as_channels_last(pixels)).permute(0, 2, 3, 1)
        with full_precision(features.device):
            return self.head(features.float())

    def _eyes(self, output: Tensor) -> Tensor:
        return self.mean_eyes.add(output[..., 1:].unflatten(-1, (2, 2)), alpha=CELL / 2)

    @torch.no_grad()
    def scan(self, frames: Tensor) -> Candidates:
        """The cells of (N, 1, H, W) float frames that beat their neighbours. Their certainty is their logit."""
        # In bfloat16 this took 0.7 of the time, but a face's marks then depended on its batch and on the hardware.
        layout = _octaves(*frames.shape[2:])
        output = self._output(layout.mosaic(frames))
        where = _are_peaks(output[..., 0]).nonzero()
        peaks = output[where.unbind(1)]
        where, eyes, certainty = download(where, self._eyes(peaks), peaks[:, 0])
        return Candidates(where[:, 0], layout.in_frame(where[:, 1:], eyes), certainty)

    def evidence(self, certainty: Tensor) -> Tensor:
        return _EVIDENCE_WEIGHT * certainty


def _are_peaks(logits: Tensor) -> Tensor:
    """(N, R, C) whether a cell is a candidate that no neighbour beats. `max_pool2d` is slower on the CPU."""
    padded = F.pad(logits, (1, 1, 1, 1), value=_LEAST_LOGIT).clamp_(min=_LEAST_LOGIT)
    best_of_rows = padded[:, :-2].maximum(padded[:, 1:-1]).maximum(padded[:, 2:])
    best = best_of_rows[..., :-2].maximum(best_of_rows[..., 1:-1]).maximum(best_of_rows[..., 2:])
    return logits >= best


def convolutions(channels: Sequence[int], batch_norm: bool) -> nn.Sequential:
    """The proposer's body. Training gives it one with batch normalisation."""
    return convolution_body(zip(channels, _KERNEL_SIZES, _STRIDES, strict=True), batch_norm)


def cell_centres(indices: Tensor) -> Tensor:
    """The pixel coordinates of the centres of the cells with these indices along an axis."""
    return indices * CELL + (CELL - 1) / 2


class _Octaves:
    """A frame, with its halves, quarters and so on in a column to its right, so that one pass scans them all."""

    def __init__(self, height: int, width: int) -> None:
        corners = [(0, 0)]
        column_left = _slot_length(width)
        column_height = 0
        while min(height, width) >> len(corners) >= _SHORTEST_SIDE:
            octave_height = height >> len(corners)
            corners.append((column_left, column_height))
            column_height += _slot_length(octave_height)
        self.corners = np.array(corners)
        self.height = max(_slot_length(height), column_height) - CELL
        self.width = column_left + _slot_length(width // 2) - CELL

    def mosaic(self, frames: Tensor) -> Tensor:
        """(N, 1, height, width), grey between the octaves."""
        mosaic = frames.new_full((len(frames), 1, self.height, self.width), _MID_GREY)
        for octave, (left, top) in enumerate(self.corners.tolist()):
            if octave:
                frames = block_means(frames, 2, 1)
            mosaic[..., top : top + frames.shape[2], left : left + frames.shape[3]] = frames
        return mosaic

    def in_frame(self, cells: Tensor, points: Tensor) -> Tensor:
        """(M, K, 2) points, given from the centres of (M, 2) cells (row, column), in the pixels of the frame."""
        centres = cell_centres(cells.flip(1)).numpy()
        octave = (centres[:, None] > self.corners).all(2).sum(1) - 1
        pixel_size = 2.0 ** octave[:, None, None]
        in_octave = points.numpy() + (centres - self.corners[octave])[:, None]
        return torch.from_numpy((in_octave + 0.5) * pixel_size - 0.5).float()


@lru_cache(maxsize=16)
def _octaves(height: int, width: int) -> _Octaves:
    return _Octaves(height, width)


def _slot_length(side: int) -> int:
    """A side in whole cells, and one more cell to keep the next octave apart."""
    return CELL * (math.ceil(side / CELL) + 1)
