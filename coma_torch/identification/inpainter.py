"""A small network that sees what covers a face, and what face may lie under it."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from coma_torch.geometry.pixels import gaussian_blur
from coma_torch.geometry.templates import Template
from coma_torch.models.base import Model

TEMPLATE = Template(48, 48, ((16.0, 21.0), (31.0, 21.0)))
"""About as much of the head as ArcFace's template shows."""

DETAIL_TEMPLATE = Template(96, 96, ((32.5, 42.5), (62.5, 42.5)))
"""The same at twice the size."""

_DETAIL_GAIN = 1.7  # averaging takes contrast from a face, and this gives about as much back


class Inpainting(NamedTuple):
    """`logits` (N, 1, H, W) that a pixel is covered, and the (N, 3, H, W) `face` that may lie under it, in 0..1."""

    logits: Tensor
    face: Tensor


def _block(inputs: int, outputs: int, stride: int = 1) -> nn.Module:
    convolution = nn.Conv2d(inputs, outputs, 3, stride, padding=1, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))


def _doubled(features: Tensor) -> Tensor:
    return F.interpolate(features, scale_factor=2)


class Inpainter(Model):
    """A U-Net on crops in `TEMPLATE`. The crops are aligned, so it learns a bias for each place.

    Attributes:
        mean_face: (1, 96, 96) in `DETAIL_TEMPLATE`.
    """

    kind = "inpainter"
    mean_face: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.down_24 = _block(3, 16, stride=2)
        self.down_12 = nn.Sequential(_block(16, 32, stride=2), _block(32, 32))
        self.down_6 = _block(32, 64, stride=2)
        self.context = nn.Sequential(_block(64, 64), _block(64, 64), _block(64, 32))
        self.up_12 = nn.Sequential(_block(32, 32), _block(32, 16))
        self.up_24 = _block(16, 16)
        self.head = nn.Sequential(nn.Conv2d(16, 16, 3, padding=1), nn.PixelShuffle(2))
        self.place_24 = nn.Parameter(torch.zeros(16, 24, 24))
        self.place_6 = nn.Parameter(torch.zeros(64, 6, 6))
        self.place_48 = nn.Parameter(torch.zeros(4, 48, 48))
        self.register_buffer("mean_face", torch.ones(1, *DETAIL_TEMPLATE.size))

    def forward(self, crops: Tensor) -> Inpainting:
        """From (N, 3, 48, 48) crops in 0..1."""
        mean = crops.mean((1, 2, 3), keepdim=True)
        contrast = crops.std((1, 2, 3), keepdim=True) + 0.02
        plain = ((crops - mean) / contrast).contiguous(memory_format=torch.channels_last)
        at_24 = self.down_24(plain) + self.place_24
        at_12 = self.down_12(at_24)
        at_6 = self.context(self.down_6(at_12) + self.place_6)
        at_12 = self.up_12(at_12 + _doubled(at_6))
        at_24 = self.up_24(at_24 + _doubled(at_12))
        output = self.head(at_24).float() + self.place_48
        return Inpainting(logits=output[:, :1], face=output[:, 1:] * contrast + mean)

    def detailed(self, face: Tensor) -> Tensor:
        """(N, 3, 96, 96): the colours of the network's faces, with the features of the mean face.

        The network's own answer is smooth, and a smooth patch looks to a recognizer like one more plain mask.
        """
        colours = _without_detail(F.interpolate(face, scale_factor=2, mode="bilinear"))
        detail = self.mean_face / _without_detail(self.mean_face[None])
        return colours * detail**_DETAIL_GAIN


def _without_detail(faces: Tensor) -> Tensor:
    return gaussian_blur(faces, faces.new_full((len(faces),), 5.0), radius=12)


def face_zone(growth: float = 1.0) -> Tensor:
    """(48, 48) bool: an ellipse from the forehead to the chin, grown by that factor."""
    x, y = TEMPLATE.pixels.T.unflatten(1, TEMPLATE.size)
    return torch.hypot((x - 23.5) / 14, (y - 26) / 19) <= growth
