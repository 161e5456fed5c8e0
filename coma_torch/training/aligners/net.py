"""The first stage of training `net`: its coarse and its fine regressor. Its numbers were chosen by trial, on LFW.

Shifts that are given as plain numbers are in the face frame, where the eyes are 28 apart.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from coma_torch.alignment.net import COARSE, FINE, NetAligner, Regressor
from coma_torch.geometry.frames import move_marks, pose_offsets
from coma_torch.geometry.warp import select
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
from coma_torch.training.synthetic.camera import Camera, Shot
from coma_torch.training.synthetic.poses import PoseNoise

_WIDTH_RANGES_PX = ((9.5, 15), (11.5, 19), (17, 34), (30, 64))  # every batch has one shot from each
_FEWEST_FACES_PER_SHOT = 4
_FACES_PER_CLUTTER_FRAME = 8

# The coarse regressor starts from any detector's box, or from one that follows our convention.
_ANY_BOX_CHANCE = 0.6
_ANY_BOX_SHIFT = (-12, 12)
_ANY_BOX_SCALE = (0.6, 1.85)
_ANY_BOX_ROLL_SIGMA_DEG = 15
_OUR_BOX = PoseNoise(shift=0.12, log_scale=0.12, angle_deg=7)
_COARSE_REACH = 1.0  # both are eye errors
_COARSE_GOOD_FIT = 0.25

# The fine regressor starts from about where the coarse one ends, and now and then from further off.
_COARSE_ERROR = PoseNoise(shift=0.045, log_scale=0.05, angle_deg=3)
_OUTLIER_CHANCE = 0.15
_OUTLIER_FACTOR = 3.0

# Places that show no face, of which the most face-like become negatives.
_FACES_PER_CANDIDATE = 2
_CANDIDATES_PER_NEGATIVE = 4
_ON_CLUTTER_CHANCE = 0.5
_CANDIDATE_SCALE = (0.3, 1.1)
_CANDIDATE_ROLL_SIGMA_DEG = 8
_PART_OF_FACE_SCALE = 0.45  # a smaller candidate is no face even where it lies on one
_PART_OF_FACE_SHIFT = (0, 55)
_BESIDE_FACE_SHIFT = (32, 55)


class _Places(NamedTuple):
    """Places in a shot: the (M,) `frame` of each, and the (M, 2, 2) `eyes` that a face there would have."""

    frame: Tensor
    eyes: Tensor


class _Starts(NamedTuple):
    """Where to cut in a shot: the (M,) `frame` of each crop, and the (M, 2, 2) eyes for each regressor."""

    frame: Tensor
    coarse_eyes: Tensor
    fine_eyes: Tensor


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
        epochs: Count = 32,
        steps: Count = 500,
        batch: BatchSize = 128,
        learning_rate: Positive = 0.004,
        weight_decay: NonNegative = 0.05,
        distillation: Share = 0.5,
    ) -> None:
        super().__init__(camera, held_out, epochs, steps, seed)
        self.batch = batch
        self.learning_rate = learning_rate
        self.weight_decay = weight_decay
        self.distillation = distillation
        torch.manual_seed(seed)
        self.coarse = Regressor(COARSE, batch_norm=True)
        self.fine = Regressor(FINE, batch_norm=True)
        self.register_buffer("targets", camera.eyes.clone())  # so that checkpoints hold the distilled ones

    def result(self) -> NetAligner:
        return NetAligner.of(self.coarse, self.fine)

    def on_train_epoch_start(self) -> None:
        halfway = max(1, self.epochs // 2)
        if self.distillation and self.current_epoch == halfway:
            targets = distilled_eyes(self.camera, self.result(), self.distillation, self.rng(DISTILLATION_STREAM))
            self.targets = targets.to(self.device)
        self.camera.eyes = self.targets.cpu()

    def losses(self, rng: Rng) -> dict[str, Tensor]:
        shots = [self._shoot(rng, width_range) for width_range in _WIDTH_RANGES_PX]
        coarse_parts = []
        fine_parts = []
        for shot, negatives in zip(shots, self._hard_negatives(shots, rng.host), strict=True):
            starts = _joined(_starts_on_faces(shot.eyes, rng.host), negatives)
            true_eyes = _eyes_of_all_frames(shot)[starts.frame]
            coarse = cut_examples(shot.frames, starts.frame, true_eyes, starts.coarse_eyes, COARSE, rng.host)
            fine = cut_examples(shot.frames, starts.frame, true_eyes, starts.fine_eyes, FINE, rng.host)
            coarse_parts.append(coarse)
            fine_parts.append(fine)
        coarse_loss = regressor_loss(self.coarse, Examples.joined(coarse_parts), _COARSE_REACH, _COARSE_GOOD_FIT)
        fine_loss = regressor_loss(self.fine, Examples.joined(fine_parts))
        return {"coarse_loss": coarse_loss, "fine_loss": fine_loss}

    def _shoot(self, rng: Rng, width_range: tuple[float, float]) -> Shot:
        faces = max(_FEWEST_FACES_PER_SHOT, self.batch // len(_WIDTH_RANGES_PX))
        clutter = faces // _FACES_PER_CLUTTER_FRAME + 1
        return self.camera.shoot(rng, rng.log_number(*width_range), faces, clutter)

    @torch.no_grad()
    def _hard_negatives(self, shots: Sequence[Shot], rng: Rng) -> list[_Starts]:
        """For each shot, the random places off its faces that the coarse regressor likes best.

        The fine regressor starts from the coarse one's answer there, as it would in use. All shots go through the
        network together, so that a step waits for the device only once.
        """
        candidates = [_places_off_faces(shot, rng) for shot in shots]
        frame = torch.stack([places.frame for places in candidates])  # (shots, M)
        rough_eyes = torch.stack([places.eyes for places in candidates])
        image_from_crop = COARSE.image_from_crop(rough_eyes)
        crops = []
        for shot, rows, matrices in zip(shots, frame, image_from_crop, strict=True):
            crops.append(self.coarse.crops(select(shot.frames, rows), matrices))

        self.coarse.eval()
        found = self.coarse.read(torch.cat(crops), image_from_crop.flatten(0, 1), rough_eyes.flatten(0, 1))
        self.coarse.train()
        found_eyes = found.eyes.view(rough_eyes.shape)
        kept = max(1, frame.shape[1] // _CANDIDATES_PER_NEGATIVE)
        hardest = found.confidence.view(frame.shape).topk(kept).indices
        return [_Starts(frame[i, rows], rough_eyes[i, rows], found_eyes[i, rows]) for i, rows in enumerate(hardest)]


def _places_off_faces(shot: Shot, rng: Rng) -> _Places:
    """Random places in the shot's clutter, beside its faces, or on small parts of them."""
    faces = len(shot.eyes)
    count = faces // _FACES_PER_CANDIDATE
    clutter_frame = faces + rng.below(len(shot.frames) - faces, count)
    on_clutter = rng.chance(_ON_CLUTTER_CHANCE, count)
    frame = torch.where(on_clutter, clutter_frame, rng.below(faces, count))

    direction = F.normalize(rng.normal(1, count, 2), dim=1)
    scale = rng.log_uniform(*_CANDIDATE_SCALE, count)
    is_part = scale < _PART_OF_FACE_SCALE
    distance = torch.where(is_part, rng.uniform(*_PART_OF_FACE_SHIFT, count), rng.uniform(*_BESIDE_FACE_SHIFT, count))
    angle_deg = rng.normal(_CANDIDATE_ROLL_SIGMA_DEG, count)
    offsets = pose_offsets(direction * distance[:, None], scale, angle_deg)
    eyes = shot.eyes[frame % faces]  # clutter borrows a face's place and size
    return _Places(frame, move_marks(eyes, offsets))


def _starts_on_faces(eyes: Tensor, rng: Rng) -> _Starts:
    """One start on each face."""
    faces = len(eyes)
    shift = rng.uniform(*_ANY_BOX_SHIFT, faces, 2)
    scale = rng.log_uniform(*_ANY_BOX_SCALE, faces)
    angle_deg = rng.normal(_ANY_BOX_ROLL_SIGMA_DEG, faces)
    from_any_box = move_marks(eyes, pose_offsets(shift, scale, angle_deg))
    is_any_box = rng.chance(_ANY_BOX_CHANCE, faces, 1, 1)
    coarse_eyes = torch.where(is_any_box, from_any_box, _OUR_BOX.move(eyes, rng))

    spread = torch.where(rng.chance(_OUTLIER_CHANCE, faces), _OUTLIER_FACTOR, 1.0)
    fine_eyes = _COARSE_ERROR.times(spread).move(eyes, rng)
    return _Starts(torch.arange(faces), coarse_eyes, fine_eyes)


def _joined(first: _Starts, second: _Starts) -> _Starts:
    frame = torch.cat([first.frame, second.frame])
    coarse_eyes = torch.cat([first.coarse_eyes, second.coarse_eyes])
    fine_eyes = torch.cat([first.fine_eyes, second.fine_eyes])
    return _Starts(frame, coarse_eyes, fine_eyes)


def _eyes_of_all_frames(shot: Shot) -> Tensor:
    """(frames, 2, 2) with `NO_FACE` for clutter."""
    clutter = len(shot.frames) - len(shot.eyes)
    return torch.cat([shot.eyes, shot.eyes.new_full((clutter, 2, 2), NO_FACE)])
