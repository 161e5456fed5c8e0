"""Batched degradations of (N, 1, H, W) grey images in 0..1, on any device. Eyes are (N, 2, 2), on the host."""

import io
import math
from functools import cache

import torch
import torch.nn.functional as F
from kornia.geometry.transform import remap
from PIL import Image, JpegImagePlugin
from torch import Tensor

from coma_torch.geometry.frames import face_eyes, similarity
from coma_torch.runtime.devices import upload
from coma_torch.runtime.rng import Rng


@cache
def _jpeg_constants() -> tuple[Tensor, Tensor]:
    """The (64, 64) DCT of a flattened block, and the standard (64,) luminance table."""
    n = torch.arange(8.0)
    basis = torch.cos(math.pi * (2 * n + 1) * n[:, None] / 16) / 2
    basis[0] /= math.sqrt(2)
    file = io.BytesIO()
    Image.new("L", (8, 8)).save(file, "JPEG", quality=50)  # quality 50 is the unscaled table
    table = JpegImagePlugin.JpegImageFile(io.BytesIO(file.getvalue())).quantization[0]
    return torch.kron(basis, basis), torch.tensor(table, dtype=torch.float32)


def compress(images: Tensor, quality: Tensor) -> Tensor:
    """What baseline JPEG does at each (N,) quality in 1..100."""
    dct, table = (upload(constant, images.device) for constant in _jpeg_constants())
    steps = table * torch.where(quality < 50, 50 / quality, 2 - quality / 50)[:, None, None]
    steps = (steps + 0.5).floor().clamp(1, 255) / 255
    height, width = images.shape[2:]
    padded = F.pad(images, (0, -width % 8, 0, -height % 8), mode="replicate") - 128 / 255
    blocks = padded.unflatten(3, (-1, 8)).unflatten(2, (-1, 8)).transpose(3, 4)
    kept = (blocks.reshape(len(images), -1, 64) @ dct.T).div_(steps).round_().mul_(steps) @ dct
    restored = kept.view(blocks.shape).transpose(3, 4).reshape(padded.shape)
    return (restored[..., :height, :width] + 128 / 255).clamp_(0, 1)


def motion_blur(images: Tensor, length_px: Tensor, angle: Tensor) -> Tensor:
    """Smear each image along a centred line of (N,) length, at most 7 px, and (N,) angle in radians."""
    taps = torch.arange(-4, 5, device=images.device)
    cos, sin = angle.cos()[:, None, None], angle.sin()[:, None, None]
    along, across = taps * cos + taps[:, None] * sin, taps[:, None] * cos - taps * sin
    kernels = (1 - across.abs()).clamp(min=0) * (length_px[:, None, None] / 2 + 0.5 - along.abs()).clamp(0, 1)
    kernels = kernels / kernels.sum((1, 2), keepdim=True)
    padded = F.pad(images.transpose(0, 1), [4] * 4, mode="replicate")
    return F.conv2d(padded, kernels[:, None], groups=len(images)).transpose(0, 1)


def relight(images: Tensor, rng: Rng) -> Tensor:
    """Random gamma, smooth shading, contrast and brightness."""
    n = len(images)
    shading = F.interpolate(
        rng.normal(1, n, 1, 5, 5) * rng.uniform(0, 0.3, n, 1, 1, 1), images.shape[2:], mode="bilinear"
    )
    lit = images.clamp(min=1e-3).log_().mul_(rng.log_uniform(0.65, 1.55, n, 1, 1, 1)).add_(shading).exp_()
    faint = rng.chance(0.15, n, 1, 1, 1)
    contrast = torch.where(faint, rng.uniform(0.15, 0.6, n, 1, 1, 1), rng.uniform(0.65, 1.15, n, 1, 1, 1))
    return lit.mul_(contrast).add_((1 - contrast).clamp(min=0) * rng.uniform(0, 0.8, n, 1, 1, 1))


def _face_coordinates(images: Tensor, eyes: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Each pixel's x and y in the face frame, and the (N, 1, 1, 1) size of a pixel there."""
    matrix = upload(similarity(eyes, face_eyes(eyes)), images.device)[:, None, None, None]
    y, x = (torch.arange(side, device=images.device) for side in images.shape[2:])
    u, v = (row[..., 0] * x + (row[..., 1] * y[:, None] + row[..., 2]) for row in matrix.unbind(-2))
    return u, v, matrix[..., 0].norm(dim=-1)


def add_glasses(images: Tensor, eyes: Tensor, rng: Rng) -> Tensor:
    """Draw rims, a bridge and tinted lenses. They sit only roughly on the eyes, as real ones do."""
    x, y, pixel = _face_coordinates(images, eyes)
    shape = (len(images), 1, 1, 1)
    x, y = (x - rng.normal(1.2, *shape)).abs(), y - rng.uniform(-1, 4, *shape)
    half_width, half_height = rng.uniform(10, 13, *shape), rng.uniform(6, 11, *shape)
    radius = (((x - 15) / half_width).abs() ** 3 + (y / half_height).abs() ** 3) ** (1 / 3)
    outside = (radius - 1) * half_height
    arms = torch.where((outside > 0) & (x < 32), (y + 2).abs(), 99)
    thickness = rng.uniform(0.5, 2.5, *shape)
    rims = ((thickness / 2 - outside.abs().minimum(arms)) / pixel + 0.5).clamp(0, 1) * (thickness / pixel).clamp(max=1)
    lenses = (0.5 - outside / pixel).clamp(0, 1) * rng.uniform(0, 1, *shape) ** 3 * 0.8
    return images.lerp(rng.uniform(0, 1, *shape) ** 3, lenses).lerp(rng.uniform(0, 1, *shape) ** 3, rims)


def occlude(images: Tensor, eyes: Tensor, rng: Rng) -> Tensor:
    """Cover a rectangle of each face with another image's texture."""
    x, y, pixel = _face_coordinates(images, eyes)
    shape = (len(images), 1, 1, 1)
    beside = (x - rng.uniform(-30, 30, *shape)).abs() - rng.uniform(4, 22, *shape)
    above = (y - rng.uniform(-25, 45, *shape)).abs() - rng.uniform(4, 16, *shape)
    cover = images.roll(1, 0).flip(2).lerp(rng.uniform(0, 1, *shape), rng.uniform(0.3, 1, *shape))
    return images.lerp(cover, (0.5 - beside.maximum(above) / pixel).clamp(0, 1))


def turn_heads(images: Tensor, eyes: Tensor, rng: Rng) -> tuple[Tensor, Tensor]:
    """Slide the middle of each face sideways and up or down against its outline. Returns the moved eyes too."""
    turn = rng.host.normal(1, len(images), 2).clamp(-2, 2) * eyes.new_tensor([0.11, 0.05])
    distance = (eyes[:, 1] - eyes[:, 0]).norm(dim=1, keepdim=True)
    centre = eyes.mean(1) + distance * eyes.new_tensor([0, 0.3])

    def source(x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        reach, middle, slide = (upload(part[..., None], x.device) for part in (distance, centre, turn))
        across, down = (x - middle[:, :1]) / reach, (y - middle[:, 1:]) / reach
        depth = torch.exp(-1.1 * across**2) * (torch.exp(-0.4 * down**2) * reach)
        return x - depth * slide[:, :1], y - depth * slide[:, 1:]

    moved = eyes
    for _ in range(5):  # a fixed point: the place whose source is the old eye
        moved = moved + eyes - torch.cat(source(moved[..., :1], moved[..., 1:]), -1)
    y, x = (torch.arange(side, device=images.device) for side in images.shape[2:])
    return remap(images, *source(x, y[:, None]), padding_mode="border", align_corners=True), moved


def cut_off(images: Tensor, eyes: Tensor, rng: Rng) -> Tensor:
    """End each picture close to its face, and repeat the border from there, as a warp would."""
    distance = (eyes[:, 1] - eyes[:, 0]).norm(dim=1, keepdim=True)
    low = eyes.amin(1) - distance * (rng.host.uniform(0.1, 1.2, len(eyes), 2) + eyes.new_tensor([0, 0.2]))
    high = eyes.amax(1) + distance * (rng.host.uniform(0.1, 1.2, len(eyes), 2) + eyes.new_tensor([0, 0.9]))
    low, high = upload(torch.stack([low, high]).long(), images.device)
    y, x = (torch.arange(side, device=images.device) for side in images.shape[2:])
    x = x.clamp(low[:, :1], high[:, :1]).clamp(0, len(x) - 1)
    y = y.clamp(low[:, 1:], high[:, 1:]).clamp(0, len(y) - 1)
    return images.gather(3, x[:, None, None].expand_as(images)).gather(2, y[:, None, :, None].expand_as(images))
