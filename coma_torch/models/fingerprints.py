"""The layout of a face's fingerprint, which models store. `data.copies` compares them.

| Columns | Content |
| --- | --- |
| 0 | The digest of the photo's pixels |
| 1-3 | The point between the eyes, and the eye distance, in pixels; 0 where unknown |
| 4-5 | The photo's width and height |
| 6- | The photo's sketch, as `data.copies.sketch.SKETCH` lays it out |
"""

import torch
from torch import Tensor

FINGERPRINT_LENGTH = 30
EXACT_LENGTH = 4  # the digest and the face's place, which is all that format version 1 stored

DIGEST = 0
PLACE = slice(1, 4)
PHOTO_SIZE = slice(4, 6)
SKETCH_WORDS = slice(6, FINGERPRINT_LENGTH)


def upgrade_fingerprints(old: Tensor) -> Tensor:
    """(N, 4) -> (N, FINGERPRINT_LENGTH). Such rows have no sketch, so they match by exact pixels only."""
    return torch.nn.functional.pad(old, (0, FINGERPRINT_LENGTH - old.shape[1]))
