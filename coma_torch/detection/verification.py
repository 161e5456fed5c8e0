"""The second stage of our detectors: `net` refines each candidate, and rejects those that are no face.

The bookkeeping is in NumPy, which is quicker than torch on the few faces of a frame.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from coma_torch.alignment.net import TINY_BELOW, NetAligner
from coma_torch.detection.base import Sightings, no_sightings
from coma_torch.detection.candidates import Candidates
from coma_torch.detection.proposals import SMALLEST_WIDTH
from coma_torch.detection.suppression import is_repeated_candidate, is_suppressed_face
from coma_torch.geometry.frames import boxes_from_eyes, host_eye_distance
from coma_torch.geometry.warp import Images, select, sizes_and_kinds

# The threshold is set for the smallest face in the 320x240 frame of Ban et al., III.2, where it has this many places.
_REFERENCE_PLACES = 320 * 240 / SMALLEST_WIDTH**2

# These were chosen by trial, on held-out LFW and web faces, and on other scenery than the benchmark's wallpapers.
_PLAUSIBLE_LOGIT = -2.0  # from which a candidate is worth another network's pass; lowered after misses in a clip
_LEAST_EYE_DISTANCE_PX = 4  # a face 8 px wide; `net` is made for 10 px and more
_PLACES_EXPONENT = 0.5  # the odds that a face needs grow with its number of places to this power
_LOWEST_THRESHOLD = 0.9  # for a face that fills its image
_BEYOND_DOUBT_LOGIT = 7.6  # real faces score above this, where the order says nothing about which is the subject

_LOGIT_EPS = 1e-6  # keeps the logit of a confidence of 0 or 1 finite


class _Hypotheses(NamedTuple):
    """Faces that have not been rejected so far.

    Attributes:
        candidate: (M,) the index of each among the candidates.
        image: (M,) the index of its image.
        marks: (M, K, 2) from the last network that saw it.
        logits: (M,) the mean of all networks that saw it, and the scanner's evidence.
    """

    candidate: np.ndarray
    image: np.ndarray
    marks: np.ndarray
    logits: np.ndarray

    def take(self, rows: np.ndarray) -> "_Hypotheses":
        return _Hypotheses(self.candidate[rows], self.image[rows], self.marks[rows], self.logits[rows])


def verify(net: NetAligner, images: Images, candidates: Candidates, evidence: Tensor, threshold: float) -> Sightings:
    """The candidates that are faces.

    Args:
        evidence: (M,) what the scanner adds to each candidate's logit.
        threshold: As in `TwoStageDetector`.
    """
    if not len(candidates.frame):
        return no_sightings(net.mark_count)
    sizes = sizes_and_kinds(images).sizes
    distinct = _distinct_candidates(candidates)
    image = candidates.frame.numpy()[distinct]
    coarse = net.coarse.refine(select(images, image), candidates.eyes[distinct])
    faces = _Hypotheses(distinct, image, coarse.marks.numpy(), _logits(coarse.confidence) + evidence.numpy()[distinct])
    faces = _ranked_survivors(faces, sizes, _PLAUSIBLE_LOGIT)
    if not len(faces.image):
        return no_sightings(net.mark_count)
    faces = faces.take(~is_repeated_candidate(faces.image, faces.marks))

    faces = _finished(net, images, faces, evidence.numpy()[faces.candidate])
    faces = _ranked_survivors(faces, sizes, _least_logits(threshold, faces.marks, sizes[faces.image]))
    confidence = np.where(faces.logits > _BEYOND_DOUBT_LOGIT, 1, 1 / (1 + np.exp(-faces.logits)))
    kept = ~is_suppressed_face(faces.image, faces.marks, confidence)
    faces = faces.take(kept)
    rough_boxes = boxes_from_eyes(candidates.eyes[faces.candidate])
    return Sightings(
        image=torch.from_numpy(faces.image),
        marks=torch.from_numpy(faces.marks),
        confidence=torch.from_numpy(confidence[kept]),
        rough_boxes=rough_boxes,
    )


def _distinct_candidates(candidates: Candidates) -> np.ndarray:
    """The indices of those that no more certain one repeats, as a face does in two octaves."""
    image = candidates.frame.numpy()
    order = np.lexsort([-candidates.certainty.numpy(), image])
    return order[~is_repeated_candidate(image[order], candidates.eyes.numpy()[order])]


def _logits(confidence: Tensor) -> np.ndarray:
    return confidence.logit(_LOGIT_EPS).numpy()


def _ranked_survivors(faces: _Hypotheses, image_sizes: np.ndarray, least_logits: np.ndarray | float) -> _Hypotheses:
    """The faces that are confident, inside their image and not too small, by image and falling confidence."""
    mid_eyes = (faces.marks[:, 0] + faces.marks[:, 1]) / 2
    inside = ((mid_eyes >= 0) & (mid_eyes < image_sizes[faces.image])).all(1)
    large_enough = host_eye_distance(faces.marks) >= _LEAST_EYE_DISTANCE_PX
    survives = (faces.logits >= least_logits) & inside & large_enough
    order = np.lexsort([-faces.logits, faces.image])  # the last key counts most
    return faces.take(order[survives[order]])


def _finished(net: NetAligner, images: Images, faces: _Hypotheses, evidence: np.ndarray) -> _Hypotheses:
    """`net.finish`, with a second opinion on doubtful faces: the fine and the tiny network fall for different things.

    The one that did not place the marks judges them.
    """
    found = net.finish(select(images, faces.image), torch.from_numpy(faces.marks))
    logits = (faces.logits + _logits(found.confidence) + evidence) / 2
    placed_by_tiny = 2 * host_eye_distance(faces.marks) < TINY_BELOW
    doubtful = (logits >= _PLAUSIBLE_LOGIT) & (logits <= _BEYOND_DOUBT_LOGIT)
    for judge, is_judged in ((net.fine, placed_by_tiny), (net.tiny, ~placed_by_tiny)):
        rows = np.flatnonzero(is_judged & doubtful)
        if judge is not None and len(rows):
            opinion = judge.refine(select(images, faces.image[rows]), found.eyes[torch.from_numpy(rows)])
            logits[rows] = (2 * logits[rows] + _logits(opinion.confidence) + evidence[rows]) / 3
    return faces._replace(marks=found.marks.numpy(), logits=logits)


def _least_logits(threshold: float, marks: np.ndarray, image_sizes: np.ndarray) -> np.ndarray:
    """(M,) the logit that each face needs, given the (M, 2) size of its image.

    A face of width w has area / w² places to be a false alarm in. With fewer than the reference, the threshold's
    odds fall by the root of places / reference places.
    """
    places = image_sizes.prod(1) / (2 * host_eye_distance(marks)) ** 2
    share_of_reference = np.minimum(places / _REFERENCE_PLACES, 1)
    odds = threshold / (1 - threshold) * share_of_reference**_PLACES_EXPONENT
    lowest = min(threshold, _LOWEST_THRESHOLD)
    return np.log(np.maximum(odds, lowest / (1 - lowest)))
