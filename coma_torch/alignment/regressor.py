"""The small convolutional network of which `net` has three.

The templates, strides and scales below are those that the shipped weights were trained with, so they cannot change
without training again. They were chosen by trial on LFW.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from coma_torch.alignment.base import Alignment
from coma_torch.geometry.frames import from_face, host_eye_distance
from coma_torch.geometry.templates import Template
from coma_torch.geometry.warp import Images, warp
from coma_torch.ops.layers import convolution_body, run_blocks
from coma_torch.runtime.devices import download, full_precision


class Design(NamedTuple):
    """What a regressor reads, and how.

    Attributes:
        template: Of its crops.
        strides: Of each convolution.
        channels: Of each convolution, in a new regressor. A stored one has its own.
        gain: How many eye distances an output of 1 moves a mark.
    """

    template: Template
    strides: tuple[int, ...]
    channels: tuple[int, ...]
    gain: float


COARSE = Design(Template(32, 32, ((11, 13), (20, 13))), (2, 2, 2, 1), (16, 32, 64, 64), gain=0.3)
FINE = Design(Template(48, 48, ((13.5, 18), (33.5, 18))), (2, 2, 1, 2, 1, 2), (16, 32, 32, 64, 64, 96), gain=0.1)
TINY = Design(Template(32, 32, ((10, 13), (21, 13))), (2, 2, 1, 1, 2, 1), (32, 64, 64, 64, 96, 96), gain=0.1)

_MEAN_FACE = ((-14, 0), (14, 0), (0, 16), (-12, 29), (12, 29))  # LFW's five marks in the face frame, rounded
_HIDDEN_UNITS = 128

_CONTRAST_FLOOR = 0.004  # one grey level, so that the noise of a flat crop is not blown up
_FLAT = 0.002  # a crop with less contrast than half a grey level shows nothing
_NO_FACE_LOGIT = -20.0
_MOST_DEVIATIONS = 5  # at which standardised pixels are clipped
MOST_RESCALE = 3  # an answer that changes the face's size threefold is no fit; a round number


class Regressor(nn.Module):
    """Reads a crop, and says where in it the marks are and whether to believe that.

    Args:
        design: `COARSE`, `FINE` or `TINY`.
        mark_count: 2 or 5.
        channels: Of each convolution. By default the design's.
        batch_norm: For training. `ops.layers.folded` then gives the network that is stored.
    """

    mean_marks: Tensor

    def __init__(
        self, design: Design, mark_count: int, channels: Sequence[int] | None = None, batch_norm: bool = False
    ) -> None:
        super().__init__()
        self.template = design.template
        self.gain = design.gain
        self.mark_count = mark_count
        self.channels = tuple(channels or design.channels)
        kernel_sizes = [4] + [3] * (len(self.channels) - 1)
        self.body = convolution_body(zip(self.channels, kernel_sizes, design.strides, strict=True), batch_norm)
        side = self.template.width // math.prod(design.strides)
        self.head = nn.Sequential(
            nn.Linear(self.channels[-1] * side * side, _HIDDEN_UNITS),
            nn.ReLU(inplace=True),
            nn.Linear(_HIDDEN_UNITS, 2 * mark_count + 1),  # x and y of each mark, and then the confidence's logit
        )
        mean_face = torch.tensor(_MEAN_FACE[:mark_count], dtype=torch.float32)
        mean_marks = from_face(mean_face, torch.tensor(self.template.marks))
        self.register_buffer("mean_marks", mean_marks, persistent=False)
        # The host's share of a pass is in NumPy, which is quicker than torch on a few faces.
        self._host_mean_marks = mean_marks.numpy()
        self._matrix_from_eyes = self.template.image_from_crop(torch.eye(4).view(4, 2, 2)).view(4, 6).numpy()

    def forward(self, crops: Tensor) -> tuple[Tensor, Tensor]:
        """(N, 1, H, W) crops in 0..1 -> (N, K, 2) marks in crop pixels, and (N,) logits of confidence."""
        z_scores, deviation = self._standardised(crops)
        features = run_blocks(self.body, z_scores).flatten(1)
        with full_precision(crops.device):
            output = self.head(features.float())

        logits = output[:, -1].masked_fill(deviation < _FLAT, _NO_FACE_LOGIT)
        pixels_per_unit = self.gain * self.template.eye_distance
        moves = output[:, :-1].unflatten(1, (-1, 2))
        return self.mean_marks.add(moves, alpha=pixels_per_unit), logits

    def _standardised(self, crops: Tensor) -> tuple[Tensor, Tensor]:
        """Z-scores and their (N,) unit. Both go by the middle of each crop, so that the backdrop has no say."""
        border = self.template.width // 4
        middle = crops[..., border:-border, border:-border].flatten(1)
        mean = middle.mean(1, keepdim=True)
        deviation = torch.linalg.vector_norm(middle - mean, dim=1) / middle.shape[1] ** 0.5
        contrast = deviation + _CONTRAST_FLOOR
        z_scores = (crops - mean[..., None, None]).div_(contrast[:, None, None, None])
        return z_scores.clamp_(-_MOST_DEVIATIONS, _MOST_DEVIATIONS), deviation

    def crops(self, images: Images, image_from_crop: Tensor) -> Tensor:
        """What `forward` takes, on its device."""
        return warp(images, image_from_crop, self.template.size, smooth=False, device=self.mean_marks.device)

    def refine(self, images: Images, eyes: Tensor) -> Alignment:
        """One pass, from eyes on the host to marks on the host."""
        image_from_crop = torch.from_numpy((eyes.numpy().reshape(-1, 4) @ self._matrix_from_eyes).reshape(-1, 2, 3))
        return self.read(self.crops(images, image_from_crop), image_from_crop)

    def read(self, crops: Tensor, image_from_crop: Tensor) -> Alignment:
        """The answer for crops. Where its size is absurd, the marks stay where the crop has them, at confidence 0."""
        marks_in_crop, logits = self(crops)
        marks, confidence = (each.numpy(force=True) for each in download(marks_in_crop, logits.sigmoid()))
        rescale = host_eye_distance(marks) / self.template.eye_distance
        sane = (rescale < MOST_RESCALE) & (rescale > 1 / MOST_RESCALE)
        if not sane.all():
            marks[~sane] = self._host_mean_marks
            confidence[~sane] = 0
        columns = image_from_crop.numpy().transpose(0, 2, 1)
        return Alignment(torch.from_numpy(marks @ columns[:, :2] + columns[:, 2:]), torch.from_numpy(confidence))
