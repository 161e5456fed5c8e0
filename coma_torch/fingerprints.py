"""The layout of a face's fingerprint, which models store. `data.copies` compares them."""

import torch
from torch import Tensor

FINGERPRINT_LENGTH = 30
EXACT_LENGTH = 4  # the digest and the face's place, which is all that format version 1 stored


def upgrade_fingerprints(old: Tensor) -> Tensor:
    """(N, 4) -> (N, FINGERPRINT_LENGTH). Such rows have no sketch, so they match by exact pixels only."""
    return torch.nn.functional.pad(old, (0, FINGERPRINT_LENGTH - old.shape[1]))
