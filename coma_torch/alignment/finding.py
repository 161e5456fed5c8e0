"""Finding the eyes of listed faces."""

from dataclasses import dataclass, replace
from functools import cache

import torch
from torch import Tensor

from coma_torch.alignment.base import Aligner
from coma_torch.alignment.catalogue import load_aligner, load_detector
from coma_torch.alignment.detector import Detector
from coma_torch.alignment.net import NetAligner
from coma_torch.data.faces import Faces
from coma_torch.devices import download
from coma_torch.distributed import gather, share
from coma_torch.geometry.frames import boxes_from_eyes, eye_distance, eyes_from_boxes
from coma_torch.geometry.warp import select
from coma_torch.progress import bar

_NO_FACE = 0.02  # a box whose confidence is lower holds no face; between this and CONFIDENT it is a doubtful fit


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


@cache
def shipped_detector(device: torch.device) -> Detector:
    """One shared copy per device. `load_detector` gives a copy that may be changed."""
    return load_detector(device=device)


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

    Args:
        every_face: Give a row to each detected face, not only to the most confident of an image.
        keep_all: Keep the eyes from a box that seems to hold no face.
    """
    aligner, boxes = load_aligner(aligner), faces.rough_boxes()
    if boxes.isnan().any():
        detector = detector or shipped_detector(aligner.device)
        aligner = detector.aligner if _same_net(aligner, detector.aligner) else aligner  # it need not look twice
    chunks, parts = share(faces.chunks(256 if aligner.device.type == "cpu" else 4096)), []
    with bar("Finding eyes", sum(c.stop - c.start for c in chunks), progress) as shown:
        for chunk, images in faces.stream(chunks):
            row, *rest = _find(images, boxes[chunk], aligner, detector, every_face)
            parts.append((row + chunk.start, *rest))
            shown.update(len(images))
    if not len(faces):
        return Found(faces, torch.empty(0), torch.empty(0, dtype=torch.long), torch.empty(0, dtype=torch.bool))
    row, eyes, confidence, crowded = map(torch.cat, zip(*gather(parts), strict=True))
    if aligner.judges_faces and not keep_all:
        eyes[confidence < _NO_FACE] = torch.nan
    chosen = faces[row]
    chosen = replace(chosen, marks=eyes, boxes=torch.where(chosen.boxes.isnan(), boxes_from_eyes(eyes), chosen.boxes))
    return Found(chosen, confidence, row, crowded)


def _find(
    images: list[Tensor], boxes: Tensor, aligner: Aligner, detector: Detector | None, every_face: bool
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    row = (~boxes[:, 0].isnan()).nonzero()[:, 0]
    eyes, confidence = aligner.align_from(select(images, row), eyes_from_boxes(boxes[row]))
    crowded, unboxed = torch.zeros(len(images), dtype=torch.bool), boxes[:, 0].isnan().nonzero()[:, 0]
    if len(unboxed) and detector:
        image, _, seen, sure, _ = download(*detector.detect(select(images, unboxed)))
        image, size = unboxed[image], eye_distance(seen)
        largest = torch.zeros(len(images)).scatter_reduce(0, image, size, "amax")[image]
        subject = size >= largest / 4  # a far smaller face is a bystander, or a pattern in the background
        crowded = torch.bincount(image[subject | (sure == 1)], minlength=len(images)) > 1
        if not every_face:
            image, seen, sure = image[subject], seen[subject], sure[subject]
            first = image.diff(prepend=image.new_tensor([-1])) != 0
            image, seen, sure = image[first], seen[first], sure[first]
        if aligner is not detector.aligner:
            seen, sure = aligner.align_from(select(images, image), eyes_from_boxes(boxes_from_eyes(seen)))
        empty = unboxed[~torch.isin(unboxed, image)]
        row, confidence = torch.cat([row, image, empty]), torch.cat([confidence, sure, torch.zeros(len(empty))])
        eyes = torch.cat([eyes, seen, torch.full((len(empty), 2, 2), torch.nan)])
    order = row.argsort(stable=True)
    return row[order], eyes[order], confidence[order], crowded[row[order]]


def _same_net(aligner: Aligner, net: NetAligner) -> bool:
    if aligner is net or not isinstance(aligner, NetAligner):
        return aligner is net
    return torch.equal(*(torch.cat([p for p in each.parameters() if p.ndim == 1]).cpu() for each in (aligner, net)))
