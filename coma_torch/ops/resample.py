"""Area shrinking by any factor."""

import torch
from torch import Tensor

_ROUNDING_PX = 1e-6  # so that a side such as 100 * 0.29 = 28.999... is not cut to 28


def area_weights(side: int, scale: float, device: torch.device) -> Tensor:
    """(floor(side * scale), side): each old pixel's share of each new one."""
    new_side = max(1, int(side * scale + _ROUNDING_PX))
    new_edges = torch.arange(new_side + 1, device=device) / scale  # in old pixels
    old_starts = torch.arange(side, device=device)
    part_before_edge = (new_edges[:, None] - old_starts).clamp(0, 1)
    overlap = part_before_edge.diff(dim=0)
    return overlap / overlap.sum(1, keepdim=True)


def area_shrink(images: Tensor, scale: float) -> Tensor:
    """Resize (..., H, W) float images by exactly `scale`, so that x goes to (x + 0.5) scale - 0.5.

    The "area" mode of torch and kornia averages whole pixels, and changes the scale to fit a whole size.
    """
    if scale == 1:
        return images
    height, width = images.shape[-2:]
    row_weights = area_weights(height, scale, images.device)
    column_weights = area_weights(width, scale, images.device)
    return row_weights @ (images @ column_weights.T)
