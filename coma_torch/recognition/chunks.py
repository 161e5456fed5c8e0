"""How many faces and settings a recognizer takes at once."""

import math

import torch

from coma_torch.geometry.view import Stage, View
from coma_torch.runtime.batching import CROPS_PER_STEP, SWEPT_FACES, chunk_length
from coma_torch.runtime.distributed import all_reduce_min, even_length

_FACES_PER_VECTOR = 8  # float32 numbers in a 256-bit register; a view samples one pixel of all its faces at once


def faces_per_chunk(stage: Stage, device: torch.device, count: int) -> int:
    """How many of `count` faces to stage at once: a multiple of eight that leaves no short last chunk."""
    length = chunk_length(stage.face_bytes, device, SWEPT_FACES.on(device))
    if length >= _FACES_PER_VECTOR:
        length -= length % _FACES_PER_VECTOR
    length = all_reduce_min(length)
    rounded_up = math.ceil(even_length(count, length) / _FACES_PER_VECTOR) * _FACES_PER_VECTOR
    return min(length, rounded_up)


def settings_per_step(view: View, crop_bytes: int) -> int:
    """How many of a view's settings to crop at once, with that much working memory per crop."""
    _, faces = view.shape
    most = max(1, CROPS_PER_STEP.on(view.device) // faces)
    return chunk_length(faces * crop_bytes, view.device, most)
