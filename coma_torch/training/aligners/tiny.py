"""The second stage of training `net`: its regressor for tiny faces, which also learns the cascade's false alarms.

Its numbers were chosen by trial, on LFW.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from coma_torch.alignment.net import TINY, NetAligner, Regressor
from coma_torch.detection.cascade import Cascade
from coma_torch.geometry.frames import eye_distance
from coma_torch.geometry.warp import select
from coma_torch.models.named import build
from coma_torch.models.reading import read_model
from coma_torch.runtime.rng import Rng
from coma_torch.training.aligners.base import AlignerTraining
from coma_torch.training.aligners.regression import (
    DISTILLATION_STREAM,
    NO_FACE,
    Examples,
    cut_examples,
    distilled_eyes,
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

# The shots in which false alarms are looked for.
_MINING_STREAM = -2
_MINING_WIDTH_RANGE_PX = (30, 60)
_MINING_FACES = 56
_MINING_CLUTTER = 40
_MINING_HARSHNESS = 0.3
_EPOCHS_TO_DOUBLE = 6  # the number of shots that were mined at the start

# Which of the cascade's candidates there count as false alarms.
_PLAUSIBLE = 0.1  # the coarse regressor's confidence, below which the tiny one would learn nothing
_SUBJECT_SIZE = 0.5  # of the marked faces' median size
_LIKELY_FACE = 0.5  # both are the fine regressor's confidence
_CERTAIN_FACE = 0.998


class TinyTraining(AlignerTraining, MuonTraining):
    """Adds the tiny regressor to a trained coarse and fine one, which teach it and stay as they are.

    Options:
        start: A saved `net`. By default the shipped one.
        cascade: A saved cascade, whose false alarms are the negatives. By default the shipped one.
        epochs: Each ends with a validation and a checkpoint.
        steps: Per epoch.
        batch: Crops per step and process.
        learning_rate: At its highest.
        weight_decay: Of the wide layers.
        distillation: How far the targets move from the marks to the answers of `start`, from 0 to 1.
        mining_shots: Of 96 frames each, before the first epoch. Each later epoch adds a sixth as many.
    """

    saves_half = False

    def __init__(
        self,
        camera: Camera,
        held_out: Camera,
        seed: int = 0,
        start: str = "",
        cascade: str = "",
        epochs: Count = 28,
        steps: Count = 500,
        batch: BatchSize = 144,
        learning_rate: Positive = 0.003,
        weight_decay: NonNegative = 0.05,
        distillation: Share = 0.8,
        mining_shots: Count = 48,
    ) -> None:
        super().__init__(camera, held_out, epochs, steps, seed)
        self.batch = batch
        self.learning_rate = learning_rate
        self.weight_decay = weight_decay
        self.distillation = distillation
        self.mining_shots = mining_shots
        teacher = read_model(start, NetAligner) if start else build("net", NetAligner)
        self.teacher = NetAligner.of(teacher.coarse, teacher.fine).requires_grad_(False)
        self.cascade = read_model(cascade, Cascade) if cascade else build("cascade", Cascade)
        torch.manual_seed(seed)
        self.tiny = Regressor(TINY, batch_norm=True)
        self._mined: list[Tensor] = []  # by shot. No checkpoint holds them, so a resumed run mines them again

    def result(self) -> NetAligner:
        return NetAligner.of(self.teacher.coarse, self.teacher.fine, self.tiny)

    def on_train_start(self) -> None:
        self.camera.eyes = distilled_eyes(self.camera, self.teacher, self.distillation, self.rng(DISTILLATION_STREAM))

    def on_train_epoch_start(self) -> None:
        added_shots = self.current_epoch * self.mining_shots // _EPOCHS_TO_DOUBLE
        for shot in range(len(self._mined), self.mining_shots + added_shots):
            self._mined.append(self._false_alarms(self.rng(_MINING_STREAM, shot)))
        self._negatives = torch.cat(self._mined)

    def losses(self, rng: Rng) -> dict[str, Tensor]:
        larger_band = _SMALL_BAND if rng.number(0, 1) < _SMALL_BAND_CHANCE else _LARGE_BAND
        parts = [self._face_examples(band, rng) for band in (*_TINY_BANDS, larger_band)]
        if len(self._negatives):
            parts.append(self._negative_examples(rng))
        return {"tiny_loss": regressor_loss(self.tiny, Examples.joined(parts), good_fit=_GOOD_TINY_FIT)}

    def _face_examples(self, band: _Band, rng: Rng) -> Examples:
        count = max(_FEWEST_FACES_PER_BAND, round(self.batch * band.share))
        shot = self.camera.shoot(rng, rng.log_number(*band.width_range_px), count, harsh=_HARSHNESS)
        spread = torch.where(rng.host.chance(_OUTLIER_CHANCE, count), _OUTLIER_FACTOR, 1.0)
        start = _COARSE_ERROR.times(spread).move(shot.eyes, rng)
        return cut_examples(shot.frames, torch.arange(count), shot.eyes, start, TINY, rng.host)

    def _negative_examples(self, rng: Rng) -> Examples:
        """Random false alarms. Every other one is mirrored."""
        count = self.batch // _CROPS_PER_NEGATIVE + 1
        crops = self._negatives[rng.below(len(self._negatives), count)]
        crops[::2] = crops[::2].flip(3)
        return Examples(crops, crops.new_full((count, 2, 2), NO_FACE))

    @torch.no_grad()
    def _false_alarms(self, rng: Rng) -> Tensor:
        """Crops of what the cascade and the coarse regressor take for faces, in backgrounds and clutter."""
        width = rng.number(*_MINING_WIDTH_RANGE_PX)
        shot = self.camera.shoot(rng, width, _MINING_FACES, _MINING_CLUTTER, harsh=_MINING_HARSHNESS)
        candidates = self.cascade.scan(shot.frames)
        if not len(candidates.frame):
            return shot.frames.new_empty(0, 1, *TINY.size)
        frames = select(shot.frames, candidates.frame)
        coarse = self.teacher.coarse.refine(frames, candidates.eyes)
        fine = self.teacher.fine.refine(frames, coarse.eyes)

        # In photos of people, what is about as large as the subject is often a face: theirs, or an unmarked one.
        in_photo = candidates.frame < _MINING_FACES
        is_large = eye_distance(coarse.eyes) > _SUBJECT_SIZE * eye_distance(shot.eyes).median()
        is_likely = is_large & (fine.confidence > _LIKELY_FACE)
        may_be_face = in_photo & (is_likely | (fine.confidence > _CERTAIN_FACE))
        is_false_alarm = (coarse.confidence > _PLAUSIBLE) & ~may_be_face

        eyes = coarse.eyes[is_false_alarm]
        return cut_examples(shot.frames, candidates.frame[is_false_alarm], eyes, eyes, TINY, rng.host).crops
