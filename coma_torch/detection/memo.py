"""Doing a job once for each face of a set, however many rows, subsets and sweeps list that face."""

from collections.abc import Callable
from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from coma_torch.data.faces import Faces
from coma_torch.data.pixels.store import ImageStore, Source
from coma_torch.runtime.distributed import all_gather

Key = tuple[Source, bytes]
SweepJob = Callable[[Faces, torch.device], tuple[Tensor, ...]]


@dataclass
class _Results:
    position: dict[Key, int] = field(default_factory=dict)
    columns: tuple[Tensor, ...] = ()


_RESULTS: WeakKeyDictionary[ImageStore, dict[str, _Results]] = WeakKeyDictionary()


def face_keys(faces: Faces) -> list[Key]:
    """Equal for rows with the same image, eyes and box."""
    places = torch.cat([faces.eyes.flatten(1), faces.boxes], 1).numpy()
    return [(source, place.tobytes()) for source, place in zip(faces.sources, places, strict=True)]


def once_per_face(name: str, job: SweepJob, faces: Faces, device: torch.device) -> list[Tensor]:
    """`job(faces, device)`, run on the faces that it has not seen. It returns host tensors with one row per face.

    The results go when the last subset of the faces does. There must be one face or more.
    """
    results = _RESULTS.setdefault(faces.store, {}).setdefault(name, _Results())
    keys = face_keys(faces)
    new = {key: row for row, key in enumerate(keys) if key not in results.position}
    # A process may have seen more than the others, outside `across_processes`, and all must run the job alike.
    rows = sorted({row for of_process in all_gather([list(new.values())]) for row in of_process})
    if rows:
        columns = job(faces[rows], device)
        if results.columns:
            columns = tuple(map(torch.cat, zip(results.columns, columns, strict=True)))
        first = len(columns[0]) - len(rows)
        results.columns = columns
        results.position |= {keys[row]: position for position, row in enumerate(rows, first)}
    positions = torch.tensor([results.position[key] for key in keys])
    return [column[positions] for column in results.columns]
