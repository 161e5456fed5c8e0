"""Telling boxes in another convention from the (x, y, w, h) that we take, by where the face is."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from coma_torch.geometry.frames import eye_error, eyes_from_boxes, offsets_between
from coma_torch.geometry.warp import Images, select
from coma_torch.runtime.errors import refuse

AS_GIVEN = 0
CORNERS = 1
CENTRED = 2
TRANSPOSED = 3

FEWEST_TO_STOP = 3
"""Fewer boxes than this can lie beside faces by chance."""

_ADVICE = {
    CORNERS: "the corners (x1, y1, x2, y2). Give the width x2 - x1 and the height y2 - y1",
    CENTRED: "a centre and a size. Give the top-left corner, x - w/2 and y - h/2",
    TRANSPOSED: "(y, x, h, w). Give x first",
}
_SHARE_TO_STOP = 0.05  # with corners for boxes, 15% of web photos are misread, and with right boxes none

_FAILED = 0.5  # confidences: that which `align` flags, and that which 99% of right boxes get from `net`
_CLEAR = 0.9
_CLEARER_LOGIT = 3.0  # twenty times the odds
_FITS_ITS_BOX = 0.5  # the most eye error between a face and the eyes that its box implies
_OTHER_EYES = 0.15  # the eye error from which two fits differ

AlignFrom = Callable[[Images, Tensor], tuple[Tensor, Tensor]]


class Reading(NamedTuple):
    """Fits of boxes. Those that turned out to be corners are converted, and fitted as such.

    Attributes:
        boxes: (N, 4) as (x, y, w, h).
        marks: (N, K, 2), eyes first.
        confidence: (N,).
        convention: (N,) `AS_GIVEN`, or the convention in which the box holds a face that it misses as given.
    """

    boxes: Tensor
    marks: Tensor
    confidence: Tensor
    convention: Tensor


def read_boxes(align_from: AlignFrom, sure_from: float, images: Images, boxes: Tensor) -> Reading:
    """Align from (N, 4) boxes, and try the other conventions on those whose confidence is below `sure_from`."""
    marks, confidence = align_from(images, eyes_from_boxes(boxes))
    reading = Reading(boxes.clone(), marks, confidence, torch.full((len(boxes),), AS_GIVEN))
    unsure = confidence < sure_from
    if not unsure.any():
        return reading
    row, convention, converted = _other_readings(boxes, unsure, confidence < _FAILED)
    if not len(row):
        return reading

    implied_eyes = eyes_from_boxes(converted)
    other_marks, other_confidence = align_from(select(images, row), implied_eyes)
    other_eyes = other_marks[:, :2]
    clearer = other_confidence.logit(1e-6) - confidence[row].logit(1e-6) > _CLEARER_LOGIT
    fits_its_box = eye_error(offsets_between(other_eyes, implied_eyes)) < _FITS_ITS_BOX
    missed = (confidence[row] < _FAILED) | (eye_error(offsets_between(other_eyes, marks[row, :2])) > _OTHER_EYES)
    better = (other_confidence >= _CLEAR) & clearer & fits_its_box & missed
    for each in (TRANSPOSED, CENTRED, CORNERS):  # the likeliest is last, and wins
        reading.convention[row[better & (convention == each)]] = each

    # Only corners name a part of the given box. A face that another convention finds may be somebody else's.
    taken = better & (convention == CORNERS)
    reading.boxes[row[taken]] = converted[taken]
    reading.marks[row[taken]] = other_marks[taken]
    reading.confidence[row[taken]] = other_confidence[taken]
    return reading


def _other_readings(boxes: Tensor, unsure: Tensor, failed: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The readings that are worth a try: the (M,) row and (M,) convention of each, and its (M, 4) box."""
    start, size = boxes.split(2, 1)
    span = size - start
    face_shaped = (span.amin(1) >= 8) & (span.amax(1) < 2 * span.amin(1))
    much_smaller = (span < 0.75 * size).any(1)  # a box that is only a little too large gives the same eyes
    if failed.float().mean() < _SHARE_TO_STOP:  # the other two conventions can only stop the work
        failed = torch.zeros_like(failed)
    candidates = {
        CORNERS: (torch.cat([start, span], 1), unsure & face_shaped & much_smaller),
        CENTRED: (torch.cat([start - size / 2, size], 1), failed),
        TRANSPOSED: (torch.cat([start.flip(1), size.flip(1)], 1), failed),
    }
    converted = torch.stack([box for box, _ in candidates.values()])
    which, row = torch.stack([worth for _, worth in candidates.values()]).nonzero().unbind(1)
    return row, torch.tensor(list(candidates))[which], converted[which, row]


def refuse_other_conventions(convention: Tensor, origins: Sequence[str], fewest: int = FEWEST_TO_STOP) -> None:
    """Stop where many of the (N,) boxes are in one other convention, since the rest cannot be trusted then.

    Args:
        fewest: The least number of centred or transposed boxes that stops.
    """
    counts = torch.bincount(convention, minlength=len(_ADVICE) + 1).tolist()
    usual = max(_ADVICE, key=lambda each: counts[each])
    least = FEWEST_TO_STOP if usual == CORNERS else fewest
    if counts[usual] >= max(least, _SHARE_TO_STOP * len(convention)):
        refuse(
            [
                f"{origins[i]}: the box misses its face as (x, y, w, h), but holds it as {_ADVICE[usual]}."
                for i in (convention == usual).nonzero()[:, 0].tolist()
            ]
        )
