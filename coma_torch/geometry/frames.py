"""The face's own frame, and the similarity transforms between frames.

In the face frame the eyes are at (-14, 0) and (14, 0), so its unit is the unit of offsets.

Nothing here uses a matrix product, which autocast and TF32 would round. kornia's `transform_points` and
`invert_affine_transform` also took 1.2 to 6 times as long, on 1 to 4,096 matrices.
"""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from coma_torch.runtime.devices import upload_like

MARK_SHAPES = ((2, 2), (5, 2))
"""Of one face's marks: the eyes, or the eyes, the nose and the mouth corners."""

EYE_DISTANCE = 28.0
"""In the face frame. Shan et al.'s steps of 4.2° and 0.07 for one pixel imply it."""

_FACE_EYES = ((-EYE_DISTANCE / 2, 0.0), (EYE_DISTANCE / 2, 0.0))

# Ban et al.'s mugshot is 40 x 45 px, with the eyes at (10, 15) and (30, 15).
_EYES_IN_BOX = ((1 / 4, 1 / 3), (3 / 4, 1 / 3))
_BOX_IN_EYE_DISTANCES = (40 / 20, 45 / 20)
_BOX_CENTRE_BELOW_EYES = (45 / 2 - 15) / 20  # in eye distances

UPRIGHT_DEG = 60.0
"""A face that is rolled further lies on its side, or is upside down. A round number."""
_SIDEWAYS_SLOPE = math.tan(math.radians(UPRIGHT_DEG))


def face_eyes(like: Tensor) -> Tensor:
    """(2, 2) the eyes in the face frame, with the dtype and device of `like`."""
    return upload_like(like, _FACE_EYES)


def similarity(source: Tensor, target: Tensor) -> Tensor:
    """(..., 2, 3) the least-squares similarity that takes (..., K, 2) source points to target points.

    With centred points as complex numbers z and w, it multiplies by sum(conj(z) w) / sum(|z|²).
    """
    source_centre = source.mean(-2, keepdim=True)
    target_centre = target.mean(-2, keepdim=True)
    x, y = (source - source_centre).unbind(-1)
    u, v = (target - target_centre).unbind(-1)
    spread = (x * x + y * y).sum(-1)
    scaled_cos = (x * u + y * v).sum(-1) / spread
    scaled_sin = (x * v - y * u).sum(-1) / spread
    linear = torch.stack([scaled_cos, -scaled_sin, scaled_sin, scaled_cos], -1).unflatten(-1, (2, 2))
    shift = target_centre[..., 0, :] - (linear * source_centre).sum(-1)
    return torch.cat([linear, shift[..., None]], -1)


def placement(pair: Sequence[tuple[float, float]], eyes: Tensor) -> Tensor:
    """`similarity` from two fixed points to (..., 2, 2) eyes. It is linear in the eyes, so it takes few ops."""
    for_level_eyes = _onto_unit_gap(pair, 1)
    for_upright_eyes = _onto_unit_gap(pair, 1j)
    per_gap_x, per_gap_y = upload_like(eyes, [for_level_eyes, for_upright_eyes])
    gap_x, gap_y = eyes.diff(dim=-2).split(1, -1)
    matrix = torch.addcmul(gap_x * per_gap_x, gap_y, per_gap_y)
    matrix[..., 2] += eyes[..., 0, :]
    return matrix


def _onto_unit_gap(pair: Sequence[tuple[float, float]], gap: complex) -> list[list[float]]:
    """The 2 x 3 similarity that takes a pair of points to 0 and `gap`, with (x, y) as x + iy."""
    left = complex(*pair[0])
    right = complex(*pair[1])
    factor = 1 / (right - left) * gap
    shift = -left / (right - left) * gap
    return [[factor.real, -factor.imag, shift.real], [factor.imag, factor.real, shift.imag]]


def transform(matrix: Tensor, points: Tensor) -> Tensor:
    """Apply (..., 2, 3) affine matrices to (..., K, 2) points."""
    per_x, per_y, shift = matrix[..., None, :, :].unbind(-1)
    x = points[..., :1]
    y = points[..., 1:]
    return per_x * x + per_y * y + shift


def invert(matrix: Tensor) -> Tensor:
    """The inverses of (..., 2, 3) affine matrices [[a, b, x], [c, d, y]]."""
    a, b, x, c, d, y = matrix.flatten(-2).unbind(-1)
    determinant = a * d - b * c
    top_row = [d, -b, b * y - d * x]
    bottom_row = [-c, a, c * x - a * y]
    inverse = torch.stack(top_row + bottom_row, -1) / determinant[..., None]
    return inverse.unflatten(-1, (2, 3))


def from_face(points: Tensor, eyes: Tensor) -> Tensor:
    """Where (..., K, 2) points of the face frame lie, on a face with these (..., 2, 2) eyes."""
    return transform(placement(_FACE_EYES, eyes), points)


def to_face(points: Tensor, eyes: Tensor) -> Tensor:
    """(..., K, 2) points in the frame of the face with these (..., 2, 2) eyes."""
    return transform(similarity(eyes, face_eyes(eyes)), points)


def move_marks(marks: Tensor, offsets: Tensor) -> Tensor:
    """Add offsets, given along the face's own axes, to (..., K, 2) marks whose first two are the eyes.

    A mark with an offset moves alone. Marks with none, or with NaN, follow the eyes.
    """
    eyes = marks[..., :2, :]
    image_from_face = placement(_FACE_EYES, eyes)
    moved_eyes = transform(image_from_face, face_eyes(eyes) + offsets[..., :2, :])
    if marks.shape[-2] == 2:
        return moved_eyes
    on_face = to_face(marks, eyes)
    following = from_face(on_face, moved_eyes)
    if offsets.shape[-2] == 2:
        return following
    moved_alone = transform(image_from_face, on_face + offsets)
    return torch.where(offsets.isnan(), following, moved_alone)


def offsets_between(true_marks: Tensor, found_marks: Tensor) -> Tensor:
    """(..., 2, 2) the offsets that move the true eyes to the found ones. Each side has two marks or five."""
    true_eyes = true_marks[..., :2, :]
    found_eyes = found_marks[..., :2, :]
    return to_face(found_eyes, true_eyes) - face_eyes(true_eyes)


def pose_offsets(shift: Tensor, scale: Tensor, angle_deg: Tensor) -> Tensor:
    """(..., 2, 2) offsets that shift a face by (..., 2), and scale and turn it (clockwise) about mid-eyes."""
    angle = torch.deg2rad(angle_deg)
    unit_move = torch.stack([scale * angle.cos() - 1, scale * angle.sin()], -1)  # of the point (1, 0)
    right_eye_move = unit_move * (EYE_DISTANCE / 2)
    return torch.stack([shift - right_eye_move, shift + right_eye_move], -2)


def eye_distance(eyes: Tensor) -> Tensor:
    """(...,) the distance between (..., 2, 2) eyes."""
    return (eyes[..., 1, :] - eyes[..., 0, :]).norm(dim=-1)


def host_eye_distance(marks: np.ndarray) -> np.ndarray:
    """(N,) `eye_distance` of (N, K, 2) marks in an array, for code that handles a few faces at a time."""
    gap = marks[:, 1] - marks[:, 0]
    return np.hypot(gap[:, 0], gap[:, 1])


def roll_deg(marks: Tensor) -> Tensor:
    """(...,) how far faces with these (..., K, 2) marks are turned clockwise, from -180 to 180."""
    across, down = (marks[..., 1, :] - marks[..., 0, :]).unbind(-1)
    return torch.atan2(down, across).rad2deg()


def eye_error(offsets: Tensor) -> Tensor:
    """(...,) the mean distance of both eyes from their marks, over the eye distance."""
    return offsets[..., :2, :].norm(dim=-1).mean(-1) / EYE_DISTANCE


def resize_points(points: Tensor, scale: Tensor | float) -> Tensor:
    """Where points go when their image is resized."""
    return (points + 0.5) * scale - 0.5


def eyes_from_boxes(boxes: Tensor) -> Tensor:
    """(..., 2, 2) the eyes that (..., 4) boxes imply: at (1/4, 1/3) and (3/4, 1/3)."""
    corner = boxes[..., None, :2]
    size = boxes[..., None, 2:]
    return corner + size * upload_like(boxes, _EYES_IN_BOX)


def boxes_from_eyes(eyes: Tensor) -> Tensor:
    """(..., 4) the level boxes, in the 40:45 shape of Ban's mugshot, around (..., 2, 2) eyes.

    The box of a face that lies on its side or is upside down turns with it.
    """
    gap = eyes[..., 1, :] - eyes[..., 0, :]
    distance = gap.norm(dim=-1, keepdim=True)
    across, down = gap.split(1, -1)
    is_sideways = down.abs() > _SIDEWAYS_SLOPE * across.abs()
    upright_size = distance * upload_like(eyes, _BOX_IN_EYE_DISTANCES)
    size = torch.where(is_sideways, upright_size.flip(-1), upright_size)
    towards_chin = torch.cat([-down.sign() * is_sideways, across.sign() * ~is_sideways], -1)
    centre = eyes.mean(-2) + towards_chin * (distance * _BOX_CENTRE_BELOW_EYES)
    return torch.cat([centre - size / 2, size], -1)


def pad_marks(marks: Tensor, count: int) -> Tensor:
    """(N, count, 2) from (N, K, 2) marks, with NaN for those that they lack."""
    lacking = count - marks.shape[1]
    if not lacking:
        return marks
    return torch.nn.functional.pad(marks, (0, 0, 0, lacking), value=torch.nan)
