"""Pixels of more than 8 bits, whose container does not say which value is white."""

import numpy as np

from coma_torch.runtime.errors import require

# OVERSHOOT and _STUCK_SHARE are round numbers.
OVERSHOOT = 0.5  # bicubic resizing and added noise take floats a little past 0..1

_WHITE_16_BITS = 65535
_WIDENING = np.uint16(_WHITE_16_BITS // 255)  # the factor by which the standards widen 8 bits to 16
_SENSOR_BITS = (8, 10, 12, 14, 16)
_STUCK_SHARE = 1e-4  # so few pixels past a sensor's range are its defects, or an overlay


def white_level(levels: np.ndarray) -> float:
    """The top of the smallest usual range that holds the picture: 8, 10, 12, 14 or 16 bits, or 0..1 for floats."""
    brightest = float(levels.max())
    if levels.dtype.kind == "f":
        if brightest <= 1 + OVERSHOOT:
            return 1.0
    elif brightest <= _WHITE_16_BITS and not (levels % _WIDENING).any():
        return float(_WHITE_16_BITS)
    for bits in _SENSOR_BITS:
        if np.count_nonzero(levels >= 2**bits) <= _STUCK_SHARE * levels.size:
            return 2.0**bits - 1
    return brightest


def unit_range(levels: np.ndarray, label: str) -> np.ndarray:
    """Levels of any depth as float32 in 0..1."""
    lowest = -OVERSHOOT if levels.dtype.kind == "f" else 0
    require(np.isfinite(levels).all() and levels.min() >= lowest, f"{label} has negative or NaN pixels.")
    return (levels.astype(np.float32) / np.float32(white_level(levels))).clip(0, 1)
