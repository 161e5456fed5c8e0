"""The last stage of training `net`: its fine regressor goes on alone, on the face widths that are left to it.

Its numbers were chosen by trial, on held-out LFW and web faces.
"""

import copy

from torch import Tensor

from coma_torch.alignment.net import NetAligner
from coma_torch.alignment.regressor import FINE
from coma_torch.models.named import build
from coma_torch.models.reading import read_model
from coma_torch.runtime.rng import Rng
from coma_torch.training.aligners.base import AlignerTraining
from coma_torch.training.aligners.regression import (
    DISTILLATION_STREAM,
    EXACT,
    Examples,
    distilled_marks,
    regressor_loss,
)
from coma_torch.training.aligners.starts import Lesson
from coma_torch.training.options import BatchSize, Count, NonNegative, Positive, Share
from coma_torch.training.schedule import MuonTraining
from coma_torch.training.synthetic.camera import Camera

_WIDTH_RANGES_PX = ((19, 36), (34, 64))
_TINY_WIDTH_RANGES_PX = ((11, 19), (26, 64))  # now and then, since it gives a second opinion on tiny faces
_TINY_CHANCE = 0.2
_HARSHNESS = 0.5
_CUTS_PER_FRAME = 2  # making a frame costs as much as learning from it


class FineTraining(AlignerTraining, MuonTraining):
    """Sharpens the fine regressor of a trained `net`, whose other regressors stay as they are.

    Options:
        start: A saved `net`. By default the shipped one.
        epochs: Each ends with a validation and a checkpoint.
        steps: Per epoch.
        batch: Faces per step and process.
        learning_rate: At its highest.
        weight_decay: Of the wide layers.
        distillation: How far the targets move from the marks to the answers of `start`, from 0 to 1.
    """

    saves_half = False

    def __init__(
        self,
        camera: Camera,
        held_out: Camera,
        seed: int = 0,
        start: str = "",
        epochs: Count = 20,
        steps: Count = 1000,
        batch: BatchSize = 64,
        learning_rate: Positive = 0.0012,
        weight_decay: NonNegative = 0.01,
        distillation: Share = 0.2,
    ) -> None:
        super().__init__(camera, held_out, epochs, steps, seed)
        self.distillation = distillation
        self.start = (read_model(start, NetAligner) if start else build("net", NetAligner)).requires_grad_(False)
        self.begin(batch, learning_rate, weight_decay)
        self.fine = copy.deepcopy(self.start.fine).requires_grad_(True).train()

    def result(self) -> NetAligner:
        return NetAligner.of(self.start.coarse, self.fine, self.start.tiny)

    def on_train_start(self) -> None:
        teacher = NetAligner.of(self.start.coarse, self.start.fine)
        self.camera.marks = distilled_marks(self.camera, teacher, self.distillation, self.rng(DISTILLATION_STREAM))

    def losses(self, rng: Rng) -> dict[str, Tensor]:
        width_ranges = _TINY_WIDTH_RANGES_PX if rng.number(0, 1) < _TINY_CHANCE else _WIDTH_RANGES_PX
        lesson = Lesson(self.camera, self.start.coarse, width_ranges, self.batch, _HARSHNESS, rng)
        examples = [lesson.examples(EXACT, FINE)[0] for _ in range(_CUTS_PER_FRAME)]
        return {"fine_loss": regressor_loss(self.fine, Examples.joined(examples))}
