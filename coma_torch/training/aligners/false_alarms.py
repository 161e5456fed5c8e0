"""Mining what the detectors' first stages take for small faces. Its numbers are round ones."""

from collections.abc import Sequence

import torch
from torch import Tensor

from coma_torch.alignment.regressor import TINY, Regressor
from coma_torch.detection.candidates import Scanner
from coma_torch.detection.joining import concatenate
from coma_torch.geometry.frames import eye_distance
from coma_torch.geometry.warp import select
from coma_torch.runtime.rng import Rng
from coma_torch.training.aligners.regression import cut_examples
from coma_torch.training.synthetic.camera import Camera
from coma_torch.training.synthetic.scenes import PLOT, make_scenes

_SCENES_PER_RANGE = 2
_EMPTY_SCENES = 14
_PLAUSIBLE = 0.1  # the coarse regressor's confidence, below which the tiny one would learn nothing
_MOST_EYE_DISTANCE_PX = 15  # larger faces in the scenes' backgrounds are real
_NEAR_FACE_PX = 12  # between mid-eyes


@torch.no_grad()
def false_alarms(camera: Camera, scanners: Sequence[Scanner], coarse: Regressor, rng: Rng) -> Tensor:
    """(N, 1, 32, 32) crops for the tiny regressor, from one batch of scenes. They fooled a scanner and `coarse`."""
    scenes = make_scenes(camera, _SCENES_PER_RANGE, _EMPTY_SCENES, rng)
    candidates = concatenate([scanner.scan(scenes.frames) for scanner in scanners])
    if not len(candidates.frame):
        return scenes.frames.new_empty(0, 1, *TINY.template.size)
    found = coarse.refine(select(scenes.frames, candidates.frame), candidates.eyes)

    corners = torch.arange(scenes.eyes.shape[1]) * PLOT
    mid_eyes = scenes.eyes.mean(3).flatten(1, 2) + torch.cartesian_prod(corners, corners).flip(1)
    distance = (mid_eyes[candidates.frame] - found.eyes.mean(1, keepdim=True)).norm(dim=2)
    is_near_face = (distance < _NEAR_FACE_PX).any(1)
    is_small = eye_distance(found.eyes) < _MOST_EYE_DISTANCE_PX
    is_false = (found.confidence > _PLAUSIBLE) & is_small & ~is_near_face

    eyes = found.eyes[is_false]
    return cut_examples(scenes.frames, candidates.frame[is_false], eyes, eyes, TINY.template, rng.host).crops
