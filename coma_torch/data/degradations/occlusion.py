"""Things drawn in front of a face: glasses, and patches of other images.

Sizes are in the face frame, where the eyes are at (-14, 0) and (14, 0). They and the other ranges here are round
numbers, with which the shipped models were trained.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from coma_torch.data.degradations.arguments import float_batch, host_marks, require_rng
from coma_torch.geometry.frames import face_eyes, similarity
from coma_torch.runtime.devices import upload
from coma_torch.runtime.rng import Rng

_GLASSES_X_SIGMA = 1.2
_GLASSES_Y = (-1, 4)
_LENS_X = 15  # of each lens's centre, from the bridge
_LENS_HALF_WIDTH = (10, 13)
_LENS_HALF_HEIGHT = (6, 11)
_LENS_EXPONENT = 3  # of its superellipse: 2 is an ellipse, and more is squarer
_MAX_LENS_OPACITY = 0.8
_RIM_THICKNESS = (0.5, 2.5)
_BAR_Y = -2  # of the line that makes the bridge and the arms
_BAR_HALF_LENGTH = 32
_FAR = 99  # from any rim

_PATCH_X = (-30, 30)
_PATCH_Y = (-25, 45)
_PATCH_HALF_WIDTH = (4, 22)
_PATCH_HALF_HEIGHT = (4, 16)
_PATCH_FLATNESS = (0.3, 1)  # the share of plain grey in its texture


class FaceGrid(NamedTuple):
    """Each pixel's (N, 1, H, W) place in the face frame, and the (N, 1, 1, 1) size of a pixel there."""

    x: Tensor
    y: Tensor
    pixel: Tensor


def add_glasses(images: Tensor, marks: Tensor, rng: Rng) -> Tensor:
    """Draw grey rims, a bridge and tinted lenses. They sit only roughly on the eyes, as real ones do.

    Args:
        images: (N, 1 or 3, H, W), uint8 or floats in 0..1.
        marks: (N, K, 2), of which the first two are the eyes.
        rng: On the images' device.

    Returns:
        Float32 images of the same shape.
    """
    images = float_batch(images)
    require_rng(rng, images)
    grid = face_grid(images, host_marks(marks, images))
    each = (len(images), 1, 1, 1)
    x = (grid.x - rng.normal(_GLASSES_X_SIGMA, *each)).abs()  # one lens is the other's mirror image
    y = grid.y - rng.uniform(*_GLASSES_Y, *each)
    half_width = rng.uniform(*_LENS_HALF_WIDTH, *each)
    half_height = rng.uniform(*_LENS_HALF_HEIGHT, *each)
    outside_lens = _outside_superellipse(x - _LENS_X, y, half_width, half_height)

    beside_lenses = (outside_lens > 0) & (x < _BAR_HALF_LENGTH)
    to_bar = torch.where(beside_lenses, (y - _BAR_Y).abs(), _FAR)
    to_rim = outside_lens.abs().minimum(to_bar)
    thickness = rng.uniform(*_RIM_THICKNESS, *each)
    rims = coverage(to_rim - thickness / 2, grid.pixel)
    rims = rims * (thickness / grid.pixel).clamp(max=1)  # a rim thinner than a pixel is fainter

    lenses = coverage(outside_lens, grid.pixel) * _mostly_low(rng, each) * _MAX_LENS_OPACITY
    lens_grey = _mostly_low(rng, each)
    rim_grey = _mostly_low(rng, each)
    return images.lerp(lens_grey, lenses).lerp(rim_grey, rims)


def occlude(images: Tensor, marks: Tensor, rng: Rng) -> Tensor:
    """Cover a random rectangle of each face with the texture of the image before it in the batch, upside down.

    Args:
        images: (N, 1 or 3, H, W), uint8 or floats in 0..1.
        marks: (N, K, 2), of which the first two are the eyes.
        rng: On the images' device.

    Returns:
        Float32 images of the same shape.

    Example:
        >>> import torch
        >>> import coma_torch as coma
        >>> faces = coma.load_orl(eyes=[[27, 51], [62, 51]])[:4]
        >>> images = torch.stack(faces.images())
        >>> coma.degradations.occlude(images, faces.marks, coma.degradations.Rng(seed=0)).shape
        torch.Size([4, 1, 112, 92])
    """
    images = float_batch(images)
    require_rng(rng, images)
    grid = face_grid(images, host_marks(marks, images))
    each = (len(images), 1, 1, 1)
    centre_x = rng.uniform(*_PATCH_X, *each)
    half_width = rng.uniform(*_PATCH_HALF_WIDTH, *each)
    centre_y = rng.uniform(*_PATCH_Y, *each)
    half_height = rng.uniform(*_PATCH_HALF_HEIGHT, *each)
    outside_x = (grid.x - centre_x).abs() - half_width
    outside_y = (grid.y - centre_y).abs() - half_height
    covered = coverage(outside_x.maximum(outside_y), grid.pixel)

    texture = images.roll(1, dims=0).flip(2)
    grey = rng.uniform(0, 1, *each)
    flatness = rng.uniform(*_PATCH_FLATNESS, *each)
    return images.lerp(texture.lerp(grey, flatness), covered)


def face_grid(images: Tensor, marks: Tensor) -> FaceGrid:
    """The place of each pixel of (N, C, H, W) images on its face, from (N, K, 2) marks on the host."""
    eyes = marks[:, :2]
    face_from_image = upload(similarity(eyes, face_eyes(eyes)), images.device)
    face_from_image = face_from_image[:, None, None, None]
    height, width = images.shape[2:]
    image_y = torch.arange(height, device=images.device)[:, None]
    image_x = torch.arange(width, device=images.device)

    def coordinate(matrix_row: Tensor) -> Tensor:
        by_x, by_y, shift = matrix_row.unbind(-1)
        return by_x * image_x + (by_y * image_y + shift)

    x_row, y_row = face_from_image.unbind(-2)
    return FaceGrid(coordinate(x_row), coordinate(y_row), pixel=face_from_image[..., 0].norm(dim=-1))


def _outside_superellipse(x: Tensor, y: Tensor, half_width: Tensor, half_height: Tensor) -> Tensor:
    """Roughly how far each point lies outside a lens about the origin. It is negative inside."""
    across = (x / half_width).abs() ** _LENS_EXPONENT
    down = (y / half_height).abs() ** _LENS_EXPONENT
    radius = (across + down) ** (1 / _LENS_EXPONENT)
    return (radius - 1) * half_height


def coverage(outside: Tensor, pixel: Tensor) -> Tensor:
    """The share of each pixel that a shape covers, from how far the pixel's centre lies outside it."""
    return (0.5 - outside / pixel).clamp(0, 1)


def _mostly_low(rng: Rng, shape: tuple[int, ...]) -> Tensor:
    """Numbers in 0..1 with a median of 1/8, since most lenses are clear and most rims are dark."""
    return rng.uniform(0, 1, *shape) ** 3
