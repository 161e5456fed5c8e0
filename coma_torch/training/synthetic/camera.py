"""Training frames made on the device: marked faces and clutter, as a poor and distant camera sees them."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from coma_torch.data.degradations import effects as degrade
from coma_torch.geometry.frames import eye_distance, move_marks, pose_offsets, resize_points
from coma_torch.geometry.pixels import as_float, gaussian_blur
from coma_torch.geometry.warp import warp
from coma_torch.ops.resample import area_shrink
from coma_torch.runtime.devices import upload
from coma_torch.runtime.rng import Rng

SIDE = 128
_LARGEST = 34.0  # a face with its eyes further apart is shrunk to 28 px; a smaller one keeps its own pixels


def face_tiles(images: Sequence[Tensor], eyes: Tensor, channels: int = 1) -> tuple[Tensor, Tensor]:
    """(N, channels, 128, 128) uint8 tiles around faces, and the eyes in them."""
    distance = eye_distance(eyes)[:, None]
    step = torch.where(distance > _LARGEST, distance / 28, 1)
    origin = (eyes.mean(1) - step * eyes.new_tensor([SIDE / 2, SIDE / 2 - 7])).round()
    matrices = torch.cat([torch.eye(2) * step[..., None], origin[..., None]], -1)
    tiles = warp(images, matrices, (SIDE, SIDE), channels)
    return (tiles * 255).round().byte(), (eyes - origin[:, None]) / step[..., None]


def random_poses(
    eyes: Tensor, rng: Rng, shift: Tensor | float, log_scale: Tensor | float, angle_deg: Tensor | float
) -> Tensor:
    """Move (N, 2, 2) eyes by Gaussian errors with these sigmas, which may be (N,). `shift` is in eye distances."""
    errors = rng.host.normal(1, 4, len(eyes)).clamp(-3, 3)
    offsets = pose_offsets((errors[:2] * shift * 28).T, (errors[2] * log_scale).exp(), errors[3] * angle_deg)
    return move_marks(eyes, offsets)


class Camera(nn.Module):
    """Holds tiles of faces and of clutter, and shoots degraded frames of them.

    Args:
        tiles: (N, 1, 128, 128) uint8, from `face_tiles`.
        eyes: (N, 2, 2). They stay on the host, which plans the crops.
        clutter: (M, 1, 128, 128) uint8 with no face.
    """

    tiles: Tensor
    clutter: Tensor

    def __init__(self, tiles: Tensor, eyes: Tensor, clutter: Tensor) -> None:
        super().__init__()
        self.register_buffer("tiles", tiles, persistent=False)
        self.eyes = eyes.clone()
        self.register_buffer("clutter", clutter, persistent=False)
        self.width = 2 * float(eye_distance(eyes).median())

    def shoot(self, rng: Rng, width: float, faces: int, clutter: int = 0, harsh: float = 1.0) -> tuple[Tensor, Tensor]:
        """Frames of random faces at about this width, followed by frames of clutter.

        Args:
            harsh: Scales the share of faces that are turned, spectacled, covered, cut off or smeared.
                At 0 the frames are not degraded at all.

        Returns:
            (faces + clutter, 1, H, W) frames, and the (faces, 2, 2) eyes.
        """
        chosen = rng.host.below(len(self.tiles), faces)
        pictures, eyes = self.tiles[upload(chosen, self.tiles.device)], self.eyes[chosen]
        if clutter:
            pictures = torch.cat([pictures, self.clutter[rng.below(len(self.clutter), clutter)]])
        pictures[::2] = pictures[::2].flip(3)
        eyes[::2] = eyes[::2].flip(1) * eyes.new_tensor([-1, 1]) + eyes.new_tensor([SIDE - 1, 0])
        frames, scale = as_float(pictures, 1), min(1.0, width / self.width)

        def some(share: float) -> slice:
            count = min(faces, int(faces * share * harsh + rng.number(0, 1)))
            start = int(rng.number(0, faces - count + 1))
            return slice(start, start + count)

        if (part := some(0.12)).stop > part.start:
            frames[part], eyes[part] = degrade.turn_heads(frames[part], eyes[part], rng)
        frames, eyes = area_shrink(frames, scale), resize_points(eyes, scale)
        if not harsh:
            return frames, eyes
        for share, effect in ((0.07, degrade.add_glasses), (0.1, degrade.occlude)):
            if (part := some(share)).stop > part.start:
                frames[part] = effect(frames[part], eyes[part], rng)
        if (part := some(0.1)).stop > part.start:
            count = part.stop - part.start
            length = rng.uniform(1, min(7, 1.5 + width / 7), count)
            frames[part] = degrade.motion_blur(frames[part], length, rng.uniform(0, math.pi, count))
        frames = _sense(degrade.relight(frames, rng), rng, width)
        if (part := some(0.15)).stop > part.start:
            frames[part] = degrade.cut_off(frames[part], eyes[part], rng)
        return frames, eyes


def _sense(frames: Tensor, rng: Rng, width: float) -> Tensor:
    """The lens's blur, the sensor's noise, and compression: mostly mild, now and then strong."""
    n = len(frames)
    sigma = torch.where(rng.chance(0.15, n), rng.uniform(0.6, 0.9 + width / 50, n), rng.uniform(0.1, 0.8, n))
    noise = torch.where(rng.chance(0.15, n), rng.uniform(3, 9, n), rng.uniform(0, 3, n)) / 255
    quality = torch.where(rng.chance(0.15, n), rng.uniform(30, 70, n), rng.uniform(70, 100, n))
    noisy = gaussian_blur(frames, sigma).addcmul_(rng.normal(1, *frames.shape), noise[:, None, None, None])
    return (degrade.compress(noisy.clamp_(0, 1), quality) * 255).round_().div_(255)
