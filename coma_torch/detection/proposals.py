"""The detector's first half: the places in a batch of images where a face may be."""

import math
from collections import defaultdict

import torch
import torch.nn.functional as F
from torch import Tensor

from coma_torch.detection.cascade import Candidates, Cascade
from coma_torch.detection.joining import concatenate
from coma_torch.detection.pyramid import WINDOW
from coma_torch.geometry.frames import resize_points
from coma_torch.geometry.pixels import block_means
from coma_torch.geometry.warp import Images, select, sizes_and_kinds
from coma_torch.runtime.batching import chunk_length
from coma_torch.runtime.devices import upload

SMALLEST_WIDTH = 2 * WINDOW.eye_distance
"""13 px, the face in the cascade's window: the smallest that it finds, since no image is enlarged."""

_SCANNED_PIXELS = 1280 * 960  # by default a larger image is shrunk to this, to bound the time. A round size
_SCAN_BYTES_PER_PIXEL = 40  # a round estimate of the pyramid, its codes and its scores

# Where the eyes are in a tight crop of a face, chosen by trial.
_TIGHT_MID_EYES = (0.5, 0.4)  # of the width and the height
_TIGHT_HALF_EYE_DISTANCE = 0.21  # of the shorter side


def scan_images(cascade: Cascade, images: Images, smallest: float | None) -> Candidates:
    """The cascade's candidates from that face width up, in the pixels of one image or more of any sizes."""
    device = cascade.device
    parts = []
    for (width, height, _), members in _stackable_groups(images).items():
        shrink = _shrink_factor(width, height, smallest)
        batch_size = chunk_length(_SCAN_BYTES_PER_PIXEL * height * width, device)
        for rows in torch.tensor(members).split(batch_size):
            batch = torch.stack(list(select(images, rows)))
            frames, pixel_size = _shrink(upload(batch, device), shrink)
            found = cascade.scan(frames)
            eyes = resize_points(found.eyes, pixel_size)
            parts.append(Candidates(rows[found.frame], eyes, found.certainty))
    return concatenate(parts)


def tight_crop_eyes(sizes: Tensor) -> Tensor:
    """(N, 2, 2) the rough eyes of a face that fills an image of each (N, 2) width and height."""
    mid_eyes = sizes * sizes.new_tensor(_TIGHT_MID_EYES)
    shorter_side = sizes.amin(1, keepdim=True)
    to_right_eye = shorter_side * sizes.new_tensor([_TIGHT_HALF_EYE_DISTANCE, 0])
    return torch.stack([mid_eyes - to_right_eye, mid_eyes + to_right_eye], 1)


def _stackable_groups(images: Images) -> dict[tuple[int, int, int], list[int]]:
    """The indices of the images of each width, height and kind."""
    sizes, kinds = sizes_and_kinds(images)
    groups = defaultdict(list)
    for index, (size, kind) in enumerate(zip(sizes.tolist(), kinds.tolist(), strict=True)):
        width, height = size
        groups[width, height, kind].append(index)
    return groups


def _shrink_factor(width: int, height: int, smallest: float | None) -> float:
    """By how much an image is shrunk for the scan. It is never enlarged, and keeps a pixel on each side."""
    wanted = smallest / SMALLEST_WIDTH if smallest else math.sqrt(height * width / _SCANNED_PIXELS)
    return max(1.0, min(wanted, height, width))


def _shrink(images: Tensor, factor: float) -> tuple[Tensor, Tensor]:
    """Grey float frames made smaller by that factor, and the (2,) width and height of their pixels in the images.

    Averaging whole blocks is cheap, so it does most of the work, and only the rest is interpolated.
    """
    block = int(factor)
    frames = block_means(images, block, 1)
    height, width = frames.shape[2:]
    if factor > block:
        size = [max(1, round(side * block / factor)) for side in (height, width)]
        frames = F.interpolate(frames, size, mode="bilinear", antialias=True)
    pixel_width = block * width / frames.shape[3]
    pixel_height = block * height / frames.shape[2]
    return frames, torch.tensor([pixel_width, pixel_height])
