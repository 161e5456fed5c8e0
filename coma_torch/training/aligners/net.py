"""The first stage of training `net`: its coarse and its fine regressor. Its numbers were chosen by trial, on LFW."""

from torch import Tensor

from coma_torch.alignment.net import NetAligner
from coma_torch.alignment.regressor import COARSE, FINE, Regressor
from coma_torch.runtime.rng import Rng
from coma_torch.training.aligners.base import AlignerTraining
from coma_torch.training.aligners.regression import (
    BROAD,
    DISTILLATION_STREAM,
    distilled_marks,
    regressor_loss,
)
from coma_torch.training.aligners.starts import Lesson
from coma_torch.training.options import BatchSize, Count, NonNegative, Positive, Share
from coma_torch.training.schedule import MuonTraining
from coma_torch.training.synthetic.camera import Camera

_WIDTH_RANGES_PX = ((9.5, 15), (11.5, 19), (17, 34), (30, 64))  # every batch has one shot from each
_COARSE_REACH = 1.0  # both are eye errors
_COARSE_GOOD_FIT = 0.25


class NetTraining(AlignerTraining, MuonTraining):
    """The coarse and the fine regressor learn from the same frames, and from what fools the coarse one most.

    Halfway, the network becomes its own teacher, which takes part of the marks' noise out of the targets.

    Options:
        epochs: Each ends with a validation and a checkpoint.
        steps: Per epoch.
        batch: Faces per step and process.
        learning_rate: At its highest.
        weight_decay: Of the wide layers.
        distillation: How far the targets move from the marks to the network's own answers, from 0 to 1.
    """

    saves_half = False
    targets: Tensor

    def __init__(
        self,
        camera: Camera,
        held_out: Camera,
        seed: int = 0,
        epochs: Count = 30,
        steps: Count = 900,
        batch: BatchSize = 128,
        learning_rate: Positive = 0.004,
        weight_decay: NonNegative = 0.05,
        distillation: Share = 0.5,
    ) -> None:
        super().__init__(camera, held_out, epochs, steps, seed)
        self.distillation = distillation
        self.begin(batch, learning_rate, weight_decay)
        self.coarse = Regressor(COARSE, 2, batch_norm=True)
        self.fine = Regressor(FINE, camera.marks.shape[1], batch_norm=True)
        self.register_buffer("targets", camera.marks.clone())  # so that checkpoints hold the distilled ones

    def result(self) -> NetAligner:
        return NetAligner.of(self.coarse, self.fine)

    def on_train_epoch_start(self) -> None:
        halfway = max(1, self.epochs // 2)
        if self.distillation and self.current_epoch == halfway:
            targets = distilled_marks(self.camera, self.result(), self.distillation, self.rng(DISTILLATION_STREAM))
            self.targets = targets.to(self.device)
        self.camera.marks = self.targets.cpu()

    def losses(self, rng: Rng) -> dict[str, Tensor]:
        lesson = Lesson(self.camera, self.coarse, _WIDTH_RANGES_PX, self.batch, harsh=1, rng=rng)
        coarse, fine = lesson.examples(BROAD, COARSE, FINE)
        coarse_loss = regressor_loss(self.coarse, coarse, BROAD, _COARSE_REACH, _COARSE_GOOD_FIT)
        return {"coarse_loss": coarse_loss, "fine_loss": regressor_loss(self.fine, fine, BROAD)}
