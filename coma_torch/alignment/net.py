"""The `net` aligner: small convolutional regressors."""

import copy
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

from coma_torch.alignment.base import Aligner, Alignment
from coma_torch.geometry.frames import eye_distance, transform
from coma_torch.geometry.templates import Template
from coma_torch.geometry.warp import Images, select, warp
from coma_torch.runtime.devices import download, upload_like

COARSE = Template(32, 32, ((11, 13), (20, 13)))
FINE = Template(48, 48, ((13.5, 18), (33.5, 18)))
TINY = Template(32, 32, ((10, 13), (21, 13)))
TINY_BELOW = 20.0  # face width in pixels

_SETTLED = 0.09  # a fine pass that moves the eyes by more, in eye distances, started too far off to be exact
_LAYERS = {  # the channels and the stride of each convolution
    COARSE: ((16, 2), (32, 2), (48, 2), (48, 1)),
    FINE: ((16, 2), (32, 2), (32, 1), (64, 2), (64, 1), (96, 2)),
    TINY: ((32, 2), (48, 2), (48, 1), (48, 1), (80, 2), (80, 1)),
}


class Regressor(nn.Module):
    """Reads a crop, and says where in it the eyes are and whether to believe that."""

    def __init__(self, template: Template, batch_norm: bool = False) -> None:
        super().__init__()
        self.template, self.gain = template, 0.3 if template == COARSE else 0.1
        layers: list[nn.Module] = []
        channels, side = 1, template.width
        for width, stride in _LAYERS[template]:
            layers.append(nn.Conv2d(channels, width, 4 if channels == 1 else 3, stride, 1, bias=not batch_norm))
            layers += [nn.BatchNorm2d(width) if batch_norm else nn.Identity(), nn.ReLU(inplace=True)]
            channels, side = width, side // stride
        self.body = nn.Sequential(*layers)
        self.head = nn.Sequential(nn.Linear(channels * side * side, 128), nn.ReLU(inplace=True), nn.Linear(128, 5))
        for kernel in (p for p in self.body.parameters() if p.ndim == 4):
            kernel.data = kernel.data.contiguous(memory_format=torch.channels_last)

    def forward(self, crops: Tensor) -> tuple[Tensor, Tensor]:
        """(N, 1, H, W) crops in 0..1 -> (N, 2, 2) eyes in crop pixels, and (N,) logits of confidence."""
        border = self.template.width // 4
        inner = crops[..., border:-border, border:-border].flatten(1)  # the face sets the contrast, not its backdrop
        mean = inner.mean(1, keepdim=True)
        spread = (inner - mean).norm(dim=1) / inner.shape[1] ** 0.5 + 0.004
        plain = (crops - mean[..., None, None]).div_(spread[:, None, None, None]).clamp_(-5, 5)
        features = self.body(plain[:, 0, :, :, None].permute(0, 3, 1, 2))  # channels last
        output = self.head(features.permute(0, 2, 3, 1).flatten(1)).float()
        moves = output[:, :4].unflatten(1, (2, 2)) * (self.gain * self.template.eye_distance)
        return moves + upload_like(moves, self.template.marks), output[:, 4]

    def crops(self, images: Images, image_from_crop: Tensor) -> Tensor:
        """What `forward` takes, on its device."""
        return warp(images, image_from_crop, self.template.size, smooth=False, device=next(self.parameters()).device)

    def refine(self, images: Images, eyes: Tensor) -> Alignment:
        """One pass, from eyes on the host to eyes on the host."""
        image_from_crop = self.template.image_from_crop(eyes)
        return self.read(self.crops(images, image_from_crop), image_from_crop, eyes)

    def read(self, crops: Tensor, image_from_crop: Tensor, eyes: Tensor) -> Alignment:
        """The answer for crops that were cut at these eyes. It keeps a sane size, whatever they show."""
        in_crop, logits = download(*self(crops))
        sane = (eye_distance(in_crop) / self.template.eye_distance).log().abs() < 1.1
        return Alignment(
            torch.where(sane[:, None, None], transform(image_from_crop, in_crop), eyes), logits.sigmoid() * sane
        )

    def folded(self) -> "Regressor":
        """A copy for inference, with each batch normalisation folded into its convolution."""
        plain = copy.deepcopy(self).eval()
        for i in range(0, len(plain.body), 3):
            convolution, norm = plain.body[i], plain.body[i + 1]
            if isinstance(convolution, nn.Conv2d) and isinstance(norm, nn.BatchNorm2d):
                plain.body[i], plain.body[i + 1] = fuse_conv_bn_eval(convolution, norm), nn.Identity()
        return plain


class NetAligner(Aligner):
    """A coarse pass takes any detector's box to within a few percent, and a fine pass finishes.

    Faces under 20 px wide are finished by a third network, which sees the whole head at their own resolution.

    Args:
        has_tiny: Whether that third network is there. The first stage of training makes a model without it.
    """

    kind = "net"
    judges_faces = True
    sure_from: float = 0.99  # of 1,100 fits that a misread box put off the face, 11 were above 0.5 and 3 above 0.9

    def __init__(self, has_tiny: bool = True) -> None:
        super().__init__()
        self.has_tiny = has_tiny
        self.coarse, self.fine = Regressor(COARSE), Regressor(FINE)
        self.tiny = Regressor(TINY) if has_tiny else None

    @staticmethod
    def of(coarse: Regressor, fine: Regressor, tiny: Regressor | None = None) -> "NetAligner":
        """An aligner from regressors in training."""
        aligner = NetAligner(tiny is not None).to(coarse.get_parameter("head.0.weight").device)
        aligner.coarse, aligner.fine, aligner.tiny = coarse.folded(), fine.folded(), tiny.folded() if tiny else None
        return aligner.eval()

    def train(self, mode: bool = True) -> Self:
        """Once it may be trained, its weights no longer count as the shipped ones."""
        if mode:
            self.origin = None
        return super().train(mode)

    def refine(self, images: Images, rough_eyes: Tensor) -> Alignment:
        return self.finish(images, self.coarse.refine(images, rough_eyes).eyes)

    def finish(self, images: Images, near_eyes: Tensor) -> Alignment:
        """The last pass, repeated for the faces that it moved far."""
        eyes, confidence = self._by_size(images, near_eyes)
        again = ((eyes - near_eyes).norm(dim=2).mean(1) > _SETTLED * eye_distance(eyes)).nonzero()[:, 0]
        if len(again):
            eyes[again], confidence[again] = self._by_size(select(images, again), eyes[again])
        return Alignment(eyes, confidence)

    def _by_size(self, images: Images, near_eyes: Tensor) -> Alignment:
        eyes, confidence = torch.empty_like(near_eyes), near_eyes.new_empty(len(near_eyes))
        small = 2 * eye_distance(near_eyes) < TINY_BELOW
        for regressor, chosen in ((self.fine, ~small), (self.tiny or self.fine, small)):
            if chosen.all():
                return regressor.refine(images, near_eyes)
            if len(rows := chosen.nonzero()[:, 0]):
                eyes[rows], confidence[rows] = regressor.refine(select(images, rows), near_eyes[rows])
        return Alignment(eyes, confidence)
