"""Training frames made on the device: marked faces and clutter, as a poor and distant camera sees them.

The shares and strengths of the degradations are round numbers, and were not measured on any real camera. They
reach to both sides of the distance protocol's blur of 0.6 px, noise of 2 grey levels and JPEG quality of 80.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from coma_torch.data import degradations as degrade
from coma_torch.geometry.frames import eye_distance, resize_points
from coma_torch.geometry.pixels import as_float, gaussian_blur
from coma_torch.geometry.warp import warp
from coma_torch.ops.resample import area_shrink
from coma_torch.runtime.devices import upload
from coma_torch.runtime.rng import Rng
from coma_torch.training.synthetic.coverings import wear_masks
from coma_torch.training.synthetic.heads import backs_of_heads

SIDE = 128  # of a tile, in pixels
_EYES_ABOVE_CENTRE_PX = 7
_LARGEST_EYE_DISTANCE_PX = 34.0  # a face up to this size keeps its own pixels
_SHRUNK_EYE_DISTANCE_PX = 28  # a larger one is shrunk to this
_MIRRORED_ORDER = [1, 0, 2, 4, 3]  # of the five marks

# The shares of a shot's faces that get each degradation, at a harshness of 1.
_TURNED_SHARE = 0.12
_SPECTACLED_SHARE = 0.07
_OCCLUDED_SHARE = 0.1
_SMEARED_SHARE = 0.1
_CUT_OFF_SHARE = 0.15

# Every frame gets blur, noise and compression, each from its mild range or, by this chance, from its strong one.
_STRONG_CHANCE = 0.15
_MILD_BLUR_PX = (0.1, 0.8)
_MILD_NOISE_LEVELS = (0, 3)
_STRONG_NOISE_LEVELS = (3, 9)
_MILD_JPEG_QUALITY = (70, 100)
_STRONG_JPEG_QUALITY = (30, 70)


class FaceTiles(NamedTuple):
    """(N, C, 128, 128) uint8 `tiles` around faces, and the (N, K, 2) `marks` in them."""

    tiles: Tensor
    marks: Tensor


class Shot(NamedTuple):
    """(N + M, 1, H, W) `frames` of N faces and then of M pieces of clutter, and the (N, K, 2) `marks` on the host."""

    frames: Tensor
    marks: Tensor

    @property
    def eyes(self) -> Tensor:
        """(N, 2, 2) the first two marks."""
        return self.marks[:, :2]


def face_tiles(images: Sequence[Tensor], marks: Tensor, channels: int = 1) -> FaceTiles:
    """Cut a tile around each face. Tiles are not rotated, so the faces keep their own roll."""
    eyes = marks[:, :2]
    distance = eye_distance(eyes)[:, None]
    pixel_size = torch.where(distance > _LARGEST_EYE_DISTANCE_PX, distance / _SHRUNK_EYE_DISTANCE_PX, 1)
    mid_eyes_in_tile = eyes.new_tensor([SIDE / 2, SIDE / 2 - _EYES_ABOVE_CENTRE_PX])
    origin = (eyes.mean(1) - pixel_size * mid_eyes_in_tile).round()
    scaling = torch.eye(2) * pixel_size[..., None]
    image_from_tile = torch.cat([scaling, origin[..., None]], -1)
    tiles = warp(images, image_from_tile, (SIDE, SIDE), channels)
    marks_in_tile = (marks - origin[:, None]) / pixel_size[..., None]
    return FaceTiles((tiles * 255).round().byte(), marks_in_tile)


class Camera(nn.Module):
    """Holds tiles of faces and of clutter, and shoots degraded frames of them.

    Args:
        tiles: (N, C, 128, 128) uint8, from `face_tiles`.
        marks: (N, K, 2); NaN for a nose and mouth that are not given. They stay on the host, which plans the crops.
        clutter: (M, 1, 128, 128) uint8 with no face.

    Attributes:
        width: The median face width of the tiles, in pixels. No shot enlarges them.
    """

    tiles: Tensor
    clutter: Tensor

    def __init__(self, tiles: Tensor, marks: Tensor, clutter: Tensor) -> None:
        super().__init__()
        self.register_buffer("tiles", tiles, persistent=False)
        self.marks = marks.clone()
        self.register_buffer("clutter", clutter, persistent=False)
        self.width = 2 * float(eye_distance(marks).median())

    @property
    def eyes(self) -> Tensor:
        """(N, 2, 2) the first two marks."""
        return self.marks[:, :2]

    def shoot(
        self, rng: Rng, width: float, faces: int, clutter: int = 0, harsh: float = 1.0, masked: int = 0, backs: int = 0
    ) -> Shot:
        """Frames of that many random faces at about this width, followed by that many frames of clutter.

        Args:
            harsh: Scales the share of faces that are turned, spectacled, occluded, cut off or smeared.
                At 0 the frames are not degraded at all.
            masked: So many of the first faces wear a mask or a scarf.
            backs: So many of the last faces are made into backs of heads. Their marks say where the face was.
        """
        shot = self.pose(rng, width, faces, clutter, harsh, masked, backs)
        if not harsh:
            return shot
        return _degraded(shot, width, harsh, rng)

    def pose(
        self, rng: Rng, width: float, faces: int, clutter: int = 0, harsh: float = 1.0, masked: int = 0, backs: int = 0
    ) -> Shot:
        """`shoot`, up to where the light and the camera come in."""
        frames, marks = self._pick(rng, faces, clutter)
        if rows := _random_rows(faces, _TURNED_SHARE, harsh, rng):
            frames[rows], marks[rows] = degrade.turn_heads(frames[rows], marks[rows], rng)
        if backs:
            rows = slice(faces - backs, faces)
            frames[rows] = backs_of_heads(frames[rows], marks[rows], rng)
        scale = min(1.0, width / self.width)
        frames = area_shrink(frames, scale)
        marks = resize_points(marks, scale)
        if masked:
            frames[:masked] = wear_masks(frames[:masked], marks[:masked], self.clutter, rng)
        if rows := _random_rows(faces, _SPECTACLED_SHARE, harsh, rng):
            frames[rows] = degrade.add_glasses(frames[rows], marks[rows], rng)
        if rows := _random_rows(faces, _OCCLUDED_SHARE, harsh, rng):
            frames[rows] = degrade.occlude(frames[rows], marks[rows], rng)
        return Shot(frames, marks)

    def _pick(self, rng: Rng, faces: int, clutter: int) -> Shot:
        """Random tiles as grey floats. Every other one is mirrored."""
        chosen = rng.host.below(len(self.tiles), faces)
        pictures = self.tiles[upload(chosen, self.tiles.device)]
        marks = self.marks[chosen]
        if clutter:
            backgrounds = self.clutter[rng.below(len(self.clutter), clutter)]
            pictures = torch.cat([pictures, backgrounds])
        pictures[::2] = pictures[::2].flip(3)
        marks[::2] = _mirrored(marks[::2])
        return Shot(as_float(pictures, 1), marks)


def _mirrored(marks: Tensor) -> Tensor:
    """The marks in mirrored tiles, where left and right have changed places."""
    swapped = marks[:, _MIRRORED_ORDER[: marks.shape[1]]]
    return swapped * marks.new_tensor([-1, 1]) + marks.new_tensor([SIDE - 1, 0])


def _random_rows(faces: int, share: float, harsh: float, rng: Rng) -> slice | None:
    """A run of about that share of the faces, or None. The faces are in random order, and a slice needs no copy."""
    expected = faces * share * harsh
    count = min(faces, int(expected + rng.number(0, 1)))  # rounded at random, so that the mean is right
    start = int(rng.number(0, faces - count + 1))
    return slice(start, start + count) if count else None


def _degraded(shot: Shot, width: float, harsh: float, rng: Rng) -> Shot:
    """What happens in the light, then in the camera, and then to the picture. It writes into the shot's frames."""
    frames = shot.frames
    eyes = shot.eyes
    faces = len(eyes)
    if rows := _random_rows(faces, _SMEARED_SHARE, harsh, rng):
        frames[rows] = _smeared(frames[rows], width, rng)
    frames = degrade.relight(frames, rng)
    frames = sensed(frames, width, rng)
    if rows := _random_rows(faces, _CUT_OFF_SHARE, harsh, rng):
        frames[rows] = degrade.cut_off(frames[rows], eyes[rows], rng)
    return Shot(frames, shot.marks)


def _smeared(frames: Tensor, width: float, rng: Rng) -> Tensor:
    """Motion blur in random directions."""
    longest_px = min(7, 1.5 + width / 7)  # shorter for a small face, which must stay a face
    length_px = rng.uniform(1, longest_px, len(frames))
    direction = rng.uniform(0, math.pi, len(frames))
    return degrade.motion_blur(frames, length_px, direction)


def sensed(frames: Tensor, width: float, rng: Rng) -> Tensor:
    """The lens's blur, the sensor's noise, and compression to eight bits."""
    count = len(frames)
    strong_blur_px = (0.6, 0.9 + width / 50)  # a larger face bears more
    sigma_px = _mostly_mild(_MILD_BLUR_PX, strong_blur_px, count, rng)
    noise_sigma = _mostly_mild(_MILD_NOISE_LEVELS, _STRONG_NOISE_LEVELS, count, rng) / 255
    quality = _mostly_mild(_MILD_JPEG_QUALITY, _STRONG_JPEG_QUALITY, count, rng)
    blurred = gaussian_blur(frames, sigma_px)
    noisy = blurred.addcmul_(rng.normal(1, *frames.shape), noise_sigma[:, None, None, None])
    compressed = degrade.compress(noisy.clamp_(0, 1), quality)
    return (compressed * 255).round_().div_(255)


def _mostly_mild(mild: tuple[float, float], strong: tuple[float, float], count: int, rng: Rng) -> Tensor:
    """(count,) uniform draws from the mild range, and now and then from the strong one."""
    is_strong = rng.chance(_STRONG_CHANCE, count)
    return torch.where(is_strong, rng.uniform(*strong, count), rng.uniform(*mild, count))
