"""How many faces and settings a recognizer takes at once."""

import math

import torch

from coma_torch.geometry.view import Stage, View
from coma_torch.runtime.batching import CROPS_PER_STEP, SWEPT_FACES, chunk_length
from coma_torch.runtime.distributed import all_reduce_min


def faces_per_chunk(stage: Stage, device: torch.device, count: int) -> int:
    """How many of `count` faces to stage at once: a multiple of eight that leaves no short last chunk."""
    most = chunk_length(stage.face_bytes, device, SWEPT_FACES.on(device))
    most = most - most % 8 or most
    even = math.ceil(count / math.ceil(count / most)) if count else most
    return all_reduce_min(min(most, even + -even % 8))


def settings_per_step(view: View, crop_bytes: int) -> int:
    """How many of a view's settings to crop at once, with that much working memory per crop."""
    faces = view.shape[1]
    most = max(1, CROPS_PER_STEP.on(view.device) // faces)
    return chunk_length(faces * crop_bytes, view.device, most)
