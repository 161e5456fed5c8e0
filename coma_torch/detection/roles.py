"""Getting faces ready for a recognizer: given marks are checked, and missing ones are found."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from coma_torch.alignment.base import CONFIDENT
from coma_torch.data.faces import Faces
from coma_torch.detection.base import Detector
from coma_torch.detection.given_marks.policy import TRUST_MARKS, check_marks
from coma_torch.detection.joining import merge_marks
from coma_torch.detection.loader import shipped_detector
from coma_torch.detection.locate import Found, find_eyes, noting_corners
from coma_torch.detection.memo import once_per_face
from coma_torch.detection.notes import noting_rows
from coma_torch.runtime.errors import refuse, require


class _Subjects(NamedTuple):
    """The subject of each row.

    Attributes:
        marks: (N, K, 2); NaN where there is no confident fit.
        crowded: (N,) whether the face was one of several.
        from_corners: (N,) whether the row's box was read as corners.
    """

    marks: Tensor
    crowded: Tensor
    from_corners: Tensor


def with_marks(faces: Faces, role: str, device: torch.device, progress: bool = False, *, naming: bool = False) -> Faces:
    """The faces with their marks checked and their missing ones found, and notes that say so.

    What happens where that fails depends on the role. A "gallery" image with no face or with several is an
    error. Such a "train" image is left out. A "probe" takes its most confident face, or gets NaN marks.
    In a gallery that we drew, and that names nobody, an image with several faces is taken as a probe is.
    A fit that is less than `CONFIDENT` is no face. Where some rows have five marks and others two, the rest are NaN.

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
        faces, crowded = _with_missing_marks(faces, role, device, progress)
    faceless = checked.faceless | ~faces.marked
    if naming:
        faceless |= checked.flat

    if role == "gallery":
        if faces.split_is_drawn and not naming:
            faces = noting_rows(faces, crowded, "gallery images show several faces. The most prominent was enrolled.")
            crowded = torch.zeros_like(crowded)
        _refuse_to_enrol(faces, given, faceless, crowded)
        return faces
    if role == "train":
        return _without_unclear_rows(faces, faceless | crowded)
    faces = noting_rows(faces, faceless, f"{role} images show no face. They count as misses.")
    return _without_marks(faces, faceless)


def without_faceless(gallery: Faces, device: torch.device, progress: bool) -> Faces:
    """A gallery that we drew, without the rows in which no face is found, as long as two are left."""
    if gallery.marked.all():
        return gallery
    kept = _with_missing_marks(gallery, "gallery", device, progress)[0].marked
    if kept.sum() < 2:
        return gallery
    return noting_rows(gallery, ~kept, "gallery images show no face, so their people were left out.")[kept]


def locate_probes(faces: Faces, detector: Detector, every_face: bool, progress: bool = False) -> tuple[Faces, Tensor]:
    """The faces to name, with marks where there is a face, and the (M,) input row of each."""
    checked = check_marks(faces, "probe", detector.device)
    missing = ~faces.marked
    given_rows = faces.marked.nonzero()[:, 0]
    missing_rows = missing.nonzero()[:, 0]
    faceless = checked.faceless | checked.unseen | checked.flat
    faces = noting_rows(checked.faces, faceless, f"images show no face at their marks, so get no name. {TRUST_MARKS}")
    faces = _without_marks(faces, faceless)
    if not missing.any():
        return faces, given_rows

    aligner = detector.aligner or shipped_detector(detector.device).aligner
    found = find_eyes(faces[missing], aligner, detector=detector, every_face=every_face, progress=progress)
    rows = torch.cat([given_rows, missing_rows[found.row]]).sort().values
    probes = faces[rows]
    was_found = missing[rows]  # these are in the order of `found`, which is that of the rows too
    marks = merge_marks(probes.marks, was_found, _confident_marks(found))
    boxes = probes.boxes.index_put((was_found,), found.faces.boxes)
    note = f"{len(missing_rows)} images had no marks, so the net aligner looked for their eyes."
    return replace(probes, marks=marks, boxes=boxes).noting(note, *found.faces.notes), rows


def _confident_marks(found: Found) -> Tensor:
    confident = found.confidence >= CONFIDENT
    return torch.where(confident[:, None, None], found.faces.marks, torch.nan)


def _without_marks(faces: Faces, chosen: Tensor) -> Faces:
    if not chosen.any():
        return faces
    return replace(faces, marks=faces.marks.masked_fill(chosen[:, None, None], torch.nan))


def _without_unclear_rows(train: Faces, unclear: Tensor) -> Faces:
    if not unclear.any():
        return train
    require(not unclear.all(), f"{train.origins[0]}: every training image shows no face, or several.")
    train = noting_rows(train, unclear, "training images show no face or several, and were left out.")
    return train[~unclear]


def _with_missing_marks(faces: Faces, role: str, device: torch.device, progress: bool) -> tuple[Faces, Tensor]:
    """The faces with marks wherever a face is found, and the (N,) mask of those that were one of several."""
    missing = ~faces.marked
    subjects = once_per_face("subjects", partial(_find_subjects, progress=progress), faces[missing], device)
    crowded = torch.zeros_like(missing)
    crowded[missing] = subjects.crowded
    from_corners = torch.zeros_like(missing)
    from_corners[missing] = subjects.from_corners

    faces = replace(faces, marks=merge_marks(faces.marks, missing, subjects.marks))
    faces = faces.noting(f"{int(missing.sum())} {role} images had no marks, so the net aligner looked for their eyes.")
    return noting_corners(faces, from_corners), crowded


def _find_subjects(faces: Faces, device: torch.device, progress: bool) -> _Subjects:
    found = find_eyes(faces, shipped_detector(device).aligner, progress=progress)
    from_corners = found.faces.boxes[:, 2] < faces.boxes[:, 2]  # nothing else makes a given box narrower
    return _Subjects(_confident_marks(found), found.crowded, from_corners)


def _refuse_to_enrol(faces: Faces, given: Tensor, faceless: Tensor, crowded: Tensor) -> None:
    problems = []
    for row in (faceless | crowded).nonzero()[:, 0].tolist():
        if crowded[row]:
            cause = "there are several faces. Crop it, or give the box of the one to enrol."
        elif given[row]:
            cause = f"no face was found to enrol at its marks. Mend them, or remove it. {TRUST_MARKS}"
        elif faces.boxes[row].isnan().any():
            cause = "no face was found to enrol. Give its box or eyes, or remove it."
        else:
            cause = "no face was found to enrol in its box (x, y, w, h). Mend the box, give the eyes, or remove it."
        problems.append(f"{faces.origins[row]}: {cause}")
    refuse(problems)
