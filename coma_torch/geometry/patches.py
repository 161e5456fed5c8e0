"""Cutting one patch from each of many images, and stacking the patches. Sizes and corners here are (x, y)."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from coma_torch.runtime.devices import is_cuda, upload


class BatchRows(Sequence[Tensor]):
    """Some rows of an (N, C, H, W) batch, which are not copied. Their patches are cut in one operation."""

    def __init__(self, batch: Tensor, rows: np.ndarray) -> None:
        self.batch = batch
        self.rows = rows

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: Any) -> Any:
        rows = self.rows[index]
        if rows.ndim == 0:
            return self.batch[int(rows)]
        return BatchRows(self.batch, rows)


def stacked(images: Tensor | Sequence[Tensor], device: torch.device) -> Tensor:
    """(N, C, H, W) on the device, from images of one size and kind. Their memory layout stays, so rows copy whole."""
    if len(images) == 1:
        return upload(images[0][None], device)
    if isinstance(images, BatchRows):
        return upload(images.batch[upload(images.rows, images.batch.device)], device)
    first = images[0]
    layout = torch.channels_last if first.stride(0) == 1 and len(first) > 1 else torch.contiguous_format
    batch = torch.empty(
        (len(images), *first.shape),
        dtype=first.dtype,
        device=first.device,
        memory_format=layout,
        pin_memory=first.is_cpu and is_cuda(device),
    )
    if first.is_cpu and first.dtype == torch.uint8:  # NumPy copies a small image in a third of the time
        for row, image in zip(batch.numpy(), images, strict=True):
            row[...] = image.numpy()
    else:
        torch.stack(list(images), out=batch)
    return upload(batch, device)


def cut_patches(
    images: Sequence[Tensor], rows: np.ndarray, corners: np.ndarray, size: np.ndarray, row_stride: int
) -> Tensor:
    """(B, C, height / row_stride, width) patches, of the images' dtype and device. What lies past an image is not set.

    Args:
        images: (C, H, W) each.
        rows: (B,) the images to cut. They have the same channels, dtype and device.
        corners: (B, 2) each patch's top-left pixel, inside its image.
        size: (2,) the width and height of every patch.
        row_stride: One in so many rows is kept. It divides the height and the corners' y.
    """
    width, height = size.tolist()
    patch_shape = (height // row_stride, width)
    if isinstance(images, BatchRows):
        return _gather_windows(images.batch, images.rows[rows], corners, patch_shape, row_stride)

    chosen: list[Any] = [images[row] for row in rows.tolist()]
    first = chosen[0]
    if first.is_cpu and first.dtype == torch.uint8:  # NumPy slices several times as fast
        chosen = [image.numpy() for image in chosen]
    parts = []
    for image, (left, top) in zip(chosen, corners.tolist(), strict=True):
        parts.append(image[:, top : top + height : row_stride, left : left + width])

    if first.is_floating_point() and any(part.requires_grad for part in parts):
        return _pad_and_stack(parts, patch_shape)
    return _copy_into_stack(parts, patch_shape, like=first)


def _gather_windows(
    batch: Tensor, rows: np.ndarray, corners: np.ndarray, patch_shape: tuple[int, int], row_stride: int
) -> Tensor:
    """Choose each patch from a view of all the batch's sliding windows."""
    height, width = patch_shape
    kept_rows = batch[:, :, ::row_stride]
    windows = kept_rows.unfold(2, height, 1).unfold(3, width, 1)  # (N, C, top, left, height, width)
    places = np.array([rows, corners[:, 1] // row_stride, corners[:, 0]])
    image, top, left = upload(places, batch.device)
    return windows[image, :, top, left]


def _pad_and_stack(parts: Sequence[Tensor], patch_shape: tuple[int, int]) -> Tensor:
    """For gradients, which would copy the whole stack once for each part that was assigned into it."""
    height, width = patch_shape
    padded = []
    for part in parts:
        right = width - part.shape[2]
        bottom = height - part.shape[1]
        padded.append(F.pad(part, (0, right, 0, bottom)))
    return torch.stack(padded)


def _copy_into_stack(parts: Sequence[Any], patch_shape: tuple[int, int], like: Tensor) -> Tensor:
    """Stack tensors, or arrays, in the memory layout of the image `like`, so that whole rows copy at once."""
    channels = like.shape[0]
    channels_last = channels > 1 and like.stride(0) == 1  # as files decode
    if channels_last:
        stack = like.new_empty(len(parts), *patch_shape, channels).permute(0, 3, 1, 2)
    else:
        stack = like.new_empty(len(parts), channels, *patch_shape)
    target: Any = stack.numpy() if isinstance(parts[0], np.ndarray) else stack
    for i, part in enumerate(parts):
        _, height, width = part.shape
        target[i, :, :height, :width] = part
    return stack


def repeat_border(patches: Tensor, image_sizes: np.ndarray) -> Tensor:
    """Fill (B, C, h, w) patches that are larger than their images, of (B, 2) sizes, with the last column and row."""
    height, width = patches.shape[2:]
    if (image_sizes >= (width, height)).all():
        return patches
    last_x, last_y = upload(image_sizes - 1, patches.device).split(1, dim=1)
    x = torch.arange(width, device=patches.device).minimum(last_x)
    y = torch.arange(height, device=patches.device).minimum(last_y)
    patches = patches.gather(3, x[:, None, None, :].expand_as(patches))
    return patches.gather(2, y[:, None, :, None].expand_as(patches))
