"""The faces of one frame: where they are, what they look like, and how good a view the frame has of them."""

import math
from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from coma_torch.alignment.base import Alignment
from coma_torch.geometry.frames import host_eye_distance
from coma_torch.geometry.pixels import gaussian_blur
from coma_torch.geometry.templates import Template
from coma_torch.geometry.warp import warp
from coma_torch.recognition.base import Recognizer
from coma_torch.runtime.devices import download, upload

# Round numbers.
_FULL_WIDTH_PX = 48  # past which a wider face names no better
_PROFILE_NOSE = 0.6  # how far the nose lies off the middle, in eye distances, when the head is far turned
_HEAD = Template(10, 14, ((2.75, 6), (6.25, 6)))
_DARKEST = 0.02
_USUAL_CONTRAST = 0.25  # of a head, over its brightness
_OVERLAP = 2.0  # eye distances between two faces' middles, within which one may hide a part of the other

# In the describer's crop. The finer detail of a 13 px face is noise and compression, which differ from frame to frame.
# It was chosen by trial, on London, ORL and LFW under the distance protocol.
_LOOK_BLUR_PX = 2.5
_UNCHANGED_HEAD = 0.05  # root mean square. Under 1 in 200 pairs of London's people differ by less than twice this


class EarlierView(Protocol):
    """The `look` and `head` of a face that is being followed."""

    look: np.ndarray
    head: np.ndarray


class FrameFaces(NamedTuple):
    """M faces, on the host.

    Attributes:
        marks: (M, 5, 2).
        confidence: (M,).
        look: (M, D) cheap unit features, which tell a face from one frame to the next.
        head: (M, P) a coarse colour picture of the hair, the face and the collar, relative to its brightness.
        sharpness: (M,) the share of its contrast that lies in fine detail.
        is_new_view: (M,) false where the head has hardly changed, and the look is its track's.
    """

    marks: np.ndarray
    confidence: np.ndarray
    look: np.ndarray
    head: np.ndarray
    sharpness: np.ndarray
    is_new_view: np.ndarray

    def take(self, rows: np.ndarray) -> "FrameFaces":
        return FrameFaces(*(column[rows] for column in self))

    def followed_by(self, other: "FrameFaces") -> "FrameFaces":
        return FrameFaces(*map(np.concatenate, zip(self, other, strict=True)))

    def quality(self) -> np.ndarray:
        """(M,) weights of evidence: large, sharp, frontal and sure faces count most."""
        distance = host_eye_distance(self.marks)
        across = (self.marks[:, 1] - self.marks[:, 0]) / distance[:, None]
        nose_offset = ((self.marks[:, 2] - middles(self.marks)) * across).sum(1) / distance
        frontal = np.exp(-((nose_offset / _PROFILE_NOSE) ** 2))
        size = np.minimum(2 * distance / _FULL_WIDTH_PX, 1)
        return size * self.sharpness * frontal * self.confidence

    def overlapping(self, reach: float = _OVERLAP) -> np.ndarray:
        """(M,) whether another face is so near that either may cover the other."""
        return (separations(self.marks, self.marks) < reach).sum(1) > 1


def middles(marks: np.ndarray) -> np.ndarray:
    """(M, 2) between the eyes."""
    return (marks[:, 0] + marks[:, 1]) / 2


def separations(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """(A, B) the distance between the middles of faces with these marks, over the larger eye distance."""
    gaps = np.linalg.norm(middles(first)[:, None] - middles(second), axis=2)
    return gaps / np.maximum(host_eye_distance(first)[:, None], host_eye_distance(second))


def look_at(image: Tensor, found: Alignment, describer: Recognizer, earlier: Sequence[EarlierView] = ()) -> FrameFaces:
    """Describe the faces that were found in a (C, H, W) image.

    Args:
        earlier: A view of each face, if they were followed here. A head that has not changed keeps its look, which
            saves half of a frame's time.
    """
    template = describer.template
    count = len(found.marks)
    image_from_crop = template.image_from_crop(found.eyes)
    crops = warp([image] * count, image_from_crop, template.size, smooth=False, device=describer.device)
    image_from_head = _HEAD.image_from_crop(found.eyes)
    heads = warp([image] * count, image_from_head, _HEAD.size, 3, smooth=False, device=describer.device).flatten(1)
    pixels, colours = (each.numpy() for each in download(crops, heads))
    head = _relative(colours)

    if earlier:
        is_new_view = head_change(head, np.stack([view.head for view in earlier])) > _UNCHANGED_HEAD
        look = np.stack([view.look for view in earlier])
        if is_new_view.any():
            look[is_new_view] = _looks(crops[upload(np.flatnonzero(is_new_view), crops.device)], describer)
    else:
        is_new_view = np.ones(count, bool)
        look = _looks(crops, describer)
    return FrameFaces(found.marks.numpy(), found.confidence.numpy(), look, head, _sharpness(pixels[:, 0]), is_new_view)


def head_change(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """(...) the root mean square difference between (..., P) heads."""
    return np.sqrt(np.square(first - second).mean(-1))


def _relative(colours: np.ndarray) -> np.ndarray:
    """(M, P) heads that no exposure changes. Hazy ones are stretched, or all people's would be alike."""
    brightness = colours.mean(1, keepdims=True)
    unit = np.minimum(brightness, colours.std(1, keepdims=True) / _USUAL_CONTRAST)
    return (colours - brightness) / (unit + _DARKEST)


def _looks(crops: Tensor, describer: Recognizer) -> np.ndarray:
    if len(crops):
        crops = gaussian_blur(crops, crops.new_full((len(crops),), _LOOK_BLUR_PX), math.ceil(2 * _LOOK_BLUR_PX))
    return describer(crops).numpy(force=True)


def nobody() -> Alignment:
    """The marks of no face."""
    return Alignment(torch.empty(0, 5, 2), torch.empty(0))


def _sharpness(crops: np.ndarray) -> np.ndarray:
    """Along the more blurred of the two axes, in the middle of (M, H, W) crops."""
    border = crops.shape[2] // 6
    face = crops[:, 2 * border : -border, border:-border]
    detail = np.minimum(*(np.square(np.diff(face, axis=axis)).mean((1, 2)) for axis in (1, 2)))
    return detail / (face.var((1, 2)) + 1e-6) + 1e-6
