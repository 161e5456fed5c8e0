"""The `net` aligner: a coarse and a fine convolutional regressor."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

from coma_torch.alignment.base import Aligner, Alignment
from coma_torch.geometry.frames import eye_distance, eye_error, offsets_between, transform
from coma_torch.geometry.templates import Template
from coma_torch.geometry.warp import Images, select, warp

COARSE = Template(32, 32, ((11, 13), (20, 13)))
FINE = Template(48, 48, ((13.5, 18), (33.5, 18)))

_SETTLED = 0.09  # a fine pass that moves the eyes by more, in eye distances, started too far off to be exact
_STRIDES = {COARSE: (2, 2, 2, 1), FINE: (2, 2, 1, 2, 1, 2)}


class Regressor(nn.Module):
    """Reads a crop, and says where in it the eyes are and whether to believe that."""

    def __init__(self, template: Template, widths: Sequence[int], batch_norm: bool, gain: float) -> None:
        super().__init__()
        self.template, self.gain = template, gain
        layers: list[nn.Module] = []
        channels, side = 1, template.width
        for width, stride in zip(widths, _STRIDES[template], strict=True):
            layers.append(nn.Conv2d(channels, width, 4 if channels == 1 else 3, stride, 1, bias=not batch_norm))
            layers += [nn.BatchNorm2d(width) if batch_norm else nn.Identity(), nn.ReLU(inplace=True)]
            channels, side = width, side // stride
        self.body = nn.Sequential(*layers)
        self.head = nn.Sequential(nn.Linear(channels * side * side, 128), nn.ReLU(inplace=True), nn.Linear(128, 5))
        for layer in self.body[::3]:
            layer.weight.data = layer.weight.data.contiguous(memory_format=torch.channels_last)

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
        return moves + moves.new_tensor(self.template.marks), output[:, 4]

    def read(self, images: Images, image_from_crop: Tensor) -> tuple[Tensor, Tensor]:
        """Like `forward`, but from whole images and to their pixels."""
        eyes, logits = self(warp(images, image_from_crop, self.template.size, smooth=False))
        return transform(image_from_crop, eyes), logits

    def refine(self, images: Images, eyes: Tensor) -> Alignment:
        """One pass. Its result keeps a sane size, whatever the picture shows."""
        found, logits = self.read(images, self.template.image_from_crop(eyes))
        sane = (eye_distance(found) / eye_distance(eyes)).log().abs() < 1.1
        return Alignment(torch.where(sane[:, None, None], found, eyes), logits.sigmoid() * sane)


class NetAligner(Aligner):
    """A coarse pass takes any detector's box to within a few percent, and a fine pass finishes.

    Args:
        coarse_widths: Channels of the coarse network's four convolutions.
        fine_widths: Channels of the fine network's six.
        batch_norm: True for training. `folded` gives the faster form that is saved.
    """

    kind = "net"
    judges_faces = True

    def __init__(
        self,
        coarse_widths: Sequence[int] = (16, 32, 48, 48),
        fine_widths: Sequence[int] = (16, 32, 32, 64, 64, 96),
        batch_norm: bool = False,
    ) -> None:
        super().__init__()
        self.coarse_widths, self.fine_widths, self.batch_norm = list(coarse_widths), list(fine_widths), batch_norm
        self.coarse = Regressor(COARSE, coarse_widths, batch_norm, gain=0.3)
        self.fine = Regressor(FINE, fine_widths, batch_norm, gain=0.1)

    def refine(self, images: Images, rough_eyes: Tensor) -> Alignment:
        return self.finish(images, self.coarse.refine(images, rough_eyes).eyes)

    def finish(self, images: Images, near_eyes: Tensor) -> Alignment:
        """The fine pass, repeated for the faces that it moved far."""
        eyes, confidence = self.fine.refine(images, near_eyes)
        again = (eye_error(offsets_between(eyes, near_eyes)) > _SETTLED).nonzero()[:, 0]
        if len(again):
            eyes[again], confidence[again] = self.fine.refine(select(images, again), eyes[again])
        return Alignment(eyes, confidence)

    def folded(self) -> "NetAligner":
        """A copy with each batch normalisation folded into its convolution."""
        plain = NetAligner(self.coarse_widths, self.fine_widths).to(self.device)
        for source, target in ((self.coarse, plain.coarse), (self.fine, plain.fine)):
            target.head.load_state_dict(source.head.state_dict())
            for i in range(0, len(source.body), 3):
                convolution, norm = source.body[i].eval(), source.body[i + 1].eval()
                assert isinstance(convolution, nn.Conv2d) and isinstance(norm, nn.BatchNorm2d)
                target.body[i].load_state_dict(fuse_conv_bn_eval(convolution, norm).state_dict())
        return plain.eval()
