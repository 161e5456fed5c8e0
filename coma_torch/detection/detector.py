"""The face detector: the cascade proposes, and the `net` aligner refines and rejects."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from coma_torch.alignment.base import Alignment
from coma_torch.alignment.net import TINY_BELOW, NetAligner
from coma_torch.data.pixels.arrays import as_images
from coma_torch.detection.cascade import Candidates, Cascade
from coma_torch.geometry.frames import boxes_from_eyes, eye_distance, resize_points
from coma_torch.geometry.pixels import block_means
from coma_torch.geometry.warp import Images, select, sizes_and_kinds
from coma_torch.models.base import Model
from coma_torch.runtime.batching import DETECTED_IMAGES, chunk_length
from coma_torch.runtime.devices import full_precision, upload
from coma_torch.runtime.errors import require

PLAUSIBLE = 0.3
"""The coarse network's confidence from which a candidate is looked at closely."""

_BEYOND_DOUBT = 0.9995  # real faces score above this, where the order says nothing about which is the subject
_NATIVE_WIDTH = 13.0  # the smallest face that the cascade finds without enlarging
_SCANNED_PIXELS = 1280 * 960


class Detections(NamedTuple):
    """Faces in order of image, and within an image the most confident first.

    A face that is beyond doubt has a confidence of 1. Of those, the larger and more central come first.

    Attributes:
        image: (M,) the index of each face's image.
        boxes: (M, 4).
        marks: (M, K, 2), eyes first.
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
    """Finds frontal faces from 13 px wide.

    Args:
        threshold: The least confidence of a 13 px face in a 320x240 frame. A face that fills more of its image
            has fewer places to be a false alarm in, and needs less: down to 0.7.
        smallest: The least face width to look for, in pixels. By default it is 13, and grows with the image
            from 1.2 megapixels on, so that the time stays bounded.
    """

    kind = "detector"

    def __init__(
        self, cascade: Cascade, aligner: NetAligner, threshold: float = 0.98, smallest: float | None = None
    ) -> None:
        super().__init__()
        require(smallest is None or smallest >= _NATIVE_WIDTH, "The smallest face must be 13 pixels wide or more.")
        require(0 < threshold < 1, "The threshold must lie between 0 and 1.")
        self.cascade, self.aligner, self.threshold, self.smallest = cascade, aligner, threshold, smallest

    @torch.no_grad()
    def detect(self, images: Any) -> Detections:
        """Every face in the images, which may have any form that `Aligner.align` takes."""
        images = as_images(images)
        no_eyes, group = torch.empty(0, 2, 2), DETECTED_IMAGES.on(self.device)
        parts = [(torch.empty(0, dtype=torch.long), no_eyes, torch.empty(0), no_eyes)]
        with full_precision(self.device):
            for start in range(0, len(images), group):
                some = images[start : start + group]
                frame, eyes, confidence, rough = self._verify(some, self.propose(some))
                parts.append((frame + start, eyes, confidence, rough))
        image, eyes, confidence, rough = map(torch.cat, zip(*parts, strict=True))
        found = (image, boxes_from_eyes(eyes), eyes, confidence, boxes_from_eyes(rough))
        return Detections(*(upload(part, self.device) for part in found))

    def propose(self, images: Images) -> Candidates:
        """The cascade's own answer, before the aligner has seen it."""
        alike = defaultdict(list)
        for i, (width, height, kind) in enumerate(np.column_stack(sizes_and_kinds(images)).tolist()):
            alike[width, height, kind].append(i)
        found = []
        for (width, height, _), members in alike.items():
            shrink = self.smallest / _NATIVE_WIDTH if self.smallest else math.sqrt(height * width / _SCANNED_PIXELS)
            shrink = max(1.0, min(shrink, height, width))
            for rows in torch.tensor(members).split(chunk_length(40 * height * width, self.device)):
                frames, pixel_size = _shrunk(upload(torch.stack(list(select(images, rows))), self.device), shrink)
                frame, eyes, certainty = self.cascade.scan(frames)
                found.append((rows[frame], resize_points(eyes, torch.tensor(pixel_size)), certainty))
        return Candidates(*map(torch.cat, zip(*found, strict=True)))

    def _verify(self, images: Images, proposed: Candidates) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        # A face that fills its image has no outline for the cascade, so the whole image is always a candidate.
        sides = torch.from_numpy(sizes_and_kinds(images)[0].astype(np.float32))
        half = sides.amin(1, keepdim=True) * sides.new_tensor([0.21, 0])
        middle = sides * sides.new_tensor([0.5, 0.4])
        frame = torch.cat([proposed.frame, torch.arange(len(images))])
        eyes = rough = torch.cat([proposed.eyes, torch.stack([middle - half, middle + half], 1)])
        for refine, final in ((self.aligner.coarse.refine, False), (self._finish, True)):
            if not len(frame):
                return frame, eyes, eyes.new_empty(0), rough
            eyes, confidence = refine(select(images, frame), eyes)
            inside = ((eyes.mean(1) >= 0) & (eyes.mean(1) < sides[frame])).all(1) & (eye_distance(eyes) >= 4)
            least = self._least_confidence(eyes, sides[frame]) if final else PLAUSIBLE
            kept = ((confidence >= least) & inside).nonzero()[:, 0]
            kept = kept[_ranked(frame[kept], confidence[kept])]
            kept = kept[~_shadowed(frame[kept], eyes[kept], confidence[kept], final)]
            frame, eyes, confidence, rough = frame[kept], eyes[kept], confidence[kept], rough[kept]
        confidence = torch.where(confidence > _BEYOND_DOUBT, 1.0, confidence)
        prominence = eye_distance(eyes) * (1 - (eyes.mean(1) / sides[frame] - 0.5).norm(dim=1))
        order = _ranked(frame, confidence, prominence)
        return frame[order], eyes[order], confidence[order], rough[order]

    def _least_confidence(self, eyes: Tensor, sides: Tensor) -> Tensor:
        places = sides.prod(1) / (2 * eye_distance(eyes)) ** 2 / (320 * 240 / _NATIVE_WIDTH**2)
        odds = self.threshold / (1 - self.threshold) * places.clamp(max=1) ** 0.75
        return (odds / (1 + odds)).clamp(min=min(self.threshold, 0.7))

    def _finish(self, images: Images, near_eyes: Tensor) -> Alignment:
        """The fine and the tiny network are fooled by different things, so both judge each face."""
        eyes, confidence = self.aligner.finish(images, near_eyes)
        small, likely = 2 * eye_distance(near_eyes) < TINY_BELOW, confidence >= PLAUSIBLE
        for other, chosen in ((self.aligner.fine, small), (self.aligner.tiny, ~small)):
            if other and len(rows := (chosen & likely).nonzero()[:, 0]):
                second = other.refine(select(images, rows), eyes[rows]).confidence
                confidence[rows] = torch.sigmoid((confidence[rows].logit(1e-6) + second.logit(1e-6)) / 2)
        return Alignment(eyes, confidence)


def _shrunk(images: Tensor, shrink: float) -> tuple[Tensor, Sequence[float]]:
    """Grey float frames made smaller by that factor, and the (x, y) size of their pixels in the images."""
    block = int(shrink)
    frames = block_means(images, block, 1)
    height, width = frames.shape[2:]
    if shrink > block:
        size = [max(1, round(side * block / shrink)) for side in (height, width)]
        frames = F.interpolate(frames, size, mode="bilinear", antialias=True)
    return frames, (block * width / frames.shape[3], block * height / frames.shape[2])


def _ranked(frame: Tensor, *merits: Tensor) -> Tensor:
    """(M,) the order by frame, and within a frame by falling merit. A later merit breaks the ties of an earlier one."""
    return torch.from_numpy(np.lexsort([*(-merit.numpy() for merit in reversed(merits)), frame.numpy()]))


def _shadowed(frame: Tensor, eyes: Tensor, confidence: Tensor, final: bool) -> Tensor:
    """(M,) whether each face, in the order of `Detections`, repeats an earlier one or is a part of a larger one."""
    middle, size, order = eyes.mean(1), eye_distance(eyes), torch.arange(len(frame))
    shadowed = [frame.new_empty(0, dtype=torch.bool)]
    for rows in order.split(128) if len(order) else ():
        peers = order[(frame >= frame[rows[0]]) & (frame <= frame[rows[-1]])]
        apart = (middle[rows, None] - middle[peers]).norm(dim=-1) / size[rows, None].maximum(size[peers])
        ratio = size[peers] / size[rows, None]
        beaten = (
            (apart < (0.8 if final else 0.25))
            & (ratio.log().abs() < (0.7 if final else 0.25))
            & (peers < rows[:, None])
        )
        if final:
            larger_wins = confidence[peers] > confidence[rows, None] - 0.05
            beaten |= (apart < 1.3) & (ratio.log() >= 0.7) & larger_wins
        shadowed.append((beaten & (frame[peers] == frame[rows, None])).any(1))
    return torch.cat(shadowed)
