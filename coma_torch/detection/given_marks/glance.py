"""One pass of the coarse regressor at each row's given eyes, which clears nearly every row."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from coma_torch.alignment.base import CONFIDENT
from coma_torch.alignment.net import NetAligner
from coma_torch.data.faces import Faces
from coma_torch.detection.given_marks.distances import mark_error
from coma_torch.detection.loader import shipped_detector
from coma_torch.detection.memo import once_per_face
from coma_torch.detection.streaming import map_chunks
from coma_torch.geometry.frames import eyes_from_boxes
from coma_torch.geometry.warp import Images, select
from coma_torch.runtime.devices import full_precision

CLEARS = 0.9
"""The coarse regressor gives a higher confidence to 99.5% of right marks, and to 0.4% of scenery."""

_SAME_EYES = 0.005  # the eye error that writing eyes to a manifest may cause
_FLAT = 0.004  # of `_detail`: walls have 0.001, and blurred 10 px faces 0.01 or more
_BACKDROP_PX = 6  # round a 32 px coarse crop, which leaves about the 18 px of the face's width


class Glance(NamedTuple):
    """The coarse regressor's answer at the given eyes, and two facts that cost little beside it. All are (N,).

    Attributes:
        confidence: That a face is there.
        error: Of the given eyes, if the regressor's are true.
        flat: There is no detail at the marks, as on a wall.
        guessed: The marks are the eyes that `net` itself flags as doubtful when it starts from the row's box.
    """

    confidence: Tensor
    error: Tensor
    flat: Tensor
    guessed: Tensor


def glance_at_marks(faces: Faces, device: torch.device) -> Glance:
    """A glance at faces that all have marks. Each face of a set is looked at once."""
    return once_per_face("glance", _glance_at_faces, faces, device)


@torch.no_grad()
def _glance_at_faces(faces: Faces, device: torch.device) -> Glance:
    net = shipped_detector(device).aligner

    def glance_at_chunk(images: list[Tensor], chunk: slice) -> Glance:
        return _glance_at_images(net, images, faces.eyes[chunk], faces.boxes[chunk])

    with full_precision(device):
        return map_chunks(glance_at_chunk, faces, device)


def _glance_at_images(net: NetAligner, images: Images, given_eyes: Tensor, boxes: Tensor) -> Glance:
    image_from_crop = net.coarse.template.image_from_crop(given_eyes)
    crops = net.coarse.crops(images, image_from_crop)
    found = net.coarse.read(crops, image_from_crop)

    flat = torch.zeros(len(images), dtype=torch.bool)
    doubtful = (found.confidence < CLEARS).nonzero()[:, 0]
    if len(doubtful):
        flat[doubtful] = _detail(crops[doubtful]).cpu() < _FLAT
    guessed = _is_guess(net, images, given_eyes, boxes)
    return Glance(found.confidence, mark_error(found.eyes, given_eyes), flat, guessed)


def _detail(crops: Tensor) -> Tensor:
    """(N,) the contrast of eye-sized features in the face's part of coarse crops. Shading and fine noise give none."""
    inner = slice(_BACKDROP_PX, -_BACKDROP_PX)
    cells = F.avg_pool2d(crops[..., inner, inner], 2)
    local_mean = F.avg_pool2d(cells, 3, stride=1)
    band_pass = cells[..., 1:-1, 1:-1] - local_mean
    return band_pass.flatten(1).std(1)


def _is_guess(net: NetAligner, images: Images, given_eyes: Tensor, boxes: Tensor) -> Tensor:
    guessed = torch.zeros(len(images), dtype=torch.bool)
    boxed = (~boxes[:, 0].isnan()).nonzero()[:, 0]
    if len(boxed):
        found = net.align_from(select(images, boxed), eyes_from_boxes(boxes[boxed]))
        same_eyes = mark_error(found.eyes, given_eyes[boxed]) < _SAME_EYES
        guessed[boxed] = same_eyes & (found.confidence < CONFIDENT)
    return guessed
