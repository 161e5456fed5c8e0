"""The contract that every aligner keeps."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from coma_torch.alignment.box_conventions import read_boxes, refuse_other_conventions
from coma_torch.data.pixels.arrays import as_images
from coma_torch.geometry.frames import eyes_from_boxes
from coma_torch.geometry.warp import Images
from coma_torch.models.base import Model
from coma_torch.runtime.batching import ALIGNED_FACES
from coma_torch.runtime.devices import full_precision, upload
from coma_torch.runtime.errors import refuse, require

CONFIDENT = 0.5
"""A fit with less confidence than this is a bad fit, or no face."""


class Alignment(NamedTuple):
    """What an aligner found: `marks` (N, K, 2) in image pixels, eyes first, and `confidence` (N,) in 0..1."""

    marks: Tensor
    confidence: Tensor

    @property
    def eyes(self) -> Tensor:
        """(N, 2, 2) the first two marks."""
        return self.marks[:, :2]

    @staticmethod
    def join(parts: Sequence["Alignment"]) -> "Alignment":
        """Concatenate results."""
        return Alignment(torch.cat([p.marks for p in parts]), torch.cat([p.confidence for p in parts]))


class Aligner(Model):
    """Finds the eyes of a face from a rough box. A subclass implements `refine`."""

    batch_size = ALIGNED_FACES
    """Faces per call of `refine`."""

    judges_faces = False
    """Whether a confidence near zero means that there is no face, and not only that the aligner gave up."""

    sure_from: float | None = None
    """The confidence that a fit from a misread box hardly ever gets. None if its confidence cannot show that."""

    def refine(self, images: Images, rough_eyes: Tensor) -> Alignment:
        """Improve (N, 2, 2) rough eyes, one pair per image. Eyes come and go on the host; pixels may be anywhere."""
        raise NotImplementedError

    def align(self, images: Any, boxes: Any) -> Alignment:
        """Find one face's eyes in each image.

        Args:
            images: (N, C, H, W), or a list of (C, H, W) tensors, (H, W, C) RGB arrays or (H, W) of either,
                of any sizes. Values are uint8, or float in 0..1.
            boxes: (N, 4) rough boxes (x, y, w, h). Under `net` and `mct`, a few that hold a face only as corners
                are read as such, and many in another convention are refused.
        """
        images = as_images(images)
        boxes = boxes if isinstance(boxes, Tensor) else [[float(v) for v in box] for box in boxes] or torch.empty(0, 4)
        boxes = torch.as_tensor(boxes).detach().float().cpu()
        require(
            boxes.shape == (len(images), 4),
            f"{len(images)} images need boxes of shape ({len(images)}, 4), not {tuple(boxes.shape)}.",
        )
        bad = ~((boxes.abs() < 1e7).all(1) & (boxes[:, 2:] >= 1).all(1))
        refuse(
            [
                f"Box {i} is {boxes[i].tolist()}. A box is a finite (x, y, w, h) in pixels, with w and h of 1 or more."
                for i in bad.nonzero()[:, 0].tolist()
            ]
        )
        if self.sure_from:
            reading = read_boxes(self.align_from, self.sure_from, images, boxes)
            refuse_other_conventions(reading.convention, [f"Box {i}" for i in range(len(boxes))])
            found = Alignment(reading.marks, reading.confidence)
        else:
            found = self.align_from(images, eyes_from_boxes(boxes))
        return Alignment(upload(found.eyes, self.device), upload(found.confidence, self.device))

    def align_from(self, images: Images, rough_eyes: Tensor) -> Alignment:
        """Run `refine` over any number of checked images, batch by batch. The results are on the host."""
        if not len(images):
            return Alignment(rough_eyes, rough_eyes.new_empty(0))
        batch = self.batch_size.on(self.device)
        with full_precision(self.device), torch.inference_mode():
            starts = range(0, len(images), batch)
            parts = [self.refine(images[i : i + batch], rough_eyes[i : i + batch]) for i in starts]
        return Alignment.join(parts)  # outside inference mode, so that users get ordinary tensors


class NoAligner(Aligner):
    """The paper's baseline: the eyes that the box implies."""

    kind = "none"

    def refine(self, images: Images, rough_eyes: Tensor) -> Alignment:
        return Alignment(rough_eyes, rough_eyes.new_ones(len(rough_eyes)))
