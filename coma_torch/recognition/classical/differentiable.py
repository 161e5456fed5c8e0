"""Steps of the classical descriptions, which can be traced, and whose gradients stay finite on flat areas.

Where no gradient is asked for they work in place, which a sweep's speed rests on.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from coma_torch.ops.normalise import equalise, standardise_, unit_length
from coma_torch.ops.pca_lda import project


def standardised(rows: Tensor) -> Tensor:
    """(..., P) rows centred and of unit length, or zeros where they are flat. `rows` may be overwritten."""
    if not rows.requires_grad:
        return standardise_(rows)
    has_contrast = standardise_(rows.detach().clone()).any(-1, keepdim=True)
    centred = rows - rows.mean(-1, keepdim=True)
    return unit_length(centred) * has_contrast


def equalised(rows: Tensor) -> Tensor:
    """(..., P) rows with equalised histograms. That is a step function, so the gradient passes straight through."""
    values = equalise(rows.detach())
    if not rows.requires_grad:
        return values
    return values + (rows - rows.detach())


def projected(rows: Tensor, directions: Tensor, bias: Tensor) -> Tensor:
    """`project`, whose choice of kernel by the number of rows would limit an exported program's batch."""
    if torch.compiler.is_exporting():
        return F.linear(rows, directions, bias)
    return project(rows, directions, bias)


def square_root(values: Tensor) -> Tensor:
    """The square root, whose slope at zero is taken to be zero. `values` may be overwritten."""
    if not values.requires_grad:
        return values.sqrt_()
    is_zero = values == 0
    return values.masked_fill(is_zero, 1).sqrt().masked_fill(is_zero, 0)


def gabor_energy(crops: Tensor, along_x: Tensor, along_y: Tensor) -> Tensor:
    """(B, H, W) crops -> (B, 2 pairs, samples in x, samples in y) squared magnitudes, for `gabor_filters`.

    A filter is the product of a complex factor along x and one along y. Its mirror image conjugates the second.
    """
    count, height, width = crops.shape
    pairs = len(along_x)
    across = along_x.shape[1] // 2
    down = along_y.shape[1] // 2

    filtered_rows = along_x.flatten(0, 1) @ crops.reshape(-1, width).T
    filtered_rows = filtered_rows.view(pairs, 2 * across * count, height)
    cos_y, sin_y = along_y.split(down, 1)
    layout = (pairs, 2, across, count, down)
    cos_cos, sin_cos = (filtered_rows @ cos_y.mT).view(layout).unbind(1)
    cos_sin, sin_sin = (filtered_rows @ sin_y.mT).view(layout).unbind(1)

    halves = []
    for sign in (1, -1):
        real = torch.sub(cos_cos, sin_sin, alpha=sign)
        imaginary = torch.add(sin_cos, cos_sin, alpha=sign)
        energy = real.square_().addcmul_(imaginary, imaginary)
        halves.append(energy.permute(2, 0, 1, 3))
    return torch.cat(halves, 1)
