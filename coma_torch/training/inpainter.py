"""Training the inpainter, on faces with made coverings."""

from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from coma_torch.geometry.pixels import as_float, gaussian_blur
from coma_torch.geometry.warp import select, warp
from coma_torch.identification.inpainter import DETAIL_TEMPLATE, TEMPLATE, Inpainter, face_zone
from coma_torch.ops.normalise import standardise_
from coma_torch.runtime.devices import upload
from coma_torch.runtime.rng import Rng
from coma_torch.training.aligners.net import RegressorTraining
from coma_torch.training.synthetic.camera import Camera, random_poses
from coma_torch.training.synthetic.coverings import random_coverings

_BARE_SHARE = 0.3  # of the samples have no covering
_GREY_SHARE = 0.25
_BLURRED_SHARE = 0.25
_MOST_FOR_MEAN_FACE = 8000
_IN_MEAN_FACE = 200  # faces, mirror images included


class Samples(NamedTuple):
    """(N, 3, H, W) `covered` crops, the same `bare`, and the (N, 1, H, W) `mask` of their coverings."""

    covered: Tensor
    bare: Tensor
    mask: Tensor


class InpainterTraining(RegressorTraining):
    """Cross-entropy on the coverings' masks, and the absolute error of the face under them."""

    channels = 3

    def __init__(
        self,
        camera: Camera,
        held_out: Camera,
        seed: int = 0,
        epochs: int = 12,
        steps: int = 500,
        batch: int = 48,
        learning_rate: float = 0.006,
        weight_decay: float = 0.02,
    ) -> None:
        super().__init__(camera, held_out, epochs, steps, seed)
        self.batch = batch
        self.learning_rate = learning_rate
        self.weight_decay = weight_decay
        torch.manual_seed(seed)
        self.inpainter = Inpainter()
        self.inpainter.mean_face = mean_face(camera)

    def result(self) -> Inpainter:
        return self.inpainter

    def losses(self, rng: Rng) -> dict[str, Tensor]:
        samples = make_samples(self.camera, self.batch, rng)
        found = self.inpainter(samples.covered)
        zone = upload(face_zone(1.2), self.device)  # further out, nothing tells a covering from the background
        mask_loss = F.binary_cross_entropy_with_logits(found.logits, samples.mask, weight=zone + 0.1)
        near_covering = F.max_pool2d(samples.mask, 5, stride=1, padding=2)
        face_loss = ((found.face - samples.bare).abs() * (near_covering + 0.02)).mean()
        return {"mask_loss": mask_loss, "face_loss": 8 * face_loss}

    def validation_step(self, _: Any) -> None:
        """Log the intersection over union of the found and the true coverings, on held-out faces."""
        samples = make_samples(self.held_out, 512, Rng(0, self.device))
        zone = upload(face_zone(), self.device)
        found = (self.inpainter(samples.covered).logits > 0) & zone
        true = (samples.mask > 0.5) & zone
        self.record("covering_iou", (found & true).sum() / (found | true).sum())


def mean_face(camera: Camera) -> Tensor:
    """(1, 96, 96) the mean of the most typical faces. It is sharper than that of all, and still nobody's."""
    tiles = camera.tiles[:_MOST_FOR_MEAN_FACE]
    faces = warp(tiles, DETAIL_TEMPLATE.image_from_crop(camera.eyes[: len(tiles)]), DETAIL_TEMPLATE.size)
    faces = torch.cat([faces, faces.flip(3)])
    inner = standardise_(faces[:, 0, 32:84, 26:70].flatten(1).clone())
    nearest = torch.arange(len(faces))
    for _ in range(3):
        nearest = (inner @ inner[nearest].mean(0)).topk(min(_IN_MEAN_FACE, len(faces))).indices
    return faces[nearest].mean(0).clamp(min=0.02)


def make_samples(camera: Camera, count: int, rng: Rng) -> Samples:
    """Faces at roughly their eyes, most of them covered, as an ordinary or a poor camera sees them."""
    rows = rng.host.below(len(camera.tiles), count)
    eyes = random_poses(camera.eyes[rows], rng, shift=0.05, log_scale=0.06, angle_deg=3)
    tiles = select(camera.tiles, rows)
    bare = warp(tiles, TEMPLATE.image_from_crop(eyes), TEMPLATE.size, 3, smooth=False, device=rng.device)
    bare[::2] = bare[::2].flip(3)
    bare = bare.clamp(min=1e-3) ** rng.log_uniform(0.6, 1.7, count, 1, 1, 1)

    covering = random_coverings(count, TEMPLATE, camera.clutter, rng)
    mask = covering.mask * ~rng.chance(_BARE_SHARE, count, 1, 1, 1)
    covered = bare.lerp(covering.pixels, mask * covering.opacity)

    both = torch.stack([covered, bare])
    both = torch.where(rng.chance(_GREY_SHARE, count, 1, 1, 1), as_float(both, 1), both)
    poor = rng.chance(_BLURRED_SHARE, count)
    sigma_px = torch.where(poor, rng.uniform(0.5, 2.2, count), rng.uniform(0.1, 0.6, count))
    covered, bare = (gaussian_blur(crops, sigma_px, radius=4) for crops in both)
    noise = rng.normal(1, count, 1, *TEMPLATE.size) * rng.uniform(0, 0.015, count, 1, 1, 1)
    return Samples(covered + noise, bare, mask)
