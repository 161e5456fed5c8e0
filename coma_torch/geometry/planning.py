"""The plan of a warp: which patch of each image is read, how it is anti-aliased, and which patches are stacked.

A crop that takes a step of several image pixels for each of its own must be anti-aliased. Averaging whole blocks of
pixels does most of that cheaply, and gives the *shrunk* image. A small Gaussian covers the step that is left.

Sizes and corners here are (x, y). All is NumPy, which is quicker than torch on a few numbers.
"""

from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from coma_torch.geometry.pixels import BLUR_RADIUS
from coma_torch.runtime.batching import chunk_length

_PIXEL_SIGMA = 0.5  # the blur that a sharp image is taken to have, in its own pixels, as in SIFT

# These three were chosen by trial.
_LEAST_STEP_LEFT = 1.25  # blocks leave the Gaussian a step of 1.25 to 2.5, so that its sigma stays under 1.15 px
QUICK_ROUNDING = 0.4  # with no Gaussian, a step rounds up to the next block size from 0.6 on
MOST_QUICK_ROWS = 3  # that are read of each block, with no Gaussian


class Chunk(NamedTuple):
    """B images whose patches are stacked and warped together. Lengths are in pixels of the shrunk images.

    Attributes:
        rows: (B,) the images' numbers, ascending.
        block: The side of the squares of pixels that are averaged.
        row_stride: One in so many rows of a block is read.
        image_sizes: (B, 2) of the whole images.
        corners: (B, 2) each patch's top-left pixel. It is 0 along a side on which the patch is larger than its image.
        patch_size: (2,) of every patch.
        sigma_px: (B,) the Gaussians; all zero or none.
        patch_from_crop: (B, 2, 3) affine matrices.
    """

    rows: np.ndarray
    block: int
    row_stride: int
    image_sizes: np.ndarray
    corners: np.ndarray
    patch_size: np.ndarray
    sigma_px: np.ndarray
    patch_from_crop: np.ndarray

    @property
    def blurred(self) -> bool:
        """Whether the patches need a Gaussian."""
        return bool(self.sigma_px[0])


class _Filters(NamedTuple):
    """How each of N images is anti-aliased. The fields are (N,), and mean what a `Chunk`'s do."""

    block: np.ndarray
    row_stride: np.ndarray
    sigma_px: np.ndarray


class _Boxes(NamedTuple):
    """The part of each shrunk image that its crop reads. The fields are (N, 2)."""

    corners: np.ndarray
    sizes: np.ndarray


def plan_warp(
    image_from_crop: np.ndarray,
    image_sizes: np.ndarray,
    kinds: np.ndarray,
    crop_size: tuple[int, int],
    oversampling: int,
    smooth: bool,
    device: torch.device,
) -> list[Chunk]:
    """Chunks that hold each image once. The arguments are those of `warp`, and the results of `sizes_and_kinds`."""
    image_from_crop = image_from_crop.astype(np.float64)
    step = sampling_step(image_from_crop) * oversampling
    choose_filters = _smooth_filters if smooth else _quick_filters
    filters = choose_filters(step, image_sizes.min(1))

    shrunk_from_crop = _to_shrunk_pixels(image_from_crop, filters)
    shrunk_sizes = image_sizes // filters.block[:, None]
    boxes = _boxes_read(shrunk_from_crop, shrunk_sizes, filters, crop_size)

    chunks = []
    for group in _stackable_groups(filters, kinds):
        first = int(group[0])
        block = int(filters.block[first])
        row_stride = int(filters.row_stride[first])
        patch_size = boxes.sizes[group].max(0)
        length = chunk_length(_bytes_per_crop(patch_size, block, row_stride, crop_size), device)
        for start in range(0, len(group), length):
            rows = group[start : start + length]
            sizes = shrunk_sizes[rows]
            corners = _clip(boxes.corners[rows], sizes - patch_size)  # slide each patch into its image
            patch_from_crop = shrunk_from_crop[rows]
            patch_from_crop[..., 2] -= corners
            sigma_px = filters.sigma_px[rows]
            chunks.append(Chunk(rows, block, row_stride, sizes, corners, patch_size, sigma_px, patch_from_crop))
    return chunks


def sampling_step[Array: (np.ndarray, Tensor)](image_from_crop: Array) -> Array:
    """(N,) image pixels per crop pixel: the root of the area by which each of (N, 2, 3) matrices scales."""
    along_x = image_from_crop[:, :, 0]
    along_y = image_from_crop[:, :, 1]
    determinant = along_x[:, 0] * along_y[:, 1] - along_y[:, 0] * along_x[:, 1]
    return abs(determinant) ** 0.5


def anti_alias_sigma[Array: (np.ndarray, Tensor)](step: Array) -> Array:
    """0.5 sqrt(step² - 1): the Gaussian that takes a blur of half a pixel to half a step. It is 0 when enlarging."""
    return _PIXEL_SIGMA * (step**2 - 1).clip(min=0) ** 0.5


def _smooth_filters(step: np.ndarray, shorter_side: np.ndarray) -> _Filters:
    block = _whole_block(step / _LEAST_STEP_LEFT, shorter_side)
    return _Filters(block, row_stride=np.ones_like(block), sigma_px=anti_alias_sigma(step / block))


def _quick_filters(step: np.ndarray, shorter_side: np.ndarray) -> _Filters:
    return _Filters(*quick_blocks(step, shorter_side), sigma_px=np.zeros_like(step))


def quick_blocks(step: ArrayLike, shorter_side: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """With no Gaussian: the nearest block size that is a whole number of row strides, and that stride."""
    wanted_block = _whole_block(np.add(step, QUICK_ROUNDING), shorter_side)
    row_stride = (wanted_block + MOST_QUICK_ROWS - 1) // MOST_QUICK_ROWS
    rows_read = (wanted_block + row_stride // 2) // row_stride
    rows_read = np.minimum(rows_read, shorter_side // row_stride)
    return rows_read * row_stride, row_stride


def _whole_block(side: np.ndarray, shorter_side: ArrayLike) -> np.ndarray:
    """Round a block's side down, to at least one pixel and at most its image."""
    fitting: np.ndarray = np.minimum(side, shorter_side)
    return np.maximum(fitting, 1).astype(int)


def _to_shrunk_pixels(image_from_crop: np.ndarray, filters: _Filters) -> np.ndarray:
    """(N, 2, 3) matrices into the shrunk images, in which an image's x lies at (x + 0.5) / block - 0.5."""
    block = filters.block[:, None]
    matrices = image_from_crop.copy()
    matrices[:, 1, 2] += (filters.row_stride - 1) / 2  # the rows that are read lie this far above their block's middle
    matrices /= block[..., None]
    matrices[..., 2] += 0.5 / block - 0.5
    return matrices


def _boxes_read(
    shrunk_from_crop: np.ndarray, shrunk_sizes: np.ndarray, filters: _Filters, crop_size: tuple[int, int]
) -> _Boxes:
    """The bounding box of each crop in its shrunk image, with a margin for the filters."""
    height, width = crop_size
    origin = shrunk_from_crop[..., 2]
    edges = shrunk_from_crop[..., :2] * (width - 1, height - 1)  # the crop's top and left edge, as columns
    low = origin + np.minimum(edges, 0).sum(-1)
    high = origin + np.maximum(edges, 0).sum(-1)

    last_pixel = shrunk_sizes - 1
    first = _clip(low, last_pixel).astype(int)
    last = _clip(high, last_pixel).astype(int)
    blur_margin = np.where(filters.sigma_px > 0, BLUR_RADIUS, 0)
    margin = blur_margin[:, None] + 1  # bilinear sampling reads one more pixel
    sizes = last - first + 1 + 2 * margin
    return _Boxes(corners=first - margin, sizes=np.minimum(sizes, shrunk_sizes))


def _clip(values: np.ndarray, most: np.ndarray) -> np.ndarray:
    """Clip to 0..most. Unlike `np.clip`, this gives 0 where `most` is negative."""
    return np.maximum(np.minimum(values, most), 0)


def _stackable_groups(filters: _Filters, kinds: np.ndarray) -> list[np.ndarray]:
    """The rows of each set of images that are of one kind, and that are filtered by the same operations."""
    traits = np.array([kinds, filters.block, filters.row_stride, filters.sigma_px > 0])
    keys = np.ravel_multi_index(tuple(traits), traits.max(1) + 1)
    return [np.flatnonzero(keys == key) for key in set(keys.tolist())]


def _bytes_per_crop(patch_size: np.ndarray, block: int, row_stride: int, crop_size: tuple[int, int]) -> int:
    """About how much memory the warp of one uint8 colour image takes."""
    cut = 3 * block**2 // row_stride  # for each pixel of the shrunk patch
    row_sums = 3 * 2 * block  # int16
    means = 3 * 4  # float32
    patch_bytes = int(patch_size.prod()) * (cut + row_sums + means)
    height, width = crop_size
    grid_bytes = 4 * 4 * height * width  # float32 x and y, apart and then stacked
    return patch_bytes + grid_bytes
