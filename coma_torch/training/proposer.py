"""Training the default detector's proposer. Its numbers are round ones."""

from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from coma_torch.detection.proposer import CELL, CellAnswers, Proposer, cell_centres, convolutions
from coma_torch.geometry.frames import eye_distance, from_face
from coma_torch.ops.layers import folded
from coma_torch.runtime.devices import mixed_precision, upload
from coma_torch.runtime.rng import Rng
from coma_torch.training.options import BatchSize, Count, NonNegative, Positive
from coma_torch.training.schedule import MuonTraining
from coma_torch.training.synthetic.base import CameraTraining
from coma_torch.training.synthetic.camera import Camera
from coma_torch.training.synthetic.scenes import PLOT, Scenes, make_scenes

_CHANNELS = (16, 32, 32, 32)  # multiples of 16 fill the CPU's vectors
_FACE_CENTRE = ((0.0, 10.0),)  # in the face frame
_NEAR_PX = 5.7  # half a cell's diagonal, so that every face has a cell that is near
_UNDECIDED_PX = 11  # a cell between the two distances may answer as it likes
_EYE_DISTANCES_PX = (4.2, 16)  # and so may one on a face outside this range
_EMPTY_WEIGHT = 2  # of a cell with no face, since real frames have far more of them
_EYES_WEIGHT = 2
_VALIDATION_BATCHES = 16


class _Targets(NamedTuple):
    """By plot, and then by cell within it.

    Attributes:
        face: (P, 36) whether the cell must report the plot's face.
        empty: (P, 36) whether it must report none.
        eyes: (P, 36, 2, 2) from each cell's centre.
    """

    face: Tensor
    empty: Tensor
    eyes: Tensor


class ProposerTraining(CameraTraining, MuonTraining):
    """Learns to tell small faces from backgrounds, from backs of heads and from upended faces, and to place their eyes.

    Options:
        epochs: Each ends with a validation and a checkpoint.
        steps: Per epoch.
        batch: A step and process takes four times this many scenes. Three in four hold sixteen heads.
        learning_rate: At its highest.
        weight_decay: Of the wide layers.
    """

    def __init__(
        self,
        camera: Camera,
        held_out: Camera,
        seed: int = 0,
        epochs: Count = 14,
        steps: Count = 1000,
        batch: BatchSize = 4,
        learning_rate: Positive = 0.004,
        weight_decay: NonNegative = 0.02,
    ) -> None:
        super().__init__(camera, held_out, epochs, steps, seed)
        self.begin(batch, learning_rate, weight_decay)
        self.proposer = Proposer(_CHANNELS)
        self.proposer.body = convolutions(_CHANNELS, batch_norm=True)

    def result(self) -> Proposer:
        return folded(self.proposer)

    def losses(self, rng: Rng) -> dict[str, Tensor]:
        answers, targets = self._answers_and_targets(make_scenes(self.camera, self.batch, self.batch, rng))
        faces = targets.face.sum().clamp(min=1)
        weights = targets.face + _EMPTY_WEIGHT * targets.empty
        entropy = F.binary_cross_entropy_with_logits(answers.logits, targets.face.float(), weights, reduction="sum")
        errors = (answers.eyes - targets.eyes).norm(dim=-1).mean(-1) / eye_distance(targets.eyes).clamp(min=1)
        return {"face_loss": entropy / faces, "eye_loss": _EYES_WEIGHT * (errors * targets.face).sum() / faces}

    def validation_step(self, _: Any) -> None:
        """Log the shares of faces and of empty cells that pass a logit of 0. Every epoch sees the same scenes."""
        for index in range(_VALIDATION_BATCHES):
            scenes = make_scenes(self.held_out, self.batch, self.batch, Rng(index, self.device))
            answers, targets = self._answers_and_targets(scenes)
            fires = answers.logits > 0
            self.log_per_epoch("recall", (fires & targets.face).any(1).sum() / targets.face.any(1).sum())
            self.log_per_epoch("false_cells", (fires & targets.empty).sum() / targets.empty.sum())

    def _answers_and_targets(self, scenes: Scenes) -> tuple[CellAnswers, _Targets]:
        with mixed_precision(self.device):
            answers = self.proposer(scenes.frames)
        targets = _targets(scenes.eyes.flatten(0, 2))
        return CellAnswers(*map(_by_plot, answers)), _Targets(*(upload(each, self.device) for each in targets))


def _by_plot(cells: Tensor) -> Tensor:
    """(S, rows, columns, ...) -> (plots, cells of a plot, ...)."""
    per_side = (-1, PLOT // CELL)
    grid = cells.unflatten(2, per_side).unflatten(1, per_side).transpose(2, 3)
    return grid.flatten(3, 4).flatten(0, 2)


def _targets(eyes: Tensor) -> _Targets:
    """From the (P, 2, 2) eyes in each plot, which are NaN where it has no face."""
    along = cell_centres(torch.arange(PLOT // CELL))
    centres = torch.cartesian_prod(along, along).flip(1)  # (x, y), row by row
    distance = (from_face(torch.tensor(_FACE_CENTRE), eyes) - centres).norm(dim=-1)
    size = eye_distance(eyes)[:, None]
    smallest, largest = _EYE_DISTANCES_PX
    face = (distance < _NEAR_PX) & (size > smallest) & (size < largest)
    empty = ~(distance < _UNDECIDED_PX)
    return _Targets(face, empty, (eyes[:, None] - centres[:, None]).nan_to_num())
