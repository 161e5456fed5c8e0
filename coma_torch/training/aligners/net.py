"""Training the `net` aligner."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from coma_torch.alignment.net import COARSE, FINE, NetAligner, Regressor
from coma_torch.geometry.frames import eye_distance, invert, move_marks, pose_offsets, transform
from coma_torch.geometry.templates import Template
from coma_torch.geometry.warp import select, warp
from coma_torch.runtime.devices import upload, upload_like
from coma_torch.runtime.rng import Rng
from coma_torch.training.muon import Muon
from coma_torch.training.runner import Training
from coma_torch.training.synthetic.camera import Camera, random_poses

_WIDTHS = ((9.5, 15), (11.5, 19), (17, 34), (30, 64))  # every batch has one shot from each range, in pixels
_GOOD_FIT = 0.15  # the eye error below which a fit deserves confidence
NO_FACE = 1e3  # where the eyes of clutter are said to be


class RegressorTraining(Training):
    """Muon for the wide layers and Adam for the rest, with a warm-up, a plateau and a linear decay."""

    learning_rate: float
    weight_decay: float

    def configure_optimizers(self) -> list[torch.optim.Optimizer]:
        trained = [p for p in self.parameters() if p.requires_grad]
        wide = [p for p in trained if p.ndim > 1 and p[0].numel() > 128]
        rest = [p for p in trained if all(p is not q for q in wide)]
        return [Muon(wide, self.learning_rate, self.weight_decay), torch.optim.Adam(rest, self.learning_rate)]

    def losses(self, rng: Rng) -> dict[str, Tensor]:
        """One batch's losses by name."""
        raise NotImplementedError

    def training_step(self, step: int) -> None:
        done = self.current_epoch * self.steps + step
        rate = self.learning_rate * min((done + 1) / 100, 1, 1.25 * (1 - done / (self.epochs * self.steps)))
        losses = self.losses(self.rng(done, self.global_rank))
        self.zero_grad()
        self.manual_backward(torch.stack(list(losses.values())).sum())
        optimizers: Any = self.optimizers()
        for optimizer in optimizers:
            optimizer.param_groups[0]["lr"] = rate
            optimizer.step()
        for name, loss in losses.items():
            self.record(name, loss.detach())

    def distilled(self, teacher: NetAligner, share: float) -> Tensor:
        """The marks, moved that share of the way to the mean of the teacher's answers on sharp crops."""
        rng, answers = self.rng(-1), []
        for tiles, eyes in zip(self.camera.tiles.split(512), self.camera.eyes.split(512), strict=True):
            draws = [teacher.align_from(tiles, random_poses(eyes, rng, 0.05, 0.05, 3)).eyes for _ in range(4)]
            answers.append(torch.stack(draws).mean(0))
        return self.camera.eyes.lerp(torch.cat(answers), share)


class NetTraining(RegressorTraining):
    """The coarse and the fine regressor learn from the same frames, and from what fools the coarse one most.

    Halfway, the network becomes its own teacher, which takes part of the marks' noise out of the targets.
    """

    targets: Tensor

    def __init__(
        self,
        camera: Camera,
        held_out: Camera,
        seed: int = 0,
        epochs: int = 32,
        steps: int = 500,
        batch: int = 128,
        learning_rate: float = 0.004,
        weight_decay: float = 0.05,
        distillation: float = 0.5,
    ) -> None:
        super().__init__(camera, held_out, epochs, steps, seed)
        self.batch, self.learning_rate, self.weight_decay = batch, learning_rate, weight_decay
        self.distillation = distillation
        torch.manual_seed(seed)
        self.coarse, self.fine = Regressor(COARSE, batch_norm=True), Regressor(FINE, batch_norm=True)
        self.register_buffer("targets", camera.eyes.clone())

    def result(self) -> NetAligner:
        return NetAligner.of(self.coarse, self.fine)

    def on_train_epoch_start(self) -> None:
        if self.distillation and self.current_epoch == max(1, self.epochs // 2):
            self.targets = self.distilled(self.result(), self.distillation).to(self.device)
        self.camera.eyes = self.targets.cpu()

    def losses(self, rng: Rng) -> dict[str, Tensor]:
        faces = max(4, self.batch // len(_WIDTHS))
        shots = [self.camera.shoot(rng, rng.log_number(*widths), faces, faces // 8 + 1) for widths in _WIDTHS]
        false_faces = self._false_faces(shots, rng.host)
        samples = [_samples(*shot, *false, rng.host) for shot, false in zip(shots, false_faces, strict=True)]
        coarse_crops, coarse_eyes, fine_crops, fine_eyes = map(torch.cat, zip(*samples, strict=True))
        return {
            "coarse_loss": regressor_loss(self.coarse, coarse_crops, coarse_eyes, reach=1.0, good=0.25),
            "fine_loss": regressor_loss(self.fine, fine_crops, fine_eyes),
        }

    @torch.no_grad()
    def _false_faces(self, shots: list[tuple[Tensor, Tensor]], rng: Rng) -> list[tuple[Tensor, Tensor, Tensor]]:
        """Per shot: the frames, rough eyes and coarse answers of the most face-like random places off the faces."""
        which, rough = map(
            torch.stack, zip(*(_off_faces(eyes, len(frames), rng) for frames, eyes in shots), strict=True)
        )
        matrices = COARSE.image_from_crop(rough)
        crops = [self.coarse.crops(select(shot[0], w), m) for shot, w, m in zip(shots, which, matrices, strict=True)]
        found = self.coarse.eval().read(torch.cat(crops), matrices.flatten(0, 1), rough.flatten(0, 1))
        self.coarse.train()
        hardest = found.confidence.view(which.shape).topk(max(1, which.shape[1] // 4)).indices
        return [
            (which[i, rows], rough[i, rows], found.eyes.view(rough.shape)[i, rows]) for i, rows in enumerate(hardest)
        ]


def _off_faces(eyes: Tensor, frames: int, rng: Rng) -> tuple[Tensor, Tensor]:
    """Frames and rough eyes: half in the clutter that follows the faces' frames, and half beside a face."""
    faces, count = len(eyes), len(eyes) // 2
    on_clutter = faces + rng.below(frames - faces, count)
    which = torch.where(rng.chance(0.5, count), on_clutter, rng.below(faces, count))
    direction = F.normalize(rng.normal(1, count, 2), dim=1)
    scale = rng.log_uniform(0.3, 1.1, count)
    away = torch.where(scale < 0.45, rng.uniform(0, 55, count), rng.uniform(32, 55, count))
    return which, move_marks(eyes[which % faces], pose_offsets(direction * away[:, None], scale, rng.normal(8, count)))


def _samples(
    frames: Tensor, eyes: Tensor, which: Tensor, false_rough: Tensor, false_near: Tensor, rng: Rng
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Coarse crops of a shot's faces and false faces, and the eyes in them; then the same for fine crops."""
    faces = len(eyes)
    boxes = pose_offsets(rng.uniform(-12, 12, faces, 2), rng.log_uniform(0.6, 1.85, faces), rng.normal(15, faces))
    rough = torch.where(rng.chance(0.6, faces, 1, 1), move_marks(eyes, boxes), random_poses(eyes, rng, 0.12, 0.12, 7))
    spread = torch.where(rng.chance(0.15, faces), 3.0, 1.0)
    near = random_poses(eyes, rng, 0.045 * spread, 0.05 * spread, 3 * spread)
    rows = torch.cat([torch.arange(faces), which])
    truth = torch.cat([eyes, eyes.new_full((len(frames) - faces, 2, 2), NO_FACE)])[rows]
    return (
        *training_crops(frames, rows, truth, torch.cat([rough, false_rough]), COARSE, rng),
        *training_crops(frames, rows, truth, torch.cat([near, false_near]), FINE, rng),
    )


def training_crops(
    frames: Tensor, rows: Tensor, eyes: Tensor, guess: Tensor, template: Template, rng: Rng
) -> tuple[Tensor, Tensor]:
    """Crops of those frames at the guessed eyes, a little stretched and sheared, and the true eyes in them."""
    matrix = template.image_from_crop(guess)
    stretch = matrix[..., 1] * rng.normal(0.05, len(eyes), 1) + matrix[..., 0] * rng.normal(0.025, len(eyes), 1)
    matrix[..., 1] += stretch
    matrix[..., 2] -= stretch * template.marks[0][1]
    crops = warp(select(frames, rows), matrix, template.size, smooth=False, device=frames.device)
    return crops, upload(transform(invert(matrix), eyes), frames.device)


def regressor_loss(
    regressor: Regressor, crops: Tensor, eyes: Tensor, reach: float = 0.4, good: float = _GOOD_FIT
) -> Tensor:
    """The eye error on faces within `reach`, plus the cross-entropy of "the error is below `good`"."""
    found, logits = regressor(crops)
    distance = eye_distance(eyes).clamp(min=1)
    start = (eyes - upload_like(eyes, regressor.template.marks)).norm(dim=-1).mean(-1) / distance
    error = ((found - eyes).square().sum(-1) / distance[:, None] ** 2 + 1e-4).sqrt().mean(-1)
    regression = torch.where(start < reach, error, 0).mean() / regressor.gain
    return regression + 0.3 * F.binary_cross_entropy_with_logits(logits, (error < good).float())
