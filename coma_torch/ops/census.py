"""The modified census transform."""

import numpy as np
import torch
from torch import Tensor

from coma_torch.runtime.batching import chunk_length
from coma_torch.runtime.errors import require

CODES = 511
"""Nine bits, but for the code with all of them set."""

_OVERSHOOT = 0.5  # round: past what interpolation adds to floats in 0..1, and far below floats in 0..255
_BYTES_PER_PIXEL = 24  # of all the temporaries in `census_codes`


def census(images: Tensor | np.ndarray) -> Tensor:
    """Ban et al., eq. 1: one bit per pixel of each 3x3 block, set where it is brighter than the block's mean.

    Bits go row by row, the top-left highest. The comparison is 9 * pixel > sum on integers, so a flat
    block gives 0 and 511 cannot occur.

    Args:
        images: (..., H, W) integer grey levels in 0..255, or floats in 0..1, which are rounded to them.

    Returns:
        (..., H - 2, W - 2) int16 codes in 0..510.

    Example:
        >>> import torch
        >>> import coma_torch as coma
        >>> block = torch.tensor([[9, 0, 0], [0, 0, 0], [0, 0, 9]], dtype=torch.uint8)
        >>> bin(coma.census(block).item())
        '0b100000001'
    """
    images = torch.as_tensor(images)
    holds_a_block = images.ndim >= 2 and min(images.shape[-2:]) >= 3
    require(holds_a_block, f"census needs 3x3 pixels or more, not {tuple(images.shape)}.")
    if images.is_floating_point() and images.numel():
        low, high = torch.stack(images.detach().aminmax()).tolist()
        in_range = low >= -_OVERSHOOT and high <= 1 + _OVERSHOOT
        require(in_range, "census takes floats in 0..1, or integer grey levels.")
    *batch_shape, height, width = images.shape
    length = chunk_length(_BYTES_PER_PIXEL * height * width, images.device)
    parts = images.reshape(-1, height, width).split(length)
    codes = torch.cat([census_codes(part) for part in parts])
    return codes.view(*batch_shape, height - 2, width - 2)


def census_codes(images: Tensor) -> Tensor:
    """`census` without its checks, which would wait for the device."""
    # The batch is one long line, so that every step is a single vectorised loop. What wraps round is cut off.
    line = _grey_levels(images).reshape(-1)
    codes = _codes_along(line, width=images.shape[-1])
    return codes.view(images.shape)[..., :-2, :-2].to(torch.int16)


def _grey_levels(images: Tensor) -> Tensor:
    """Integers of a type that holds the sum of nine."""
    if images.is_floating_point():
        levels = images.detach().float() * 255
        return levels.round_().clamp_(0, 255).to(torch.int16)
    return images.to(torch.int16 if images.dtype == torch.uint8 else torch.int32)


def _codes_along(line: Tensor, width: int) -> Tensor:
    """The code of the block whose top-left is each pixel, in rows of this width that are laid end to end."""
    codes = torch.zeros_like(line)
    count = len(line) - 2 * width - 2  # of the blocks that end within the line
    if count <= 0:
        return codes

    row_sums = (line[:-2] + line[1:-1]).add_(line[2:])
    block_sums = row_sums[:count] + row_sums[width : width + count]
    block_sums += row_sums[2 * width :]

    ninefold = line * 9
    is_brighter = torch.empty_like(block_sums)
    for place in range(9):
        row, column = divmod(place, 3)
        start = row * width + column
        torch.gt(ninefold[start : start + count], block_sums, out=is_brighter)
        codes[:count].add_(is_brighter, alpha=2 ** (8 - place))
    return codes
