"""The people whom the shipped models never train on."""

import zlib
from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor

from coma_torch.data.faces import Faces

_VALIDATION_PERCENT = 6  # a round number, which leaves some 330 of the 5,588 LFW people that the aligners had


def person_names(faces: Faces) -> list[str]:
    """A name for each row. A nameless one is a person of its own, called after its file, or else after its row."""
    stand_ins = [
        str(row) if isinstance(source, Tensor) else Path(source).name for row, source in enumerate(faces.sources)
    ]
    return [name or stand_in for name, stand_in in zip(faces.identities, stand_ins, strict=True)]


def is_held_out(names: Sequence[str], percent: int = _VALIDATION_PERCENT) -> Tensor:
    """(N,) which people validate. It depends on the name alone, so every model leaves out the same ones."""
    return torch.tensor([zlib.crc32(name.encode()) % 100 < percent for name in names])
