"""Training the inpainter, on faces with made coverings. Its numbers were chosen by trial, or are round."""

from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from coma_torch.geometry.pixels import as_float, gaussian_blur
from coma_torch.geometry.warp import select, warp
from coma_torch.identification.inpainter import DETAIL_TEMPLATE, TEMPLATE, Inpainter, face_zone
from coma_torch.ops.normalise import standardise_
from coma_torch.runtime.devices import mixed_precision, upload
from coma_torch.runtime.rng import Rng
from coma_torch.training.options import BatchSize, Count, NonNegative, Positive
from coma_torch.training.schedule import MuonTraining
from coma_torch.training.synthetic.base import CameraTraining
from coma_torch.training.synthetic.camera import Camera
from coma_torch.training.synthetic.coverings import random_coverings
from coma_torch.training.synthetic.poses import PoseNoise

# The samples.
_ALIGNER_ERROR = PoseNoise(shift=0.05, log_scale=0.06, angle_deg=3)
_GAMMA_RANGE = (0.6, 1.7)
_BARE_SHARE = 0.25  # have no covering
_GREY_SHARE = 0.25
_BLURRED_SHARE = 0.25
_BLURRED_SIGMA_PX = (0.5, 2.2)
_SHARP_SIGMA_PX = (0.1, 0.6)
_BLUR_RADIUS_PX = 4
_MOST_NOISE = 0.015  # of white
_VALIDATION_SAMPLES = 512

# The losses.
_ZONE_GROWTH = 1.2  # further out, nothing tells a covering from the background
_MASK_BASE_WEIGHT = 0.1  # of every pixel; those in the zone get 1 more
_FACE_BASE_WEIGHT = 0.02  # of every pixel; those near a covering get 1 more
_NEAR_COVERING_PX = 2
_FACE_LOSS_WEIGHT = 8

# The mean face.
_MOST_CANDIDATES = 8000
_IN_MEAN_FACE = 200  # faces, mirror images included
_MEAN_FACE_ROUNDS = 3
_INNER_ROWS = slice(32, 84)  # of the detail template: from the brows to the mouth
_INNER_COLUMNS = slice(26, 70)
_DARKEST_MEAN = 0.02  # of white, since the inpainter divides by a blurred copy


class Samples(NamedTuple):
    """(N, 3, H, W) `covered` crops, the same `bare`, and the (N, 1, H, W) `mask` of their coverings."""

    covered: Tensor
    bare: Tensor
    mask: Tensor


class InpainterTraining(CameraTraining, MuonTraining):
    """Cross-entropy on the coverings' masks, and the absolute error of the face under them.

    Options:
        epochs: Each ends with a validation and a checkpoint.
        steps: Per epoch.
        batch: Crops per step and process.
        learning_rate: At its highest.
        weight_decay: Of the wide layers.
    """

    channels = 3

    def __init__(
        self,
        camera: Camera,
        held_out: Camera,
        seed: int = 0,
        epochs: Count = 20,
        steps: Count = 1000,
        batch: BatchSize = 48,
        learning_rate: Positive = 0.006,
        weight_decay: NonNegative = 0.02,
    ) -> None:
        super().__init__(camera, held_out, epochs, steps, seed)
        self.begin(batch, learning_rate, weight_decay)
        self.inpainter = Inpainter()
        self.inpainter.mean_face = mean_face(camera)

    def result(self) -> Inpainter:
        return self.inpainter

    def losses(self, rng: Rng) -> dict[str, Tensor]:
        samples = make_samples(self.camera, self.batch, rng)
        with mixed_precision(self.device):
            found = self.inpainter(samples.covered)

        zone = upload(face_zone(_ZONE_GROWTH), self.device)
        mask_loss = F.binary_cross_entropy_with_logits(found.logits, samples.mask, weight=zone + _MASK_BASE_WEIGHT)

        near_covering = F.max_pool2d(samples.mask, 2 * _NEAR_COVERING_PX + 1, stride=1, padding=_NEAR_COVERING_PX)
        error = (found.face - samples.bare).abs()
        face_loss = (error * (near_covering + _FACE_BASE_WEIGHT)).mean()
        return {"mask_loss": mask_loss, "face_loss": _FACE_LOSS_WEIGHT * face_loss}

    def validation_step(self, _: Any) -> None:
        """Log the intersection over union of the found and the true coverings, on held-out faces."""
        samples = make_samples(self.held_out, _VALIDATION_SAMPLES, Rng(0, self.device))
        zone = upload(face_zone(), self.device)
        found = (self.inpainter(samples.covered).logits > 0) & zone
        true = (samples.mask > 0.5) & zone
        self.log_per_epoch("covering_iou", (found & true).sum() / (found | true).sum())


def mean_face(camera: Camera) -> Tensor:
    """(1, 96, 96) the mean of the most typical faces. It is sharper than that of all, and still nobody's."""
    tiles = camera.tiles[:_MOST_CANDIDATES]
    eyes = camera.eyes[:_MOST_CANDIDATES]
    faces = warp(tiles, DETAIL_TEMPLATE.image_from_crop(eyes), DETAIL_TEMPLATE.size)
    faces = torch.cat([faces, faces.flip(3)])
    inner = standardise_(faces[:, 0, _INNER_ROWS, _INNER_COLUMNS].flatten(1).clone())
    typical = torch.arange(len(faces))
    for _ in range(_MEAN_FACE_ROUNDS):
        correlation = inner @ inner[typical].mean(0)
        typical = correlation.topk(min(_IN_MEAN_FACE, len(faces))).indices
    return faces[typical].mean(0).clamp(min=_DARKEST_MEAN)


def make_samples(camera: Camera, count: int, rng: Rng) -> Samples:
    """Faces at roughly their eyes, most of them covered, as an ordinary or a poor camera sees them."""
    bare = _bare_crops(camera, count, rng)
    covering = random_coverings(bare, TEMPLATE, camera.tiles, camera.clutter, rng)
    stays_bare = rng.chance(_BARE_SHARE, count, 1, 1, 1)
    mask = covering.mask * ~stays_bare
    covered = bare.lerp(covering.pixels, mask * covering.opacity)
    return _photographed(Samples(covered, bare, mask), rng)


def _bare_crops(camera: Camera, count: int, rng: Rng) -> Tensor:
    """(count, 3, H, W) random faces under random gammas. Every other one is mirrored."""
    rows = rng.host.below(len(camera.tiles), count)
    image_from_crop = TEMPLATE.image_from_crop(_ALIGNER_ERROR.move(camera.eyes[rows], rng))
    crops = warp(select(camera.tiles, rows), image_from_crop, TEMPLATE.size, 3, smooth=False, device=rng.device)
    crops[::2] = crops[::2].flip(3)
    gamma = rng.log_uniform(*_GAMMA_RANGE, count, 1, 1, 1)
    return crops.clamp(min=1e-3) ** gamma


def _photographed(samples: Samples, rng: Rng) -> Samples:
    """A crop and its bare target lose their colour and sharpness alike. Only the crop gets noise."""
    count = len(samples.mask)
    both = torch.stack([samples.covered, samples.bare])
    is_grey = rng.chance(_GREY_SHARE, count, 1, 1, 1)
    covered, bare = torch.where(is_grey, as_float(both, 1), both)

    is_blurred = rng.chance(_BLURRED_SHARE, count)
    sigma_px = torch.where(is_blurred, rng.uniform(*_BLURRED_SIGMA_PX, count), rng.uniform(*_SHARP_SIGMA_PX, count))
    covered = gaussian_blur(covered, sigma_px, radius=_BLUR_RADIUS_PX)
    bare = gaussian_blur(bare, sigma_px, radius=_BLUR_RADIUS_PX)

    noise = rng.normal(1, count, 1, *TEMPLATE.size) * rng.uniform(0, _MOST_NOISE, count, 1, 1, 1)
    return Samples(covered + noise, bare, samples.mask)
