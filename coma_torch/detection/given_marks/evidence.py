"""What `net` sees at each row's given marks. A glance clears nearly every row, and only the rest are searched."""

from typing import NamedTuple

import torch
from torch import Tensor

from coma_torch.alignment.base import CONFIDENT
from coma_torch.data.faces import Faces
from coma_torch.detection.given_marks.distances import ASTRAY, GLANCE_ERROR, OFF, SAME_FACE, is_rescaled, mark_error
from coma_torch.detection.given_marks.glance import CLEARS, Glance, glance_at_marks
from coma_torch.detection.given_marks.search import BEYOND_DOUBT, Search, search_near_marks
from coma_torch.detection.loader import shipped_detector
from coma_torch.runtime.devices import download

# These three are round numbers.
_PLAIN = 0.99  # the confidence of a glance from which a face is easy to see
_SHARE_OF_FACES = 0.05  # that makes a set one of faces. Textures that pass for a plain face are far rarer
_SAMPLED = 32  # images that are searched, where too few show a face at their marks


class Evidence(NamedTuple):
    """(N,) masks of the rows, all False where the marks plainly fit or there are none.

    Attributes:
        off: The face that the marks were meant for has its eyes more than `OFF` away.
        astray: Those of `off` whose face is beyond doubt, and more than `ASTRAY` away.
        faint: There is a face at the marks, but one that is hard to see.
        unseen: No face is at the marks, or was meant by them.
        flat: Those of `unseen` with no detail at the marks, as on a wall.
        guessed: The marks are the eyes that `net` itself flags as doubtful when it starts from the row's box.
        marks: (N, K, 2) of the clear face that is nearest to marks that are off or unseen; else NaN.
        shows_faces: Whether this is a set of faces at all. If not, only `unseen`, `flat` and `guessed` are set.
    """

    off: Tensor
    astray: Tensor
    faint: Tensor
    unseen: Tensor
    flat: Tensor
    guessed: Tensor
    marks: Tensor
    shows_faces: bool


def examine(faces: Faces, device: torch.device) -> Evidence:
    """The evidence on faces of which one or more have marks."""
    marked = faces.marked
    evidence = _examine_marked(faces[marked], device)
    return Evidence(
        off=_for_all_rows(evidence.off, marked),
        astray=_for_all_rows(evidence.astray, marked),
        faint=_for_all_rows(evidence.faint, marked),
        unseen=_for_all_rows(evidence.unseen, marked),
        flat=_for_all_rows(evidence.flat, marked),
        guessed=_for_all_rows(evidence.guessed, marked),
        marks=_for_all_rows(evidence.marks, marked, fill=torch.nan),
        shows_faces=evidence.shows_faces,
    )


def _examine_marked(faces: Faces, device: torch.device) -> Evidence:
    glance = glance_at_marks(faces, device)
    at_marks = glance.error < GLANCE_ERROR
    cleared = at_marks & (glance.confidence >= CLEARS)
    if not _shows_faces(faces, glance, device):
        return _evidence_without_faces(glance, cleared)

    nearest = _search_rows(faces, ~cleared, device)
    nearest_eyes = nearest.marks[:, :2]
    error = mark_error(nearest_eyes, faces.eyes)
    meant = (error < SAME_FACE) | is_rescaled(nearest_eyes, faces.eyes)
    seen = nearest.seen | (at_marks & (glance.confidence >= CONFIDENT))

    off = meant & (error > OFF)
    astray = off & (error > ASTRAY) & (nearest.confidence >= BEYOND_DOUBT)
    unseen = ~meant & ~seen
    fitting = ~off & ~unseen
    faint = fitting & (glance.confidence < _PLAIN)
    marks = nearest.marks.masked_fill(fitting[:, None, None], torch.nan)
    return Evidence(off, astray, faint, unseen, unseen & glance.flat, glance.guessed, marks, shows_faces=True)


def _shows_faces(faces: Faces, glance: Glance, device: torch.device) -> bool:
    """Whether a fair share of the images has a plain face: at the marks, or in a sample anywhere."""
    plain = glance.confidence >= _PLAIN
    if plain.float().mean() >= _SHARE_OF_FACES:
        return True
    sample_size = min(len(faces), _SAMPLED)
    sample = torch.linspace(0, len(faces) - 1, sample_size).round().long()
    # The detector hears all its networks. `net` alone is now and then sure of a pattern.
    found = shipped_detector(device).detect(faces[sample].images())
    image, confidence = download(found.image, found.confidence)
    return len(image[confidence >= BEYOND_DOUBT].unique()) >= _SHARE_OF_FACES * sample_size


def _evidence_without_faces(glance: Glance, cleared: Tensor) -> Evidence:
    none = torch.zeros_like(cleared)
    return Evidence(
        off=none,
        astray=none,
        faint=none,
        unseen=~cleared,
        flat=~cleared & glance.flat,
        guessed=glance.guessed,
        marks=torch.full((len(cleared), 2, 2), torch.nan),
        shows_faces=False,
    )


def _search_rows(faces: Faces, chosen: Tensor, device: torch.device) -> Search:
    """A search of the rows of an (N,) mask. In the others, it finds nothing."""
    if not chosen.any():
        no_eyes = torch.full_like(faces.eyes, torch.nan)
        return Search(seen=torch.zeros_like(chosen), marks=no_eyes, confidence=torch.zeros(len(faces)))
    search = search_near_marks(faces[chosen], device)
    return Search(
        seen=_for_all_rows(search.seen, chosen),
        marks=_for_all_rows(search.marks, chosen, fill=torch.nan),
        confidence=_for_all_rows(search.confidence, chosen),
    )


def _for_all_rows(values: Tensor, chosen: Tensor, fill: float = 0) -> Tensor:
    """(N, ...) the values in the rows of an (N,) mask, and `fill` in the others."""
    whole = values.new_full((len(chosen), *values.shape[1:]), fill)
    whole[chosen] = values
    return whole
