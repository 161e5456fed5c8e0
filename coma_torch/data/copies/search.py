"""Finding the same face in the same photo, be the photo renamed, recompressed or resized.

Every function takes the (N, FINGERPRINT_LENGTH) fingerprints that `Faces.fingerprints` gives and models store.
"""

from collections import defaultdict
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from coma_torch.data.copies.index import link_photos
from coma_torch.data.copies.sketch import SKETCH
from coma_torch.models.fingerprints import DIGEST, PHOTO_SIZE, PLACE, SKETCH_WORDS


class _Place(NamedTuple):
    """A face's mid-eyes and eye distance, at the size of one copy of its photo. All are 0 where unknown."""

    x: float
    y: float
    size: float

    def overlaps(self, other: "_Place") -> bool:
        """Whether both may be one face. A row with no place stands for any face in its photo."""
        reach = min(self.size, other.size)
        return reach == 0 or max(abs(self.x - other.x), abs(self.y - other.y)) <= reach


class _PhotoOfRow(NamedTuple):
    """Each row's (N,) photo, and the (N, 2) factors from its pixels to those of one copy of that photo."""

    number: np.ndarray
    scale: np.ndarray


def photo_numbers(fingerprints: Tensor) -> Tensor:
    """(N,) a number that is equal for rows whose photos are copies of each other, whichever faces they mark."""
    return torch.from_numpy(_photos(fingerprints.numpy(force=True)).number)


def first_copies(fingerprints: Tensor) -> Tensor:
    """(N,) the first row that is the same face in the same photo. That is the row itself unless it is a repeat."""
    table = fingerprints.numpy(force=True)
    photo, scale = _photos(table)
    rows_per_photo = np.bincount(photo)
    shared = np.flatnonzero(rows_per_photo[photo] > 1)
    places = _scaled_places(table[shared, PLACE], scale[shared])

    first = np.arange(len(table))
    faces_in_photo: dict[int, dict[int, _Place]] = defaultdict(dict)
    for row, number, place in zip(shared.tolist(), photo[shared].tolist(), places, strict=True):
        faces = faces_in_photo[number]
        match = next((earlier for earlier, known in faces.items() if place.overlaps(known)), None)
        if match is None:
            faces[row] = place
        else:
            first[row] = match
    return torch.from_numpy(first)


def _scaled_places(places: np.ndarray, scale: np.ndarray) -> list[_Place]:
    centres = (places[:, :2] + 0.5) * scale - 0.5
    eye_distances = places[:, 2] * scale[:, 0]
    return [_Place(*place) for place in np.column_stack([centres, eye_distances]).tolist()]


def find_copies(fingerprints: Tensor, earlier: Tensor) -> Tensor:
    """(N,) the index of an earlier row that is the same face in the same photo, or -1."""
    first = first_copies(torch.cat([earlier.cpu(), fingerprints.cpu()]))[len(earlier) :]
    return first.masked_fill(first >= len(earlier), -1)


def _photos(table: np.ndarray) -> _PhotoOfRow:
    # Of rows with equal pixels, one that has a sketch speaks for all.
    sketched_first = np.argsort(table[:, PHOTO_SIZE][:, 0] == 0, kind="stable")
    digests, positions = np.unique(table[sketched_first, DIGEST], return_index=True)
    images = table[sketched_first[positions]]
    sketches = np.ascontiguousarray(images[:, SKETCH_WORDS], "<i8").reshape(-1).view(SKETCH)
    photo = link_photos(sketches, images[:, PHOTO_SIZE])
    sizes = images[:, PHOTO_SIZE].clip(1)
    image_of_row = np.searchsorted(digests, table[:, DIGEST])
    scale = sizes[photo] / sizes
    return _PhotoOfRow(photo[image_of_row], scale[image_of_row])
