"""Anti-aliased affine warps from images of any sizes into one batch."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from kornia.geometry.transform import remap
from torch import Tensor

from coma_torch.devices import chunk_length, full_precision

Images = Tensor | Sequence[Tensor]
"""(N, C, H, W), or N tensors (C, H, W) of any sizes; C is 1 or 3; uint8, or float in 0..1."""

_BLUR_RADIUS = 3
_LUMA = (0.299, 0.587, 0.114)


def as_float(images: Tensor, channels: int) -> Tensor:
    """(..., 1 or 3, H, W) uint8 or float images as float32 in 0..1, with that many channels."""
    scale = 1 / 255 if images.dtype == torch.uint8 else 1.0
    if images.shape[-3] == 3 and channels == 1:
        red, green, blue = images.float().split(1, -3)
        return (red * (_LUMA[0] * scale)).add_(green, alpha=_LUMA[1] * scale).add_(blue, alpha=_LUMA[2] * scale)
    images = images.float().mul_(scale) if images.dtype == torch.uint8 else images.float()
    return images.expand(*images.shape[:-3], channels, -1, -1)


def sample(images: Tensor, image_from_crop: Tensor, x: Tensor, y: Tensor) -> Tensor:
    """Bilinear samples of (N, C, H, W) images, whose border repeats. This defines every warp.

    Args:
        image_from_crop: (N, ..., 2, 3), with as many middle dimensions as `x` and `y` have.
        x, y: Crop coordinates. They broadcast with the middle dimensions to (A, B).

    Returns:
        (N, C, A, B).
    """
    maps = []
    for row, side in zip(image_from_crop.unbind(-2), images.shape[:1:-1], strict=True):
        along_x, along_y, shift = (row * (2 / side)).unbind(-1)
        maps.append(torch.addcmul(torch.addcmul(shift + (1 / side - 1), along_y, y), along_x, x))
    return remap(images, maps[0], maps[1], padding_mode="border", align_corners=False, normalized_coordinates=True)


def gaussian_blur(images: Tensor, sigma_px: Tensor, radius: int = _BLUR_RADIUS) -> Tensor:
    """Blur (N, C, H, W) images, each by its own (N,) sigma. The border repeats."""
    taps = torch.arange(-radius, radius + 1, device=images.device)
    kernels = torch.softmax(-0.5 * (taps / sigma_px.clamp(min=1e-2)[:, None]) ** 2, 1)
    kernels = kernels.repeat_interleave(images.shape[1], 0)[:, None]
    planes = F.pad(images.flatten(0, 1)[None], [radius] * 4, mode="replicate")
    planes = F.conv2d(planes, kernels[..., None], groups=len(kernels))
    return F.conv2d(planes, kernels[..., None, :], groups=len(kernels)).reshape(images.shape)


def block_means(images: Tensor, factor: int, channels: int) -> Tensor:
    """`as_float` of (N, C, H, W) images shrunk by a whole factor. A remainder at the right and bottom is dropped."""
    if factor == 1:
        return as_float(images, channels)
    height, width = (side - side % factor for side in images.shape[2:])
    whole = images.dtype == torch.uint8
    # Whole rows add fastest, and in 16 bits faster still; avg_pool2d takes several times as long on the CPU.
    rows = images[:, :, :height:factor, :width].to(torch.int16 if whole and factor <= 128 else torch.float32, copy=True)
    for first in range(1, factor):
        rows += images[:, :, first:height:factor, :width]
    rows = as_float(rows, channels)
    blocks = rows[..., ::factor] + rows[..., 1::factor]
    for first in range(2, factor):
        blocks += rows[..., first::factor]
    return blocks.mul_((1 / 255 if whole else 1) / factor**2)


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
    """(N, channels, *size) float32 crops in 0..1, for (N, 2, 3) matrices.

    Only the part of an image that its crop shows is converted or moved. A crop that shrinks its image
    first averages whole blocks, then blurs by a Gaussian of 0.5 sqrt(step² - 1) for the step that is left.

    Args:
        oversampling: Anti-alias for pixels this many times as large as the crop's.
        smooth: False trades the Gaussian for speed, and takes the nearest block size.
        device: By default the matrices'. The host plans the cuts, so matrices that are there save a wait.
    """
    device = device or image_from_crop.device
    crops = torch.empty(len(images), channels, *size, device=device)
    if not len(images):
        return crops
    matrices = image_from_crop.numpy(force=True).astype(np.float64)
    if isinstance(images, Tensor):
        sides = np.tile(images.shape[:1:-1], (len(images), 1))
        kinds: list[object] = [None] * len(images)
    else:
        shapes = np.array([tuple(image.shape) for image in images])
        sides, kinds = shapes[:, :0:-1], [(c, i.dtype, i.device) for c, i in zip(shapes[:, 0], images, strict=True)]
    step = np.sqrt(np.abs(np.linalg.det(matrices[..., :2]))) * oversampling
    factor = np.clip(step / 1.25 if smooth else step + 0.4, 1, sides.min(1)).astype(int)
    sigma = 0.5 * np.sqrt(np.maximum((step / factor) ** 2 - 1, 0)) * smooth

    # From here on, coordinates are those of the images shrunk by their factors.
    matrices[..., :2] /= factor[:, None, None]
    matrices[..., 2] = (matrices[..., 2] + 0.5) / factor[:, None] - 0.5
    sides = sides // factor[:, None]
    spans = matrices[..., :2] * (np.array(size[::-1]) - 1)
    margin = 1 + _BLUR_RADIUS * (sigma[:, None] > 0)
    low = np.clip(matrices[..., 2] + np.minimum(spans, 0).sum(-1), 0, sides - 1).astype(int) - margin
    high = np.clip(matrices[..., 2] + np.maximum(spans, 0).sum(-1), 0, sides - 1).astype(int) + margin + 1
    needed = np.minimum(high - low, sides)

    groups = defaultdict(list)
    for index, key in enumerate(zip(factor.tolist(), (sigma > 0).tolist(), kinds, strict=True)):
        groups[key].append(index)
    x, y = torch.arange(size[1], device=device).float(), torch.arange(size[0], device=device).float()[:, None]
    with full_precision(device):
        for (block, blurred, _), members in groups.items():
            extent = needed[members].max(0)
            length = chunk_length(int(extent.prod()) * (3 * block**2 + 6 * block + 12) + 16 * size[0] * size[1], device)
            for start in range(0, len(members), length):
                rows = members[start : start + length]
                origins = np.maximum(np.minimum(low[rows], sides[rows] - extent), 0)
                patches = _cut(images, rows, origins * block, extent * block)
                patches = block_means(patches.to(device), block, min(channels, patches.shape[1]))
                if blurred:
                    patches = gaussian_blur(_repeat_border(patches, sides[rows]), crops.new_tensor(sigma[rows]))
                patches = _repeat_border(patches, sides[rows])
                local = matrices[rows]
                local[..., 2] -= origins
                found = sample(patches, crops.new_tensor(local)[:, None, None], x, y)
                crops.index_copy_(0, torch.tensor(rows, device=device), found.expand(-1, channels, -1, -1))
    return crops


def _cut(images: Images, rows: list[int], origins: np.ndarray, extent: np.ndarray) -> Tensor:
    """Stack one patch of each image in `rows`. Where an image is smaller than the patch, zeros follow it."""
    width, height = extent.tolist()
    if isinstance(images, Tensor):
        which, left, top = torch.tensor(np.vstack([rows, origins.T]), device=images.device)
        return images.unfold(2, height, 1).unfold(3, width, 1)[which, :, top, left]
    patches = []
    for row, (x, y) in zip(rows, origins.tolist(), strict=True):
        patch = images[row][:, y : y + height, x : x + width]
        _, rows_cut, columns_cut = patch.shape
        short = (0, width - columns_cut, 0, height - rows_cut)
        patches.append(F.pad(patch, short) if any(short) else patch)
    return torch.stack(patches)


def _repeat_border(patches: Tensor, sides: np.ndarray) -> Tensor:
    """Fill what lies past each image's (width, height) with its last column and row."""
    if (sides >= patches.shape[:1:-1]).all():
        return patches
    last = torch.tensor(sides - 1, device=patches.device)
    x = torch.arange(patches.shape[3], device=patches.device).minimum(last[:, :1])
    y = torch.arange(patches.shape[2], device=patches.device).minimum(last[:, 1:])
    return patches.gather(3, x[:, None, None].expand_as(patches)).gather(2, y[:, None, :, None].expand_as(patches))


def select(images: Images, rows: Tensor) -> Images:
    """The images at (M,) rows, which may repeat. Large images are not copied."""
    if isinstance(images, Tensor) and (images.device.type != "cpu" and images[0].numel() * len(rows) < 2**30):
        return images[rows.to(images.device)]
    each = images.unbind() if isinstance(images, Tensor) else images
    return [each[i] for i in rows.tolist()]
