"""The face detector: the cascade proposes, and the `net` aligner refines and rejects."""

from typing import NamedTuple

import torch
from torch import Tensor

from coma_torch.alignment.net import NetAligner
from coma_torch.data.pixels.arrays import ImagesLike, as_images
from coma_torch.detection.cascade import Candidates, Cascade
from coma_torch.detection.joining import concatenate
from coma_torch.detection.proposals import SMALLEST_WIDTH, scan_images
from coma_torch.detection.verification import Hypotheses, verify
from coma_torch.geometry.frames import boxes_from_eyes
from coma_torch.geometry.warp import Images
from coma_torch.models.base import Model
from coma_torch.runtime.batching import DETECTED_IMAGES
from coma_torch.runtime.devices import full_precision, upload
from coma_torch.runtime.errors import require


class Detections(NamedTuple):
    """Faces in order of image, and within an image the most confident first.

    A face that is beyond doubt has a confidence of 1. Of those, the larger and more central come first.

    Attributes:
        image: (M,) the index of each face's image.
        boxes: (M, 4) the level boxes (x, y, w, h) that the eyes imply.
        marks: (M, K, 2) in image pixels: the eyes, then any other marks that the detector's aligner gives.
        confidence: (M,) in 0..1.
        rough_boxes: (M, 4) as the cascade proposed them.
    """

    image: Tensor
    boxes: Tensor
    marks: Tensor
    confidence: Tensor
    rough_boxes: Tensor

    @property
    def eyes(self) -> Tensor:
        """(M, 2, 2) the first two marks."""
        return self.marks[:, :2]


class Detector(Model):
    """Finds frontal faces from 13 px wide. `load_detector` gives one with the shipped weights.

    Args:
        cascade: Proposes where faces may be.
        aligner: Places the marks of each proposal, and says whether it is a face.
        threshold: The least confidence of a 13 px face in a 320x240 frame. A face that fills more of its image
            has fewer places to be a false alarm in, and needs less: down to 0.7. The default was set on held-out
            LFW faces in the benchmark's backgrounds.
        smallest: The least face width to look for, in pixels. By default it is 13, and grows with the image
            from 1.2 megapixels on, so that the time stays bounded.
    """

    kind = "detector"

    def __init__(
        self, cascade: Cascade, aligner: NetAligner, threshold: float = 0.98, smallest: float | None = None
    ) -> None:
        super().__init__()
        require(smallest is None or smallest >= SMALLEST_WIDTH, "The smallest face must be 13 pixels wide or more.")
        require(0 < threshold < 1, "The threshold must lie between 0 and 1.")
        self.cascade = cascade
        self.aligner = aligner
        self.threshold = threshold
        self.smallest = smallest

    @torch.no_grad()
    def detect(self, images: ImagesLike) -> Detections:
        """Find every face in the images.

        Args:
            images: (N, C, H, W), or a list of (C, H, W) tensors, (H, W, C) RGB arrays or (H, W) of either, of any
                sizes, or one such image. Values are uint8, or float in 0..1.

        Returns:
            The faces of all images, on the detector's device. An image with no face has no row.
        """
        checked_images = as_images(images)
        batch_size = DETECTED_IMAGES.on(self.device)
        parts = [_no_faces()]
        with full_precision(self.device):
            for start in range(0, len(checked_images), batch_size):
                batch = checked_images[start : start + batch_size]
                faces = verify(self.aligner, batch, self.propose(batch), self.threshold)
                parts.append(faces._replace(image=faces.image + start))
        return _as_detections(concatenate(parts), self.device)

    def propose(self, images: Images) -> Candidates:
        """The cascade's own answer, before the aligner has seen it.

        Args:
            images: (N, C, H, W), or a list of (C, H, W) tensors of any sizes. There must be one or more.

        Returns:
            The image, rough eyes and certainty of each candidate, on the CPU.
        """
        return scan_images(self.cascade, images, self.smallest)


def _no_faces() -> Hypotheses:
    no_eyes = torch.empty(0, 2, 2)
    return Hypotheses(torch.empty(0, dtype=torch.long), no_eyes, torch.empty(0), no_eyes)


def _as_detections(faces: Hypotheses, device: torch.device) -> Detections:
    on_host = Detections(
        image=faces.image,
        boxes=boxes_from_eyes(faces.eyes),
        marks=faces.marks,
        confidence=faces.confidence,
        rough_boxes=boxes_from_eyes(faces.rough_eyes),
    )
    return Detections._make(upload(column, device) for column in on_host)
