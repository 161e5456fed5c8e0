"""Joining per-face results, whose rows may have two marks or five."""

from collections.abc import Sequence
from typing import Any, Protocol

import torch
from torch import Tensor

from coma_torch.geometry.frames import pad_marks


class Columns(Protocol):
    """A NamedTuple of tensors with one row per face. A field called `marks` is (N, K, 2)."""

    def _asdict(self) -> dict[str, Any]: ...


def _concatenate_marks(parts: Sequence[Tensor]) -> Tensor:
    """Concatenate (N, K, 2) marks. The result has the largest K, and the marks that a row lacks are NaN."""
    count = max(part.shape[1] for part in parts)
    return torch.cat([pad_marks(part, count) for part in parts])


def merge_marks(given: Tensor, replaced: Tensor, found: Tensor) -> Tensor:
    """The given marks, with found ones in some of the rows. A row never mixes given and found marks.

    Args:
        given: (N, K, 2).
        replaced: (N,) a mask of M rows.
        found: (M, J, 2) the marks of those rows.

    Returns:
        (N, max(K, J), 2), NaN where a row has fewer marks. With no row to replace, it is `given` itself.
    """
    if not replaced.any():
        return given
    count = max(given.shape[1], found.shape[1])
    merged = pad_marks(given, count).clone()
    merged[replaced] = pad_marks(found, count)
    return merged


def concatenate[ColumnsT: Columns](parts: Sequence[ColumnsT]) -> ColumnsT:
    """The rows of one part after another. There must be one part or more."""
    joined = {}
    for name in parts[0]._asdict():
        pieces = [getattr(part, name) for part in parts]
        joined[name] = _concatenate_marks(pieces) if name == "marks" else torch.cat(pieces)
    return type(parts[0])(**joined)


def take[ColumnsT: Columns](columns: ColumnsT, rows: Tensor) -> ColumnsT:
    """The rows at (M,) indices, which may repeat, or those of an (N,) mask."""
    taken = {name: column[rows] for name, column in columns._asdict().items()}
    return type(columns)(**taken)
