"""The eye detectors that Ban et al. compare with. Where one finds no eyes, the box's eyes stand, at confidence 0."""

from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from coma_torch.alignment.base import Aligner, Alignment
from coma_torch.geometry.frames import transform
from coma_torch.geometry.templates import Template
from coma_torch.geometry.warp import Images, warp
from coma_torch.runtime.devices import upload_like
from coma_torch.runtime.errors import missing_extra


class EyeDetector(Aligner):
    """Looks for each eye in a chip of the upper face, enlarged to a fixed size."""

    chip: Template

    def eyes_in(self, chips: Tensor) -> Tensor:
        """(N, 1, H, W) chips -> (N, 2, 2) eyes in chip pixels, NaN for an eye that is not found."""
        raise NotImplementedError

    def refine(self, images: Images, rough_eyes: Tensor) -> Alignment:
        matrix = self.chip.image_from_crop(rough_eyes)
        eyes = transform(matrix, self.eyes_in(warp(images, matrix, self.chip.size, device=self.device)).cpu())
        found = ~eyes.isnan().flatten(1).any(1)
        return Alignment(torch.where(found[:, None, None], eyes, rough_eyes), found.float())


@cache
def _eye_cascades() -> list[Any]:
    try:
        import cv2

        folder = Path(cv2.__file__).parent / "data"
        return [cv2.CascadeClassifier(str(folder / f"haarcascade_{side}eye_2splits.xml")) for side in ("right", "left")]
    except (ImportError, AttributeError):
        raise missing_extra("The haar aligner", "haar") from None


class HaarAligner(EyeDetector):
    """OpenCV's left and right eye cascades, each on its own half. The detection with the most votes wins."""

    kind = "haar"
    chip = Template(112, 64, ((31.5, 32), (79.5, 32)))

    def eyes_in(self, chips: Tensor) -> Tensor:
        eyes = np.full((len(chips), 2, 2), np.nan)
        for i, chip in enumerate((chips[:, 0] * 255).round().byte().cpu().numpy()):
            for side, (cascade, left) in enumerate(zip(_eye_cascades(), (0, 52), strict=True)):
                boxes, votes = cascade.detectMultiScale2(chip[:, left : left + 60], 1.1, 1, 0, (20, 20), (44, 44))
                if len(boxes):
                    x, y, width, height = boxes[np.argmax(votes)]
                    eyes[i, side] = left + x + (width - 1) / 2, y + 0.62 * height  # these boxes include the brow
        return torch.from_numpy(eyes).float()


class EdgeAligner(EyeDetector):
    """Adaptive Sobel edges, connected labelling, then checks of size, shape and symmetry (after Yoon et al.)."""

    kind = "edge"
    chip = Template(64, 32, ((17.5, 16), (45.5, 16)))

    def eyes_in(self, chips: Tensor) -> Tensor:
        sobel = upload_like(chips, [[-1, -2, -1], [0, 0, 0], [1, 2, 1]])
        strength = F.conv2d(F.pad(chips, [1] * 4, mode="replicate"), torch.stack([sobel, sobel.T])[:, None]).norm(
            dim=1, keepdim=True
        )
        dark = F.avg_pool2d(F.pad(chips, [3] * 4, mode="replicate"), 7, 1) - chips
        strong = strength > strength.mean((2, 3), keepdim=True)
        # The dark side of the strong edges: an eye, unlike the bright gap between it and its brow.
        mask = (F.max_pool2d(strong.float(), 3, 1, 1) > 0) & (dark > 1.3 * dark.std((2, 3), keepdim=True))
        return self._best_pair(label_components(mask)[:, 0], dark[:, 0])

    def _best_pair(self, labels: Tensor, dark: Tensor) -> Tensor:
        y, x = (torch.arange(side, device=dark.device).float() for side in dark.shape[1:])
        x, y = x.expand_as(dark), y[:, None].expand_as(dark)
        terms = torch.stack([torch.ones_like(dark), dark, dark * x, dark * y, dark * x * x, dark * y * y], 1).flatten(2)
        sums = terms.new_zeros(*terms.shape[:2], terms.shape[2] + 1).scatter_add_(
            2, labels.flatten(1)[:, None].expand_as(terms), terms
        )[..., 1:]
        largest = sums[:, 0].topk(12).indices
        area, mass, *moments = sums.gather(2, largest[:, None].expand(-1, 6, -1)).unbind(1)
        x, y, xx, yy = (moment / mass.clamp(min=1e-9) for moment in moments)
        wide, tall = (xx - x * x).clamp(min=0).sqrt(), (yy - y * y).clamp(min=0).sqrt()
        eye_like = (area >= 6) & (area <= 160) & (wide < 5.5) & (tall < 4) & (tall < 1.4 * wide)

        (left_x, level), (right_x, _) = self.chip.marks
        gap, tilt = x[:, None] - x[..., None], y[:, None] - y[..., None]  # [face, left one, right one]
        unlike = (area[:, None].clamp(min=1) / area[..., None].clamp(min=1)).log()
        middle_x, middle_y = (x[:, None] + x[..., None] - left_x - right_x) / 2, (y[:, None] + y[..., None]) / 2
        cost = ((gap - 28) / 3) ** 2 + (tilt / 2) ** 2 + (unlike / 0.6) ** 2 + (middle_x / 3.5) ** 2
        cost += ((middle_y - level - 1.5) / 3.5) ** 2  # a little low, since brows pass every other check
        cost, pair = torch.where(eye_like[:, None] & eye_like[..., None], cost, torch.inf).flatten(1).min(1)
        chosen = torch.stack([pair // 12, pair % 12], 1)
        eyes = torch.stack([x.gather(1, chosen), y.gather(1, chosen)], -1)
        return torch.where((cost < 14)[:, None, None], eyes, torch.nan)


def label_components(mask: Tensor) -> Tensor:
    """(N, 1, H, W) bool -> int64 labels of its 8-connected components, with 0 for the background."""
    labels = torch.arange(1, mask[0].numel() + 1, device=mask.device).view(mask.shape[1:]) * mask.float()
    while True:
        spread = F.max_pool2d(labels, 3, 1, 1) * mask
        # A label names a pixel, so taking that pixel's label doubles the distance covered in each step.
        spread = F.pad(spread.flatten(1), (1, 0)).gather(1, spread.flatten(1).long()).view_as(labels)
        if torch.equal(spread, labels):
            return labels.long()
        labels = spread
