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

_FAILED = 0.5  # the confidence below which `align` flags a fit
_CLEAR = 0.9  # the confidence that 99% of right boxes get from `net`

# The rest are round numbers, chosen by trial.
_CLEARER_LOGIT = 3.0  # twenty times the odds
_LOGIT_EPS = 1e-6  # keeps the odds of a confidence of 0 or 1 finite
_FITS_ITS_BOX = 0.5  # the most eye error between a face and the eyes that its box implies
_OTHER_EYES = 0.15  # the eye error from which two fits differ
_LEAST_SIDE = 8  # pixels, of a box that could hold a face
_MOST_ASPECT = 2  # of such a box's longer side to its shorter
_MUCH_SMALLER = 0.75  # a box that is only a little too large gives the same eyes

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


class _Candidates(NamedTuple):
    """Other readings of some boxes: the (M,) row and (M,) convention of each, and its (M, 4) box as (x, y, w, h)."""

    row: Tensor
    convention: Tensor
    boxes: Tensor


def read_boxes(align_from: AlignFrom, sure_from: float, images: Images, boxes: Tensor) -> Reading:
    """Align from (N, 4) boxes, and try the other conventions on those whose confidence is below `sure_from`."""
    marks, confidence = align_from(images, eyes_from_boxes(boxes))
    reading = Reading(boxes.clone(), marks, confidence, torch.full((len(boxes),), AS_GIVEN))
    unsure = confidence < sure_from
    if not unsure.any():
        return reading
    candidates = _candidates(boxes, unsure, failed=confidence < _FAILED)
    row = candidates.row
    if not len(row):
        return reading

    other_marks, other_confidence = align_from(select(images, row), eyes_from_boxes(candidates.boxes))
    other = Reading(candidates.boxes, other_marks, other_confidence, candidates.convention)
    better = _is_better(other, marks[row], confidence[row])
    for convention in (TRANSPOSED, CENTRED, CORNERS):  # the likeliest is last, and wins
        holds_face = better & (other.convention == convention)
        reading.convention[row[holds_face]] = convention

    # Only corners name a part of the given box. A face that another convention finds may be somebody else's.
    taken = better & (other.convention == CORNERS)
    reading.boxes[row[taken]] = other.boxes[taken]
    reading.marks[row[taken]] = other.marks[taken]
    reading.confidence[row[taken]] = other.confidence[taken]
    return reading


def _is_better(other: Reading, given_marks: Tensor, given_confidence: Tensor) -> Tensor:
    """(M,) whether another reading holds a clear face, which the fit from the box as given missed."""
    is_clear = other.confidence >= _CLEAR
    gain = other.confidence.logit(_LOGIT_EPS) - given_confidence.logit(_LOGIT_EPS)
    is_clearer = gain > _CLEARER_LOGIT

    eyes = other.marks[:, :2]
    error_of_box = eye_error(offsets_between(eyes, eyes_from_boxes(other.boxes)))
    error_of_given = eye_error(offsets_between(eyes, given_marks[:, :2]))
    fits_its_box = error_of_box < _FITS_ITS_BOX
    was_missed = (given_confidence < _FAILED) | (error_of_given > _OTHER_EYES)
    return is_clear & is_clearer & fits_its_box & was_missed


def _candidates(boxes: Tensor, unsure: Tensor, failed: Tensor) -> _Candidates:
    """The readings that are worth a try, given which of the (N,) boxes gave unsure fits and which failed."""
    if failed.float().mean() < _SHARE_TO_STOP:  # centred and transposed boxes can only stop the work
        failed = torch.zeros_like(failed)
    worth_trying = {CORNERS: unsure & _could_be_corners(boxes), CENTRED: failed, TRANSPOSED: failed}
    which, row = torch.stack(list(worth_trying.values())).nonzero().unbind(1)
    conventions = torch.tensor(list(worth_trying))
    converted = torch.stack([_as_xywh(boxes, convention) for convention in worth_trying])
    return _Candidates(row, conventions[which], converted[which, row])


def _as_xywh(boxes: Tensor, convention: int) -> Tensor:
    """(N, 4) boxes in another convention, converted to ours."""
    first, second = boxes.split(2, 1)
    if convention == CORNERS:
        return torch.cat([first, second - first], 1)
    if convention == CENTRED:
        return torch.cat([first - second / 2, second], 1)
    return torch.cat([first.flip(1), second.flip(1)], 1)


def _could_be_corners(boxes: Tensor) -> Tensor:
    """(N,) whether a box, read as corners, has a face's shape and would give other eyes."""
    size = _as_xywh(boxes, CORNERS)[:, 2:]
    shorter, longer = size.aminmax(dim=1)
    face_shaped = (shorter >= _LEAST_SIDE) & (longer < _MOST_ASPECT * shorter)
    much_smaller = (size < _MUCH_SMALLER * boxes[:, 2:]).any(1)
    return face_shaped & much_smaller


def refuse_other_conventions(convention: Tensor, origins: Sequence[str], fewest: int = FEWEST_TO_STOP) -> None:
    """Stop where many of the (N,) boxes are in one other convention, since the rest cannot be trusted then.

    Args:
        convention: (N,) as in `Reading`.
        origins: Where each box came from, for the message.
        fewest: The least number of centred or transposed boxes that stops.
    """
    counts = torch.bincount(convention, minlength=len(_ADVICE) + 1).tolist()
    commonest = max(_ADVICE, key=lambda other: counts[other])
    if commonest == CORNERS:
        fewest = FEWEST_TO_STOP
    if counts[commonest] < max(fewest, _SHARE_TO_STOP * len(convention)):
        return
    rows = (convention == commonest).nonzero()[:, 0].tolist()
    cause = f"the box misses its face as (x, y, w, h), but holds it as {_ADVICE[commonest]}."
    refuse([f"{origins[row]}: {cause}" for row in rows])
