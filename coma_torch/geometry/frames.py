"""The face's own frame, and the similarity transforms between frames.

In the face frame the eyes are at (-14, 0) and (14, 0), so its unit is the unit of offsets.
Nothing here uses a matrix product, which autocast and TF32 would round.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from coma_torch.runtime.devices import upload_like

MARK_SHAPES = ((2, 2), (5, 2))
"""Of one face's marks: the eyes, or the eyes, the nose and the mouth corners."""

EYE_DISTANCE = 28.0
_FACE_EYES = ((-EYE_DISTANCE / 2, 0.0), (EYE_DISTANCE / 2, 0.0))


def face_eyes(like: Tensor) -> Tensor:
    """(2, 2) the eyes in the face frame, with the dtype and device of `like`."""
    return upload_like(like, _FACE_EYES)


def similarity(source: Tensor, target: Tensor) -> Tensor:
    """(..., 2, 3) the least-squares similarity that takes (..., K, 2) source points to target points."""
    source_centre, target_centre = source.mean(-2, keepdim=True), target.mean(-2, keepdim=True)
    x, y = (source - source_centre).unbind(-1)
    u, v = (target - target_centre).unbind(-1)
    spread = (x * x + y * y).sum(-1)
    a, b = (x * u + y * v).sum(-1) / spread, (x * v - y * u).sum(-1) / spread
    linear = torch.stack([a, -b, b, a], -1).unflatten(-1, (2, 2))
    shift = target_centre[..., 0, :] - (linear * source_centre).sum(-1)
    return torch.cat([linear, shift[..., None]], -1)


def placement(pair: Sequence[tuple[float, float]], eyes: Tensor) -> Tensor:
    """`similarity` from two fixed points to (..., 2, 2) eyes. It is linear in the eyes, so it takes few ops."""
    left, right = (complex(*point) for point in pair)
    turn, shift = 1 / (right - left), -left / (right - left)
    by_gap = upload_like(
        eyes,
        [
            [
                [(turn * u).real, -(turn * u).imag, (shift * u).real],
                [(turn * u).imag, (turn * u).real, (shift * u).imag],
            ]
            for u in (1, 1j)
        ],
    )
    across, down = eyes.diff(dim=-2).split(1, -1)
    matrix = torch.addcmul(across * by_gap[0], down, by_gap[1])
    matrix[..., 2] += eyes[..., 0, :]
    return matrix


def transform(matrix: Tensor, points: Tensor) -> Tensor:
    """Apply (..., 2, 3) affine matrices to (..., K, 2) points."""
    columns = matrix[..., None, :, :]
    return columns[..., 0] * points[..., :1] + columns[..., 1] * points[..., 1:] + columns[..., 2]


def invert(matrix: Tensor) -> Tensor:
    """The inverses of (..., 2, 3) affine matrices."""
    a, b, x, c, d, y = matrix.flatten(-2).unbind(-1)
    inverse = torch.stack([d, -b, b * y - d * x, -c, a, c * x - a * y], -1) / (a * d - b * c)[..., None]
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
    return torch.where(offsets.isnan(), following, transform(image_from_face, on_face + offsets))


def offsets_between(true_marks: Tensor, found_marks: Tensor) -> Tensor:
    """(..., 2, 2) the offsets that move the true eyes to the found ones. Each side has two marks or five."""
    true_eyes = true_marks[..., :2, :]
    found_eyes = found_marks[..., :2, :]
    return to_face(found_eyes, true_eyes) - face_eyes(true_eyes)


def pose_offsets(shift: Tensor, scale: Tensor, angle_deg: Tensor) -> Tensor:
    """(..., 2, 2) offsets that shift a face by (..., 2), and scale and turn it (clockwise) about mid-eyes."""
    angle = torch.deg2rad(angle_deg)
    half = torch.stack([scale * angle.cos() - 1, scale * angle.sin()], -1) * (EYE_DISTANCE / 2)
    return torch.stack([shift - half, shift + half], -2)


def eye_distance(eyes: Tensor) -> Tensor:
    """(...,) the distance between (..., 2, 2) eyes."""
    return (eyes[..., 1, :] - eyes[..., 0, :]).norm(dim=-1)


def eye_error(offsets: Tensor) -> Tensor:
    """(...,) the mean distance of both eyes from their marks, over the eye distance."""
    return offsets[..., :2, :].norm(dim=-1).mean(-1) / EYE_DISTANCE


def resize_points(points: Tensor, scale: Tensor | float) -> Tensor:
    """Where points go when their image is resized."""
    return (points + 0.5) * scale - 0.5


def eyes_from_boxes(boxes: Tensor) -> Tensor:
    """(..., 2, 2) the eyes that (..., 4) boxes imply: at (1/4, 1/3) and (3/4, 1/3)."""
    return boxes[..., None, :2] + boxes[..., None, 2:] * upload_like(boxes, [[1 / 4, 1 / 3], [3 / 4, 1 / 3]])


def boxes_from_eyes(eyes: Tensor) -> Tensor:
    """(..., 4) the level boxes, in the 40:45 shape of Ban's mugshot, around (..., 2, 2) eyes."""
    size = eye_distance(eyes)[..., None] * upload_like(eyes, [2.0, 2.25])
    return torch.cat([eyes.mean(-2) - size * upload_like(eyes, [1 / 2, 1 / 3]), size], -1)
