"""The detector's second half: `net` refines each candidate, and rejects those that are no face."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from coma_torch.alignment.base import Alignment
from coma_torch.alignment.net import TINY_BELOW, NetAligner
from coma_torch.detection.cascade import Candidates
from coma_torch.detection.joining import take
from coma_torch.detection.proposals import SMALLEST_WIDTH, tight_crop_eyes
from coma_torch.detection.suppression import is_repeated_candidate, is_suppressed_face
from coma_torch.geometry.frames import eye_distance
from coma_torch.geometry.warp import Images, select, sizes_and_kinds

# The threshold is set for the smallest face in the 320x240 frame of Ban et al., III.2, where it has this many places.
_REFERENCE_PLACES = 320 * 240 / SMALLEST_WIDTH**2

# These were chosen by trial.
_PLAUSIBLE = 0.3  # the confidence from which a candidate is worth another network's pass
_LEAST_EYE_DISTANCE_PX = 4  # a face 8 px wide; `net` is made for 10 px and more
_PLACES_EXPONENT = 0.75  # the odds that a face needs grow with its number of places to this power
_LOWEST_THRESHOLD = 0.7  # for a face that fills its image
_BEYOND_DOUBT = 0.9995  # real faces score above this, where the order says nothing about which is the subject

_LOGIT_EPS = 1e-6  # keeps the logit of a confidence of 0 or 1 finite


class Hypotheses(NamedTuple):
    """Faces that have not been rejected so far.

    Attributes:
        image: (M,) the index of each face's image.
        marks: (M, K, 2) from the last network that saw the face.
        confidence: (M,) from that network.
        rough_eyes: (M, 2, 2) as they were proposed.
    """

    image: Tensor
    marks: Tensor
    confidence: Tensor
    rough_eyes: Tensor

    @property
    def eyes(self) -> Tensor:
        """(M, 2, 2) the first two marks."""
        return self.marks[:, :2]


def verify(net: NetAligner, images: Images, candidates: Candidates, threshold: float) -> Hypotheses:
    """The candidates that are faces, on the host and in the order of `Detections`. See `Detector` for `threshold`."""
    sizes, _ = sizes_and_kinds(images)
    image_sizes = torch.from_numpy(sizes.astype(np.float32))
    # A face that fills its image has no outline for the cascade, so the whole image is always a candidate.
    image = torch.cat([candidates.frame, torch.arange(len(images))])
    rough_eyes = torch.cat([candidates.eyes, tight_crop_eyes(image_sizes)])

    coarse = net.coarse.refine(select(images, image), rough_eyes)
    faces = Hypotheses(image, coarse.marks, coarse.confidence, rough_eyes)
    faces = _ranked_survivors(faces, image_sizes, _PLAUSIBLE)
    faces = take(faces, ~is_repeated_candidate(faces.image, faces.eyes))
    if not len(faces.image):
        return faces

    fine = _finish(net, select(images, faces.image), faces.eyes)
    faces = faces._replace(marks=fine.marks, confidence=fine.confidence)
    least_confidence = _least_confidence(threshold, faces.eyes, image_sizes[faces.image])
    faces = _ranked_survivors(faces, image_sizes, least_confidence)
    faces = take(faces, ~is_suppressed_face(faces.image, faces.eyes, faces.confidence))
    return _most_prominent_first(faces, image_sizes)


def _ranked_survivors(faces: Hypotheses, image_sizes: Tensor, least_confidence: Tensor | float) -> Hypotheses:
    """The faces that are confident, inside their image and not too small, by image and falling confidence."""
    mid_eyes = faces.eyes.mean(1)
    inside = ((mid_eyes >= 0) & (mid_eyes < image_sizes[faces.image])).all(1)
    large_enough = eye_distance(faces.eyes) >= _LEAST_EYE_DISTANCE_PX
    confident = faces.confidence >= least_confidence
    survivors = take(faces, confident & inside & large_enough)
    return take(survivors, _rank(survivors.image, survivors.confidence))


def _finish(net: NetAligner, images: Images, near_eyes: Tensor) -> Alignment:
    """`net.finish`, with a second opinion: the fine and the tiny network are fooled by different things.

    The one that did not place the marks judges them, and the confidence is that of the mean of both logits.
    """
    found = net.finish(images, near_eyes)
    placed_by_tiny = 2 * eye_distance(near_eyes) < TINY_BELOW
    plausible = found.confidence >= _PLAUSIBLE
    for judge, is_judged in ((net.fine, placed_by_tiny), (net.tiny, ~placed_by_tiny)):
        rows = (is_judged & plausible).nonzero()[:, 0]
        if judge is None or not len(rows):
            continue
        opinion = judge.refine(select(images, rows), found.eyes[rows])
        first_logit = found.confidence[rows].logit(_LOGIT_EPS)
        second_logit = opinion.confidence.logit(_LOGIT_EPS)
        found.confidence[rows] = torch.sigmoid((first_logit + second_logit) / 2)
    return found


def _least_confidence(threshold: float, eyes: Tensor, image_sizes: Tensor) -> Tensor:
    """(M,) the confidence that each face needs, given the (M, 2) size of its image.

    A face of width w has area / w² places to be a false alarm in. With fewer than the reference, the threshold's
    odds fall by (places / reference places)^0.75.
    """
    face_width = 2 * eye_distance(eyes)
    places = image_sizes.prod(1) / face_width**2
    share_of_reference = (places / _REFERENCE_PLACES).clamp(max=1)
    odds = threshold / (1 - threshold) * share_of_reference**_PLACES_EXPONENT
    return (odds / (1 + odds)).clamp(min=min(threshold, _LOWEST_THRESHOLD))


def _most_prominent_first(faces: Hypotheses, image_sizes: Tensor) -> Hypotheses:
    """Give a confidence of 1 to the faces that are beyond doubt, and put the larger and more central of them first."""
    confidence = torch.where(faces.confidence > _BEYOND_DOUBT, 1.0, faces.confidence)
    relative_place = faces.eyes.mean(1) / image_sizes[faces.image]
    off_centre = (relative_place - 0.5).norm(dim=1)
    prominence = eye_distance(faces.eyes) * (1 - off_centre)
    order = _rank(faces.image, confidence, prominence)
    return take(faces._replace(confidence=confidence), order)


def _rank(image: Tensor, *merits: Tensor) -> Tensor:
    """(M,) the order by image, and within an image by falling merit. Later merits break the ties of earlier ones."""
    keys = [-merit.numpy() for merit in reversed(merits)]
    keys.append(image.numpy())  # lexsort sorts by its last key first
    return torch.from_numpy(np.lexsort(keys))
