"""Getting faces ready for a recognizer: given marks are checked, and missing ones are found."""

from dataclasses import replace

import torch
from torch import Tensor

from coma_torch.alignment.base import CONFIDENT, Aligner
from coma_torch.alignment.detector import Detector
from coma_torch.alignment.finding import find_eyes, shipped_detector
from coma_torch.data.faces import Faces
from coma_torch.errors import InputError, refuse
from coma_torch.geometry.frames import eye_error, offsets_between

_SAMPLED = 12
_ASTRAY = 0.3  # the eye error from which marks miss their face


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


def subjects(faces: Faces, detector: Detector, every_face: bool, progress: bool = False) -> tuple[Faces, Tensor]:
    """The faces to name, with eyes where there is a face, and the (M,) input row of each."""
    check_marks(faces, detector.device)
    given, missing = faces.marked.nonzero()[:, 0], (~faces.marked).nonzero()[:, 0]
    if not len(missing):
        return faces, given
    found = find_eyes(faces[missing], detector.aligner, detector=detector, every_face=every_face, progress=progress)
    row, order = torch.cat([given, missing[found.row]]).sort(stable=True)
    marks = faces.marks[row]
    marks[:, :2] = torch.cat([faces.eyes[given], found.faces.eyes])[order]
    located = replace(faces[row], marks=marks, boxes=torch.cat([faces.boxes[given], found.faces.boxes])[order])
    return located.noting(f"{len(missing)} images had no marks, so the net aligner looked for their eyes."), row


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
