"""Bilinear sampling of many images at the same points, which is how a sweep crops on the CPU.

With the images as the columns of a table, a sample of them all is a weighted sum of four rows. `embedding_bag` makes
such sums about five times as fast as a grid sampler. The results equal those of `pixels.sample`.
"""

import torch
import torch.nn.functional as F
from torch import Tensor


def pixel_table(images: Tensor) -> Tensor:
    """(H, W, N C) from (N, C, H, W) images: the values of all images at one pixel lie together."""
    height, width = images.shape[2:]
    planes = images.reshape(1, -1, height * width)
    return _transpose(planes).view(height, width, -1)


def sample_table(table: Tensor, image_from_crop: Tensor, x: Tensor, y: Tensor) -> Tensor:
    """(S, N C, P) samples of a `pixel_table`, for (S, 2, 3) matrices and (P,) crop coordinates. The border repeats."""
    height, width = table.shape[:2]
    per_x, per_y, shift = image_from_crop.split(1, -1)
    points = torch.addcmul(shift, per_x, x).addcmul_(per_y, y)
    image_x = points[:, 0].clamp(0, width - 1)
    image_y = points[:, 1].clamp(0, height - 1)

    left = image_x.floor().clamp_(max=width - 2)
    top = image_y.floor().clamp_(max=height - 2)
    weights = _bilinear_weights(image_x.sub_(left), image_y.sub_(top))
    top_left = top.int() * width + left.int()
    neighbours = torch.stack([top_left, top_left + 1, top_left + width, top_left + (width + 1)], -1)

    rows = table.flatten(0, 1)
    samples = F.embedding_bag(neighbours.view(-1, 4), rows, mode="sum", per_sample_weights=weights.view(-1, 4))
    return _transpose(samples.view(len(image_from_crop), len(x), -1))


def _bilinear_weights(right: Tensor, down: Tensor) -> Tensor:
    """(..., 4) of the top-left, top-right, bottom-left and bottom-right pixel, for a point so far from the first."""
    both = right * down
    return torch.stack([1 - right - down + both, right - both, down - both, both], -1)


def _transpose(matrices: Tensor) -> Tensor:
    """(B, R, C) -> contiguous (B, C, R). The CPU's channel shuffle is vectorised, and `contiguous` is not."""
    count, rows, columns = matrices.shape
    channels_last = matrices.reshape(count, 1, 1, rows * columns).permute(0, 3, 1, 2)
    return F.channel_shuffle(channels_last, rows).reshape(count, columns, rows)
