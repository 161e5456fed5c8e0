"""What is done about given marks that miss their faces."""

from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from coma_torch.data.faces import Faces
from coma_torch.detection.locate import noting_rows
from coma_torch.detection.mark_evidence import OFF, Evidence, examine
from coma_torch.runtime.errors import InputError, refuse

TRUST_MARKS = "If the marks are meant to be there, pass --trust-marks (check_marks=False)."

_FEW = 0.01  # of the rows. In the published marks of LFW, 0.04% are astray, and as many are on faces that we cannot see
_MANY = 0.2  # marks from a rough box alone are off in a tenth of the rows or fewer
_FEWEST_OFF = 3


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
    # A set with hard faces, such as masked ones, has more that are barely seen than that are not seen.
    too_many_unseen = (evidence.unseen & ~evidence.flat).sum() > few + evidence.faint.sum()
    faceless = evidence.guessed | (evidence.unseen if too_many_unseen else evidence.flat)
    lost = faceless & ~evidence.guessed & ~evidence.eyes[:, 0, 0].isnan()  # the image has a face, but elsewhere
    shared = _share_one_position(faces)
    off = evidence.off & ~evidence.guessed
    astray = evidence.astray & off & ~shared
    if (astray | lost).sum() > few or _exceeds(off, ~shared & faces.marked, _MANY) or _exceeds(off, shared, 0.5):
        _refuse_rows(faces, evidence, off | lost)

    marks = faces.marks.clone()
    marks[astray] = torch.nan  # the nose and mouth are as wrong as the eyes
    marks[astray, :2] = evidence.eyes[astray]
    faces = replace(faces, marks=marks)
    faces = noting_rows(faces, astray, f"{role} images have marks that miss the face, so the net aligner's were used.")
    faces = noting_rows(
        faces, off & ~astray, f"{role} images have marks over {OFF} eye distances from the net aligner's eyes."
    )
    return Checked(faces, faceless, evidence.unseen & ~faceless, evidence.flat)


def _share_one_position(faces: Faces) -> Tensor:
    """(N,) whether a row has the eyes that most rows have. In a pre-cropped set they fit the set, and not each face."""
    usual = faces.eyes.nanmedian(0).values
    shared = (faces.eyes == usual).all(2).all(1)
    return shared if shared.sum() > max(1, int(faces.marked.sum()) / 2) else torch.zeros_like(shared)


def _exceeds(off: Tensor, among: Tensor, share: float) -> bool:
    count = int((off & among).sum())
    return count >= _FEWEST_OFF and count > share * int(among.sum())


def _refuse_rows(faces: Faces, evidence: Evidence, wrong: Tensor) -> None:
    def rounded(eyes: Tensor) -> list[int]:
        return [round(value) for value in eyes.flatten().tolist()]

    try:
        refuse(
            [
                f"{faces.origins[i]}: the eyes are marked at {rounded(faces.eyes[i])}, "
                f"but the face has them at {rounded(evidence.eyes[i])}."
                for i in wrong.nonzero()[:, 0].tolist()
            ]
        )
    except InputError as rows:
        raise InputError(
            f"{rows}\nWere the marks made for another image size, or another image? `coma sheet` draws them. "
            f"Mend them, or leave them empty to have them found. {TRUST_MARKS}"
        ) from None
