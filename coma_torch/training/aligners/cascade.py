"""Training the detector's cascade: one stage per epoch, on the negatives that the earlier stages let through."""

from typing import Any

import torch
from torch import Tensor

from coma_torch.alignment.booster import LutBooster
from coma_torch.detection.cascade import Cascade, windows_at
from coma_torch.detection.pyramid import STRIDE, WINDOW, Pyramid, pyramid
from coma_torch.geometry.frames import eye_distance, invert, similarity, transform
from coma_torch.geometry.warp import warp
from coma_torch.ops.census import census_codes
from coma_torch.ops.lut import window_scores
from coma_torch.runtime.devices import upload
from coma_torch.runtime.rng import Rng
from coma_torch.training.runner import Training
from coma_torch.training.synthetic.camera import SIDE, Camera, random_poses

_SHOT = 128  # frames


class CascadeTraining(Training):
    """Positives and negatives are both cut from the pyramid that detection scans, so resampling tells nothing."""

    def __init__(
        self,
        camera: Camera,
        held_out: Camera,
        seed: int = 0,
        stages: int = 4,
        positives: int = 60_000,
        negatives: int = 100_000,
        rounds: int = 800,
        recall: float = 0.97,
        mining_shots: int = 400,
    ) -> None:
        super().__init__(camera, held_out, stages, 1, seed)
        self.positives, self.negatives, self.rounds = positives, negatives, rounds
        self.recall, self.mining_shots = recall, mining_shots
        self.cascade = Cascade(stages)
        self.idle = torch.nn.Parameter(torch.zeros(()))
        self._faces: list[Tensor] = []

    def result(self) -> Cascade:
        return self.cascade

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.SGD([self.idle])

    def on_train_start(self) -> None:
        for camera, count in ((self.camera, self.positives), (self.held_out, self.positives // 10 + 1)):
            rng = self.rng(-1, count)
            rolled = _rolled(camera, rng)
            self._faces.append(torch.cat([_face_windows(rolled, rng) for _ in range(0, count, _SHOT)]))

    @torch.no_grad()
    def training_step(self, _: Any) -> None:
        stage = self.current_epoch
        faces, unseen = (self._passing(windows, stage) for windows in self._faces)
        others = self._mine(stage)
        if len(others):
            is_face = torch.arange(len(faces) + len(others), device=self.device) < len(faces)
            booster = (
                LutBooster(rounds=self.rounds, per_pass=16).to(self.device).fit(torch.cat([faces, others]), is_face)
            )
            self.cascade.tables[stage] = booster.tables
            self.cascade.thresholds[stage] = booster.score(unseen).quantile(self.recall)
        self.record("negatives", float(len(others)))
        optimizer: Any = self.optimizers()
        optimizer.step()  # Lightning counts steps, and so saves checkpoints, only through this call

    def validation_step(self, _: Any) -> None:
        """Log the share of held-out faces' own windows, and of all other windows, that pass the stages so far."""
        stages = self.current_epoch + 1
        self.record("faces_passing", len(self._passing(self._faces[1], stages)) / len(self._faces[1]))
        codes, valid = _off_faces(self.held_out, Rng(0, self.device), 30, backgrounds=False)
        self.record("others_passing", len(self.cascade.survivors(codes, valid, stages)[0]) / valid.sum())

    def _passing(self, windows: Tensor, stages: int) -> Tensor:
        for tables, threshold in zip(self.cascade.tables[:stages], self.cascade.thresholds, strict=False):
            windows = windows[torch.cat([window_scores(part, tables) for part in windows.split(4096)]) <= threshold]
        return windows

    def _mine(self, stage: int) -> Tensor:
        found, count = [], 0
        for shot in range(self.mining_shots):
            rng = self.rng(stage, shot)
            # Backgrounds hold unmarked faces, which would be most of what the later stages let through.
            codes, valid = _off_faces(self.camera, rng, rng.number(18, 52), backgrounds=stage < 2)
            where = self.cascade.survivors(codes, valid, stage)[0] if stage else valid.nonzero()
            where = where[rng.uniform(0, 1, len(where)).argsort()[: self.negatives // 40 + 1]]
            found.append(windows_at(codes, where))
            if (count := count + len(where)) >= self.negatives:
                break
        return torch.cat(found)


def _rolled(camera: Camera, rng: Rng) -> Camera:
    """The faces as they are, and once more rolled."""
    matrix = similarity(random_poses(camera.eyes, rng, 0, 0.03, 11), camera.eyes)
    tiles = (warp(camera.tiles, matrix, (SIDE, SIDE), device=camera.tiles.device) * 255).round().byte()
    eyes = transform(invert(matrix), camera.eyes)
    return Camera(torch.cat([camera.tiles, tiles]), torch.cat([camera.eyes, eyes]), camera.clutter)


def _scan(frames: Tensor) -> tuple[Pyramid, Tensor]:
    layout = pyramid(*frames.shape[2:])
    return layout, census_codes(layout.mosaic(frames))


def _face_windows(camera: Camera, rng: Rng) -> Tensor:
    """The window nearest to each face of one shot."""
    width = rng.number(11.5, 15) if rng.number(0, 1) < 0.45 else rng.log_number(14, 56)
    frames, eyes = camera.shoot(rng, width, _SHOT, harsh=0.5)
    layout, codes = _scan(frames)
    sizes, corners = layout.pixel_sizes, layout.corners
    level = (eye_distance(eyes)[:, None] / (sizes[:, 0] * WINDOW.eye_distance)).log().abs().argmin(1)
    middle = (eyes.mean(1) + 0.5) / sizes[level] - 0.5 + corners[level]
    cells = ((middle - eyes.new_tensor(WINDOW.marks).mean(0)) / STRIDE).round().long().flip(1)
    cells = cells.clamp(min=0).minimum(cells.new_tensor(layout.owner.shape) - 1)
    return windows_at(codes, upload(torch.cat([torch.arange(_SHOT)[:, None], cells], 1), codes.device))


def _off_faces(camera: Camera, rng: Rng, width: float, backgrounds: bool) -> tuple[Tensor, Tensor]:
    """The codes of one shot of faces and clutter, and which of its windows show no face."""
    frames, eyes = camera.shoot(rng, width, _SHOT // 4, _SHOT - _SHOT // 4, harsh=0.5)
    layout, codes = _scan(frames)
    owner = layout.owner
    cells = torch.cartesian_prod(*(torch.arange(side) for side in owner.shape)).flip(1)
    seen, distance = layout.eyes(owner.flatten().long(), cells), eye_distance(eyes)[:, None]
    apart = (seen.mean(1) - eyes.mean(1, keepdim=True)).norm(dim=-1) / distance
    off = (apart > 0.7) | ((eye_distance(seen) / distance).log().abs() > 0.6)
    off &= (apart < 1.6) | backgrounds
    valid = (owner >= 0).repeat(len(frames), 1, 1)
    valid[: len(eyes)] &= off.view(-1, *owner.shape)
    return codes, upload(valid, codes.device)
