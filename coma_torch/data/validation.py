"""Checks of images, marks and boxes that need no model. Each returns one message per bad row."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import torch
from torch import Tensor

from coma_torch.data.pixels.store import Facts, Source
from coma_torch.geometry.frames import UPRIGHT_DEG, eye_distance, roll_deg, to_face
from coma_torch.runtime.errors import InputError
from coma_torch.runtime.limits import MAX_COORDINATE

# These are round numbers that lie between real marks and the usual mistakes.
_MIN_EYE_DISTANCE_PX = 2
_MAX_CUT_OFF = 0.25  # how far an eye may lie outside its image, in eye distances


def mark_problems(marks: Tensor, boxes: Tensor, origins: Sequence[str]) -> list[str]:
    """Marks that are partial, coincident or in another convention, and boxes with no size."""
    causes = mark_causes(marks, boxes)
    return [f"{origins[row]}: {causes[row]}" for row in sorted(causes)]


def mark_causes(marks: Tensor, boxes: Tensor) -> dict[int, str]:
    """The first thing that is wrong with each bad row, by its number."""
    causes: dict[int, str] = {}
    for is_bad, message in _checks(marks, boxes):
        for row in _rows_where(is_bad):
            if row not in causes:
                eyes = marks[row, :2]
                causes[row] = message.format(eyes=_points(eyes), left=_numbers(eyes[0]), box=_numbers(boxes[row]))
    return causes


def _checks(marks: Tensor, boxes: Tensor) -> Iterator[tuple[Tensor, str]]:
    """Each check's (N,) bad rows and its message, with the more telling of two causes first."""
    eyes = marks[:, :2]
    across, down = (eyes[:, 1] - eyes[:, 0]).unbind(1)
    # Marks in (y, x) order show a roll of about 90°, and swapped eyes one of 180°. Both mirror the face, so
    # five marks can tell them from a photo that is turned.
    roll = roll_deg(eyes).abs().masked_fill(_has_mouth_below_eyes(marks), 0)

    yield _is_partial(eyes), "the eyes are {eyes}. Give all four as finite numbers, or leave them all empty."
    yield _is_partial(marks[:, 2:]), "give the nose and both mouth corners, or leave them all empty."

    coincide = (across == 0) & (down == 0)
    yield coincide, "both eyes are at {left}. Give two different points, or leave the cells empty."

    are_fractions = (eyes.abs() <= 1).flatten(1).all(1)
    yield are_fractions, "the eyes at {eyes} look like fractions of the image. Multiply them by its width and height."

    too_close = torch.hypot(across, down) < _MIN_EYE_DISTANCE_PX
    yield too_close, f"the eyes at {{eyes}} are less than {_MIN_EYE_DISTANCE_PX} pixels apart."

    swapped = roll > 180 - UPRIGHT_DEG
    yield swapped, "the eyes at {eyes} are swapped. The left eye is the one on the image's left, not the subject's."

    transposed = roll > UPRIGHT_DEG
    yield transposed, "the eyes at {eyes} lie one above the other. Give (x, y), not (y, x), after any EXIF rotation."

    bad_box = _is_partial(boxes) | (boxes[:, 2:] <= 1).any(1)
    yield bad_box, "the box is {box}. Give x, y, width and height in pixels, or leave them all empty."


def _has_mouth_below_eyes(marks: Tensor) -> Tensor:
    """(N,) whether a row has five marks in the order of a face, however that is turned."""
    if marks.shape[1] == 2:
        return torch.zeros(len(marks), dtype=torch.bool)
    left, right = to_face(marks[:, 3:], marks[:, :2]).unbind(1)
    return (left[:, 0] < right[:, 0]) & (left[:, 1] > 0) & (right[:, 1] > 0)


def _is_partial(values: Tensor) -> Tensor:
    """(N,) whether a row's values are neither all missing nor all usable."""
    values = values.flatten(1)
    all_missing = values.isnan().all(1)
    all_usable = (values.abs() < MAX_COORDINATE).all(1)
    return ~all_missing & ~all_usable


def outside_problems(eyes: Tensor, boxes: Tensor, sizes: Tensor, origins: Sequence[str]) -> list[str]:
    """Eyes outside their image of (N, 2) width and height, and boxes that miss it."""
    slack = 0.5 + _MAX_CUT_OFF * eye_distance(eyes)[:, None, None]
    last_pixel = sizes[:, None] - 1
    coordinates_outside = (eyes < -slack) | (eyes > last_pixel + slack)
    eyes_outside = coordinates_outside.flatten(1).any(1)
    box_start = boxes[:, :2]
    box_end = box_start + boxes[:, 2:]
    box_outside = ((box_start >= sizes) | (box_end <= 0)).any(1)

    problems = []
    for row in _rows_where(eyes_outside | box_outside):
        subject = f"the eyes at {_points(eyes[row])} lie" if eyes_outside[row] else "the box lies"
        width, height = sizes[row].tolist()
        problems.append(
            f"{origins[row]}: {subject} outside the {width:g}x{height:g} image. "
            "Were the marks made for another image size?"
        )
    return problems


def unreadable_problems(
    found: Sequence[Facts | InputError], sources: Sequence[Source], origins: Sequence[str]
) -> list[str]:
    """The errors among what `ImageStore.facts` found. Each names its file, which is not named twice."""
    problems = []
    for result, source, origin in zip(found, sources, origins, strict=True):
        if isinstance(result, InputError):
            origin_is_file = isinstance(source, Path) and Path(origin).absolute() == source.absolute()
            problems.append(str(result) if origin_is_file else f"{origin}: {result}")
    return problems


def _rows_where(mask: Tensor) -> list[int]:
    return mask.nonzero()[:, 0].tolist()


def _numbers(values: Tensor) -> str:
    listed = ", ".join(f"{value:g}" for value in values.tolist())
    return f"({listed})"


def _points(points: Tensor) -> str:
    return " and ".join(_numbers(point) for point in points)
