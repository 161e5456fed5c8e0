"""Where the coarse and the fine regressor are cut from a shot: on its faces, and on what fools the coarse one most.

Its numbers were chosen by trial, on LFW. Shifts that are given as plain numbers are in the face frame, where the eyes
are 28 apart.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from coma_torch.alignment.regressor import COARSE, Design, Regressor
from coma_torch.geometry.frames import move_marks, pose_offsets
from coma_torch.geometry.warp import select
from coma_torch.runtime.rng import Rng
from coma_torch.training.aligners.regression import NO_FACE, Emphasis, Examples, cut_examples
from coma_torch.training.synthetic.camera import Camera, Shot
from coma_torch.training.synthetic.poses import PoseNoise

_FEWEST_FACES_PER_SHOT = 4
_FACES_PER_CLUTTER_FRAME = 8
_FACES_PER_MASK = 16
_FACES_PER_BACK = 16

# The coarse regressor starts from any detector's box, or from one that follows our convention.
_ANY_BOX_CHANCE = 0.6
_ANY_BOX_SHIFT = (-12, 12)
_ANY_BOX_SCALE = (0.6, 1.85)
_ANY_BOX_ROLL_DEG = (-52, 52)  # a little past the 45° that it must take
_ROLLED_CHANCE = 0.6  # the other faces are rolled a quarter as far
_MIDDLE_BELOW_EYES = 10.5  # of our box
_OUR_BOX = PoseNoise(shift=0.12, log_scale=0.12, angle_deg=7)

# The fine regressor starts from about where the coarse one ends, and now and then from further off.
_COARSE_ERROR = PoseNoise(shift=0.045, log_scale=0.05, angle_deg=3)
_OUTLIER_CHANCE = 0.15
_OUTLIER_FACTOR = 3.0

# Places that show no face, of which the most face-like become negatives.
_UPENDED_CHANCE = 0.35  # a face that lies on its side or is upside down
_UPENDED_ROLL_DEG = (78, 282)
_UPENDED_SCALE = (0.7, 1.3)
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


class Lesson:
    """One batch: a shot from each range of face widths, and the places to cut in them.

    Args:
        coarse: Chooses the negatives.
        faces: In all shots together.
        harsh: As for `Camera.shoot`.
    """

    def __init__(
        self,
        camera: Camera,
        coarse: Regressor,
        width_ranges: Sequence[tuple[float, float]],
        faces: int,
        harsh: float,
        rng: Rng,
    ) -> None:
        per_shot = max(_FEWEST_FACES_PER_SHOT, faces // len(width_ranges))
        clutter = per_shot // _FACES_PER_CLUTTER_FRAME + 1
        masked = per_shot // _FACES_PER_MASK
        self.shots = [
            camera.shoot(rng, rng.log_number(*widths), per_shot, clutter, harsh, masked, _backs(per_shot))
            for widths in width_ranges
        ]
        self.negatives = _hard_negatives(coarse, self.shots, rng.host)
        self.rng = rng.host

    def examples(self, emphasis: Emphasis, *designs: Design) -> list[Examples]:
        """Crops for `COARSE`, for `FINE` or for both."""
        parts: list[list[Examples]] = [[] for _ in designs]
        for shot, negatives in zip(self.shots, self.negatives, strict=True):
            starts = _joined(_starts_on_faces(shot.eyes, self.rng), negatives)
            marks = _marks_of_all_frames(shot)[starts.frame]
            for design, own_parts in zip(designs, parts, strict=True):
                eyes = starts.coarse_eyes if design is COARSE else starts.fine_eyes
                own_parts.append(
                    cut_examples(shot.frames, starts.frame, marks, eyes, design.template, self.rng, emphasis)
                )
        return [Examples.joined(own_parts) for own_parts in parts]


@torch.no_grad()
def _hard_negatives(coarse: Regressor, shots: Sequence[Shot], rng: Rng) -> list[_Starts]:
    """For each shot, the random places off its faces that the coarse regressor likes best.

    The fine regressor starts from the coarse one's answer there, as it would in use. All shots go through the
    network together, so that a step waits for the device only once.
    """
    candidates = [_places_off_faces(shot, rng) for shot in shots]
    frame = torch.stack([places.frame for places in candidates])  # (shots, M)
    rough_eyes = torch.stack([places.eyes for places in candidates])
    image_from_crop = COARSE.template.image_from_crop(rough_eyes)
    crops = []
    for shot, rows, matrices in zip(shots, frame, image_from_crop, strict=True):
        crops.append(coarse.crops(select(shot.frames, rows), matrices))

    was_training = coarse.training
    coarse.eval()
    found = coarse.read(torch.cat(crops), image_from_crop.flatten(0, 1))
    coarse.train(was_training)
    found_eyes = found.eyes.view(rough_eyes.shape)
    kept = max(1, frame.shape[1] // _CANDIDATES_PER_NEGATIVE)
    hardest = found.confidence.view(frame.shape).topk(kept).indices
    return [_Starts(frame[i, rows], rough_eyes[i, rows], found_eyes[i, rows]) for i, rows in enumerate(hardest)]


def _places_off_faces(shot: Shot, rng: Rng) -> _Places:
    """Random places in the shot's clutter, beside its faces, on small parts of them, or on them but upended."""
    faces = len(shot.eyes)
    count = faces
    clutter_frame = faces + rng.below(len(shot.frames) - faces, count)
    is_upended = rng.chance(_UPENDED_CHANCE, count)
    on_clutter = rng.chance(_ON_CLUTTER_CHANCE, count) & ~is_upended
    frame = torch.where(on_clutter, clutter_frame, rng.below(faces, count))

    direction = F.normalize(rng.normal(1, count, 2), dim=1)
    scale = rng.log_uniform(*_CANDIDATE_SCALE, count)
    is_part = scale < _PART_OF_FACE_SCALE
    distance = torch.where(is_part, rng.uniform(*_PART_OF_FACE_SHIFT, count), rng.uniform(*_BESIDE_FACE_SHIFT, count))
    angle_deg = rng.normal(_CANDIDATE_ROLL_SIGMA_DEG, count)
    offsets = pose_offsets(direction * distance[:, None], scale, angle_deg)
    offsets = torch.where(is_upended[:, None, None], _upending_offsets(count, rng), offsets)
    eyes = shot.eyes[frame % faces]  # clutter borrows a face's place and size
    return _Places(frame, move_marks(eyes, offsets))


def _upending_offsets(count: int, rng: Rng) -> Tensor:
    """(count, 2, 2) turns about the middle of the face, as a level box has them on an upended one."""
    angle_deg = rng.uniform(*_UPENDED_ROLL_DEG, count)
    shift = _turn_about_middle(angle_deg) + rng.uniform(*_ANY_BOX_SHIFT, count, 2) / 2
    return pose_offsets(shift, rng.log_uniform(*_UPENDED_SCALE, count), angle_deg)


def _turn_about_middle(angle_deg: Tensor) -> Tensor:
    """(N, 2) how mid-eyes moves when the face turns about the middle of its box."""
    angle = angle_deg.deg2rad()
    return _MIDDLE_BELOW_EYES * torch.stack([angle.sin(), 1 - angle.cos()], 1)


def _starts_on_faces(eyes: Tensor, rng: Rng) -> _Starts:
    """One start on each face."""
    faces = len(eyes)
    shift = rng.uniform(*_ANY_BOX_SHIFT, faces, 2)
    scale = rng.log_uniform(*_ANY_BOX_SCALE, faces)
    angle_deg = rng.uniform(*_ANY_BOX_ROLL_DEG, faces) * torch.where(rng.chance(_ROLLED_CHANCE, faces), 1, 1 / 4)
    from_any_box = move_marks(eyes, pose_offsets(shift + _turn_about_middle(angle_deg), scale, angle_deg))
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


def _backs(faces: int) -> int:
    """How many of a shot's faces are made into backs of heads."""
    return faces // _FACES_PER_BACK


def _marks_of_all_frames(shot: Shot) -> Tensor:
    """(frames, K, 2) with `NO_FACE` for the backs of heads and for clutter."""
    faces = len(shot.marks) - _backs(len(shot.marks))
    marks = shot.marks.new_full((len(shot.frames), *shot.marks.shape[1:]), NO_FACE)
    marks[:faces] = shot.marks[:faces]
    return marks
