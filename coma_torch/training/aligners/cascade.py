"""Training the detector's cascade: one stage per epoch, on the negatives that the earlier stages let through.

Its numbers were chosen by trial on LFW, or are round.
"""

from typing import Any, NamedTuple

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
from coma_torch.training.options import Count, PositiveShare
from coma_torch.training.synthetic.base import CameraTraining
from coma_torch.training.synthetic.camera import SIDE, Camera
from coma_torch.training.synthetic.poses import PoseNoise

_FRAMES_PER_SHOT = 128
_HARSHNESS = 0.5
_LOCATIONS_PER_PASS = 16  # of the boosting
_SCORED_AT_ONCE = 4096  # windows

# The positives.
_POSITIVES_STREAM = -1
_POSITIVES_PER_HELD_OUT = 10
_ROLL = PoseNoise(shift=0, log_scale=0.03, angle_deg=11)
_TINY_CHANCE = 0.45  # that a shot's widths come from the first range
_TINY_WIDTH_RANGE_PX = (11.5, 15)
_WIDTH_RANGE_PX = (14, 56)

# The negatives. Distances are between the middles of the eyes, in the face's eye distances.
_MINING_WIDTH_RANGE_PX = (18, 52)
_VALIDATION_WIDTH_PX = 30
_MINING_FACES = 32  # of a shot's frames; the rest are clutter
_FEWEST_MINING_SHOTS = 40  # no one shot gives more than its share of this many
_OFF_FACE_DISTANCE = 0.7
_OFF_FACE_LOG_SCALE = 0.6
_BACKGROUND_DISTANCE = 1.6
_STAGES_WITH_BACKGROUNDS = 2  # they hold unmarked faces, which would be most of what later stages let through


class _Negatives(NamedTuple):
    """The census `codes` of a shot's pyramids, and for each of their windows whether it is `faceless`."""

    codes: Tensor
    faceless: Tensor


class CascadeTraining(CameraTraining):
    """Positives and negatives are both cut from the pyramid that detection scans, so resampling tells nothing.

    Options:
        stages: Each takes one epoch.
        positives: Windows of faces. A tenth as many, of held-out people, set the thresholds.
        negatives: Windows without a face to look for, per stage.
        rounds: Weak learners per stage.
        recall: The share of the held-out faces' windows that each stage keeps.
        mining_shots: The most shots, of 128 frames each, in which a stage looks for its negatives.
    """

    def __init__(
        self,
        camera: Camera,
        held_out: Camera,
        seed: int = 0,
        stages: Count = 4,
        positives: Count = 60_000,
        negatives: Count = 100_000,
        rounds: Count = 800,
        recall: PositiveShare = 0.97,
        mining_shots: Count = 400,
    ) -> None:
        super().__init__(camera, held_out, epochs=stages, steps=1, seed=seed)
        self.positives = positives
        self.negatives = negatives
        self.rounds = rounds
        self.recall = recall
        self.mining_shots = mining_shots
        self.cascade = Cascade(stages)
        self.idle = torch.nn.Parameter(torch.zeros(()))  # for the optimizer, which has nothing else to step

    def result(self) -> Cascade:
        return self.cascade

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.SGD([self.idle])

    def on_train_start(self) -> None:
        self._training_faces = self._positives(self.camera, self.positives)
        self._held_out_faces = self._positives(self.held_out, self.positives // _POSITIVES_PER_HELD_OUT + 1)

    @torch.no_grad()
    def training_step(self, _: Any) -> None:
        stage = self.current_epoch
        negatives = self._mine(stage)
        if len(negatives):
            self._fit_stage(stage, negatives)
        self.log_per_epoch("negatives", float(len(negatives)))
        optimizer: Any = self.optimizers()
        optimizer.step()  # Lightning counts steps, and so saves checkpoints, only through this call

    def validation_step(self, _: Any) -> None:
        """Log the share of held-out faces' own windows, and of all other windows, that pass the stages so far."""
        stages = self.current_epoch + 1
        faces = self._passing(self._held_out_faces, stages)
        self.log_per_epoch("faces_passing", len(faces) / len(self._held_out_faces))
        others = _shoot_negatives(self.held_out, Rng(0, self.device), _VALIDATION_WIDTH_PX, backgrounds=False)
        self.log_per_epoch("others_passing", len(self._false_alarms(others, stages)) / others.faceless.sum())

    def _fit_stage(self, stage: int, negatives: Tensor) -> None:
        faces = self._passing(self._training_faces, stage)
        windows = torch.cat([faces, negatives])
        is_face = torch.arange(len(windows), device=self.device) < len(faces)
        booster = LutBooster(rounds=self.rounds, per_pass=_LOCATIONS_PER_PASS).to(self.device)
        booster.fit(windows, is_face)
        held_out_scores = booster.score(self._passing(self._held_out_faces, stage))
        self.cascade.tables[stage] = booster.tables
        self.cascade.thresholds[stage] = held_out_scores.quantile(self.recall)

    def _positives(self, camera: Camera, count: int) -> Tensor:
        """The codes of at least that many windows of faces."""
        rng = self.rng(_POSITIVES_STREAM, count)
        camera = _with_rolled_copies(camera, rng)
        return torch.cat([_shoot_positives(camera, rng) for _ in range(0, count, _FRAMES_PER_SHOT)])

    def _passing(self, windows: Tensor, stages: int) -> Tensor:
        """Those of the windows that pass the first stages."""
        for stage in range(stages):
            tables = self.cascade.tables[stage]
            scores = torch.cat([window_scores(part, tables) for part in windows.split(_SCORED_AT_ONCE)])
            windows = windows[scores <= self.cascade.thresholds[stage]]
        return windows

    def _false_alarms(self, negatives: _Negatives, stages: int) -> Tensor:
        """The (M, 3) frame, row and column of the faceless windows that pass the first stages."""
        if stages == 0:
            return negatives.faceless.nonzero()
        places, _ = self.cascade.survivors(negatives.codes, negatives.faceless, stages)
        return places

    def _mine(self, stage: int) -> Tensor:
        """The codes of windows without a face that pass the earlier stages."""
        most_per_shot = self.negatives // _FEWEST_MINING_SHOTS + 1
        found = []
        count = 0
        for shot in range(self.mining_shots):
            rng = self.rng(stage, shot)
            width = rng.number(*_MINING_WIDTH_RANGE_PX)
            negatives = _shoot_negatives(self.camera, rng, width, backgrounds=stage < _STAGES_WITH_BACKGROUNDS)
            places = self._false_alarms(negatives, stage)
            random_order = rng.uniform(0, 1, len(places)).argsort()
            places = places[random_order[:most_per_shot]]
            found.append(windows_at(negatives.codes, places))
            count += len(places)
            if count >= self.negatives:
                break
        return torch.cat(found)


def _with_rolled_copies(camera: Camera, rng: Rng) -> Camera:
    """The faces as they are, and once more rolled."""
    tile_from_rolled = similarity(_ROLL.move(camera.eyes, rng), camera.eyes)
    rolled = warp(camera.tiles, tile_from_rolled, (SIDE, SIDE), device=camera.tiles.device)
    rolled_eyes = transform(invert(tile_from_rolled), camera.eyes)
    tiles = torch.cat([camera.tiles, (rolled * 255).round().byte()])
    return Camera(tiles, torch.cat([camera.eyes, rolled_eyes]), camera.clutter)


def _shoot_positives(camera: Camera, rng: Rng) -> Tensor:
    """The codes of the window nearest to each face of one shot."""
    is_tiny = rng.number(0, 1) < _TINY_CHANCE
    width = rng.number(*_TINY_WIDTH_RANGE_PX) if is_tiny else rng.log_number(*_WIDTH_RANGE_PX)
    shot = camera.shoot(rng, width, _FRAMES_PER_SHOT, harsh=_HARSHNESS)
    layout = pyramid(*shot.frames.shape[2:])
    codes = census_codes(layout.mosaic(shot.frames))
    frame = torch.arange(_FRAMES_PER_SHOT)[:, None]
    places = torch.cat([frame, _nearest_cells(layout, shot.eyes)], 1)
    return windows_at(codes, upload(places, codes.device))


def _nearest_cells(layout: Pyramid, eyes: Tensor) -> Tensor:
    """(N, 2) the row and column in the mosaic of the window that is nearest to each face, in size and then in place."""
    level_eye_distances = layout.pixel_sizes[:, 0] * WINDOW.eye_distance
    size_ratios = eye_distance(eyes)[:, None] / level_eye_distances
    level = size_ratios.log().abs().argmin(1)
    mid_eyes_in_level = (eyes.mean(1) + 0.5) / layout.pixel_sizes[level] - 0.5
    mid_eyes_in_mosaic = mid_eyes_in_level + layout.corners[level]
    corner = mid_eyes_in_mosaic - eyes.new_tensor(WINDOW.marks).mean(0)
    cells = (corner / STRIDE).round().long().flip(1)
    last_cell = cells.new_tensor(layout.owner.shape) - 1
    return cells.clamp(min=0).minimum(last_cell)


def _shoot_negatives(camera: Camera, rng: Rng, width: float, backgrounds: bool) -> _Negatives:
    """One shot of faces and clutter. Without `backgrounds`, only the windows on or near a face count in its frame."""
    shot = camera.shoot(rng, width, _MINING_FACES, _FRAMES_PER_SHOT - _MINING_FACES, harsh=_HARSHNESS)
    layout = pyramid(*shot.frames.shape[2:])
    codes = census_codes(layout.mosaic(shot.frames))
    inside_a_level = layout.owner >= 0
    faceless = inside_a_level.repeat(_FRAMES_PER_SHOT, 1, 1)
    faceless[:_MINING_FACES] &= _misses_face(layout, shot.eyes, backgrounds)
    return _Negatives(codes, upload(faceless, codes.device))


def _misses_face(layout: Pyramid, eyes: Tensor, backgrounds: bool) -> Tensor:
    """(N, rows, columns) whether each window is too far from that frame's face, or too unlike it in size."""
    rows, columns = layout.owner.shape
    cells = torch.cartesian_prod(torch.arange(rows), torch.arange(columns)).flip(1)  # x and y
    window_eyes = layout.eyes(layout.owner.flatten().long(), cells)
    face_size = eye_distance(eyes)[:, None]
    distance = (window_eyes.mean(1) - eyes.mean(1, keepdim=True)).norm(dim=-1) / face_size
    log_scale = (eye_distance(window_eyes) / face_size).log()
    misses = (distance > _OFF_FACE_DISTANCE) | (log_scale.abs() > _OFF_FACE_LOG_SCALE)
    if not backgrounds:
        misses &= distance < _BACKGROUND_DISTANCE
    return misses.view(-1, rows, columns)
