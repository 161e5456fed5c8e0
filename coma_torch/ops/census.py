"""The modified census transform."""

from typing import Any

import torch
from torch import Tensor

from coma_torch.runtime.batching import chunk_length
from coma_torch.runtime.errors import require

CODES = 511


def census(images: Any) -> Tensor:
    """Ban et al., eq. 1: one bit per pixel of each 3x3 block, set where it is brighter than the block's mean.

    Bits go row by row, the top-left highest. The comparison is 9 * pixel > sum on integers, so a flat
    block gives 0 and 511 cannot occur.

    Args:
        images: (..., H, W) integer grey levels in 0..255, or floats in 0..1, which are rounded to them.

    Returns:
        (..., H - 2, W - 2) int16 codes in 0..510.

    >>> census(torch.tensor([[9, 0, 0], [0, 0, 0], [0, 0, 9]], dtype=torch.uint8)).item()
    257
    """
    images = torch.as_tensor(images)
    require(
        images.ndim >= 2 and min(images.shape[-2:]) >= 3, f"census needs 3x3 pixels or more, not {tuple(images.shape)}."
    )
    if images.is_floating_point() and images.numel():
        low, high = torch.stack(images.detach().aminmax()).tolist()
        require(low >= -0.5 and high <= 1.5, "census takes floats in 0..1, or integer grey levels.")
    height, width = images.shape[-2:]
    parts = images.reshape(-1, height, width).split(chunk_length(24 * height * width, images.device))
    return torch.cat([census_codes(part) for part in parts]).view(*images.shape[:-2], height - 2, width - 2)


def census_codes(images: Tensor) -> Tensor:
    """`census` without its checks, which would wait for the device."""
    if images.is_floating_point():
        images = (images.detach().float() * 255).round_().clamp_(0, 255)
    # The batch is one long line, so that every step is a single vectorised loop. What wraps round is cut off.
    wide = images.dtype != torch.uint8 and not images.is_floating_point()
    line, width = images.to(torch.int32 if wide else torch.int16).reshape(-1), images.shape[-1]
    codes = torch.zeros_like(line)
    if count := max(len(line) - 2 * width - 2, 0):
        threes = (line[:-2] + line[1:-1]).add_(line[2:])
        sums = (threes[:count] + threes[width : width + count]).add_(threes[2 * width :])
        nines, bit = line * 9, torch.empty_like(sums)
        for place in range(9):
            start = place // 3 * width + place % 3
            codes[:count].add_(torch.gt(nines[start : start + count], sums, out=bit), alpha=256 >> place)
    return codes.view(images.shape)[..., :-2, :-2].to(torch.int16)
