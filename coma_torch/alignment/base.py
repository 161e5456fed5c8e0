"""The contract that every aligner keeps."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from coma_torch.alignment.box_conventions import read_boxes, refuse_other_conventions
from coma_torch.data.pixels.arrays import as_images
from coma_torch.geometry.frames import eyes_from_boxes, pad_marks
from coma_torch.geometry.warp import Images, resident
from coma_torch.models.base import Model
from coma_torch.runtime.batching import ALIGNED_FACES
from coma_torch.runtime.devices import full_precision, upload
from coma_torch.runtime.errors import InputError, refuse, require
from coma_torch.runtime.limits import MAX_COORDINATE

CONFIDENT = 0.5
"""A fit with less confidence than this is a bad fit, or no face: the odds are then against it."""

NO_FACE = 0.02
"""Below this confidence `net` sees no face at all, not even a well covered one. A round number."""

Boxes = Tensor | np.ndarray | Iterable[Iterable[float]] | Iterable[float]


class Alignment(NamedTuple):
    """What an aligner found.

    Attributes:
        marks: (N, K, 2) in image pixels. K is 2 for the left and right eye, or 5 with the nose and the mouth's left and
            right corner after them. Those three are NaN on a face that has only its eyes.
        confidence: (N,) in 0..1. Below 0.5 the fit is bad, or there is no face.
    """

    marks: Tensor
    confidence: Tensor

    @property
    def eyes(self) -> Tensor:
        """(N, 2, 2) the first two marks."""
        return self.marks[:, :2]

    @staticmethod
    def join(parts: Sequence["Alignment"]) -> "Alignment":
        """Concatenate results.

        Args:
            parts: One or more results.

        Returns:
            Their faces in order, with five marks if any part has five.
        """
        most_marks = max(part.marks.shape[1] for part in parts)
        marks = torch.cat([pad_marks(part.marks, most_marks) for part in parts])
        confidence = torch.cat([part.confidence for part in parts])
        return Alignment(marks, confidence)


class Aligner(Model):
    """Finds the marks of a face from a rough box. A subclass implements `refine`.

    Attributes:
        batch_size: Faces per call of `refine`.
        crops_on_device: Whether `refine` crops each image several times there, so that it pays to upload them first.
        judges_faces: Whether a confidence near zero means that there is no face, and not only that the aligner gave up.
        sure_from: The confidence that a fit from a misread box hardly ever gets. None if confidence cannot show that.
    """

    batch_size = ALIGNED_FACES
    crops_on_device = False
    judges_faces = False
    sure_from: float | None = None

    def refine(self, images: Images, rough_eyes: Tensor) -> Alignment:
        """Align one batch.

        Args:
            images: N checked (C, H, W) images, on any device.
            rough_eyes: (N, 2, 2) on the host, one pair per image.

        Returns:
            Two or five marks a face, and the confidence, on the host.
        """
        raise NotImplementedError

    def align(self, images: Any, boxes: Boxes) -> Alignment:
        """Find one face's marks in each image.

        Args:
            images: One image, (N, C, H, W), or a list of (C, H, W) tensors, (H, W, C) RGB arrays or (H, W) of either,
                of any sizes. Values are uint8, or float in 0..1.
            boxes: (N, 4) rough boxes (x, y, w, h), or (4,) for one image. Under `net` and `mct`, a few that hold
                a face only as corners are read as such, and many in another convention are refused.

        Returns:
            (N, K, 2) marks and (N,) confidence, on the aligner's device. For one image N is 1.

        Example:
            >>> import coma_torch as coma
            >>> (image,) = coma.load_orl()[:1].images()
            >>> found = coma.load_aligner("net").align(image, (10, 25, 72, 81))
            >>> found.eyes.shape, bool(found.confidence > 0.5)
            (torch.Size([1, 2, 2]), True)
        """
        images = as_images(images)
        boxes = _checked_boxes(boxes, len(images))
        if self.sure_from:
            reading = read_boxes(self.align_from, self.sure_from, images, boxes)
            if reading.convention.any():
                refuse_other_conventions(reading.convention, [f"Box {i}" for i in range(len(boxes))])
            found = Alignment(reading.marks, reading.confidence)
        else:
            found = self.align_from(images, eyes_from_boxes(boxes))
        return Alignment(upload(found.marks, self.device), upload(found.confidence, self.device))

    def align_from(self, images: Images, rough_eyes: Tensor) -> Alignment:
        """Run `refine` batch by batch, with no check of the input.

        Args:
            images: Any number N of checked (C, H, W) images.
            rough_eyes: (N, 2, 2) on the host. Of five marks, the eyes are taken.

        Returns:
            (N, K, 2) marks and (N,) confidence, on the host.
        """
        rough_eyes = rough_eyes[:, :2]
        if not len(images):
            return Alignment(rough_eyes, rough_eyes.new_empty(0))
        size = self.batch_size.on(self.device)
        batches = [slice(start, start + size) for start in range(0, len(images), size)]
        with full_precision(self.device), torch.inference_mode():
            parts = [self.refine(self._placed(images[batch]), rough_eyes[batch]) for batch in batches]
        return Alignment.join(parts)  # outside inference mode, so that users get ordinary tensors

    def _placed(self, images: Images) -> Images:
        return resident(images, self.device) if self.crops_on_device else images


def _checked_boxes(boxes: Boxes, image_count: int) -> Tensor:
    """(N, 4) float boxes on the host, one for each image."""
    table = _as_tensor(boxes)
    if table.shape == (4,) and image_count == 1:
        table = table[None]
    if table.shape == (0,):
        table = table.view(0, 4)
    require(
        table.shape == (image_count, 4),
        f"{image_count} images need boxes of shape ({image_count}, 4), not {tuple(table.shape)}.",
    )
    numbers = table.numpy()
    finite = (abs(numbers) < MAX_COORDINATE).all(1)
    has_area = (numbers[:, 2:] >= 1).all(1)
    bad_rows = np.flatnonzero(~(finite & has_area)).tolist()
    rule = "A box is a finite (x, y, w, h) in pixels, with w and h of 1 or more."
    refuse([f"Box {row} is {table[row].tolist()}. {rule}" for row in bad_rows])
    return table


def _as_tensor(boxes: Boxes) -> Tensor:
    if isinstance(boxes, Tensor):
        return boxes.detach().float().cpu()
    try:
        return torch.tensor(_as_floats(boxes), dtype=torch.float32)
    except (TypeError, ValueError) as error:
        raise InputError(f"Each box must be four numbers (x, y, w, h): {error}.") from error


def _as_floats(values: Any) -> float | list[Any]:
    """Plain nested lists, from any mixture of sequences, arrays and tensors."""
    is_number = isinstance(values, str) or getattr(values, "ndim", None) == 0 or not isinstance(values, Iterable)
    if is_number:
        return float(values)
    return [_as_floats(value) for value in values]


class NoAligner(Aligner):
    """The paper's baseline: the eyes that the box implies."""

    kind = "none"

    def refine(self, images: Images, rough_eyes: Tensor) -> Alignment:
        return Alignment(rough_eyes, rough_eyes.new_ones(len(rough_eyes)))
