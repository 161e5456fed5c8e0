"""A closer look at the rows that a glance did not clear: is a face at the marks, and where is the nearest clear one?"""

from typing import NamedTuple

import torch
from torch import Tensor

from coma_torch.alignment.base import CONFIDENT
from coma_torch.alignment.net import NetAligner
from coma_torch.data.faces import Faces
from coma_torch.detection.detector import TwoStageDetector
from coma_torch.detection.given_marks.distances import OFF, SAME_FACE, is_rescaled, mark_error
from coma_torch.detection.joining import concatenate
from coma_torch.detection.loader import shipped_detector
from coma_torch.detection.memo import once_per_face
from coma_torch.detection.streaming import map_chunks
from coma_torch.geometry.warp import Images, select
from coma_torch.runtime.devices import download, full_precision

BEYOND_DOUBT = 0.999
"""A confidence. The fits of some profiles that are half an eye distance off reach 0.996."""

_CLEAR = 0.95  # the confidence from which a face is evidence against the marks, chosen by trial

# A mask lowers the confidence, but the fine regressor still finds the very eyes. These pass 70% of the masked
# faces that are not seen otherwise, and 2% of scenery.
_COVERED_CONFIDENCE = 0.1
_COVERED_ERROR = 0.1


class Search(NamedTuple):
    """What the search found for each row.

    Attributes:
        seen: (N,) whether a face is at the given marks.
        marks: (N, K, 2) of the clear face that is nearest to them; NaN if there is none.
        confidence: (N,) of that face, or 0.
    """

    seen: Tensor
    marks: Tensor
    confidence: Tensor


class _Sightings(NamedTuple):
    """Any number of possible faces for each row: the (M,) row of each, its (M, K, 2) marks and (M,) confidence."""

    row: Tensor
    marks: Tensor
    confidence: Tensor


def search_near_marks(faces: Faces, device: torch.device) -> Search:
    """A search of faces that all have marks. Each face of a set is searched once."""
    return once_per_face("search", _search_faces, faces, device)


@torch.no_grad()
def _search_faces(faces: Faces, device: torch.device) -> Search:
    detector = shipped_detector(device)

    def search_chunk(images: list[Tensor], chunk: slice) -> Search:
        return _search_images(detector, images, faces.eyes[chunk])

    with full_precision(device):
        return map_chunks(search_chunk, faces, device)


def _search_images(detector: TwoStageDetector, images: Images, given_eyes: Tensor) -> Search:
    """Align from the marks, and detect in the images where that leaves a doubt."""
    aligned = detector.aligner.align_from(images, given_eyes)
    error = mark_error(aligned.eyes, given_eyes)
    at_marks = error < OFF
    confident_at_marks = at_marks & (aligned.confidence >= CONFIDENT)
    seen = confident_at_marks | _is_covered_face(detector.aligner, images, given_eyes)

    clear_at_marks = at_marks & (aligned.confidence >= _CLEAR)
    certain_nearby = (error < SAME_FACE) & (aligned.confidence >= BEYOND_DOUBT)
    unsettled = (~clear_at_marks & ~certain_nearby).nonzero()[:, 0]
    sightings = _Sightings(torch.arange(len(images)), aligned.marks, aligned.confidence)
    if len(unsettled):
        sightings = concatenate([sightings, _detect(detector, images, unsettled)])
    marks, confidence = _nearest_clear_faces(sightings, given_eyes)
    return Search(seen, marks, confidence)


def _is_covered_face(net: NetAligner, images: Images, given_eyes: Tensor) -> Tensor:
    fine = net.fine.refine(images, given_eyes)
    same_eyes = mark_error(fine.eyes, given_eyes) < _COVERED_ERROR
    return same_eyes & (fine.confidence >= _COVERED_CONFIDENCE)


def _detect(detector: TwoStageDetector, images: Images, rows: Tensor) -> _Sightings:
    detections = detector.detect(select(images, rows), turns=False)
    image, marks, confidence = download(detections.image, detections.marks, detections.confidence)
    return _Sightings(rows[image], marks, confidence)


def _nearest_clear_faces(sightings: _Sightings, given_eyes: Tensor) -> tuple[Tensor, Tensor]:
    """The `marks` and `confidence` of `Search`. A face that the marks fit at another image size counts as near."""
    found_eyes = sightings.marks[:, :2]
    sought_eyes = given_eyes[sightings.row]
    error = mark_error(found_eyes, sought_eyes)
    distance = torch.where(is_rescaled(found_eyes, sought_eyes), error.clamp(max=SAME_FACE), error)

    mark_count = sightings.marks.shape[1]
    marks = torch.full((len(given_eyes), mark_count, 2), torch.nan)
    confidence = torch.zeros(len(given_eyes))
    furthest_first = distance.argsort(descending=True, stable=True)
    for index in furthest_first.tolist():  # so that a nearer face overwrites a further one
        if sightings.confidence[index] >= _CLEAR:
            row = sightings.row[index]
            marks[row] = sightings.marks[index]
            confidence[row] = sightings.confidence[index]
    return marks, confidence
