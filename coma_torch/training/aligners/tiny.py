"""The second stage of training `net`: its regressor for tiny faces, which also learns the detectors' false alarms.

Its numbers were chosen by trial, on LFW.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from coma_torch.alignment.net import NetAligner
from coma_torch.alignment.regressor import TINY, Regressor
from coma_torch.detection.cascade import Cascade
from coma_torch.detection.proposer import Proposer
from coma_torch.models.named import build
from coma_torch.models.reading import read_model
from coma_torch.runtime.rng import Rng
from coma_torch.training.aligners.base import AlignerTraining
from coma_torch.training.aligners.false_alarms import false_alarms
from coma_torch.training.aligners.regression import (
    DISTILLATION_STREAM,
    NO_FACE,
    Examples,
    cut_examples,
    distilled_marks,
    regressor_loss,
)
from coma_torch.training.options import BatchSize, Count, NonNegative, Positive, Share
from coma_torch.training.schedule import MuonTraining
from coma_torch.training.synthetic.camera import Camera
from coma_torch.training.synthetic.poses import PoseNoise


class _Band(NamedTuple):
    """A range of face widths, and its share of a batch."""

    width_range_px: tuple[float, float]
    share: float


# A batch has both tiny bands, one of the two larger ones, and a ninth of negatives.
_TINY_BANDS = (_Band((10, 14), 0.36), _Band((12, 17), 0.36))
_SMALL_BAND = _Band((15, 23), 0.17)
_LARGE_BAND = _Band((22, 56), 0.17)
_SMALL_BAND_CHANCE = 0.75
_CROPS_PER_NEGATIVE = 9
_FEWEST_FACES_PER_BAND = 2
_HARSHNESS = 0.6

# It starts from about where the coarse regressor ends on such faces, and now and then from further off.
_COARSE_ERROR = PoseNoise(shift=0.055, log_scale=0.06, angle_deg=3.5)
_OUTLIER_CHANCE = 0.1
_OUTLIER_FACTOR = 2.5
_GOOD_TINY_FIT = 0.2  # an eye error
_FACES_PER_MASK = 24

_MINING_STREAM = -2
_EPOCHS_TO_DOUBLE = 4  # the number of batches of scenes that were mined at the start


class TinyTraining(AlignerTraining, MuonTraining):
    """Adds the tiny regressor to a trained coarse and fine one, which teach it and stay as they are.

    Options:
        start: A saved `net`. By default the shipped one.
        proposer: A saved proposer, whose false alarms are negatives. By default the shipped one.
        cascade: The same for a cascade.
        epochs: Each ends with a validation and a checkpoint.
        steps: Per epoch.
        batch: Crops per step and process.
        learning_rate: At its highest.
        weight_decay: Of the wide layers.
        distillation: How far the targets move from the marks to the answers of `start`, from 0 to 1.
        mining_shots: Batches of 20 scenes, before the first epoch. Each later epoch adds a quarter as many.
    """

    saves_half = False

    def __init__(
        self,
        camera: Camera,
        held_out: Camera,
        seed: int = 0,
        start: str = "",
        proposer: str = "",
        cascade: str = "",
        epochs: Count = 28,
        steps: Count = 1000,
        batch: BatchSize = 144,
        learning_rate: Positive = 0.003,
        weight_decay: NonNegative = 0.05,
        distillation: Share = 0.6,
        mining_shots: Count = 60,
    ) -> None:
        super().__init__(camera, held_out, epochs, steps, seed)
        self.distillation = distillation
        self.mining_shots = mining_shots
        teacher = read_model(start, NetAligner) if start else build("net", NetAligner)
        self.teacher = NetAligner.of(teacher.coarse, teacher.fine).requires_grad_(False)
        self.proposer = read_model(proposer, Proposer) if proposer else build("proposer", Proposer)
        self.proposer.requires_grad_(False)
        self.cascade = read_model(cascade, Cascade) if cascade else build("cascade", Cascade)
        self.begin(batch, learning_rate, weight_decay)
        self.tiny = Regressor(TINY, teacher.mark_count, batch_norm=True)
        self._mined: list[Tensor] = []  # by shot. No checkpoint holds them, so a resumed run mines them again

    def result(self) -> NetAligner:
        return NetAligner.of(self.teacher.coarse, self.teacher.fine, self.tiny)

    def on_train_start(self) -> None:
        self.camera.marks = distilled_marks(self.camera, self.teacher, self.distillation, self.rng(DISTILLATION_STREAM))

    def on_train_epoch_start(self) -> None:
        added_shots = self.current_epoch * self.mining_shots // _EPOCHS_TO_DOUBLE
        for shot in range(len(self._mined), self.mining_shots + added_shots):
            rng = self.rng(_MINING_STREAM, shot)
            self._mined.append(false_alarms(self.camera, (self.proposer, self.cascade), self.teacher.coarse, rng))
        self._negatives = torch.cat(self._mined)

    def losses(self, rng: Rng) -> dict[str, Tensor]:
        larger_band = _SMALL_BAND if rng.number(0, 1) < _SMALL_BAND_CHANCE else _LARGE_BAND
        parts = [self._face_examples(band, rng) for band in (*_TINY_BANDS, larger_band)]
        if len(self._negatives):
            parts.append(self._negative_examples(rng))
        return {"tiny_loss": regressor_loss(self.tiny, Examples.joined(parts), good_fit=_GOOD_TINY_FIT)}

    def _face_examples(self, band: _Band, rng: Rng) -> Examples:
        count = max(_FEWEST_FACES_PER_BAND, round(self.batch * band.share))
        width = rng.log_number(*band.width_range_px)
        shot = self.camera.shoot(rng, width, count, harsh=_HARSHNESS, masked=count // _FACES_PER_MASK)
        spread = torch.where(rng.host.chance(_OUTLIER_CHANCE, count), _OUTLIER_FACTOR, 1.0)
        start = _COARSE_ERROR.times(spread).move(shot.eyes, rng)
        return cut_examples(shot.frames, torch.arange(count), shot.marks, start, TINY.template, rng.host)

    def _negative_examples(self, rng: Rng) -> Examples:
        """Random false alarms. Every other one is mirrored."""
        count = self.batch // _CROPS_PER_NEGATIVE + 1
        crops = self._negatives[rng.below(len(self._negatives), count)]
        crops[::2] = crops[::2].flip(3)
        return Examples(crops, crops.new_full((count, self.tiny.mark_count, 2), NO_FACE))
