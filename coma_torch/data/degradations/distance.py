"""The distance protocol: a face as a camera one, two or three metres away would see it."""

import io

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from coma_torch.geometry.frames import boxes_from_eyes, eye_distance
from coma_torch.geometry.pixels import as_float, gaussian_blur
from coma_torch.ops.resample import area_shrink
from coma_torch.runtime.rng import Rng

WIDTHS = (53, 28, 13)
"""Face widths in pixels, twice the eye distance, at Ban's 1, 2 and 3 m."""


def shrink_to_width(image: Tensor, eyes: Tensor, width: float) -> tuple[Tensor, float]:
    """A (C, H, W) float image in which the face is that wide, and the scale. A smaller face is not enlarged."""
    scale = min(1.0, width / (2 * float(eye_distance(eyes))))
    return area_shrink(as_float(image.cpu(), len(image)), scale), scale


def poor_camera(image: Tensor, rng: Rng) -> Tensor:
    """A (C, H, W) float image as uint8, after a blur of 0.6 px, noise of 2 grey levels and JPEG at quality 80."""
    levels = gaussian_blur(image[None], torch.tensor([0.6]))[0] * 255 + rng.normal(2, *image.shape)
    array = levels.round().clamp(0, 255).byte().permute(1, 2, 0).numpy()
    file = io.BytesIO()
    Image.fromarray(array[..., 0] if len(image) == 1 else array).save(file, "JPEG", quality=80)
    return torch.from_numpy(np.atleast_3d(np.array(Image.open(file)))).permute(2, 0, 1)


def at_width(image: Tensor, eyes: Tensor, width: float, rng: Rng) -> tuple[Tensor, float]:
    """One image with its (2, 2) eyes under the protocol, and the scale for `resize_points`."""
    small, scale = shrink_to_width(image, eyes, width)
    return poor_camera(small, rng), scale


def rough_boxes(eyes: Tensor, rng: Rng) -> Tensor:
    """(N, 4) level boxes, off by N(0, 0.1) eye distances on each axis and by a factor exp N(0, 0.08) in size."""
    distance = eye_distance(eyes)[:, None]
    middle = eyes.mean(1) + rng.normal(0.1, len(eyes), 2) * distance
    half = distance * rng.normal(0.08, len(eyes), 1).exp() * eyes.new_tensor([0.5, 0])
    return boxes_from_eyes(torch.stack([middle - half, middle + half], 1))


def blur_at_width(width: float) -> float:
    """The sigma, in the unit of offsets, of all the blur in a crop of a face that wide: pixels, lens and warp."""
    return 0.78 * 56 / width
