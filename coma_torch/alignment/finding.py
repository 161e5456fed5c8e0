"""Finding the eyes of listed faces, and checking the marks that the user gave."""

from dataclasses import dataclass, replace
from functools import cache

import torch
from torch import Tensor

from coma_torch.alignment.base import CONFIDENT, Aligner
from coma_torch.alignment.catalogue import load_aligner, load_detector
from coma_torch.alignment.detector import Detector
from coma_torch.alignment.net import NetAligner
from coma_torch.data.faces import Faces
from coma_torch.distributed import gather, share
from coma_torch.errors import InputError, refuse
from coma_torch.geometry.frames import boxes_from_eyes, eye_distance, eye_error, eyes_from_boxes, offsets_between
from coma_torch.geometry.warp import select
from coma_torch.progress import bar

_NO_FACE = 0.02  # a box whose confidence is lower holds no face; between this and CONFIDENT it is a doubtful fit
_SAMPLED = 12
_ASTRAY = 0.3  # the eye error from which marks miss their face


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
    eyes, confidence = (
        t.cpu() for t in aligner.align_from(select(images, row), eyes_from_boxes(boxes[row]).to(aligner.device))
    )
    crowded, unboxed = torch.zeros(len(images), dtype=torch.bool), boxes[:, 0].isnan().nonzero()[:, 0]
    if len(unboxed) and detector:
        image, _, seen, sure, _ = (t.cpu() for t in detector.detect(select(images, unboxed)))
        image, size = unboxed[image], eye_distance(seen)
        largest = torch.zeros(len(images)).scatter_reduce(0, image, size, "amax")[image]
        subject = size >= largest / 4  # a far smaller face is a bystander, or a pattern in the background
        crowded = torch.bincount(image[subject | (sure > 0.9995)], minlength=len(images)) > 1
        if not every_face:
            image, seen, sure = image[subject], seen[subject], sure[subject]
            first = image.diff(prepend=image.new_tensor([-1])) != 0
            image, seen, sure = image[first], seen[first], sure[first]
        if not _same_net(aligner, detector.aligner):
            rough = eyes_from_boxes(boxes_from_eyes(seen)).to(aligner.device)
            seen, sure = (t.cpu() for t in aligner.align_from(select(images, image), rough))
        empty = unboxed[~torch.isin(unboxed, image)]
        row, confidence = torch.cat([row, image, empty]), torch.cat([confidence, sure, torch.zeros(len(empty))])
        eyes = torch.cat([eyes, seen, torch.full((len(empty), 2, 2), torch.nan)])
    order = row.argsort(stable=True)
    return row[order], eyes[order], confidence[order], crowded[row[order]]


def _same_net(aligner: Aligner, net: NetAligner) -> bool:
    return isinstance(aligner, NetAligner) and all(
        torch.equal(a.cpu(), b.cpu())
        for a, b in zip(aligner.parameters(), net.parameters(), strict=False)
        if a.ndim == 1
    )


def with_eyes(faces: Faces, role: str, device: torch.device, progress: bool = False) -> Faces:
    """The faces with their missing eyes found, and a note that says so.

    What happens where that fails depends on the role. A "gallery" image with no face or with several is an
    error. Such a "train" image is left out. A "probe" takes its most confident face, or keeps NaN eyes.
    """
    faces.inspect()
    check_marks(faces, device)
    rows = (~faces.marked).nonzero()[:, 0]
    if not len(rows):
        return faces
    found = find_eyes(faces[rows], shipped_detector(device).aligner, progress=progress)
    marks = faces.marks.clone()
    marks[rows, :2] = found.faces.eyes
    faces = replace(faces, marks=marks).noting(
        f"{len(rows)} {role} images had no marks, so the net aligner looked for their eyes."
    )
    faceless, crowded = rows[~found.faces.marked].tolist(), rows[found.crowded].tolist()
    if role == "gallery":
        refuse(
            [f"{faces.origins[i]}: no face was found to enrol. Give its box or eyes, or remove it." for i in faceless]
            + [
                f"{faces.origins[i]}: there are several faces. Crop it, or give the box of the one to enrol."
                for i in crowded
            ]
        )
    elif role == "train" and (unclear := set(faceless + crowded)):
        named = ", ".join(faces.origins[i] for i in sorted(unclear)[:5])
        note = f"{len(unclear)} training images show no face or several, and were left out.\n{named}"
        return faces[[i for i in range(len(faces)) if i not in unclear]].noting(note)
    elif faceless:
        return faces.noting(f"No face was found in {len(faceless)} probe images. They count as misses.")
    return faces


def check_marks(faces: Faces, device: torch.device) -> None:
    """Refuse marks that lie inside their images but not on the faces, as marks for a smaller image do.

    A sample is checked for each image size. It takes positive evidence: no face at the marks, and a face
    elsewhere. So images that show no face to our detector pass.
    """
    if not faces.check_marks:
        return
    by_size: dict[tuple[int, int], list[int]] = {}
    for i, (facts, marked) in enumerate(zip(faces.inspect(), faces.marked.tolist(), strict=True)):
        if marked:
            by_size.setdefault((facts.width, facts.height), []).append(i)
    groups = [rows for rows in sorted(by_size.values(), key=len)[-8:] if len(rows) >= 4]
    for rows in [*groups, *([faces.marked.nonzero()[:, 0].tolist()] if len(groups) != len(by_size) else [])]:
        _check_sample(faces[rows[:: max(1, len(rows) // _SAMPLED)][:_SAMPLED]], shipped_detector(device).aligner)


def _check_sample(sample: Faces, net: Aligner) -> None:
    unboxed = replace(sample, boxes=torch.full((len(sample), 4), torch.nan))
    near = find_eyes(unboxed, net)
    confirmed = (near.confidence > CONFIDENT) & (eye_error(offsets_between(near.faces.eyes, sample.eyes)) < _ASTRAY)
    if 2 * confirmed.sum() > len(sample):
        return
    found = find_eyes(replace(unboxed, marks=torch.full_like(sample.marks, torch.nan)), net)
    elsewhere = (
        ~confirmed & (found.confidence > 0.95) & (eye_error(offsets_between(found.faces.eyes, sample.eyes)) > _ASTRAY)
    )
    if 2 * elsewhere.sum() > len(sample):
        i = int(elsewhere.nonzero()[0])
        given, seen = ([round(v) for v in eyes[i].flatten().tolist()] for eyes in (sample.eyes, found.faces.eyes))
        raise InputError(
            f"{sample.origins[i]}: the eyes are marked at {given}, but the face has them at {seen}. The same holds for "
            f"{int(elsewhere.sum())} of {len(sample)} images checked. Were the marks made for another image size? "
            "`coma sheet` draws them. If they are meant to be there, pass --trust-marks (check_marks=False)."
        )
