"""What is done about given marks that miss their faces."""

from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from coma_torch.data.faces import Faces
from coma_torch.detection.given_marks.distances import OFF
from coma_torch.detection.given_marks.evidence import Evidence, examine
from coma_torch.detection.joining import merge_marks
from coma_torch.detection.notes import noting_rows
from coma_torch.runtime.errors import InputError, refuse

TRUST_MARKS = "If the marks are meant to be there, pass --trust-marks (check_marks=False)."

_FEW = 0.01  # of the rows. In the published marks of LFW, 0.04% are astray, and as many are on faces that we cannot see
_MANY = 0.2  # marks from a rough box alone are off in a tenth of the rows or fewer
_MOST = 0.5  # of the rows that share one position, which is meant to fit the typical face only
_FEWEST_OFF = 3  # a round number: one or two rows that are off say nothing about the list


class Checked(NamedTuple):
    """Faces whose stray marks are mended, with (N,) masks of the rows that show no face at their marks.

    Attributes:
        faceless: It is sure, or the set is too easy and too small for the row to be just a hard face.
        unseen: It may be a hard face, such as a profile. It is none of `faceless`.
        flat: There is no detail at the marks. Unlike the others, this is also set where no image shows a face.
    """

    faces: Faces
    faceless: Tensor
    unseen: Tensor
    flat: Tensor


def check_marks(faces: Faces, role: str, device: torch.device) -> Checked:
    """Check every row's marks with `net`, and name the wrong rows: in an error if they are many, else in a note.

    Marks count as wrong only on positive evidence, which is a clear face that they miss. So images that show
    no face to us pass.
    """
    none = torch.zeros(len(faces), dtype=torch.bool)
    if not faces.check_marks or not faces.marked.any():
        return Checked(faces, none, none, none)
    evidence = examine(faces, device)
    if not evidence.shows_faces:
        note = f"No face was seen in the {role} images, so their marks were used unchecked."
        return Checked(faces.noting(note), evidence.guessed, none, evidence.flat)

    few = _FEW * int(faces.marked.sum())
    faceless = _faceless_rows(evidence, few)
    shows_clear_face = ~evidence.marks[:, 0, 0].isnan()
    face_elsewhere = faceless & ~evidence.guessed & shows_clear_face
    shared = _share_one_position(faces)
    off = evidence.off & ~evidence.guessed
    astray = evidence.astray & off & ~shared

    too_many_to_mend = (astray | face_elsewhere).sum() > few
    own_marks_are_off = _exceeds(off, ~shared & faces.marked, _MANY)
    shared_marks_are_off = _exceeds(off, shared, _MOST)
    if too_many_to_mend or own_marks_are_off or shared_marks_are_off:
        _refuse_rows(faces, evidence, off | face_elsewhere)

    faces = replace(faces, marks=merge_marks(faces.marks, astray, evidence.marks[astray]))
    faces = noting_rows(faces, astray, f"{role} images have marks that miss the face, so the net aligner's were used.")
    faces = noting_rows(
        faces, off & ~astray, f"{role} images have marks over {OFF} eye distances from the net aligner's eyes."
    )
    return Checked(faces, faceless, evidence.unseen & ~faceless, evidence.flat)


def _faceless_rows(evidence: Evidence, few: float) -> Tensor:
    """(N,) the rows that count as showing no face. Unseen ones do, unless they may be the set's hard faces.

    A set with hard faces, such as masked ones, has more that are barely seen than that are not seen.
    """
    unseen_with_detail = evidence.unseen & ~evidence.flat
    if unseen_with_detail.sum() > few + evidence.faint.sum():
        return evidence.guessed | evidence.unseen
    return evidence.guessed | evidence.flat


def _share_one_position(faces: Faces) -> Tensor:
    """(N,) whether a row has the eyes that most rows have. In a pre-cropped set they fit the set, and not each face."""
    usual_eyes = faces.eyes.nanmedian(0).values
    shared = (faces.eyes == usual_eyes).all(2).all(1)
    half_of_marked = int(faces.marked.sum()) / 2
    if shared.sum() > max(1, half_of_marked):
        return shared
    return torch.zeros_like(shared)


def _exceeds(off: Tensor, among: Tensor, share: float) -> bool:
    """Whether several rows of `among` are off, and more than that share of them."""
    count = int((off & among).sum())
    return count >= _FEWEST_OFF and count > share * int(among.sum())


def _refuse_rows(faces: Faces, evidence: Evidence, wrong: Tensor) -> None:
    problems = []
    for row in wrong.nonzero()[:, 0].tolist():
        given = _rounded_eyes(faces.marks[row])
        found = _rounded_eyes(evidence.marks[row])
        problems.append(f"{faces.origins[row]}: the eyes are marked at {given}, but the face has them at {found}.")
    try:
        refuse(problems)
    except InputError as listing:
        raise InputError(
            f"{listing}\nWere the marks made for another image size, or another image? `coma sheet` draws them. "
            f"Mend them, or leave them empty to have them found. {TRUST_MARKS}"
        ) from None


def _rounded_eyes(marks: Tensor) -> list[int]:
    return [round(value) for value in marks[:2].flatten().tolist()]
