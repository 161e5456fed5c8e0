"""Anti-aliased affine warps from images of any sizes into one batch of crops.

`planning` decides on the host which patch of each image a crop shows, and how to anti-alias it. This module runs that
plan on a device, chunk by chunk: cut the patches, average blocks of pixels, blur, and sample bilinearly.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from coma_torch.geometry.patches import BatchRows, cut_patches, repeat_border, stacked
from coma_torch.geometry.pixels import block_means, gaussian_blur, sample
from coma_torch.geometry.planning import Chunk, anti_alias_sigma, plan_warp, sampling_step
from coma_torch.geometry.single_crop import quick_crop
from coma_torch.runtime.devices import full_precision, upload, upload_like

Images = Tensor | Sequence[Tensor]
"""(N, C, H, W), or N tensors (C, H, W) of any sizes; C is 1 or 3; uint8, or float in 0..1."""

_SMALL_IMAGE_BYTES = 2**19  # uploading one takes about as long as cutting a patch from it on the host
_FEW_IMAGES = 6  # up to which cropping one by one was timed to be faster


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
    """(N, channels, *size) float32 crops in 0..1, differentiable in the pixels and in the matrices.

    Only the part of an image that its crop shows is converted or moved. Past an image's edge, the border repeats.

    Args:
        images: N images, on any devices.
        image_from_crop: (N, 2, 3) affine matrices on the host.
        size: The crops' height and width.
        channels: 1 for grey, or 3.
        oversampling: Anti-alias for pixels this many times as large as the crop's.
        smooth: False trades the Gaussian for speed, takes the nearest block size, and reads at most three evenly
            spaced rows of a block.
        device: Where the crops are made. By default the CPU.
    """
    if device is None:
        device = torch.device("cpu")
    if not len(images):
        return torch.empty(0, channels, *size, device=device)
    if not smooth and oversampling == 1 and _are_few_on_cpu(images, image_from_crop, device):
        each_matrix = enumerate(image_from_crop.tolist())
        return torch.cat([quick_crop(images[row], matrix, size, channels) for row, matrix in each_matrix])
    images = resident(images, device)
    image_sizes, kinds = sizes_and_kinds(images)
    matrices = image_from_crop.detach().numpy()
    chunks = plan_warp(matrices, image_sizes, kinds, size, oversampling, smooth, device)

    images = _as_sequence(images)
    parts = []
    with full_precision(device):
        for chunk in chunks:
            patches = _shrunk_patches(images, chunk, channels, device)
            sampling = _sampling(chunk, image_from_crop, oversampling)
            crops = _blur_and_sample(patches, sampling, chunk, size)
            parts.append(crops.expand(-1, channels, -1, -1))
    return _in_image_order(parts, chunks)


def resident(images: Images, device: torch.device, most_bytes: float = _SMALL_IMAGE_BYTES) -> Images:
    """The images as one batch on an accelerator, if they are of one size and kind, and else as they are.

    Every later crop is then cut on the device, with no work for each image on the host.

    Args:
        most_bytes: Larger images stay on the host, which then uploads only the patches that are needed.
    """
    if device.type == "cpu" or not len(images):
        return images
    first = images[0]
    if first.requires_grad or (first.is_cpu and first.nbytes > most_bytes):
        return images
    if isinstance(images, Tensor):
        return upload(images, device)
    if isinstance(images, BatchRows):
        return stacked(images, device) if first.is_cpu else images
    kinds = {(image.shape, image.dtype, image.is_cpu, image.requires_grad) for image in images}
    return stacked(images, device) if len(kinds) == 1 else images


def blacken_border(crops: Tensor, images: Images, image_from_crop: Tensor) -> Tensor:
    """(N, C, H, W) crops from `warp`, faded to black within a pixel past their images' edges."""
    if not len(crops):
        return crops
    sizes = upload_like(crops, sizes_and_kinds(images).sizes)[..., None, None]
    per_x, per_y, shift = upload_like(crops, image_from_crop)[..., None, None].unbind(2)
    x = torch.arange(crops.shape[3], device=crops.device)
    y = torch.arange(crops.shape[2], device=crops.device)[:, None]
    places = per_x * x + (per_y * y + shift)  # (N, xy, H, W)
    inside = torch.minimum(places + 1, sizes - places).clamp(0, 1)
    return crops * (inside[:, :1] * inside[:, 1:])


def _are_few_on_cpu(images: Images, image_from_crop: Tensor, device: torch.device) -> bool:
    if len(images) > _FEW_IMAGES or device.type != "cpu" or image_from_crop.requires_grad:
        return False
    return all(images[row].is_cpu for row in range(len(images)))


def _as_sequence(images: Images) -> Sequence[Tensor]:
    if not isinstance(images, Tensor):
        return images
    if images.requires_grad:  # the gradient of a batch's sliding windows would hold every possible patch
        return images.unbind()
    return BatchRows(images, np.arange(len(images)))


def _shrunk_patches(images: Sequence[Tensor], chunk: Chunk, channels: int, device: torch.device) -> Tensor:
    """(B, C, h, w) float patches on the device, with one pixel for each block. Grey images keep their one channel."""
    corners = chunk.corners * chunk.block
    patch_size = chunk.patch_size * chunk.block
    patches = upload(cut_patches(images, chunk.rows, corners, patch_size, chunk.row_stride), device)
    channels = min(channels, patches.shape[1])
    patches = block_means(patches, chunk.block, channels, chunk.row_stride)
    return repeat_border(patches, chunk.image_sizes)


class _Sampling(NamedTuple):
    """The two parts of a chunk's plan that move smoothly with the matrices, as tensors on the host."""

    patch_from_crop: Tensor
    sigma_px: Tensor


def _sampling(chunk: Chunk, image_from_crop: Tensor, oversampling: int) -> _Sampling:
    """The plan is made in NumPy, for speed. Where the matrices have a gradient, this ties it to them again."""
    patch_from_crop = torch.from_numpy(chunk.patch_from_crop)
    sigma_px = torch.from_numpy(chunk.sigma_px)
    if image_from_crop.requires_grad:
        matrices = image_from_crop[torch.from_numpy(chunk.rows)].double()
        step = sampling_step(matrices) * oversampling
        patch_from_crop = _with_gradient_of(matrices / chunk.block, patch_from_crop)  # they differ by a fixed shift
        sigma_px = anti_alias_sigma(step / chunk.block)
    return _Sampling(patch_from_crop, sigma_px)


def _with_gradient_of(source: Tensor, values: Tensor) -> Tensor:
    return values + (source - source.detach())


def _blur_and_sample(patches: Tensor, sampling: _Sampling, chunk: Chunk, size: tuple[int, int]) -> Tensor:
    if chunk.blurred:
        patches = gaussian_blur(patches, upload_like(patches, sampling.sigma_px))
        patches = repeat_border(patches, chunk.image_sizes)  # so that a crop does not depend on its chunk's patch size
    height, width = size
    x = torch.arange(width, dtype=torch.float32, device=patches.device)
    y = torch.arange(height, dtype=torch.float32, device=patches.device)
    patch_from_crop = upload_like(patches, sampling.patch_from_crop)
    return sample(patches, patch_from_crop[:, None, None], x, y[:, None])


def _in_image_order(parts: Sequence[Tensor], chunks: Sequence[Chunk]) -> Tensor:
    """One batch from each chunk's crops."""
    if len(parts) == 1:
        return parts[0].contiguous()
    count = sum(len(part) for part in parts)
    crops = parts[0].new_empty(count, *parts[0].shape[1:])
    for part, chunk in zip(parts, chunks, strict=True):
        crops.index_copy_(0, upload(chunk.rows, crops.device), part)
    return crops


def select(images: Images, rows: Tensor | np.ndarray) -> Images:
    """The images at (M,) rows on the host, which may repeat. No pixels are copied."""
    if isinstance(rows, Tensor):
        rows = rows.numpy()
    if isinstance(images, Tensor):
        return BatchRows(images, rows)
    if isinstance(images, BatchRows):
        return BatchRows(images.batch, images.rows[rows])
    return [images[row] for row in rows.tolist()]


class SizesAndKinds(NamedTuple):
    """What decides whether images can be stacked.

    Attributes:
        sizes: (N, 2) each image's width and height.
        kinds: (N,) numbers that are equal for images of equal channels, dtype and device.
    """

    sizes: np.ndarray
    kinds: np.ndarray


def sizes_and_kinds(images: Images) -> SizesAndKinds:
    """Describe N images, without reading their pixels."""
    if isinstance(images, Tensor | BatchRows):
        batch = images if isinstance(images, Tensor) else images.batch
        height, width = batch.shape[2:]
        sizes = np.tile((width, height), (len(images), 1))
        return SizesAndKinds(sizes, kinds=np.zeros(len(images), int))

    kind_numbers: dict[object, int] = {}
    rows = []
    for image in images:
        channels, height, width = image.shape
        kind = kind_numbers.setdefault((channels, image.dtype, image.device), len(kind_numbers))
        rows.append((width, height, kind))
    table = np.array(rows)
    return SizesAndKinds(sizes=table[:, :2], kinds=table[:, 2])
