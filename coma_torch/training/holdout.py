"""The people whom the shipped models never train on."""

import zlib
from collections.abc import Sequence

import torch
from torch import Tensor

_VALIDATION_PERCENT = 6  # a round number, which leaves some 330 of the 5,588 LFW people that the aligners had


def is_held_out(names: Sequence[str], percent: int = _VALIDATION_PERCENT) -> Tensor:
    """(N,) which people validate. It depends on the name alone, so every model leaves out the same ones."""
    return torch.tensor([zlib.crc32(name.encode()) % 100 < percent for name in names])
