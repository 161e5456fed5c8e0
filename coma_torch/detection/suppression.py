"""Non-maximum suppression of faces, by the places and sizes of their eyes.

It is not `torchvision.ops.nms`, since one overlap of boxes cannot tell a part of a face, such as a mouth that looks
like a small face, from a neighbour. A face that is suppressed still suppresses others, as in Fast NMS.

The faces come in order of image, and within an image by falling confidence.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from coma_torch.geometry.frames import host_eye_distance


class _Limits(NamedTuple):
    """Two faces are the same if they differ by less than this in both of the measures of `_Pairs`."""

    distance: float
    log_ratio: float


# All of these were chosen by trial. A log ratio of 0.7 is a factor of two.
_SAME_CANDIDATE = _Limits(distance=0.35, log_ratio=0.35)
_SAME_FACE = _Limits(distance=0.8, log_ratio=0.7)
_PART_DISTANCE = 1.3  # a face that is too small to be the same as one this near is a part of it,
_PART_CONFIDENCE_LEAD = 0.05  # unless it is more confident by this much

_BLOCK = 128  # faces compared with their rivals at once, which bounds the memory. A round number


class _Pairs(NamedTuple):
    """A block of B faces, each against the R faces of the same images.

    Attributes:
        face: (B, 1) indices.
        rival: (R,) indices.
        same_image: (B, R).
        distance: (B, R) between the two mid-eyes, over the larger eye distance.
        log_ratio: (B, R) of the rival's size to the face's.
    """

    face: np.ndarray
    rival: np.ndarray
    same_image: np.ndarray
    distance: np.ndarray
    log_ratio: np.ndarray

    def repeats_earlier(self, limits: _Limits) -> np.ndarray:
        """(B, R) whether the rival is the same face, and comes first."""
        alike = (self.distance < limits.distance) & (abs(self.log_ratio) < limits.log_ratio)
        return alike & self.same_image & (self.rival < self.face)

    def lies_within_rival(self) -> np.ndarray:
        """(B, R) whether the face may be a part of the rival."""
        return self.same_image & (self.distance < _PART_DISTANCE) & (self.log_ratio >= _SAME_FACE.log_ratio)


def is_repeated_candidate(image: np.ndarray, marks: np.ndarray) -> np.ndarray:
    """(M,) whether a candidate is so near to an earlier one that both would lead to the same fit."""
    repeated = np.zeros(len(image), bool)
    for pairs in _pairs(image, marks):
        repeated[pairs.face] = pairs.repeats_earlier(_SAME_CANDIDATE).any(1, keepdims=True)
    return repeated


def is_suppressed_face(image: np.ndarray, marks: np.ndarray, confidence: np.ndarray) -> np.ndarray:
    """(M,) whether a face repeats an earlier one, or is a part of a larger one."""
    suppressed = np.zeros(len(image), bool)
    for pairs in _pairs(image, marks):
        rival_wins = confidence[pairs.rival] > confidence[pairs.face] - _PART_CONFIDENCE_LEAD
        is_part = pairs.lies_within_rival() & rival_wins
        beaten = pairs.repeats_earlier(_SAME_FACE) | is_part
        suppressed[pairs.face] = beaten.any(1, keepdims=True)
    return suppressed


def is_known_face(eyes: np.ndarray, known_eyes: np.ndarray) -> np.ndarray:
    """(M,) whether a face repeats one of the known faces of its image, or is a part of one."""
    both = np.concatenate([known_eyes, eyes])
    known = np.zeros(len(both), bool)
    for pairs in _pairs(np.zeros(len(both), int), both):
        beaten = pairs.repeats_earlier(_SAME_FACE) | pairs.lies_within_rival()
        known[pairs.face] = beaten[:, : len(known_eyes)].any(1, keepdims=True)
    return known[len(known_eyes) :]


def _pairs(image: np.ndarray, marks: np.ndarray) -> Iterator[_Pairs]:
    mid_eyes = (marks[:, 0] + marks[:, 1]) / 2
    size = host_eye_distance(marks)
    indices = np.arange(len(image))
    for start in range(0, len(image), _BLOCK):
        face = indices[start : start + _BLOCK, None]
        own_image = image[face]
        rival = indices[(image >= own_image[0]) & (image <= own_image[-1])]
        gap = mid_eyes[face] - mid_eyes[rival]
        distance = np.hypot(gap[..., 0], gap[..., 1]) / np.maximum(size[face], size[rival])
        log_ratio = np.log(size[rival] / size[face])
        yield _Pairs(face, rival, image[rival] == own_image, distance, log_ratio)
