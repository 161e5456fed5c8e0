"""Gabor magnitudes on a coarse grid, as two matrix products."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor


def gabor_filters(side: int, samples: int, wavelengths: Sequence[float], angles: int, along_x: bool) -> Tensor:
    """(pairs, 2 samples, side): the cosine rows, then the sine rows, of one factor of the separable filters.

    The angles (k + 1/2) pi / angles come in mirror pairs that share both factors. The crop is reflected at
    its border, and the envelope's sigma is half a wavelength.
    """
    pixels = torch.arange(-side, 2 * side)
    reflected = torch.where(pixels < 0, -1 - pixels, torch.where(pixels >= side, 2 * side - 1 - pixels, pixels))
    distance = pixels - ((torch.arange(samples) + 0.5) * side / samples - 0.5)[:, None]
    factors = []
    for wavelength in wavelengths:
        envelope = torch.softmax(-2 * (distance / wavelength) ** 2, 1)
        for k in range(angles // 2):
            angle = (k + 0.5) * math.pi / angles
            phase = distance * (2 * math.pi / wavelength * (math.cos(angle) if along_x else math.sin(angle)))
            factors.append(torch.cat([envelope * phase.cos(), envelope * phase.sin()]))
    rows = torch.stack(factors)
    rows = torch.where(rows.abs() > 1e-6, rows, 0)  # denormal numbers would slow every product
    return torch.zeros(*rows.shape[:2], side).index_add_(2, reflected, rows)


def gabor_energy(crops: Tensor, along_x: Tensor, along_y: Tensor) -> Tensor:
    """(B, H, W) crops -> (B, 2 pairs, samples in x, samples in y) squared magnitudes."""
    count, height, width = crops.shape
    pairs, across, down = len(along_x), along_x.shape[1] // 2, along_y.shape[1] // 2
    rows = along_x.flatten(0, 1) @ crops.reshape(-1, width).T
    rows = rows.view(pairs, -1, height)
    by_cos, by_sin = ((rows @ half.mT).view(pairs, 2, across, count, down) for half in along_y.split(down, 1))
    (cos_cos, sin_cos), (cos_sin, sin_sin) = by_cos.unbind(1), by_sin.unbind(1)
    energy = crops.new_empty(2, pairs, across, count, down)
    for out, sign in zip(energy, (1, -1), strict=True):
        imaginary = torch.add(sin_cos, cos_sin, alpha=sign)
        torch.sub(cos_cos, sin_sin, alpha=sign, out=out).square_().addcmul_(imaginary, imaginary)
    return energy.flatten(0, 1).permute(2, 0, 1, 3).contiguous()
