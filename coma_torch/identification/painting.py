"""Painting over what covers a face, before it is enrolled.

Two photos with the same scarf or sunglasses are alike to most recognizers. With the covering painted over, only the
visible part of the face can earn a name.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from coma_torch.alignment.base import CONFIDENT, NO_FACE
from coma_torch.data.faces import Faces
from coma_torch.detection.loader import shipped_detector
from coma_torch.geometry.frames import eye_distance, invert, transform
from coma_torch.geometry.pixels import sample
from coma_torch.geometry.warp import warp
from coma_torch.identification.inpainter import DETAIL_TEMPLATE, TEMPLATE, Inpainter, face_zone
from coma_torch.identification.normalisation import fisher_z
from coma_torch.models.named import shared
from coma_torch.recognition.base import Recognizer
from coma_torch.runtime.devices import full_precision, upload
from coma_torch.runtime.distributed import all_gather, shard

_LEAST_COVERED = 0.05  # of the face. The smallest sunglasses of the inpainter's training cover 0.1.
_PAINTED_LOGIT = -2.0  # a chance of 12%, by trial: a strip of covering that is left over names strangers
_PAINTED_ZONE = 1.3  # times the face's ellipse
_HARMLESS_LIFT = 0.15  # 1.5 standard deviations of SFace's strangers. The decoy overstates a real one's lift.
_PATCH_SIDE = 7  # eye distances, which hold every recognizer's crop
_PATCH_EYE_DISTANCE = 72  # pixels at most, which is more than any named template has


class _Versions(NamedTuple):
    """(3, H, W) uint8 patches round one covered face, and its (K, 2) `marks` in them.

    Attributes:
        original: As it is.
        painted: With the mean face in place of the covering.
        decoy: With the mean face in place of all else: a stranger who wears that covering.
    """

    original: Tensor
    painted: Tensor
    decoy: Tensor
    marks: Tensor


@torch.no_grad()
def uncovered(faces: Faces, recognizer: Recognizer) -> tuple[Faces, Tensor]:
    """The faces, which all have eyes, without the coverings that sway the recognizer, and the (N,) mask of those."""
    chunks = []
    with full_precision(recognizer.device):
        for chunk, images in faces.stream(shard(faces.chunks())):
            covered = _find_covered(images, faces.marks[chunk], recognizer)
            swayed = _swaying(covered, recognizer)
            chunks.append({chunk.start + row: (covered[row].painted, covered[row].marks) for row in swayed})

    sources = list(faces.sources)
    marks = faces.marks.clone()
    painted = torch.zeros(len(faces), dtype=torch.bool)
    for patches in all_gather(chunks):
        for row, patch in patches.items():
            sources[row], marks[row] = patch
            painted[row] = True
    return replace(faces, sources=sources, marks=marks, boxes=torch.full_like(faces.boxes, torch.nan)), painted


def _find_covered(images: list[Tensor], marks: Tensor, recognizer: Recognizer) -> dict[int, _Versions]:
    """The covered faces, by row."""
    device = recognizer.device
    inpainter = shared("inpainter", Inpainter, device)
    eyes = marks[:, :2]
    crops = warp(images, TEMPLATE.image_from_crop(eyes), TEMPLATE.size, 3, device=device)
    found = inpainter(crops)
    in_the_mirror = inpainter(crops.flip(3)).logits.flip(3)  # a covering of skin's colour often shows in only one
    logits = found.logits.maximum(in_the_mirror).cpu()
    covered_share = (logits[:, 0, face_zone()] > 0).float().mean(1)
    masks = (logits > _PAINTED_LOGIT) & face_zone(_PAINTED_ZONE)
    rows = (covered_share > _LEAST_COVERED).nonzero()[:, 0]
    if len(rows) and not recognizer.shipped:  # any other may be meant for pictures that are no faces
        rows = rows[_could_be_faces(images, eyes, device)[rows]]
    if not len(rows):
        return {}
    mean_faces = inpainter.detailed(found.face[upload(rows, device)]).cpu()
    return {
        row: _versions(images[row], marks[row], masks[row], mean_face)
        for row, mean_face in zip(rows.tolist(), mean_faces, strict=True)
    }


def _could_be_faces(images: list[Tensor], eyes: Tensor, device: torch.device) -> Tensor:
    """(N,) On a picture that is no face at all, painting one would only lose the picture."""
    net = shipped_detector(device).aligner
    confidence = net.align_from(images, eyes).confidence
    if confidence.median() >= NO_FACE:  # among faces, a well covered one gets the benefit of the doubt
        return confidence >= NO_FACE
    return (confidence >= CONFIDENT) & (net.coarse.refine(images, eyes).confidence >= CONFIDENT)


def _swaying(covered: Mapping[int, _Versions], recognizer: Recognizer) -> list[int]:
    """The rows whose covering lifts a stranger's score. A good network ignores most, and does better unpainted."""
    if not covered or not recognizer.wraps_network:
        return list(covered)
    images = [image for each in covered.values() for image in (each.original, each.painted, each.decoy)]
    marks = torch.stack([each.marks for each in covered.values()]).repeat_interleave(3, 0)
    features = recognizer.read(recognizer.stage("probe").view(images, marks, recognizer.device)).features
    original, painted, decoy = features.view(len(covered), 3, -1).unbind(1)
    lift = fisher_z((original * decoy).sum(1)) - fisher_z((painted * decoy).sum(1))
    return [row for row, gain in zip(covered, lift.tolist(), strict=True) if gain > _HARMLESS_LIFT]


def _versions(image: Tensor, marks: Tensor, mask: Tensor, mean_face: Tensor) -> _Versions:
    """From the covering's (1, 48, 48) mask, and the (3, 96, 96) mean face in this face's colours."""
    distance = float(eye_distance(marks[:2]))
    step = max(1.0, distance / _PATCH_EYE_DISTANCE)
    side = round(_PATCH_SIDE * distance / step)
    corner = (marks[:2].mean(0) - side * step / 2).round()
    image_from_patch = torch.cat([torch.eye(2) * step, corner[:, None]], 1)
    patch = warp([image], image_from_patch[None], (side, side), 3)[0]
    marks = transform(invert(image_from_patch), marks)

    # The mask grows by a pixel and then fades, so that neither the covering's edge nor a seam is left.
    covering = F.interpolate(mask[None].float(), scale_factor=2)
    covering = F.max_pool2d(covering, 5, stride=1, padding=2)
    covering = F.avg_pool2d(covering, 3, stride=1, padding=1)
    layers = F.pad(torch.cat([mean_face[None], covering, 1 - covering], 1), [1] * 4)  # clear beyond their edge
    layer_from_patch = invert(DETAIL_TEMPLATE.image_from_crop(marks[:2]))
    layer_from_patch[:, 2] += 1
    along = torch.arange(side, dtype=torch.float32)
    mean_face, covering, rest = sample(layers, layer_from_patch[None, None, None], along, along[:, None])[0].split(
        [3, 1, 1]
    )

    versions = torch.stack([patch, patch.lerp(mean_face, covering), patch.lerp(mean_face, rest)])
    original, painted, decoy = ((version.clamp(0, 1) * 255).round().byte() for version in versions)
    return _Versions(original, painted, decoy, marks)
