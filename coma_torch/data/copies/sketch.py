"""A photo's sketch: a hash that moves little when the photo is recompressed or resized.

The photo is averaged over a grid of cells, the cells are mixed with random signs, and each sum is kept modulo 256
steps. Two sketches of one photo differ by the sums of their noise, which is small enough to survive the wrap. A
sketch alone has lost the high bits of every sum, so it is no picture.

Sketches are stored. A change to any number here needs a new format version.
"""

import hashlib
from functools import lru_cache

import numpy as np

COARSE_CELLS = 11  # per side. Cells are still 4 px wide in a photo of 46x56.
FINE_CELLS = 59  # per side. Each coarse cell is a weighted sum of fine ones.
FINE_FROM_PIXELS = 200 * 200  # smaller photos have no fine sums, which would be mostly noise
COARSE_SUMS = 88
FINE_SUMS = 96

# Grey levels per stored step.
CONTRAST_STEP = 1 / 256
COARSE_STEP = 1 / 4
FINE_STEP = 1 / 2

# contrast: the RMS difference between neighbouring coarse cells.
# coarse: orthogonal mixtures of all coarse cells, whose RMS difference is that of the cells.
# fine: each fine cell is in one sum only, so a change to a small face shows at full height in the largest difference.
SKETCH = np.dtype([("contrast", "<i8"), ("coarse", "u1", COARSE_SUMS), ("fine", "u1", FINE_SUMS)])

_LUMA = np.array([0.299, 0.587, 0.114], np.float32)  # BT.601, as in JPEG and in Pillow's and OpenCV's grey
_MOST_PRODUCT_TERMS = 10**6  # a larger matrix product would start BLAS threads inside the decoding threads
_VALUES_PER_STEP = 2**19  # of a large photo, so that they stay in the processor's cache


def sketch(pixels: np.ndarray) -> bytes:
    """One `SKETCH` of (C, H, W) pixels: uint8, or floats in 0..1."""
    _, height, width = pixels.shape
    if height * width >= FINE_FROM_PIXELS:
        fine_cells = _cell_means(pixels, FINE_CELLS)
        coarse_rows = np.einsum("cy,yx->cx", _COARSE_FROM_FINE, fine_cells)
        cells = np.einsum("yx,cx->yc", coarse_rows, _COARSE_FROM_FINE)
        signed = (fine_cells - fine_cells.mean()).ravel() * _FINE_SIGNS
        fine = _wrapped(np.bincount(_FINE_SUM_OF_CELL, signed) / FINE_STEP)
    else:
        cells = _cell_means(pixels, COARSE_CELLS)
        fine = bytes(FINE_SUMS)
    coarse = _wrapped(_COARSE_MIX @ cells.ravel())
    down = cells[1:] - cells[:-1]
    across = cells[:, 1:] - cells[:, :-1]
    steps = np.concatenate([down, across], axis=None)
    contrast = (2 * float(steps @ steps) / len(steps)) ** 0.5
    return round(contrast / CONTRAST_STEP).to_bytes(8, "little") + coarse + fine


def _wrapped(steps: np.ndarray) -> bytes:
    return steps.round().astype(np.int32).astype(np.uint8).tobytes()


def _cell_means(pixels: np.ndarray, cells: int) -> np.ndarray:
    """(cells, cells) grey levels in 0..255."""
    rows = _average_rows(pixels.transpose(1, 2, 0), cells)
    grey_rows = rows[..., 0] if len(pixels) == 1 else rows @ _LUMA
    means = _average_rows(np.ascontiguousarray(grey_rows.T), cells).T
    return means if pixels.dtype == np.uint8 else means * 255


def _average_rows(values: np.ndarray, cells: int) -> np.ndarray:
    """(H, ...) -> (cells, ...)."""
    if cells * values.size <= _MOST_PRODUCT_TERMS:
        flat = values.reshape(len(values), -1).astype(np.float32)
        return (_tent_matrix(len(values), cells) @ flat).reshape(cells, *values.shape[1:])
    rows, weights = _tents(len(values), cells)
    step = max(1, _VALUES_PER_STEP // (rows.shape[1] * values[0].size))
    parts = []
    for start in range(0, cells, step):
        some = slice(start, start + step)
        under_tents = values[rows[some]]
        tents = weights[some]
        means = np.einsum("nr,nr...->n...", tents, under_tents)
        parts.append(means)
    return parts[0] if len(parts) == 1 else np.concatenate(parts)


@lru_cache(maxsize=1024)
def _tents(length: int, cells: int) -> tuple[np.ndarray, np.ndarray]:
    """(cells, R) the pixels under each cell, and their weights.

    A cell is a tent that reaches to its neighbours' centres. It is integrated over each pixel, so that it
    covers the same part of a photo at every size.
    """
    pitch = length / (cells + 1)
    reach = min(length, int(2 * pitch) + 2)
    centres = pitch * np.arange(1, cells + 1)[:, None]
    starts = np.minimum((centres - pitch).astype(int), length - reach).clip(0)
    edges = starts + np.arange(reach + 1)
    along = ((edges - centres) / pitch).clip(-1, 1)
    weights = np.diff(along - along * np.abs(along) / 2)
    return edges[:, :-1], weights.astype(np.float32)


@lru_cache(maxsize=1024)
def _tent_matrix(length: int, cells: int) -> np.ndarray:
    """(cells, length) the weight of every pixel in each cell."""
    rows, weights = _tents(length, cells)
    matrix = np.zeros((cells, length), np.float32)
    np.put_along_axis(matrix, rows, weights, 1)
    return matrix


def _random_words(label: str, count: int) -> np.ndarray:
    """Numbers that no version of a library changes."""
    return np.frombuffer(hashlib.shake_256(label.encode()).digest(4 * count), "<u4")


def _random_signs(label: str, count: int) -> np.ndarray:
    return np.where(_random_words(label, count) % 2, 1, -1).astype(np.float32)


def _coarse_mix() -> np.ndarray:
    """(COARSE_SUMS, cells) rows of a Hadamard matrix with random signs on its columns, blind to the mean level."""
    cells = COARSE_CELLS**2
    hadamard = np.ones((1, 1))
    while len(hadamard) < cells:
        hadamard = np.block([[hadamard, hadamard], [hadamard, -hadamard]])
    columns = _random_words("coarse order", len(hadamard)).argsort(kind="stable")[:cells]
    mix = hadamard[:COARSE_SUMS, columns] * _random_signs("coarse signs", cells)
    mix -= mix.mean(1, keepdims=True)
    return (mix / cells**0.5 / COARSE_STEP).astype(np.float32)


def _coarse_from_fine() -> np.ndarray:
    ratio = (FINE_CELLS + 1) // (COARSE_CELLS + 1)
    apart = np.arange(1, FINE_CELLS + 1) / ratio - np.arange(1, COARSE_CELLS + 1)[:, None]
    return ((1 - np.abs(apart)).clip(0) / ratio).astype(np.float32)


_COARSE_MIX = _coarse_mix()
_COARSE_FROM_FINE = _coarse_from_fine()
_FINE_SIGNS = _random_signs("fine signs", FINE_CELLS**2)
_FINE_SUM_OF_CELL = _random_words("fine order", FINE_CELLS**2).argsort(kind="stable") % FINE_SUMS
