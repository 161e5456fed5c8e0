"""The recipe of the recognizer that ships fitted."""

from collections import Counter

import torch

from coma_torch.alignment.loader import load_aligner
from coma_torch.data.faces import Faces
from coma_torch.detection.locate import find_eyes
from coma_torch.recognition.classical.gabor import Gabor
from coma_torch.training.holdout import is_held_out

# Round numbers, which the shipped weights were made with.
_HELD_OUT_PERCENT = 15  # of the people, so that benchmarks have some whom it never saw
_DISCRIMINANTS = 400
_SHRUNK_WIDTHS_PX = (30, 20, 14)  # of the small copies of each face that it also learns from


def train_gabor(faces: Faces, device: torch.device, progress: bool = False) -> Gabor:
    """Fit on the people with several images, at the eyes that `net` finds, since those are the eyes it will get."""
    faces.require_identities("training")
    faces = _training_people(_each_image_once(faces))
    faces = find_eyes(faces, load_aligner("net", device), progress=progress).faces
    model = Gabor(discriminants=_DISCRIMINANTS, widths=_SHRUNK_WIDTHS_PX).to(device)
    return model.fit(faces[faces.marked], progress)


def _each_image_once(faces: Faces) -> Faces:
    last_row_of = {source: row for row, source in enumerate(faces.sources)}
    return faces[list(last_row_of.values())]


def _training_people(faces: Faces) -> Faces:
    image_counts = Counter(faces.identities)
    has_several = torch.tensor([image_counts[name] > 1 for name in faces.identities])
    return faces[has_several & ~is_held_out(faces.identities, _HELD_OUT_PERCENT)]
