"""Fingerprints of faces, and finding the same face in the same photo among them."""

import torch
from torch import Tensor

from coma_torch.fingerprints import EXACT_LENGTH


def first_copies(fingerprints: Tensor) -> Tensor:
    """(N,) the first row that is the same face in the same photo. That is the row itself unless it is a repeat."""
    originals: dict[int, list[tuple[int, int, int, int]]] = {}
    first = []
    for row, (digest, x, y, size) in enumerate(fingerprints[:, :EXACT_LENGTH].tolist()):
        known = originals.setdefault(digest, [])
        same = (i for i, u, v, s in known if not (size and s) or max(abs(x - u), abs(y - v)) <= min(size, s))
        first.append(next(same, row))
        if first[-1] == row:
            known.append((row, x, y, size))
    return torch.tensor(first, dtype=torch.long)


def find_copies(fingerprints: Tensor, earlier: Tensor) -> Tensor:
    """(N,) the index of an earlier row that is the same face in the same photo, or -1."""
    first = first_copies(torch.cat([earlier.cpu(), fingerprints.cpu()]))[len(earlier) :]
    return first.masked_fill(first >= len(earlier), -1)
