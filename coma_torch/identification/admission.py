"""Which faces a gallery takes, and under which names."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor

from coma_torch.data.copies.search import first_copies
from coma_torch.data.faces import Faces
from coma_torch.data.names import case_problems, clean_name, name_key
from coma_torch.models.fingerprints import EXACT_LENGTH, upgrade_fingerprints
from coma_torch.runtime.errors import refuse, require


def with_names(faces: Faces, names: Sequence[str] | str | None) -> Faces:
    """The faces under the given names, else under their identities, else under their files' names."""
    files = [source for source in faces.sources if isinstance(source, Path)]
    if isinstance(names, str):
        identities = [names] * len(faces)
    elif names is not None:
        identities = [str(name) for name in names]
        require(len(identities) == len(faces), f"There are {len(faces)} faces, but {len(identities)} names.")
    elif not any(faces.identities) and len(files) == len(faces):
        identities = [file.stem for file in files]
        faces = faces.noting("The gallery has no identities, so each person is named after their file.")
    else:
        identities = faces.identities
    faces = replace(faces, identities=[clean_name(name) for name in identities])
    faces.require_identities("gallery")
    return faces


def spelt_as_enrolled(faces: Faces, people: Sequence[str]) -> Faces:
    """The faces with each enrolled person's name as it is stored. One in another letter case is refused."""
    stored_as = {clean_name(name): name for name in people}
    one_spelling_each = {name_key(name): name for name in stored_as}
    known = list(one_spelling_each.values())
    origins = ["The gallery"] * len(known) + faces.origins
    refuse(case_problems(known + faces.identities, origins))
    return replace(faces, identities=[stored_as.get(name, name) for name in faces.identities])


def exact_fingerprints(faces: Faces) -> Tensor:
    """Fingerprints that match by exact pixels only. A near copy under another name is a look-alike, not a certainty."""
    return upgrade_fingerprints(faces.fingerprints()[:, :EXACT_LENGTH])


def not_yet_enrolled(faces: Faces, fingerprints: Tensor, names: list[str]) -> Faces:
    """Drop the faces that are among the enrolled fingerprints, and refuse one face under two names."""
    all_names = names + faces.identities
    all_fingerprints = torch.cat([fingerprints.cpu(), exact_fingerprints(faces)])
    first_seen = first_copies(all_fingerprints)[len(names) :]
    problems = []
    for origin, name, first in zip(faces.origins, faces.identities, first_seen.tolist(), strict=True):
        if all_names[first] != name:
            problems.append(f"{origin}: this face is given as {name!r}, and also as {all_names[first]!r}.")
    refuse(problems)

    is_new = first_seen == len(names) + torch.arange(len(faces))
    repeats = int((~is_new).sum())
    if not repeats:
        return faces
    return faces[is_new].noting(f"{repeats} faces were enrolled already.")
