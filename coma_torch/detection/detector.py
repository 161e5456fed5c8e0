"""Our own detectors: a proposer or Ban's cascade says where faces may be, and `net` refines and rejects."""

import sys

import numpy as np
import torch
from torch import Tensor

from coma_torch.alignment.net import NetAligner
from coma_torch.detection.base import Detector, Sightings
from coma_torch.detection.candidates import Candidates, Scanner
from coma_torch.detection.joining import concatenate, take
from coma_torch.detection.proposals import SMALLEST_WIDTH, scan_images, scan_turned_images, whole_images
from coma_torch.detection.suppression import is_known_face
from coma_torch.detection.verification import verify
from coma_torch.geometry.grey import grey_images
from coma_torch.geometry.warp import Images, resident, select
from coma_torch.runtime.batching import chunk_length
from coma_torch.runtime.errors import require


class TwoStageDetector(Detector):
    """Finds faces from 13 px wide.

    Args:
        scanner: Proposes where faces may be.
        aligner: Places the marks of each proposal, and says whether it is a face.
        threshold: The least confidence of a 13 px face in a 320x240 frame. A face that fills more of its image
            has fewer places to be a false alarm in, and needs less: down to 0.9.
        smallest: The least face width to look for, in pixels. By default it is 13, and grows with the image
            from 2.1 megapixels on, so that the time stays bounded.
    """

    kind = "detector"
    beyond_doubt = 0.99  # a round number: a covered subject scores about this, and a clear bystander more
    aligner: NetAligner

    def __init__(
        self, scanner: Scanner, aligner: NetAligner, threshold: float = 0.985, smallest: float | None = None
    ) -> None:
        super().__init__()
        require(smallest is None or smallest >= SMALLEST_WIDTH, "The smallest face must be 13 pixels wide or more.")
        require(0 < threshold < 1, "The threshold must lie between 0 and 1.")
        self.scanner = scanner
        self.aligner = aligner
        self.threshold = threshold
        self.smallest = smallest

    @property
    def name(self) -> str:
        return self.scanner.name

    def propose(self, images: Images) -> Candidates:
        """The scanner's own answer, before the aligner has seen it.

        Args:
            images: (N, C, H, W), or a list of (C, H, W) tensors of any sizes. There must be one or more.

        Returns:
            The image, rough eyes and certainty of each candidate, on the CPU.
        """
        return scan_images(self.scanner, images, self.smallest)

    def find(self, images: Images, turns: bool) -> Sightings:
        images = resident(images, self.device, most_bytes=chunk_length(len(images), self.device, sys.maxsize))
        images = grey_images(images)
        faces = self._verified(images, concatenate([self.propose(images), whole_images(images)]))
        if not turns:
            return faces
        faceless = torch.from_numpy(np.flatnonzero(np.bincount(faces.image, minlength=len(images)) == 0))
        if not len(faceless):
            return faces
        candidates = scan_turned_images(self.scanner, select(images, faceless), self.smallest)
        return concatenate([faces, self._verified(images, candidates._replace(frame=faceless[candidates.frame]))])

    def other_faces(self, image: Tensor, known_eyes: np.ndarray) -> Sightings:
        """The upright faces of a (C, H, W) image, with no time spent on those that are known already."""
        images = grey_images([image])
        candidates = concatenate([self.propose(images), whole_images(images)])
        is_new = torch.from_numpy(~is_known_face(candidates.eyes.numpy(), known_eyes))
        return self._verified(images, take(candidates, is_new))

    def _verified(self, images: Images, candidates: Candidates) -> Sightings:
        return verify(self.aligner, images, candidates, self.scanner.evidence(candidates.certainty), self.threshold)
