"""Anti-aliased affine warps from images of any sizes into one batch. The host plans them, and a device runs them."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from coma_torch.geometry.pixels import BLUR_RADIUS, block_means, gaussian_blur, sample
from coma_torch.runtime.batching import chunk_length
from coma_torch.runtime.devices import full_precision, upload, upload_like

Images = Tensor | Sequence[Tensor]
"""(N, C, H, W), or N tensors (C, H, W) of any sizes; C is 1 or 3; uint8, or float in 0..1."""


_MOST_QUICK_ROWS = 3


class BatchRows(Sequence[Tensor]):
    """Some rows of an (N, C, H, W) batch, which are not copied."""

    def __init__(self, batch: Tensor, rows: np.ndarray) -> None:
        self.batch, self.rows = batch, rows

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: Any) -> Any:
        rows = self.rows[index]
        return BatchRows(self.batch, rows) if rows.ndim else self.batch[int(rows)]


def select(images: Images, rows: Tensor) -> Images:
    """The images at (M,) rows on the host, which may repeat."""
    if isinstance(images, Tensor):
        return BatchRows(images, rows.numpy())
    return images[rows.numpy()] if isinstance(images, BatchRows) else [images[i] for i in rows.tolist()]


def sizes_and_kinds(images: Images) -> tuple[np.ndarray, np.ndarray]:
    """Each image's (N, 2) width and height, and an (N,) number that is equal for equal channels, dtype and device."""
    if isinstance(images, Tensor | BatchRows):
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
        smooth: False trades the Gaussian for speed, takes the nearest block size, and reads at most three evenly
            spaced rows of a block.
        device: Where the crops are made. By default the CPU.
    """
    device = device or torch.device("cpu")
    if not len(images):
        return torch.empty(0, channels, *size, device=device)
    images = BatchRows(images, np.arange(len(images))) if isinstance(images, Tensor) else images
    plan, parts, order = _plan(images, image_from_crop, size, oversampling, smooth), [], []
    x, y = (torch.arange(side, dtype=torch.float32, device=device) for side in size[::-1])
    with full_precision(device):
        for group in set(plan.group.tolist()):
            members = np.flatnonzero(plan.group == group)
            block, stride, extent = int(plan.block[members[0]]), int(plan.stride[members[0]]), plan.size[members].max(0)
            length = chunk_length(
                int(extent.prod()) * (3 * block**2 // stride + 6 * block + 12) + 16 * size[0] * size[1], device
            )
            for start in range(0, len(members), length):
                rows = members[start : start + length]
                sides, sigma, matrices = plan.sides[rows], plan.sigma[rows], plan.matrices[rows]
                origins = np.maximum(np.minimum(plan.corner[rows], sides - extent), 0)
                patches = upload(_cut(images, rows, origins * block, extent * block, stride), device)
                patches = _repeat_border(block_means(patches, block, min(channels, patches.shape[1]), stride), sides)
                if sigma[0]:
                    patches = _repeat_border(gaussian_blur(patches, upload_like(patches, sigma)), sides)
                matrices[..., 2] -= origins
                found = sample(patches, upload_like(patches, matrices[:, None, None]), x, y[:, None])
                parts.append(found.expand(-1, channels, -1, -1))
                order.append(rows)
    if len(parts) == 1:
        return parts[0].contiguous()
    crops = parts[0].new_empty(len(images), channels, *size)
    for rows, part in zip(order, parts, strict=True):
        crops.index_copy_(0, upload(rows, device), part)
    return crops


class _Plan(NamedTuple):
    """Per image: average every `stride`-th row of each `block` x `block` pixels, and blur by `sigma`.

    The matrices, the image's sides, and the corner and size of the part that is read are in the averaged pixels.
    Images of one `group` can be stacked.
    """

    stride: np.ndarray
    block: np.ndarray
    sigma: np.ndarray
    matrices: np.ndarray
    sides: np.ndarray
    corner: np.ndarray
    size: np.ndarray
    group: np.ndarray


def _plan(images: Images, image_from_crop: Tensor, size: tuple[int, int], oversampling: int, smooth: bool) -> _Plan:
    matrices, (sides, kinds) = image_from_crop.numpy().astype(np.float64), sizes_and_kinds(images)
    step = np.sqrt(np.abs(matrices[:, 0, 0] * matrices[:, 1, 1] - matrices[:, 0, 1] * matrices[:, 1, 0])) * oversampling
    whole = np.maximum(np.minimum(step / 1.25 if smooth else step + 0.4, sides.min(1)), 1).astype(int)
    stride = np.ones_like(whole) if smooth else -(-whole // _MOST_QUICK_ROWS)
    block = np.minimum((whole + stride // 2) // stride, sides.min(1) // stride) * stride
    sigma = 0.5 * np.sqrt(np.maximum((step / block) ** 2 - 1, 0)) * smooth
    matrices[:, 1, 2] += (stride - 1) / 2  # the rows that are read lie this far above their block's middle
    matrices /= block[:, None, None]
    matrices[..., 2] += 0.5 / block[:, None] - 0.5
    sides, margin = sides // block[:, None], 1 + BLUR_RADIUS * (sigma[:, None] > 0)
    spans = matrices[..., :2] * (size[1] - 1, size[0] - 1)
    ends = matrices[..., 2] + np.stack([np.minimum(spans, 0), np.maximum(spans, 0)]).sum(-1)
    low, high = np.minimum(np.maximum(ends, 0), sides - 1).astype(int)
    group = ((stride * (block.max() + 1) + block) * (kinds.max() + 1) + kinds) * 2 + (sigma > 0)
    needed = np.minimum(high - low + 2 * margin + 1, sides)
    return _Plan(stride, block, sigma, matrices, sides, low - margin, needed, group)


def _cut(images: Sequence[Tensor], rows: np.ndarray, origins: np.ndarray, extent: np.ndarray, stride: int) -> Tensor:
    """Stack one patch of every `stride`-th row of each image in `rows`. What lies past an image is not set."""
    width, height = int(extent[0]), int(extent[1]) // stride
    if isinstance(images, BatchRows):
        which, left, top = upload(np.vstack([images.rows[rows], (origins // (1, stride)).T]), images.batch.device)
        return images.batch[:, :, ::stride].unfold(2, height, 1).unfold(3, width, 1)[which, :, top, left]
    first = images[rows[0]]
    channels = first.shape[0]
    interleaved = channels > 1 and first.stride(0) == 1  # as files decode; whole rows then copy at once
    patches = first.new_empty(
        (len(rows), height, width, channels) if interleaved else (len(rows), channels, height, width)
    )
    patches = patches.permute(0, 3, 1, 2) if interleaved else patches
    as_arrays = first.is_cpu and first.dtype == torch.uint8  # NumPy slices several times as fast
    targets: Any = patches.numpy() if as_arrays else patches
    for i, (row, (x, y)) in enumerate(zip(rows.tolist(), origins.tolist(), strict=True)):
        image = images[row].numpy() if as_arrays else images[row]
        patch = image[:, y : y + height * stride : stride, x : x + width]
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
