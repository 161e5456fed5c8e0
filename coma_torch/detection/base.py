"""The contract that every detector keeps."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from coma_torch.alignment.base import Aligner
from coma_torch.data.pixels.arrays import ImagesLike, as_images
from coma_torch.detection.joining import concatenate
from coma_torch.geometry.frames import boxes_from_eyes
from coma_torch.geometry.warp import Images, sizes_and_kinds
from coma_torch.models.base import Model
from coma_torch.runtime.batching import DETECTED_IMAGES
from coma_torch.runtime.devices import full_precision, upload


class Detections(NamedTuple):
    """Faces in order of image, and within an image the most confident first.

    Among the faces that are beyond doubt, from 0.99 with our own detectors, the larger and more central come first.

    Attributes:
        image: (M,) the index of each face's image.
        boxes: (M, 4) the level boxes (x, y, w, h) that the eyes imply.
        marks: (M, K, 2) in image pixels: the eyes, then the nose and mouth corners if the detector gives them.
        confidence: (M,) in 0..1.
        rough_boxes: (M, 4) as they were proposed, before any refinement.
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


class Sightings(NamedTuple):
    """A detector's own answer for one batch, in any order and on the host. The fields are those of `Detections`."""

    image: Tensor
    marks: Tensor
    confidence: Tensor
    rough_boxes: Tensor


class Detector(Model):
    """Finds the faces in images. `load_detector` gives one, and a subclass implements `find`.

    Attributes:
        aligner: The aligner that placed its marks, if one did.
        beyond_doubt: The confidence from which a higher one says nothing about which face is a photo's subject.
    """

    aligner: Aligner | None
    beyond_doubt = 1.0

    def find(self, images: Images, turns: bool) -> Sightings:
        """Find the faces of one batch.

        Args:
            images: One or more checked (C, H, W) images, on any device.
            turns: As in `detect`.

        Returns:
            The faces, on the host.
        """
        raise NotImplementedError

    def detect(self, images: ImagesLike, turns: bool = True) -> Detections:
        """Find every face in the images.

        Args:
            images: (N, C, H, W), or a list of (C, H, W) tensors, (H, W, C) RGB arrays or (H, W) of either, of any
                sizes, or one such image. Values are uint8, or float in 0..1.
            turns: Whether our own detectors try the other three quarter turns of an image that shows no face. The
                marks are in the image as it was given. Footage that is known to be upright is faster without.

        Returns:
            The faces of all images, on the detector's device. An image with no face has no row.
        """
        checked_images = as_images(images)
        batch_size = DETECTED_IMAGES.on(self.device)
        parts = []
        with full_precision(self.device), torch.inference_mode():
            for start in range(0, len(checked_images), batch_size):
                batch = checked_images[start : start + batch_size]
                faces = self.find(batch, turns)
                order = self._order(faces, batch)
                parts.append(Sightings(faces.image[order] + start, *(column[order] for column in faces[1:])))
        faces = concatenate(parts or [no_sightings(2)])  # outside inference mode, so that users get ordinary tensors
        boxes = boxes_from_eyes(faces.marks[:, :2])
        on_host = Detections(faces.image, boxes, faces.marks, faces.confidence, faces.rough_boxes)
        return Detections._make(upload(column, self.device) for column in on_host)

    def _order(self, faces: Sightings, images: Images) -> Tensor:
        image = faces.image.numpy()
        eyes = faces.marks.numpy()[:, :2]
        relative_place = eyes.mean(1) / sizes_and_kinds(images).sizes[image]
        off_centre = np.hypot(*(relative_place - 0.5).T)
        prominence = np.hypot(*(eyes[:, 1] - eyes[:, 0]).T) * (1 - off_centre)
        confidence = np.minimum(faces.confidence.numpy(), self.beyond_doubt)
        return torch.from_numpy(np.lexsort([-prominence, -confidence, image]))  # the last key counts most


def no_sightings(mark_count: int) -> Sightings:
    """The answer for a batch with no face."""
    return Sightings(torch.empty(0, dtype=torch.long), torch.empty(0, mark_count, 2), torch.empty(0), torch.empty(0, 4))
