"""Backs of heads, made from photos of faces. Lengths are in the face frame, and are round numbers."""

import torch
from kornia.geometry.transform import remap
from torch import Tensor

from coma_torch.data.degradations.occlusion import coverage, face_grid
from coma_torch.geometry.frames import face_eyes, similarity
from coma_torch.runtime.devices import upload
from coma_torch.runtime.rng import Rng

# The ellipse that is covered, which leaves the ears, the neck and the outline of the hair.
_CENTRE_Y = 10
_HALF_WIDTH = (28, 34)
_HALF_HEIGHT = (38, 48)
_EDGE = (2, 8)  # the width over which it fades

# The band that is stretched over it: from the crown for a head of hair, from the forehead for a bald one.
_BAND_TOP = (-52, -30)
_BAND_HEIGHT = (6, 18)
_BAND_WIDTH = (0.5, 0.9)  # as a share of the ellipse's


def backs_of_heads(frames: Tensor, marks: Tensor, rng: Rng) -> Tensor:
    """(N, 1, H, W) frames in which the top of each head is combed down over the face at its (N, K, 2) marks."""
    x, y, _ = face_grid(frames, marks)
    each = (len(frames), 1, 1, 1)
    half_width = rng.uniform(*_HALF_WIDTH, *each)
    half_height = rng.uniform(*_HALF_HEIGHT, *each)
    down = (y - _CENTRE_Y) / half_height
    outside = (torch.hypot(x / half_width, down) - 1) * half_width
    covered = coverage(outside, rng.uniform(*_EDGE, *each))

    band_x = x * rng.uniform(*_BAND_WIDTH, *each)
    band_y = rng.uniform(*_BAND_TOP, *each) + rng.uniform(*_BAND_HEIGHT, *each) * (down + 1) / 2
    eyes = marks[:, :2]
    image_from_face = upload(similarity(face_eyes(eyes), eyes), frames.device)
    per_x, per_y, shift = image_from_face[..., None, None].unbind(2)
    source_x, source_y = (per_x * band_x + per_y * band_y + shift).unbind(1)
    return frames.lerp(remap(frames, source_x, source_y, padding_mode="border", align_corners=True), covered)
