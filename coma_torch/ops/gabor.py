"""Gabor magnitudes on a coarse grid, as two matrix products.

A Gabor filter with a round envelope is separable: exp(i (u x + v y)) = exp(i u x) exp(i v y). The filters at the angles
a and -a are mirror images, and share both factors.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

_LEAST_TAP = 1e-6  # a round number; smaller taps become zero, since denormal numbers would slow every product


def gabor_filters(side: int, samples: int, wavelengths: Sequence[float], angles: int, along_x: bool) -> Tensor:
    """One factor of the separable filters. The envelope's sigma is half a wavelength.

    Args:
        side: The crop's width or height. The crop is reflected at its border.
        samples: At how many evenly spaced places along that side the filters are applied.
        wavelengths: In pixels.
        angles: An even number. The angles are (k + 1/2) pi / angles.
        along_x: Whether this is the factor along x, or that along y.

    Returns:
        (pairs, 2 samples, side): for each wavelength and mirror pair of angles, the cosine rows, then the sine rows.
    """
    positions = torch.arange(-side, 2 * side)  # the crop, and its reflection on each side
    centres = (torch.arange(samples) + 0.5) * side / samples - 0.5
    distance = positions - centres[:, None]
    factors = []
    for wavelength in wavelengths:
        envelope = torch.softmax(-2 * (distance / wavelength) ** 2, 1)
        for k in range(angles // 2):
            angle = (k + 0.5) * math.pi / angles
            direction = math.cos(angle) if along_x else math.sin(angle)
            phase = distance * (2 * math.pi / wavelength * direction)
            factors.append(torch.cat([envelope * phase.cos(), envelope * phase.sin()]))
    taps = torch.stack(factors)
    taps = torch.where(taps.abs() > _LEAST_TAP, taps, 0)

    pixels = torch.arange(side)
    pixel_at_position = torch.cat([pixels.flip(0), pixels, pixels.flip(0)])
    return torch.zeros(*taps.shape[:2], side).index_add_(2, pixel_at_position, taps)


def gabor_energy(crops: Tensor, along_x: Tensor, along_y: Tensor) -> Tensor:
    """The squared magnitudes of the filters' responses.

    Args:
        crops: (B, H, W).
        along_x: `gabor_filters` for the width, with X samples.
        along_y: `gabor_filters` for the height, with Y samples.

    Returns:
        (B, 2 pairs, X, Y): the first filter of each pair, then their mirror images.
    """
    count, height, width = crops.shape
    pairs = len(along_x)
    x_samples = along_x.shape[1] // 2
    y_samples = along_y.shape[1] // 2

    filtered_rows = along_x.flatten(0, 1) @ crops.reshape(-1, width).T
    filtered_rows = filtered_rows.view(pairs, 2 * x_samples * count, height)
    y_cos, y_sin = along_y.split(y_samples, 1)
    shape = (pairs, 2, x_samples, count, y_samples)
    cos_cos, sin_cos = (filtered_rows @ y_cos.mT).view(shape).unbind(1)  # named by the factor in x, then that in y
    cos_sin, sin_sin = (filtered_rows @ y_sin.mT).view(shape).unbind(1)

    # (cos x + i sin x)(cos y ± i sin y) = (cos_cos ∓ sin_sin) + i (sin_cos ± cos_sin)
    halves = []
    for sign in (1, -1):
        real = torch.sub(cos_cos, sin_sin, alpha=sign)
        imaginary = torch.add(sin_cos, cos_sin, alpha=sign)
        energy = real.square_().addcmul_(imaginary, imaginary)
        halves.append(energy.permute(2, 0, 1, 3))
    return torch.cat(halves, 1)
