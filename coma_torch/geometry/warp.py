"""Anti-aliased affine warps from images of any sizes into one batch. The host plans them, and a device runs them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from coma_torch.devices import beside, chunk_length, full_precision, upload
from coma_torch.geometry.pixels import BLUR_RADIUS, block_means, gaussian_blur, sample

Images = Tensor | Sequence[Tensor]
"""(N, C, H, W), or N tensors (C, H, W) of any sizes; C is 1 or 3; uint8, or float in 0..1."""


class Picked(Sequence[Tensor]):
    """Some rows of an (N, C, H, W) batch, which are not copied."""

    def __init__(self, batch: Tensor, rows: np.ndarray) -> None:
        self.batch, self.rows = batch, rows

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: Any) -> Any:
        rows = self.rows[index]
        return Picked(self.batch, rows) if rows.ndim else self.batch[int(rows)]


def select(images: Images, rows: Tensor) -> Images:
    """The images at (M,) rows on the host, which may repeat."""
    if isinstance(images, Tensor):
        return Picked(images, rows.numpy())
    return images[rows.numpy()] if isinstance(images, Picked) else [images[i] for i in rows.tolist()]


def sizes_and_kinds(images: Images) -> tuple[np.ndarray, np.ndarray]:
    """Each image's (N, 2) width and height, and an (N,) number that is equal for equal channels, dtype and device."""
    if isinstance(images, Tensor | Picked):
        batch = images if isinstance(images, Tensor) else images.batch
        return np.tile(batch.shape[:1:-1], (len(images), 1)), np.zeros(len(images), int)
    kinds: dict[object, int] = {}
    facts = np.array([(*i.shape, kinds.setdefault((i.shape[0], i.dtype, i.device), len(kinds))) for i in images])
    return facts[:, 2:0:-1], facts[:, 3]


def warp(
    images: Images,
    image_from_crop: Tensor,
    size: tuple[int, int],
    channels: int = 1,
    *,
    oversampling: int = 1,
    smooth: bool = True,
    device: torch.device | None = None,
) -> Tensor:
    """(N, channels, *size) float32 crops in 0..1, for (N, 2, 3) matrices on the host.

    Only the part of an image that its crop shows is converted or moved. A crop that shrinks its image
    first averages whole blocks, then blurs by a Gaussian of 0.5 sqrt(step² - 1) for the step that is left.

    Args:
        oversampling: Anti-alias for pixels this many times as large as the crop's.
        smooth: False trades the Gaussian for speed, and takes the nearest block size.
        device: Where the crops are made. By default the CPU.
    """
    device = device or torch.device("cpu")
    if not len(images):
        return torch.empty(0, channels, *size, device=device)
    images = Picked(images, np.arange(len(images))) if isinstance(images, Tensor) else images
    matrices, (sides, kinds) = image_from_crop.numpy().astype(np.float64), sizes_and_kinds(images)
    area = matrices[:, 0, 0] * matrices[:, 1, 1] - matrices[:, 0, 1] * matrices[:, 1, 0]
    step = np.sqrt(np.abs(area)) * oversampling
    factor = np.maximum(np.minimum(step / 1.25 if smooth else step + 0.4, sides.min(1)), 1).astype(int)
    sigma = 0.5 * np.sqrt(np.maximum((step / factor) ** 2 - 1, 0)) * smooth
    # From here on, coordinates are those of the images shrunk by their factors.
    matrices /= factor[:, None, None]
    matrices[..., 2] += 0.5 / factor[:, None] - 0.5
    sides = sides // factor[:, None]
    low, needed = _reach(matrices, size, sides, 1 + BLUR_RADIUS * (sigma[:, None] > 0))
    group, parts, order = (factor * (kinds.max() + 1) + kinds) * 2 + (sigma > 0), [], []
    x, y = (torch.arange(side, dtype=torch.float32, device=device) for side in size[::-1])
    with full_precision(device):
        for key in set(group.tolist()):
            members = np.flatnonzero(group == key)
            block, extent = int(factor[members[0]]), needed[members].max(0)
            length = chunk_length(int(extent.prod()) * (3 * block**2 + 6 * block + 12) + 16 * size[0] * size[1], device)
            for start in range(0, len(members), length):
                rows = members[start : start + length]
                origins = np.maximum(np.minimum(low[rows], sides[rows] - extent), 0)
                patches = upload(_cut(images, rows, origins * block, extent * block), device)
                patches = _repeat_border(block_means(patches, block, min(channels, patches.shape[1])), sides[rows])
                if sigma[rows[0]]:
                    patches = _repeat_border(gaussian_blur(patches, beside(patches, sigma[rows])), sides[rows])
                local = matrices[rows]
                local[..., 2] -= origins
                found = sample(patches, beside(patches, local[:, None, None]), x, y[:, None])
                parts.append(found.expand(-1, channels, -1, -1))
                order.append(rows)
    if len(parts) == 1:
        return parts[0].contiguous()
    crops = parts[0].new_empty(len(images), channels, *size)
    for rows, part in zip(order, parts, strict=True):
        crops.index_copy_(0, upload(rows, device), part)
    return crops


def _reach(
    matrices: np.ndarray, size: tuple[int, int], sides: np.ndarray, margin: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The (N, 2) corner and size of the part of each image that its crop reads."""
    spans = matrices[..., :2] * (size[1] - 1, size[0] - 1)
    ends = matrices[..., 2] + np.stack([np.minimum(spans, 0), np.maximum(spans, 0)]).sum(-1)
    low, high = np.minimum(np.maximum(ends, 0), sides - 1).astype(int)
    return low - margin, np.minimum(high - low + 2 * margin + 1, sides)


def _cut(images: Sequence[Tensor], rows: np.ndarray, origins: np.ndarray, extent: np.ndarray) -> Tensor:
    """Stack one patch of each image in `rows`. Where an image is smaller than the patch, zeros follow it."""
    width, height = extent.tolist()
    if isinstance(images, Picked):
        which, left, top = upload(np.vstack([images.rows[rows], origins.T]), images.batch.device)
        return images.batch.unfold(2, height, 1).unfold(3, width, 1)[which, :, top, left]
    first = images[rows[0]]
    channels = first.shape[0]
    interleaved = channels > 1 and first.stride(0) == 1  # as files decode; whole rows then copy at once
    patches = first.new_zeros(
        (len(rows), height, width, channels) if interleaved else (len(rows), channels, height, width)
    )
    patches = patches.permute(0, 3, 1, 2) if interleaved else patches
    as_arrays = first.is_cpu and first.dtype == torch.uint8  # NumPy slices several times as fast
    targets: Any = patches.numpy() if as_arrays else patches
    for i, (row, (x, y)) in enumerate(zip(rows.tolist(), origins.tolist(), strict=True)):
        patch = (images[row].numpy() if as_arrays else images[row])[:, y : y + height, x : x + width]
        targets[i, :, : patch.shape[1], : patch.shape[2]] = patch
    return patches


def _repeat_border(patches: Tensor, sides: np.ndarray) -> Tensor:
    """Fill what lies past each image's (width, height) with its last column and row."""
    if (sides >= patches.shape[:1:-1]).all():
        return patches
    last = upload(sides - 1, patches.device)
    x = torch.arange(patches.shape[3], device=patches.device).minimum(last[:, :1])
    y = torch.arange(patches.shape[2], device=patches.device).minimum(last[:, 1:])
    return patches.gather(3, x[:, None, None].expand_as(patches)).gather(2, y[:, None, :, None].expand_as(patches))
