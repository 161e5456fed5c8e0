"""The second stage of training `net`: its regressor for tiny faces, which also learns the cascade's false alarms."""

import torch
from torch import Tensor

from coma_torch.alignment.net import TINY, NetAligner, Regressor
from coma_torch.detection.cascade import Cascade
from coma_torch.geometry.frames import eye_distance
from coma_torch.geometry.warp import select
from coma_torch.models.named import build
from coma_torch.models.reading import read_model
from coma_torch.runtime.rng import Rng
from coma_torch.training.aligners.net import NO_FACE, RegressorTraining, regressor_loss, training_crops
from coma_torch.training.synthetic.camera import Camera, random_poses


class TinyTraining(RegressorTraining):
    """Adds the tiny regressor to a trained coarse and fine one, which teach it and stay as they are.

    Args:
        start: A saved `net`. By default the shipped one.
        cascade: A saved cascade, whose false alarms are the negatives. By default the shipped one.
        mining_shots: Of 96 frames each, before the first epoch. Each later epoch adds a sixth as many.
    """

    def __init__(
        self,
        camera: Camera,
        held_out: Camera,
        seed: int = 0,
        start: str = "",
        cascade: str = "",
        epochs: int = 28,
        steps: int = 500,
        batch: int = 144,
        learning_rate: float = 0.003,
        weight_decay: float = 0.05,
        distillation: float = 0.8,
        mining_shots: int = 48,
    ) -> None:
        super().__init__(camera, held_out, epochs, steps, seed)
        self.batch, self.learning_rate, self.weight_decay = batch, learning_rate, weight_decay
        self.distillation, self.mining_shots = distillation, mining_shots
        teacher = read_model(start, NetAligner) if start else build("net", NetAligner)
        self.teacher = NetAligner.of(teacher.coarse, teacher.fine).requires_grad_(False)
        self.cascade = read_model(cascade, Cascade) if cascade else build("cascade", Cascade)
        torch.manual_seed(seed)
        self.tiny = Regressor(TINY, batch_norm=True)
        self._mined: list[Tensor] = []

    def result(self) -> NetAligner:
        return NetAligner.of(self.teacher.coarse, self.teacher.fine, self.tiny)

    def on_train_start(self) -> None:
        self.camera.eyes = self.distilled(self.teacher, self.distillation)

    def on_train_epoch_start(self) -> None:
        while len(self._mined) < self.mining_shots + self.current_epoch * self.mining_shots // 6:
            self._mined.append(self._false_alarms(self.rng(-2, len(self._mined))))
        self._negatives = torch.cat(self._mined)

    @torch.no_grad()
    def _false_alarms(self, rng: Rng) -> Tensor:
        """Crops of what the cascade and the coarse regressor take for faces, in backgrounds and clutter."""
        frames, eyes = self.camera.shoot(rng, rng.number(30, 60), 56, 40, harsh=0.3)
        frame, rough, _ = self.cascade.scan(frames)
        if not len(frame):
            return frames.new_empty(0, 1, *TINY.size)
        near, plausible = self.teacher.coarse.refine(select(frames, frame), rough)
        sure = self.teacher.fine.refine(select(frames, frame), near).confidence
        # In photos of people, what is about as large as the subject is often a face: theirs, or an unmarked one.
        maybe_face = (frame < len(eyes)) & (eye_distance(near) > 0.5 * eye_distance(eyes).median()) & (sure > 0.5)
        kept = ((plausible > 0.1) & ~maybe_face & ~((frame < len(eyes)) & (sure > 0.998))).nonzero()[:, 0]
        return training_crops(frames, frame[kept], near[kept], near[kept], TINY, rng.host)[0]

    def losses(self, rng: Rng) -> dict[str, Tensor]:
        parts = []
        for widths, share in (
            ((10, 14), 0.36),
            ((12, 17), 0.36),
            ((15, 23) if rng.number(0, 1) < 0.75 else (22, 56), 0.17),
        ):
            count = max(2, round(self.batch * share))
            frames, eyes = self.camera.shoot(rng, rng.log_number(*widths), count, harsh=0.6)
            spread = torch.where(rng.host.chance(0.1, count), 2.5, 1.0)
            near = random_poses(eyes, rng, 0.055 * spread, 0.06 * spread, 3.5 * spread)
            parts.append(training_crops(frames, torch.arange(count), eyes, near, TINY, rng.host))
        if len(self._negatives):
            crops = self._negatives[rng.below(len(self._negatives), self.batch // 9 + 1)]
            crops[::2] = crops[::2].flip(3)
            parts.append((crops, crops.new_full((len(crops), 2, 2), NO_FACE)))
        crops, eyes = map(torch.cat, zip(*parts, strict=True))
        return {"tiny_loss": regressor_loss(self.tiny, crops, eyes, good=0.2)}
