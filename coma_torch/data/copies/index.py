"""Which sketches show one photo: a test for a pair, and an index that finds the pairs worth testing."""

from collections.abc import Iterator

import numpy as np

from coma_torch.data.copies.sketch import (
    COARSE_CELLS,
    COARSE_STEP,
    CONTRAST_STEP,
    FINE_CELLS,
    FINE_FROM_PIXELS,
    FINE_STEP,
    FINE_SUMS,
)

# The RMS change, in grey levels, that a copy may show in cells that are `pitch` pixels apart. The numbers lie just
# above the worst copies of ORL, London and LFW photos; benchmarks/copies.py measures both kinds of error.
_JPEG_FLOOR = 0.22  # a block's mean is rounded, however large the cell
_JPEG_PER_PIXEL = 2.4  # over the pitch
_RECOMPRESSED = 0.12  # times the contrast, over the pitch. This admits WebP, and JPEG down to a quality of about 40.
_RESIZED = 0.75  # the same. Nearest-neighbour halving moves a photo by a quarter of a pixel.
_MOST_OF_CONTRAST = 0.115  # the nearest two photos of one ORL sitting differ by about this much
_ROUNDING = 0.6 * COARSE_STEP  # of the stored sums

# Noise spreads over all the fine sums, and another face in the same scene moves only a few. These bound the largest
# difference, and come from London's faces pasted on a room, a mosaic of photos and a blank wall.
_PEAK_OVER_RMS = 4.0
_PEAK_OVER_MEDIAN = 7.0
_PEAK_FLOOR = 3.0  # grey levels
_RESIZED_PEAK_FLOOR = 45.0  # over the pitch: on a blank wall, all the noise is at the face

# The size of the index, in round numbers. More tables and neighbours miss fewer copies, and take longer.
_COARSE_TABLES = 24
_FINE_TABLES = 12
_KEY_BITS = 48
_NEIGHBOURS = 4
_PAIRS_PER_BATCH = 2**15


def link_photos(sketches: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """(N,) the first photo that each is linked to by a chain of copies.

    Resizing changes a photo more than recompressing does, and hides detail, enough to confuse it with the next one
    of a sitting. So a photo that has larger copies is linked only to the nearest of them, and any other photo to
    all its copies of the same size.

    Args:
        sketches: (N,) of the type `SKETCH`.
        sizes: (N, 2) width and height, or zeros for a photo that has no sketch.
    """
    everyone = np.arange(len(sketches))
    first_of_size = everyone.copy()
    original = everyone.copy()
    original_distance = np.full(len(sketches), np.inf)
    photos = _Photos(sketches, sizes)
    for one, other in photos.candidates():
        unlinked = first_of_size[one] != first_of_size[other]
        smaller, larger, distance = photos.copies_among(one[unlinked], other[unlinked])
        resized = photos.resized(smaller, larger)
        _join(first_of_size, smaller[~resized], larger[~resized])
        np.minimum.at(original_distance, smaller[resized], distance[resized])
        nearest = resized & (distance == original_distance[smaller])
        original[smaller[nearest]] = larger[nearest]
    first = everyone.copy()
    _join(first, everyone, np.where(original != everyone, original, first_of_size))
    return first


class _Photos:
    """Sketches, unpacked for comparing."""

    def __init__(self, sketches: np.ndarray, sizes: np.ndarray) -> None:
        self.contrast = sketches["contrast"] * CONTRAST_STEP
        self.coarse = np.ascontiguousarray(sketches["coarse"])
        self.fine = np.ascontiguousarray(sketches["fine"])
        self.sizes = sizes
        self.pixels = sizes.prod(1)

    def resized(self, one: np.ndarray, other: np.ndarray) -> np.ndarray:
        """(M,) whether the two photos of a pair differ in size."""
        return (self.sizes[one] != self.sizes[other]).any(1)

    def candidates(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Batches of pairs. A photo too flat for its sketch to tell it from another is in none."""
        rng = np.random.default_rng(0)
        telling = self.contrast > COARSE_STEP
        yield from _neighbours(self.coarse, np.flatnonzero(telling), _COARSE_TABLES, rng)
        # Frames of a fixed camera differ mostly in their fine sums.
        detailed = telling & (self.pixels >= FINE_FROM_PIXELS)
        yield from _neighbours(self.fine, np.flatnonzero(detailed), _FINE_TABLES, rng)

    def copies_among(self, one: np.ndarray, other: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The pairs that are copies, as the smaller photo, the larger one, and a distance that ranks such pairs."""
        in_order = self.pixels[one] <= self.pixels[other]
        smaller = np.where(in_order, one, other)
        larger = np.where(in_order, other, one)
        distance = _rms(_difference(self.coarse, smaller, larger)) * COARSE_STEP
        near = distance <= np.hypot(_MOST_OF_CONTRAST * self.contrast[larger], _ROUNDING)
        near[near] = distance[near] <= self._noise(smaller[near], larger[near], COARSE_CELLS)
        detailed = near & (self.pixels[smaller] >= FINE_FROM_PIXELS)
        if detailed.any():
            distance[detailed] += self._fine_distance(smaller[detailed], larger[detailed])
        copies = near & np.isfinite(distance)
        return smaller[copies], larger[copies], distance[copies]

    def _fine_distance(self, smaller: np.ndarray, larger: np.ndarray) -> np.ndarray:
        """(M,) the RMS difference of the fine cells, or infinity where some differ by more than noise explains."""
        steps = _difference(self.fine, smaller, larger)
        levels = np.abs(steps, dtype=np.float32) * FINE_STEP
        sum_over_cell = FINE_CELLS / FINE_SUMS**0.5  # in RMS, for independent noise
        possible = _PEAK_OVER_RMS * sum_over_cell * self._noise(smaller, larger, FINE_CELLS)
        at_face = np.where(self.resized(smaller, larger), _RESIZED_PEAK_FLOOR / self._pitch(smaller, FINE_CELLS), 0)
        evident = _PEAK_OVER_MEDIAN * np.median(levels, axis=1) + _PEAK_FLOOR + at_face
        allowed = np.minimum(possible, evident)
        is_alike = levels.max(1) <= allowed
        distance = _rms(levels) / sum_over_cell
        return np.where(is_alike, distance, np.inf)

    def _noise(self, smaller: np.ndarray, larger: np.ndarray, cells: int) -> np.ndarray:
        """(M,) the largest RMS difference of cells that copying explains."""
        pitch = self._pitch(smaller, cells)
        at_edges = np.where(self.resized(smaller, larger), _RESIZED, _RECOMPRESSED) * self.contrast[larger] / pitch
        return np.hypot(_JPEG_FLOOR + _JPEG_PER_PIXEL / pitch, at_edges)

    def _pitch(self, photos: np.ndarray, cells: int) -> np.ndarray:
        return np.sqrt(self.pixels[photos]) / (cells + 1)


def _difference(sums: np.ndarray, one: np.ndarray, other: np.ndarray) -> np.ndarray:
    """(M, S) signed steps, the short way round."""
    return (sums.take(one, 0) - sums.take(other, 0)).view(np.int8)


def _rms(steps: np.ndarray) -> np.ndarray:
    values = steps.astype(np.float32)
    return np.sqrt(np.einsum("ms,ms->m", values, values) / steps.shape[1])


def _neighbours(
    sums: np.ndarray, rows: np.ndarray, tables: int, rng: np.random.Generator
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Pairs of rows that sort next to each other by a locality-sensitive key, in each of several tables.

    A key has one bit for each of some sums: the half of the circle that it lies in, after a random turn. Rows with
    equal bits are ordered by the total of those sums. Each row meets `_NEIGHBOURS` others a table at most,
    however alike the photos are, so the work is that of sorting.
    """
    if len(rows) < 2:
        return
    sums = sums[rows]
    shared_bits = max(1, len(rows).bit_length() - 3)  # neighbours whose keys differ this early are strangers
    for _ in range(tables):
        keys = _random_keys(sums, rng)
        order = keys.argsort(kind="stable")
        in_order = rows[order]
        buckets = keys[order] >> np.uint64(64 - shared_bits)
        starts = [np.flatnonzero(buckets[:-gap] == buckets[gap:]) for gap in range(1, _NEIGHBOURS + 1)]
        one = np.concatenate(starts)
        other = np.concatenate([start + gap for gap, start in enumerate(starts, 1)])
        for i in range(0, len(one), _PAIRS_PER_BATCH):
            batch = slice(i, i + _PAIRS_PER_BATCH)
            yield in_order.take(one[batch]), in_order.take(other[batch])


def _random_keys(sums: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """(N,) 64-bit keys: a bit for each of some sums in the high bytes, and their total in the low ones."""
    chosen = rng.permutation(sums.shape[1])[:_KEY_BITS]
    turned = sums.take(chosen, 1) + rng.integers(256, size=_KEY_BITS, dtype=np.uint8)
    key_bytes = np.zeros((len(sums), 8), np.uint8)
    key_bytes[:, : _KEY_BITS // 8] = np.packbits(turned >= 128).reshape(len(sums), -1)
    return key_bytes.view(">u8")[:, 0] + turned.sum(1, dtype=np.uint16)


def _join(first: np.ndarray, one: np.ndarray, other: np.ndarray) -> None:
    """Merge, in place, the sets of each pair. `first` holds the lowest member of each item's set."""
    while (first[one] != first[other]).any():
        firsts = (first[one], first[other])
        later = np.maximum(*firsts)
        earlier = np.minimum(*firsts)
        np.minimum.at(first, later, earlier)
        while (first[first] != first).any():
            first[:] = first[first]
