"""The base of the eye detectors that Ban et al. compare with (section III.2)."""

import torch
from torch import Tensor

from coma_torch.alignment.base import Aligner, Alignment
from coma_torch.geometry.frames import transform
from coma_torch.geometry.templates import Template
from coma_torch.geometry.warp import Images, warp


class EyeDetector(Aligner):
    """Looks for each eye in a chip of the upper face, enlarged to a fixed size.

    The confidence is 1 where it finds both eyes. Elsewhere it is 0, and the box's eyes stand.
    """

    chip: Template

    def eyes_in(self, chips: Tensor) -> Tensor:
        """(N, 1, H, W) chips -> (N, 2, 2) eyes in chip pixels, NaN for an eye that is not found."""
        raise NotImplementedError

    def refine(self, images: Images, rough_eyes: Tensor) -> Alignment:
        image_from_chip = self.chip.image_from_crop(rough_eyes)
        chips = warp(images, image_from_chip, self.chip.size, device=self.device)
        eyes = transform(image_from_chip, self.eyes_in(chips).cpu())
        found = ~eyes.isnan().flatten(1).any(1)
        eyes = torch.where(found[:, None, None], eyes, rough_eyes)
        return Alignment(eyes, found.float())
