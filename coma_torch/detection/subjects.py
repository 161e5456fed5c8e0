"""Which of the faces detected in an image is its subject."""

import torch
from torch import Tensor

from coma_torch.detection.base import Detections
from coma_torch.geometry.frames import eye_distance

# Of the width of the image's largest face, and a round number. A face that is smaller still is a bystander, or a
# pattern in the background.
_LEAST_RELATIVE_WIDTH = 1 / 4


def choose_subjects(detections: Detections, image_count: int) -> Tensor:
    """(S,) the index of one detection for each image that has any: its first that is not far smaller than another."""
    candidates = _is_large_enough(detections, image_count).nonzero()[:, 0]
    image = detections.image[candidates]
    is_first = torch.ones_like(image, dtype=torch.bool)
    is_first[1:] = image[1:] != image[:-1]
    return candidates[is_first]


def is_crowded(detections: Detections, image_count: int) -> Tensor:
    """(image_count,) whether an image has several faces that could be its subject.

    A face that is beyond doubt counts however small it is.
    """
    could_be_subject = _is_large_enough(detections, image_count) | (detections.confidence == 1)
    return torch.bincount(detections.image[could_be_subject], minlength=image_count) > 1


def _is_large_enough(detections: Detections, image_count: int) -> Tensor:
    size = eye_distance(detections.eyes)
    largest = size.new_zeros(image_count).scatter_reduce(0, detections.image, size, "amax")
    return size >= _LEAST_RELATIVE_WIDTH * largest[detections.image]
