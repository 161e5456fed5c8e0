"""The steps of the distance protocol: a face as a camera one, two or three metres away would see it."""

import io

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from coma_torch.data.degradations.arguments import require_marks, require_rng
from coma_torch.geometry.frames import EYE_DISTANCE, boxes_from_eyes, eye_distance
from coma_torch.geometry.pixels import as_float, gaussian_blur
from coma_torch.ops.resample import area_shrink
from coma_torch.runtime.devices import upload
from coma_torch.runtime.rng import Rng

WIDTHS = (53, 28, 13)
"""Face widths in pixels, twice the eye distance, at Ban's 1, 2 and 3 m."""

# These define the protocol (docs/conventions.md). They are round numbers, with no recorded fit to a real camera.
_LENS_SIGMA_PX = 0.6
_NOISE_LEVELS = 2
_JPEG_QUALITY = 80
_BOX_SHIFT_SIGMA = 0.1  # eye distances
_BOX_LOG_SIZE_SIGMA = 0.08

_TOTAL_BLUR_PX = 0.78  # sqrt(1/12 + 0.6² + 1/6): the variances of a pixel's area, the lens and a bilinear warp


def shrink_to_width(image: Tensor, eyes: Tensor, width: float) -> tuple[Tensor, float]:
    """A (C, H, W) float image in which the face is that wide, and the scale. A smaller face is not enlarged."""
    own_width = 2 * float(eye_distance(eyes))
    scale = min(1.0, width / own_width)
    pixels = as_float(image.cpu(), channels=len(image))
    return area_shrink(pixels, scale), scale


def poor_camera(image: Tensor, rng: Rng) -> Tensor:
    """A (C, H, W) float image as uint8, after the protocol's blur, noise and JPEG."""
    blurred = gaussian_blur(image[None], torch.tensor([_LENS_SIGMA_PX]))[0]
    levels = blurred * 255 + rng.normal(_NOISE_LEVELS, *image.shape)
    return _through_jpeg(levels.round().clamp(0, 255).byte())


def _through_jpeg(image: Tensor) -> Tensor:
    """A (C, H, W) uint8 image, saved and read back by the real codec."""
    array = image.permute(1, 2, 0).numpy()
    if len(image) == 1:
        array = array[..., 0]
    file = io.BytesIO()
    Image.fromarray(array).save(file, "JPEG", quality=_JPEG_QUALITY)
    decoded = np.atleast_3d(np.array(Image.open(file)))
    return torch.from_numpy(decoded).permute(2, 0, 1)


def rough_boxes(marks: Tensor, rng: Rng) -> Tensor:
    """Boxes as a detector might give them, to start an aligner from.

    Each is level, and off by N(0, 0.1) eye distances on each axis and by a factor exp N(0, 0.08) in size.

    Args:
        marks: (N, K, 2), of which the first two are the true eyes.
        rng: Draws the errors.

    Returns:
        (N, 4) x, y, width and height; NaN where the eyes are.

    Example:
        >>> import torch
        >>> import coma_torch as coma
        >>> eyes = torch.tensor([[[27.0, 51.0], [62.0, 51.0]]])
        >>> coma.degradations.rough_boxes(eyes, coma.degradations.Rng(seed=0)).shape
        torch.Size([1, 4])
    """
    require_marks(marks)
    require_rng(rng)
    eyes = marks[:, :2] if marks.is_floating_point() else marks[:, :2].float()
    shift = upload(rng.normal(_BOX_SHIFT_SIGMA, len(eyes), 2), eyes.device)
    log_size = upload(rng.normal(_BOX_LOG_SIZE_SIGMA, len(eyes), 1), eyes.device)
    distance = eye_distance(eyes)[:, None]
    middle = eyes.mean(1) + shift * distance
    to_right_eye = distance * log_size.exp() * upload([0.5, 0.0], eyes.device)
    level_eyes = torch.stack([middle - to_right_eye, middle + to_right_eye], dim=1)
    return boxes_from_eyes(level_eyes)


def blur_at_width(width: float) -> float:
    """The sigma, in the unit of offsets, of all the blur in a crop of a face that wide: pixels, lens and warp."""
    return _TOTAL_BLUR_PX * (2 * EYE_DISTANCE) / width
