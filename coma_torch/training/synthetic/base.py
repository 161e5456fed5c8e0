"""The base of the modules that learn from a camera's frames, and making their cameras."""

from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from coma_torch.data.faces import Faces
from coma_torch.models.base import Model
from coma_torch.runtime.errors import require
from coma_torch.training.holdout import is_held_out, person_names
from coma_torch.training.seeded import SeededModule
from coma_torch.training.synthetic.camera import SIDE, Camera, face_tiles
from coma_torch.training.synthetic.clutter import make_clutter


class CameraTraining(SeededModule):
    """Trains a `Model` on frames from `camera`, and validates it on those from `held_out`.

    Attributes:
        channels: Of the faces that its cameras must hold.
        saves_half: Whether the model's file holds float16.
    """

    channels = 1
    saves_half = True

    def __init__(self, camera: Camera, held_out: Camera, epochs: int, steps: int, seed: int) -> None:
        super().__init__(epochs, steps, seed)
        self.camera = camera
        self.held_out = held_out

    def result(self) -> Model:
        """The model as trained so far."""
        raise NotImplementedError

    def save_result(self, path: Path) -> None:
        self.result().save(path, half=self.saves_half)


class Cameras(NamedTuple):
    """One camera on the training people and one on the held-out people. They share their clutter."""

    training: Camera
    held_out: Camera


def cameras(faces: Faces, clutter: int, channels: int = 1) -> Cameras:
    """Cameras on these faces, with that many face-free tiles."""
    require(faces.marked.all(), "Training needs marked eyes in every row. `coma align` can propose them.")
    parts = [face_tiles(images, faces.marks[chunk], channels) for chunk, images in faces.stream(faces.chunks())]
    tiles = torch.cat([part.tiles for part in parts])
    marks = torch.cat([part.marks for part in parts])
    held = _validation_rows(faces)
    background = make_clutter(clutter, SIDE)
    training = Camera(tiles[~held], marks[~held], background)
    held_out = Camera(tiles[held], marks[held], background)
    return Cameras(training, held_out)


def _validation_rows(faces: Faces) -> Tensor:
    """(N,) the rows of the held-out people, or else those of the last person."""
    names = person_names(faces)
    held = is_held_out(names)
    if not held.any():
        held = torch.tensor([name == names[-1] for name in names])
    require(not held.all(), "Training needs more people: some are held out to validate.")
    return held
