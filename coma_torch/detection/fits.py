"""The three ways to fit marks to a batch of images: from rough eyes, from boxes that are checked, and by detection."""

from typing import NamedTuple

import torch
from torch import Tensor

from coma_torch.alignment.base import Aligner, Alignment
from coma_torch.alignment.box_conventions import AS_GIVEN, read_boxes
from coma_torch.detection.base import Detections, Detector
from coma_torch.detection.joining import concatenate, take
from coma_torch.detection.loader import shipped_detector
from coma_torch.detection.subjects import choose_subjects, is_crowded
from coma_torch.geometry.frames import eyes_from_boxes, roll_deg
from coma_torch.geometry.warp import Images, select
from coma_torch.runtime.devices import download

_MOST_BOX_ROLL_DEG = 20  # that every aligner takes from a level box


class Fits(NamedTuple):
    """Aligned faces in any order, on the host.

    Attributes:
        image: (M,) the index of each face's image.
        marks: (M, K, 2); NaN for an image with no face.
        confidence: (M,) in 0..1.
        boxes: (M, 4) the given box as (x, y, w, h); NaN if none was given.
        convention: (M,) in which the given box holds its face, as in `Reading`.
        crowded: (M,) whether the image has several faces that could be its subject.
    """

    image: Tensor
    marks: Tensor
    confidence: Tensor
    boxes: Tensor
    convention: Tensor
    crowded: Tensor


def starts(boxes: Tensor, eyes: Tensor) -> Tensor:
    """(N, 2, 2) the eyes that (N, 4) boxes imply, or the rough eyes themselves where they show a strong roll."""
    is_rolled = roll_deg(eyes).abs() > _MOST_BOX_ROLL_DEG
    return torch.where(is_rolled[:, None, None], eyes, eyes_from_boxes(boxes))


def fit_from_eyes(aligner: Aligner, images: Images, rough_eyes: Tensor) -> Fits:
    """One fit per image, from (N, 2, 2) eyes. The fits record no boxes."""
    return _as_fits(torch.arange(len(images)), aligner.align_from(images, rough_eyes))


def fit_from_checked_boxes(aligner: Aligner, images: Images, boxes: Tensor) -> Fits:
    """One fit per image, from (N, 4) boxes that may be in another convention."""
    if aligner.sure_from:
        reading = read_boxes(aligner.align_from, aligner.sure_from, images, boxes)
        found = Alignment(reading.marks, reading.confidence)
        fits = _as_fits(torch.arange(len(images)), found)
    else:  # this aligner's confidence cannot show that a box was misread, so `net` reads the boxes for it
        net = shipped_detector(aligner.device).aligner
        reading = read_boxes(net.align_from, net.sure_from, images, boxes)
        fits = fit_from_eyes(aligner, images, eyes_from_boxes(reading.boxes))
    return fits._replace(boxes=reading.boxes, convention=reading.convention)


def fit_by_detection(aligner: Aligner, detector: Detector, images: Images, every_face: bool) -> Fits:
    """A fit for each image's subject, or for every face; and one with NaN marks for each image that has no face."""
    # Only five marks can say in a list that a face is turned, and the detector's own aligner is known to give them.
    detections = Detections(*download(*detector.detect(images, turns=aligner is detector.aligner)))
    crowded = is_crowded(detections, len(images))
    if not every_face:
        detections = take(detections, choose_subjects(detections, len(images)))

    if aligner is detector.aligner:
        found = Alignment(detections.marks, detections.confidence)
    else:
        found = aligner.align_from(select(images, detections.image), starts(detections.boxes, detections.eyes))
    fits = _as_fits(detections.image, found)._replace(crowded=crowded[detections.image])

    faces_per_image = torch.bincount(detections.image, minlength=len(images))
    faceless = (faces_per_image == 0).nonzero()[:, 0]
    return concatenate([fits, _no_faces(faceless)])


def _as_fits(image: Tensor, found: Alignment) -> Fits:
    count = len(image)
    return Fits(
        image=image,
        marks=found.marks,
        confidence=found.confidence,
        boxes=torch.full((count, 4), torch.nan),
        convention=torch.full((count,), AS_GIVEN),
        crowded=torch.zeros(count, dtype=torch.bool),
    )


def _no_faces(image: Tensor) -> Fits:
    no_eyes = torch.full((len(image), 2, 2), torch.nan)
    return _as_fits(image, Alignment(no_eyes, torch.zeros(len(image))))
