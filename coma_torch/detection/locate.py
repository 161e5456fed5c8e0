"""Finding the eyes of listed faces."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor

from coma_torch.alignment.base import Aligner
from coma_torch.alignment.box_conventions import (
    AS_GIVEN,
    CORNERS,
    FEWEST_TO_STOP,
    Reading,
    read_boxes,
    refuse_other_conventions,
)
from coma_torch.alignment.loader import load_aligner
from coma_torch.data.faces import Faces
from coma_torch.detection.detector import Detector
from coma_torch.detection.loader import shipped_detector
from coma_torch.detection.memo import Key, face_keys
from coma_torch.geometry.frames import boxes_from_eyes, eye_distance, eyes_from_boxes
from coma_torch.geometry.warp import Images, select
from coma_torch.runtime.batching import LOCATED_IMAGES
from coma_torch.runtime.devices import download
from coma_torch.runtime.distributed import all_gather, shard
from coma_torch.runtime.progress import progress_bar

_NO_FACE = 0.02  # a box whose confidence is lower holds no face; between this and CONFIDENT it is a doubtful fit
_MOST_NAMED = 50


@dataclass(frozen=True)
class Found:
    """What `find_eyes` found.

    Attributes:
        faces: With eyes and boxes; the eyes are NaN where there is no face.
        confidence: (M,) in 0..1.
        row: (M,) the input row of each face.
        crowded: (M,) whether the face was picked among several that could be the subject.
    """

    faces: Faces
    confidence: Tensor
    row: Tensor
    crowded: Tensor


class _Fits(NamedTuple):
    """Faces in any order, with the fields of `Found` and of `Reading`. A box is NaN unless it was given."""

    row: Tensor
    boxes: Tensor
    eyes: Tensor
    confidence: Tensor
    convention: Tensor
    crowded: Tensor


def by_chunks(
    work: Callable[[list[Tensor], slice], tuple[Tensor, ...]],
    faces: Faces,
    device: torch.device,
    progress: bool = False,
) -> tuple[Tensor, ...]:
    """Join the host tensors that `work(images, rows)` gives for each chunk. The processes share the chunks."""
    chunks = shard(faces.chunks(LOCATED_IMAGES.on(device)))
    parts = []
    with progress_bar("Finding eyes", sum(chunk.stop - chunk.start for chunk in chunks), progress) as shown:
        for chunk, images in faces.stream(chunks):
            parts.append(work(images, chunk))
            shown.update(len(images))
    return tuple(map(torch.cat, zip(*all_gather(parts), strict=True)))


def noting_rows(faces: Faces, chosen: Tensor, what: str) -> Faces:
    """The faces with a note that counts and names the rows of an (N,) mask, if there are any."""
    origins = list(dict.fromkeys(faces.origins[i] for i in chosen.nonzero()[:, 0].tolist()))
    if not origins:
        return faces
    named = "; ".join(origins[:_MOST_NAMED])
    if len(origins) > _MOST_NAMED:
        named += f"; and {len(origins) - _MOST_NAMED} more"
    return faces.noting(f"{len(origins)} {what}\n{named}")


def noting_corners(faces: Faces, chosen: Tensor) -> Faces:
    """The faces with a note that names the boxes that were read as corners."""
    return noting_rows(faces, chosen, "boxes hold a face only as the corners (x1, y1, x2, y2), and were read so.")


def find_eyes(
    faces: Faces,
    aligner: Aligner | str = "net",
    *,
    detector: Detector | None = None,
    every_face: bool = False,
    keep_all: bool = False,
    progress: bool = False,
) -> Found:
    """Align every row from its box, else from its rough eyes, else by detection.

    A few boxes that are corners are read as such, and many boxes in another convention are refused.

    Args:
        every_face: Give a row to each detected face, not only to the most confident of an image.
        keep_all: Take every box as it is, and keep the eyes from one that seems to hold no face.
    """
    chosen_aligner = load_aligner(aligner)
    if not len(faces):
        return Found(faces, torch.empty(0), torch.empty(0, dtype=torch.long), torch.empty(0, dtype=torch.bool))
    if faces.rough_boxes().isnan().any():
        detector = detector or shipped_detector(chosen_aligner.device)
        if chosen_aligner.origin and chosen_aligner.origin == detector.aligner.origin:
            chosen_aligner = detector.aligner  # it need not look twice
    first_rows, position = _distinct(faces)
    distinct = faces[first_rows]
    rough_boxes = distinct.rough_boxes()
    boxed = ~rough_boxes[:, 0].isnan()
    checked = torch.zeros_like(boxed) if keep_all else ~distinct.boxes[:, 0].isnan()

    def fit(images: list[Tensor], chunk: slice) -> _Fits:
        parts = []
        if len(rows := checked[chunk].nonzero()[:, 0]):
            parts.append(_from_checked_boxes(chosen_aligner, select(images, rows), rows, rough_boxes[chunk][rows]))
        if len(rows := (boxed & ~checked)[chunk].nonzero()[:, 0]):
            found = chosen_aligner.align_from(select(images, rows), eyes_from_boxes(rough_boxes[chunk][rows]))
            parts.append(_plain_fits(rows, found.eyes, found.confidence)._replace(boxes=distinct.boxes[chunk][rows]))
        if detector and len(rows := (~boxed[chunk]).nonzero()[:, 0]):
            parts += _by_detection(chosen_aligner, detector, select(images, rows), rows, every_face)
        joined = _Fits(*map(torch.cat, zip(*parts, strict=True)))
        return joined._replace(row=joined.row + chunk.start)

    fits = _Fits(*by_chunks(fit, distinct, chosen_aligner.device, progress))
    if checked.any():
        from_box = checked[fits.row]
        origins = [distinct.origins[i] for i in fits.row[from_box].tolist()]
        refuse_other_conventions(fits.convention[from_box], origins, min(FEWEST_TO_STOP, len(origins)))
    if chosen_aligner.judges_faces and not keep_all:
        fits.eyes[fits.confidence < _NO_FACE] = torch.nan
    fits = _for_each_row(fits, position)
    boxes = torch.where(fits.boxes.isnan(), boxes_from_eyes(fits.eyes), fits.boxes)
    located = noting_corners(replace(faces[fits.row], marks=fits.eyes, boxes=boxes), fits.convention == CORNERS)
    return Found(located, fits.confidence, fits.row, fits.crowded)


def _distinct(faces: Faces) -> tuple[list[int], list[int]]:
    """The first row of each distinct face, and each row's position among those."""
    positions: dict[Key, int] = {}
    first_rows: list[int] = []
    keys = face_keys(faces)
    for row, key in enumerate(keys):
        if key not in positions:
            positions[key] = len(first_rows)
            first_rows.append(row)
    return first_rows, [positions[key] for key in keys]


def _for_each_row(fits: _Fits, position: list[int]) -> _Fits:
    """The fits of distinct faces in order of the rows, repeated for each row that lists them."""
    fits_of: dict[int, list[int]] = {}
    for i, distinct in enumerate(fits.row.tolist()):
        fits_of.setdefault(distinct, []).append(i)
    row, picked = torch.tensor([(row, i) for row, distinct in enumerate(position) for i in fits_of[distinct]]).unbind(1)
    return _Fits(*(column[picked] for column in fits))._replace(row=row)


def _plain_fits(row: Tensor, eyes: Tensor, confidence: Tensor) -> _Fits:
    boxes = torch.full((len(row), 4), torch.nan)
    return _Fits(row, boxes, eyes, confidence, torch.full_like(row, AS_GIVEN), torch.zeros_like(row, dtype=torch.bool))


def _from_checked_boxes(aligner: Aligner, images: Images, rows: Tensor, boxes: Tensor) -> _Fits:
    if aligner.sure_from:
        reading = read_boxes(aligner.align_from, aligner.sure_from, images, boxes)
    else:
        net = shipped_detector(aligner.device).aligner
        by_net = read_boxes(net.align_from, net.sure_from, images, boxes)
        found = aligner.align_from(images, eyes_from_boxes(by_net.boxes))
        reading = Reading(by_net.boxes, found.eyes, found.confidence, by_net.convention)
    return _plain_fits(rows, reading.marks, reading.confidence)._replace(
        boxes=reading.boxes, convention=reading.convention
    )


def _by_detection(aligner: Aligner, detector: Detector, images: Images, rows: Tensor, every_face: bool) -> list[_Fits]:
    """The fits of the detected faces, and a fit with NaN eyes for each image that has none."""
    detected = detector.detect(images)
    image, eyes, confidence = download(detected.image, detected.eyes, detected.confidence)
    size = eye_distance(eyes)
    largest = torch.zeros(len(images)).scatter_reduce(0, image, size, "amax")[image]
    subject = size >= largest / 4  # a far smaller face is a bystander, or a pattern in the background
    crowded = torch.bincount(image[subject | (confidence == 1)], minlength=len(images)) > 1
    if not every_face:
        kept = subject.nonzero()[:, 0]
        kept = kept[image[kept].diff(prepend=image.new_tensor([-1])) != 0]
        image, eyes, confidence = image[kept], eyes[kept], confidence[kept]
    if aligner is not detector.aligner:
        eyes, confidence = aligner.align_from(select(images, image), eyes_from_boxes(boxes_from_eyes(eyes)))
    empty = rows[torch.bincount(image, minlength=len(images)) == 0]
    return [
        _plain_fits(rows[image], eyes, confidence)._replace(crowded=crowded[image]),
        _plain_fits(empty, torch.full((len(empty), 2, 2), torch.nan), torch.zeros(len(empty))),
    ]
