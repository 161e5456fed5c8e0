"""`find_eyes`: the marks of every row of a list."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from coma_torch.alignment.base import NO_FACE, Aligner
from coma_torch.alignment.box_conventions import CORNERS, FEWEST_TO_STOP, refuse_other_conventions
from coma_torch.alignment.loader import load_aligner
from coma_torch.data.faces import Faces
from coma_torch.detection.base import Detector
from coma_torch.detection.fits import Fits, fit_by_detection, fit_from_checked_boxes, fit_from_eyes, starts
from coma_torch.detection.joining import concatenate, take
from coma_torch.detection.loader import DetectorLike, load_detector, shipped_detector
from coma_torch.detection.memo import FaceKey, face_keys
from coma_torch.detection.notes import noting_rows
from coma_torch.detection.streaming import map_chunks
from coma_torch.geometry.frames import UPRIGHT_DEG, boxes_from_eyes, roll_deg
from coma_torch.geometry.warp import Images, select
from coma_torch.runtime.files import PathLike


@dataclass(frozen=True)
class Found:
    """What `find_eyes` found, in the order of the input rows. The tensors are on the CPU.

    Attributes:
        faces: One row per input row, or with `every_face` one per face. Its marks are the aligner's: the eyes, then
            the nose and mouth corners if it gives them. They are NaN where there is no face. Its boxes are the given
            ones as (x, y, w, h), else those that the eyes imply.
        confidence: (M,) in 0..1. Below 0.5 it flags a bad fit, or no face.
        row: (M,) the input row of each face.
        crowded: (M,) whether the face was picked among several that could be the subject.
    """

    faces: Faces
    confidence: Tensor
    row: Tensor
    crowded: Tensor


def find_eyes(
    faces: Faces,
    aligner: Aligner | PathLike | Callable[..., Any] = "net",
    *,
    detector: DetectorLike | None = None,
    every_face: bool = False,
    keep_all: bool = False,
    progress: bool = False,
    device: torch.device | str | None = None,
) -> Found:
    """Align every row from its box, else from its rough eyes, else by detection, as `coma align` does.

    Args:
        faces: The rows to align. Rows with the same image, eyes and box are aligned once.
        aligner: An aligner, or anything else that `load_aligner` takes.
        detector: For the rows with no box and no eyes: anything that `load_detector` takes.
        every_face: Give a row to each detected face, not only to the subject of each image.
        keep_all: Take every box as it is, and keep the marks from one that seems to hold no face.
        progress: Show a progress bar.
        device: Where the aligner and the detector run; those that you pass are moved there. By default they stay
            where they are, and an aligner that is given by name runs on the CPU.

    Returns:
        The faces with their marks and boxes, and the confidence and input row of each.

    Raises:
        InputError: An image cannot be read, or many boxes are in another convention than (x, y, w, h). A few boxes
            that are corners are read as such, and named in a note.

    Example:
        >>> import coma_torch as coma
        >>> photos = coma.Faces.from_images(coma.load_orl()[:3].images())
        >>> found = coma.find_eyes(photos)
        >>> found.faces.eyes.shape
        torch.Size([3, 2, 2])
        >>> (found.confidence > 0.5).tolist()
        [True, True, True]
    """
    aligner = load_aligner(aligner, device)
    if not len(faces):
        return _nothing_found(faces)
    opened = None
    if faces.rough_boxes().isnan().any():
        opened = shipped_detector(aligner.device) if detector is None else load_detector(detector, device)
        if aligner.origin and opened.aligner and aligner.origin == opened.aligner.origin:
            aligner = opened.aligner  # the same weights, so its detections need no second fit

    first_rows, face_of_row = _distinct_faces(faces)
    locator = _Locator(faces[first_rows], aligner, opened, every_face, keep_all)
    fits = _repeat_for_rows(locator.fit(progress), face_of_row)

    implied_boxes = boxes_from_eyes(fits.marks[:, :2])
    boxes = torch.where(fits.boxes.isnan(), implied_boxes, fits.boxes)
    located = replace(faces[fits.image], marks=fits.marks, boxes=boxes)
    located = noting_corners(located, fits.convention == CORNERS)
    return Found(located, fits.confidence, row=fits.image, crowded=fits.crowded)


def noting_corners(faces: Faces, chosen: Tensor) -> Faces:
    """The faces with a note that names the boxes that were read as corners."""
    return noting_rows(faces, chosen, "boxes hold a face only as the corners (x1, y1, x2, y2), and were read so.")


class _Locator:
    """Sends each row of a list down one of the three ways to a fit. The arguments are those of `find_eyes`."""

    def __init__(
        self, faces: Faces, aligner: Aligner, detector: Detector | None, every_face: bool, keep_all: bool
    ) -> None:
        self.faces = faces
        self.aligner = aligner
        self.detector = detector
        self.every_face = every_face
        self.keep_all = keep_all
        self.rough_boxes = faces.rough_boxes()

        is_turned = roll_deg(faces.eyes).abs() > UPRIGHT_DEG  # so that its box cannot be checked
        has_box = ~faces.boxes[:, 0].isnan() & ~is_turned
        self.to_check = torch.zeros_like(has_box) if keep_all else has_box
        self.to_detect = self.rough_boxes[:, 0].isnan()
        self.to_trust = ~self.to_check & ~self.to_detect

    def fit(self, progress: bool) -> Fits:
        """One fit or more for each row, whose number is the fit's `image`."""
        fits = map_chunks(self._fit_chunk, self.faces, self.aligner.device, progress)
        self._refuse_misread_boxes(fits)
        if self.aligner.judges_faces and not self.keep_all:
            fits.marks[fits.confidence < NO_FACE] = torch.nan
        return fits

    def _fit_chunk(self, images: list[Tensor], chunk: slice) -> Fits:
        ways = (
            (self.to_check, self._from_checked_boxes),
            (self.to_trust, self._from_trusted_boxes),
            (self.to_detect, self._by_detection),
        )
        parts = []
        for chosen, fit_rows in ways:
            in_chunk = chosen[chunk].nonzero()[:, 0]
            if len(in_chunk):
                rows = chunk.start + in_chunk
                fits = fit_rows(select(images, in_chunk), rows)
                parts.append(fits._replace(image=rows[fits.image]))
        return concatenate(parts)

    def _from_checked_boxes(self, images: Images, rows: Tensor) -> Fits:
        return fit_from_checked_boxes(self.aligner, images, self.rough_boxes[rows])

    def _from_trusted_boxes(self, images: Images, rows: Tensor) -> Fits:
        fits = fit_from_eyes(self.aligner, images, starts(self.rough_boxes[rows], self.faces.eyes[rows]))
        return fits._replace(boxes=self.faces.boxes[rows])

    def _by_detection(self, images: Images, rows: Tensor) -> Fits:
        assert self.detector is not None
        return fit_by_detection(self.aligner, self.detector, images, self.every_face)

    def _refuse_misread_boxes(self, fits: Fits) -> None:
        checked = take(fits, self.to_check[fits.image])
        origins = [self.faces.origins[row] for row in checked.image.tolist()]
        if origins:
            refuse_other_conventions(checked.convention, origins, min(FEWEST_TO_STOP, len(origins)))


def _nothing_found(faces: Faces) -> Found:
    row = torch.empty(0, dtype=torch.long)
    crowded = torch.empty(0, dtype=torch.bool)
    return Found(faces, confidence=torch.empty(0), row=row, crowded=crowded)


def _distinct_faces(faces: Faces) -> tuple[list[int], list[int]]:
    """The first row of each distinct face, and for each row the number of its face."""
    number_of_face: dict[FaceKey, int] = {}
    first_rows: list[int] = []
    face_of_row = []
    for row, key in enumerate(face_keys(faces)):
        if key not in number_of_face:
            number_of_face[key] = len(first_rows)
            first_rows.append(row)
        face_of_row.append(number_of_face[key])
    return first_rows, face_of_row


def _repeat_for_rows(fits: Fits, face_of_row: list[int]) -> Fits:
    """The fits of distinct faces, repeated for each row that lists them. They are in order of `image`, now the row."""
    fits_of_face = defaultdict(list)
    for index, face in enumerate(fits.image.tolist()):
        fits_of_face[face].append(index)
    rows = []
    indices = []
    for row, face in enumerate(face_of_row):
        for index in fits_of_face[face]:
            rows.append(row)
            indices.append(index)
    repeated = take(fits, torch.tensor(indices))
    return repeated._replace(image=torch.tensor(rows))
