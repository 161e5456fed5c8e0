"""Doing a job once for each face of a set, however many rows, subsets and sweeps list that face."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakKeyDictionary

import torch

from coma_torch.data.faces import Faces
from coma_torch.data.pixels.store import ImageStore, Source
from coma_torch.detection.joining import Columns, concatenate, take
from coma_torch.runtime.distributed import all_gather

FaceKey = tuple[Source, bytes]


@dataclass
class _Memo:
    """One job's results so far: its `Columns`, and the position in them of each face."""

    results: Any = None
    length: int = 0
    positions: dict[FaceKey, int] = field(default_factory=dict)

    def add(self, keys: list[FaceKey], results: Any) -> None:
        if self.results is not None:
            results = concatenate([self.results, results])
        self.results = results
        for position, key in enumerate(keys, self.length):
            self.positions[key] = position
        self.length += len(keys)


# All subsets of a set share its store, so a memo goes when the last of them does.
_MEMOS: WeakKeyDictionary[ImageStore, dict[str, _Memo]] = WeakKeyDictionary()


def face_keys(faces: Faces) -> list[FaceKey]:
    """Equal for rows with the same image, eyes and box. No job here reads a given nose or mouth."""
    places = torch.cat([faces.eyes.flatten(1), faces.boxes], 1).numpy()
    return [(source, place.tobytes()) for source, place in zip(faces.sources, places, strict=True)]


def once_per_face[ColumnsT: Columns](
    name: str, job: Callable[[Faces, torch.device], ColumnsT], faces: Faces, device: torch.device
) -> ColumnsT:
    """`job(faces, device)`, run only on the faces that the job of this name has not seen.

    The job returns host tensors with one row per face. There must be one face or more.
    """
    memos = _MEMOS.setdefault(faces.store, {})
    memo = memos.setdefault(name, _Memo())
    keys = face_keys(faces)
    new_rows = _new_rows(memo, keys)
    if new_rows:
        results = job(faces[new_rows], device)
        memo.add([keys[row] for row in new_rows], results)
    positions = torch.tensor([memo.positions[key] for key in keys])
    return take(memo.results, positions)


def _new_rows(memo: _Memo, keys: list[FaceKey]) -> list[int]:
    """One row for each face that some process has not seen.

    A process may have seen more than the others, outside `across_processes`, and all must run the job alike.
    """
    row_of_face = {key: row for row, key in enumerate(keys) if key not in memo.positions}
    new_here = list(row_of_face.values())
    new_anywhere: set[int] = set()
    for rows in all_gather([new_here]):
        new_anywhere.update(rows)
    return sorted(new_anywhere)
