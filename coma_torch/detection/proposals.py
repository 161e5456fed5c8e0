"""The first stage of our detectors: the places in a batch of images where a face may be."""

import math
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from coma_torch.detection.candidates import Candidates, Scanner
from coma_torch.detection.joining import concatenate
from coma_torch.detection.pyramid import WINDOW
from coma_torch.geometry.frames import resize_points
from coma_torch.geometry.patches import stacked
from coma_torch.geometry.pixels import block_means
from coma_torch.geometry.warp import Images, select, sizes_and_kinds
from coma_torch.runtime.batching import chunk_length

SMALLEST_WIDTH = 2 * WINDOW.eye_distance
"""13 px, the face in the cascade's window: the smallest that it finds, since no image is enlarged."""

_SCANNED_PIXELS = 1920 * 1080  # by default a larger image is shrunk to this, to bound the time. A round size
_SCAN_BYTES_PER_PIXEL = 40  # a round estimate of the pyramid, its codes and its scores

# Turned images are scanned at half the size, so that all three turns cost less than the upright scan. Images up to
# this many pixels keep their size.
_SMALL_IMAGE_PIXELS = 180 * 180

# Where the eyes are in a tight crop of a face, chosen by trial.
_WIDEST_TIGHT_CROP = 1.3  # times its height
_TIGHT_MID_EYES = (0.5, 0.4)  # of the width and the height
_TIGHT_HALF_EYE_DISTANCE = 0.21  # of the shorter side


class _Frames(NamedTuple):
    """The (B,) `rows` of some images, as (B, 1, H, W) grey `pixels`, which are a (2,) `pixel_size` large."""

    rows: Tensor
    pixels: Tensor
    pixel_size: Tensor

    def in_images(self, found: Candidates) -> Candidates:
        return Candidates(self.rows[found.frame], resize_points(found.eyes, self.pixel_size), found.certainty)


def scan_images(scanner: Scanner, images: Images, smallest: float | None) -> Candidates:
    """The candidates from that face width up, in the pixels of one image or more of any sizes."""
    batches = _frames(images, smallest, scanner.device, halved=False)
    return concatenate([frames.in_images(scanner.scan(frames.pixels)) for frames in batches])


def scan_turned_images(scanner: Scanner, images: Images, smallest: float | None) -> Candidates:
    """The same for faces that lie on either side or are upside down, and that are twice as wide in large images."""
    parts = []
    for frames in _frames(images, smallest, scanner.device, halved=True):
        for turns in (1, 2, 3):
            turned = frames.pixels.rot90(turns, (2, 3))
            found = scanner.scan(turned)
            parts.append(frames.in_images(found._replace(eyes=_turned_back(found.eyes, turns, *turned.shape[2:]))))
    return concatenate(parts)


def _turned_back(points: Tensor, turns: int, height: int, width: int) -> Tensor:
    """(..., 2) points of a frame of this size, in the frame of which it is that many anticlockwise quarter turns."""
    x, y = points.unbind(-1)
    for _ in range(turns):
        x, y = height - 1 - y, x
        height, width = width, height
    return torch.stack([x, y], -1)


def whole_images(images: Images) -> Candidates:
    """A candidate for a face that fills an image, and so has no outline for a scanner. Its certainty is 0."""
    sizes = sizes_and_kinds(images).sizes
    rows = np.flatnonzero(sizes[:, 0] < _WIDEST_TIGHT_CROP * sizes[:, 1])
    sizes = sizes[rows]
    mid_eyes = sizes * _TIGHT_MID_EYES
    to_right_eye = sizes.min(1, keepdims=True) * (_TIGHT_HALF_EYE_DISTANCE, 0)
    eyes = np.stack([mid_eyes - to_right_eye, mid_eyes + to_right_eye], 1, dtype=np.float32)
    return Candidates(torch.from_numpy(rows), torch.from_numpy(eyes), torch.zeros(len(rows)))


def _frames(images: Images, smallest: float | None, device: torch.device, halved: bool) -> Iterator[_Frames]:
    """The images in batches of one size, shrunk for the scan."""
    for (width, height, _), members in _stackable_groups(images).items():
        shrink = shrink_factor(width, height, smallest)
        if halved and width * height / shrink**2 > _SMALL_IMAGE_PIXELS:
            shrink = min(2 * shrink, width, height)
        batch_size = chunk_length(_SCAN_BYTES_PER_PIXEL * height * width, device)
        for start in range(0, len(members), batch_size):
            rows = members[start : start + batch_size]
            batch = stacked(select(images, np.array(rows)), device)
            yield _Frames(torch.tensor(rows), *_shrink(batch, shrink))


def _stackable_groups(images: Images) -> dict[tuple[int, int, int], list[int]]:
    """The indices of the images of each width, height and kind."""
    sizes, kinds = sizes_and_kinds(images)
    groups = defaultdict(list)
    for index, (size, kind) in enumerate(zip(sizes.tolist(), kinds.tolist(), strict=True)):
        width, height = size
        groups[width, height, kind].append(index)
    return groups


def shrink_factor(width: int, height: int, smallest: float | None) -> float:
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
