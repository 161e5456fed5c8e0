"""The distribution of edges in a crop, by orientation and place."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from coma_torch.ops.normalise import square_root

ORIENTATIONS = 8  # the compass directions. Ban et al. give no number.
_CELL = 5  # pixels a side; the largest square that tiles the 40x45 mugshot
_EPSILON = 1e-6  # keeps a flat area from dividing zero by zero


def edge_distribution(crops: Tensor) -> Tensor:
    """(B, 1, H, W) -> (B, F): the square root of the gradient's mean strength in each orientation and cell.

    A gradient of length m, at an angle a from an orientation, has the strength m max(cos a, 0)² in it.
    """
    dx, dy = _central_differences(crops)
    length = square_root(dx.square() + dy.square())
    angles = torch.arange(ORIENTATIONS, device=crops.device) * (2 * math.pi / ORIENTATIONS)
    angles = angles[:, None, None]
    along = (dx * angles.cos()).addcmul_(dy, angles.sin())
    strength = along.clamp_(min=0).square_().div_(length + _EPSILON)
    return square_root(F.avg_pool2d(strength, _CELL)).flatten(1)


def _central_differences(crops: Tensor) -> tuple[Tensor, Tensor]:
    """The differences along x and along y. kornia's `spatial_gradient` gives the same, far more slowly on a CPU."""
    padded = F.pad(crops, (1, 1, 1, 1), mode="replicate")
    inner_rows = padded[..., 1:-1, :]
    inner_columns = padded[..., 1:-1]
    dx = inner_rows[..., 2:] - inner_rows[..., :-2]
    dy = inner_columns[..., 2:, :] - inner_columns[..., :-2, :]
    return dx, dy
