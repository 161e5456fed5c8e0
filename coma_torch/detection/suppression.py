"""Non-maximum suppression of faces, by the places and sizes of their eyes.

It is not `torchvision.ops.nms`, since one overlap of boxes cannot tell a part of a face, such as a mouth that looks
like a small face, from a neighbour. A face that is suppressed still suppresses others, as in Fast NMS.

The faces come in order of image, and within an image by falling confidence.
"""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from coma_torch.geometry.frames import eye_distance


class _Limits(NamedTuple):
    """Two faces are the same if they differ by less than this in both of the measures of `_Pairs`."""

    distance: float
    log_ratio: float


# All of these were chosen by trial. A log ratio of 0.7 is a factor of two.
_SAME_CANDIDATE = _Limits(distance=0.25, log_ratio=0.25)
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

    face: Tensor
    rival: Tensor
    same_image: Tensor
    distance: Tensor
    log_ratio: Tensor

    def repeats_earlier(self, limits: _Limits) -> Tensor:
        """(B, R) whether the rival is the same face, and comes first."""
        alike = (self.distance < limits.distance) & (self.log_ratio.abs() < limits.log_ratio)
        return alike & self.same_image & (self.rival < self.face)


def is_repeated_candidate(image: Tensor, eyes: Tensor) -> Tensor:
    """(M,) whether a candidate is so near to an earlier one that both would lead to the same fit."""
    repeated = torch.zeros(len(image), dtype=torch.bool)
    for pairs in _pairs(image, eyes):
        repeated[pairs.face] = pairs.repeats_earlier(_SAME_CANDIDATE).any(1, keepdim=True)
    return repeated


def is_suppressed_face(image: Tensor, eyes: Tensor, confidence: Tensor) -> Tensor:
    """(M,) whether a face repeats an earlier one, or is a part of a larger one."""
    suppressed = torch.zeros(len(image), dtype=torch.bool)
    for pairs in _pairs(image, eyes):
        within_rival = (pairs.distance < _PART_DISTANCE) & (pairs.log_ratio >= _SAME_FACE.log_ratio)
        rival_wins = confidence[pairs.rival] > confidence[pairs.face] - _PART_CONFIDENCE_LEAD
        is_part = pairs.same_image & within_rival & rival_wins
        beaten = pairs.repeats_earlier(_SAME_FACE) | is_part
        suppressed[pairs.face] = beaten.any(1, keepdim=True)
    return suppressed


def _pairs(image: Tensor, eyes: Tensor) -> Iterator[_Pairs]:
    mid_eyes = eyes.mean(1)
    size = eye_distance(eyes)
    indices = torch.arange(len(image))
    for start in range(0, len(image), _BLOCK):
        face = indices[start : start + _BLOCK, None]
        own_image = image[face]
        rival = indices[(image >= own_image[0]) & (image <= own_image[-1])]
        distance_px = (mid_eyes[face] - mid_eyes[rival]).norm(dim=-1)
        distance = distance_px / size[face].maximum(size[rival])
        log_ratio = (size[rival] / size[face]).log()
        yield _Pairs(face, rival, image[rival] == own_image, distance, log_ratio)
