"""The `net` aligner: a coarse regressor, and then a fine one or one for tiny faces."""

from collections.abc import Sequence
from typing import Self

import numpy as np
import torch
from torch import Tensor

from coma_torch.alignment.base import Aligner, Alignment
from coma_torch.alignment.regressor import COARSE, FINE, TINY, Regressor
from coma_torch.geometry.frames import host_eye_distance
from coma_torch.geometry.warp import Images, select
from coma_torch.ops.layers import folded

TINY_BELOW = 20.0
"""The face width in pixels below which the tiny regressor takes the fine one's place."""

SETTLED = 0.09  # a last pass that moves the eyes by more, in eye distances, started too far off to be exact


class NetAligner(Aligner):
    """A coarse pass takes any detector's box to within a few percent, and a fine pass finishes.

    Faces under 20 px wide are finished by a third network, which sees the whole head at their own resolution.

    Args:
        mark_count: 5, or 2 for one that was trained on eyes alone.
        coarse_channels, fine_channels, tiny_channels: Of each regressor's convolutions. The first stage of training
            makes a model with no tiny regressor, and no channels for it.
    """

    kind = "net"
    crops_on_device = True
    judges_faces = True
    sure_from: float = 0.99  # of 1,100 fits that a misread box put off the face, 11 were above 0.5 and 3 above 0.9

    def __init__(
        self,
        mark_count: int = 5,
        coarse_channels: Sequence[int] = COARSE.channels,
        fine_channels: Sequence[int] = FINE.channels,
        tiny_channels: Sequence[int] = TINY.channels,
    ) -> None:
        super().__init__()
        self.mark_count = mark_count
        self.coarse_channels = coarse_channels
        self.fine_channels = fine_channels
        self.tiny_channels = tiny_channels
        self.coarse = Regressor(COARSE, 2, coarse_channels)  # the last pass starts from the eyes alone
        self.fine = Regressor(FINE, mark_count, fine_channels)
        self.tiny = Regressor(TINY, mark_count, tiny_channels) if tiny_channels else None

    @staticmethod
    def of(coarse: Regressor, fine: Regressor, tiny: Regressor | None = None) -> "NetAligner":
        """An aligner from regressors in training."""
        tiny_channels = () if tiny is None else tiny.channels
        aligner = NetAligner(fine.mark_count, coarse.channels, fine.channels, tiny_channels)
        aligner.to(coarse.mean_marks.device)
        aligner.coarse = folded(coarse)
        aligner.fine = folded(fine)
        if tiny is not None:
            aligner.tiny = folded(tiny)
        return aligner.eval()

    def train(self, mode: bool = True) -> Self:
        """Once it may be trained, its weights no longer count as the shipped ones."""
        if mode:
            self.origin = None
        return super().train(mode)

    def refine(self, images: Images, rough_eyes: Tensor) -> Alignment:
        near = self.coarse.refine(images, rough_eyes)
        return self.finish(images, near.marks)

    def finish(self, images: Images, near_eyes: Tensor) -> Alignment:
        """The last pass, repeated for the faces that it moved far."""
        found = self._last_pass(images, near_eyes)
        marks = found.marks.numpy()
        moves = marks[:, :2] - near_eyes.numpy()
        moved = np.hypot(moves[..., 0], moves[..., 1]).sum(1) / 2
        rows = np.flatnonzero(moved > SETTLED * host_eye_distance(marks))
        if len(rows):
            again = self._last_pass(select(images, rows), found.eyes[torch.from_numpy(rows)])
            _put(found, rows, again)
        return found

    def _last_pass(self, images: Images, near_eyes: Tensor) -> Alignment:
        """Each face goes to the regressor for its size."""
        is_tiny = 2 * host_eye_distance(near_eyes.numpy()) < TINY_BELOW
        if self.tiny is None or not is_tiny.any():
            return self.fine.refine(images, near_eyes)
        if is_tiny.all():
            return self.tiny.refine(images, near_eyes)
        found = Alignment(near_eyes.new_empty(len(near_eyes), self.mark_count, 2), near_eyes.new_empty(len(near_eyes)))
        for regressor, chosen in ((self.fine, ~is_tiny), (self.tiny, is_tiny)):
            rows = np.flatnonzero(chosen)
            _put(found, rows, regressor.refine(select(images, rows), near_eyes[torch.from_numpy(rows)]))
        return found


def _put(whole: Alignment, rows: np.ndarray, part: Alignment) -> None:
    """Overwrite these rows."""
    whole.marks[rows] = part.marks
    whole.confidence[rows] = part.confidence
