"""The `net` aligner: small convolutional regressors.

The templates, layers and scales below are those that the shipped weights were trained with, so they cannot change
without training again. They were chosen by trial on LFW.
"""

import copy
import math
from typing import NamedTuple, Self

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
TINY_BELOW = 20.0
"""The face width in pixels below which the tiny regressor takes the fine one's place."""


class _Architecture(NamedTuple):
    """The channels and the stride of each convolution, and how many eye distances an output of 1 moves an eye."""

    channels: tuple[int, ...]
    strides: tuple[int, ...]
    gain: float


_ARCHITECTURES = {
    COARSE: _Architecture(channels=(16, 32, 48, 48), strides=(2, 2, 2, 1), gain=0.3),
    FINE: _Architecture(channels=(16, 32, 32, 64, 64, 96), strides=(2, 2, 1, 2, 1, 2), gain=0.1),
    TINY: _Architecture(channels=(32, 48, 48, 48, 80, 80), strides=(2, 2, 1, 1, 2, 1), gain=0.1),
}
_HIDDEN_UNITS = 128
_EYE_OUTPUTS = 4  # x and y of each eye. The confidence's logit follows them.
_LAYERS_PER_BLOCK = 3  # a convolution, a batch normalisation or none, and a ReLU

_CONTRAST_FLOOR = 0.004  # one grey level, so that the noise of a flat crop is not blown up
_MOST_DEVIATIONS = 5  # at which standardised pixels are clipped

# These two are round numbers.
_MOST_LOG_RESCALE = 1.1  # an answer that changes the face's size threefold is no fit
_SETTLED = 0.09  # a last pass that moves the eyes by more, in eye distances, started too far off to be exact


class Regressor(nn.Module):
    """Reads a crop, and says where in it the eyes are and whether to believe that.

    Args:
        template: `COARSE`, `FINE` or `TINY`, which also chooses the layers.
        batch_norm: For training. `folded` then gives the network that is stored.
    """

    def __init__(self, template: Template, batch_norm: bool = False) -> None:
        super().__init__()
        architecture = _ARCHITECTURES[template]
        self.template = template
        self.gain = architecture.gain
        self.body = _convolutions(architecture, batch_norm)
        side = template.width // math.prod(architecture.strides)
        self.head = nn.Sequential(
            nn.Linear(architecture.channels[-1] * side * side, _HIDDEN_UNITS),
            nn.ReLU(inplace=True),
            nn.Linear(_HIDDEN_UNITS, _EYE_OUTPUTS + 1),
        )

    def forward(self, crops: Tensor) -> tuple[Tensor, Tensor]:
        """(N, 1, H, W) crops in 0..1 -> (N, 2, 2) eyes in crop pixels, and (N,) logits of confidence."""
        pixels = self._standardised(crops)
        # With one channel, `contiguous(memory_format=...)` would leave the strides as they are.
        channels_last = pixels[:, 0, :, :, None].permute(0, 3, 1, 2)
        features = self.body(channels_last).permute(0, 2, 3, 1).flatten(1)
        output = self.head(features).float()

        pixels_per_unit = self.gain * self.template.eye_distance
        moves = output[:, :_EYE_OUTPUTS].unflatten(1, (2, 2)) * pixels_per_unit
        eyes = moves + upload_like(moves, self.template.marks)
        logits = output[:, _EYE_OUTPUTS]
        return eyes, logits

    def _standardised(self, crops: Tensor) -> Tensor:
        """Z-scores by the middle of each crop, so that the face sets the contrast and not its backdrop."""
        border = self.template.width // 4
        middle = crops[..., border:-border, border:-border].flatten(1)
        mean = middle.mean(1, keepdim=True)
        deviation = (middle - mean).norm(dim=1) / middle.shape[1] ** 0.5
        contrast = deviation + _CONTRAST_FLOOR
        z_scores = (crops - mean[..., None, None]).div_(contrast[:, None, None, None])
        return z_scores.clamp_(-_MOST_DEVIATIONS, _MOST_DEVIATIONS)

    def crops(self, images: Images, image_from_crop: Tensor) -> Tensor:
        """What `forward` takes, on its device."""
        device = next(self.parameters()).device
        return warp(images, image_from_crop, self.template.size, smooth=False, device=device)

    def refine(self, images: Images, eyes: Tensor) -> Alignment:
        """One pass, from eyes on the host to eyes on the host."""
        image_from_crop = self.template.image_from_crop(eyes)
        crops = self.crops(images, image_from_crop)
        return self.read(crops, image_from_crop, eyes)

    def read(self, crops: Tensor, image_from_crop: Tensor, eyes: Tensor) -> Alignment:
        """The answer for crops that were cut at these eyes. Where its size is absurd, they stand at confidence 0."""
        eyes_in_crop, logits = download(*self(crops))
        rescale = eye_distance(eyes_in_crop) / self.template.eye_distance
        sane = rescale.log().abs() < _MOST_LOG_RESCALE
        found_eyes = transform(image_from_crop, eyes_in_crop)
        eyes = torch.where(sane[:, None, None], found_eyes, eyes)
        return Alignment(eyes, logits.sigmoid() * sane)

    def folded(self) -> "Regressor":
        """A copy for inference, with each batch normalisation folded into its convolution."""
        folded = copy.deepcopy(self).eval()
        layers = folded.body
        for start in range(0, len(layers), _LAYERS_PER_BLOCK):
            convolution = layers[start]
            norm = layers[start + 1]
            if isinstance(convolution, nn.Conv2d) and isinstance(norm, nn.BatchNorm2d):
                layers[start] = fuse_conv_bn_eval(convolution, norm)
                layers[start + 1] = nn.Identity()
        return folded


def _convolutions(architecture: _Architecture, batch_norm: bool) -> nn.Sequential:
    """The body. An `Identity` holds the place of a batch normalisation, so that stored names are the same without."""
    body = nn.Sequential()
    in_channels = 1
    for channels, stride in zip(architecture.channels, architecture.strides, strict=True):
        kernel_size = 4 if in_channels == 1 else 3
        convolution = nn.Conv2d(in_channels, channels, kernel_size, stride, padding=1, bias=not batch_norm)
        convolution.weight.data = convolution.weight.data.contiguous(memory_format=torch.channels_last)
        body.append(convolution)
        body.append(nn.BatchNorm2d(channels) if batch_norm else nn.Identity())
        body.append(nn.ReLU(inplace=True))
        in_channels = channels
    return body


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
        self.coarse = Regressor(COARSE)
        self.fine = Regressor(FINE)
        self.tiny = Regressor(TINY) if has_tiny else None

    @staticmethod
    def of(coarse: Regressor, fine: Regressor, tiny: Regressor | None = None) -> "NetAligner":
        """An aligner from regressors in training."""
        device = next(coarse.parameters()).device
        aligner = NetAligner(has_tiny=tiny is not None).to(device)
        aligner.coarse = coarse.folded()
        aligner.fine = fine.folded()
        if tiny is not None:
            aligner.tiny = tiny.folded()
        return aligner.eval()

    def train(self, mode: bool = True) -> Self:
        """Once it may be trained, its weights no longer count as the shipped ones."""
        if mode:
            self.origin = None
        return super().train(mode)

    def refine(self, images: Images, rough_eyes: Tensor) -> Alignment:
        near = self.coarse.refine(images, rough_eyes)
        return self.finish(images, near.eyes)

    def finish(self, images: Images, near_eyes: Tensor) -> Alignment:
        """The last pass, repeated for the faces that it moved far."""
        found = self._last_pass(images, near_eyes)
        moved = (found.eyes - near_eyes).norm(dim=2).mean(1)
        unsettled = moved > _SETTLED * eye_distance(found.eyes)
        rows = unsettled.nonzero()[:, 0]
        if len(rows):
            again = self._last_pass(select(images, rows), found.eyes[rows])
            _put(found, rows, again)
        return found

    def _last_pass(self, images: Images, near_eyes: Tensor) -> Alignment:
        """Each face goes to the regressor for its size."""
        face_width = 2 * eye_distance(near_eyes)
        is_tiny = face_width < TINY_BELOW
        for_tiny = self.fine if self.tiny is None else self.tiny
        found = Alignment(torch.empty_like(near_eyes), near_eyes.new_empty(len(near_eyes)))
        for regressor, chosen in ((self.fine, ~is_tiny), (for_tiny, is_tiny)):
            if chosen.all():
                return regressor.refine(images, near_eyes)  # without the copy that selecting from a batch makes
            rows = chosen.nonzero()[:, 0]
            if len(rows):
                _put(found, rows, regressor.refine(select(images, rows), near_eyes[rows]))
        return found


def _put(whole: Alignment, rows: Tensor, part: Alignment) -> None:
    """Overwrite these rows."""
    whole.marks[rows] = part.marks
    whole.confidence[rows] = part.confidence
