"""Area shrinking by any factor."""

import torch
from torch import Tensor


def area_weights(side: int, scale: float, device: torch.device) -> Tensor:
    """(floor(side * scale), side): each old pixel's share of each new one."""
    edges = torch.arange(max(1, int(side * scale + 1e-6)) + 1, device=device) / scale
    covered = (edges[:, None] - torch.arange(side, device=device)).clamp(0, 1).diff(dim=0)
    return covered / covered.sum(1, keepdim=True)


def area_shrink(images: Tensor, scale: float) -> Tensor:
    """Resize (..., H, W) float images by exactly `scale`, so that x goes to (x + 0.5) scale - 0.5."""
    if scale == 1:
        return images
    rows, columns = (area_weights(side, scale, images.device) for side in images.shape[-2:])
    return rows @ (images @ columns.T)
