"""Getting faces ready for a recognizer: given marks are checked, and missing ones are found."""

from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from coma_torch.alignment.base import CONFIDENT
from coma_torch.data.faces import Faces
from coma_torch.detection.detector import Detector
from coma_torch.detection.loader import shipped_detector
from coma_torch.detection.locate import Found, find_eyes, noting_corners, noting_rows
from coma_torch.detection.mark_policy import TRUST_MARKS, check_marks
from coma_torch.detection.memo import once_per_face
from coma_torch.runtime.errors import refuse, require


def with_marks(faces: Faces, role: str, device: torch.device, progress: bool = False, *, naming: bool = False) -> Faces:
    """The faces with their marks checked and their missing eyes found, and notes that say so.

    What happens where that fails depends on the role. A "gallery" image with no face or with several is an
    error. Such a "train" image is left out. A "probe" takes its most confident face, or gets NaN eyes.
    A fit that is less than `CONFIDENT` is no face.

    Args:
        naming: The faces will give names to others. Marks on a blank area are then no face, even in a set that
            shows no faces at all.
    """
    faces.inspect()
    checked = check_marks(faces, role, device)
    faces = noting_rows(
        checked.faces, checked.unseen, f"{role} images show no clear face at their marks, which were used as given."
    )
    given = faces.marked
    crowded = torch.zeros_like(given)
    if not given.all():
        faces, crowded = _with_missing_eyes(faces, role, device, progress)
    faceless = checked.faceless | ~faces.marked
    if naming:
        faceless |= checked.flat

    if role == "gallery":
        _refuse_to_enrol(faces, given, faceless, crowded)
        return faces
    if role == "train":
        unclear = faceless | crowded
        if not unclear.any():
            return faces
        require(not unclear.all(), f"{faces.origins[0]}: every training image shows no face, or several.")
        return noting_rows(faces, unclear, "training images show no face or several, and were left out.")[~unclear]
    faces = noting_rows(faces, faceless, f"{role} images show no face. They count as misses.")
    return _without_marks(faces, faceless)


def locate_probes(faces: Faces, detector: Detector, every_face: bool, progress: bool = False) -> tuple[Faces, Tensor]:
    """The faces to name, with eyes where there is a face, and the (M,) input row of each."""
    checked = check_marks(faces, "probe", detector.device)
    given = faces.marked.nonzero()[:, 0]
    missing = (~faces.marked).nonzero()[:, 0]
    faceless = checked.faceless | checked.unseen | checked.flat
    faces = noting_rows(checked.faces, faceless, f"images show no face at their marks, so get no name. {TRUST_MARKS}")
    faces = _without_marks(faces, faceless)
    if not len(missing):
        return faces, given

    found = find_eyes(faces[missing], detector.aligner, detector=detector, every_face=every_face, progress=progress)
    row, order = torch.cat([given, missing[found.row]]).sort(stable=True)
    marks = faces.marks[row]
    marks[:, :2] = torch.cat([faces.eyes[given], _confident_eyes(found)])[order]
    located = replace(faces[row], marks=marks, boxes=torch.cat([faces.boxes[given], found.faces.boxes])[order])
    note = f"{len(missing)} images had no marks, so the net aligner looked for their eyes."
    return located.noting(note, *found.faces.notes), row


def _confident_eyes(found: Found) -> Tensor:
    return torch.where(found.confidence[:, None, None] >= CONFIDENT, found.faces.eyes, torch.nan)


def _without_marks(faces: Faces, chosen: Tensor) -> Faces:
    return replace(faces, marks=torch.where(chosen[:, None, None], torch.nan, faces.marks)) if chosen.any() else faces


def _with_missing_eyes(faces: Faces, role: str, device: torch.device, progress: bool) -> tuple[Faces, Tensor]:
    """The faces with eyes wherever a face is found, and the (N,) mask of those that were one of several."""
    missing = ~faces.marked
    marks = faces.marks.clone()
    crowded = torch.zeros_like(missing)
    corners = torch.zeros_like(missing)
    found = once_per_face("eyes", partial(_find_subjects, progress=progress), faces[missing], device)
    marks[missing, :2], crowded[missing], corners[missing] = found
    note = f"{int(missing.sum())} {role} images had no marks, so the net aligner looked for their eyes."
    return noting_corners(replace(faces, marks=marks).noting(note), corners), crowded


def _find_subjects(faces: Faces, device: torch.device, progress: bool) -> tuple[Tensor, Tensor, Tensor]:
    """Per row: the eyes, whether the face was one of several, and whether the box was read as corners."""
    found = find_eyes(faces, shipped_detector(device).aligner, progress=progress)
    corners = found.faces.boxes[:, 2] < faces.boxes[:, 2]
    return _confident_eyes(found), found.crowded, corners


def _refuse_to_enrol(faces: Faces, given: Tensor, faceless: Tensor, crowded: Tensor) -> None:
    problems = []
    for i in (faceless | crowded).nonzero()[:, 0].tolist():
        if crowded[i]:
            cause = "there are several faces. Crop it, or give the box of the one to enrol."
        elif given[i]:
            cause = f"no face was found to enrol at its marks. Mend them, or remove it. {TRUST_MARKS}"
        elif faces.boxes[i].isnan().any():
            cause = "no face was found to enrol. Give its box or eyes, or remove it."
        else:
            cause = "no face was found to enrol in its box (x, y, w, h). Mend the box, give the eyes, or remove it."
        problems.append(f"{faces.origins[i]}: {cause}")
    refuse(problems)
