"""The recipe of the recognizer that ships fitted."""

from collections import Counter

import torch

from coma_torch.alignment.loader import load_aligner
from coma_torch.data.faces import Faces
from coma_torch.detection.locate import find_eyes
from coma_torch.recognition.classical.gabor import Gabor
from coma_torch.training.recipes import is_held_out

HELD_OUT_PERCENT = 15


def train_gabor(faces: Faces, device: torch.device, progress: bool = False) -> Gabor:
    """Fit on the people with several images, at the eyes that `net` finds, since those are the eyes it will get."""
    faces.require_identities("training")
    faces = faces[list({source: i for i, source in enumerate(faces.sources)}.values())]
    images = Counter(faces.identities)
    faces = faces[
        torch.tensor([images[name] > 1 for name in faces.identities]) & ~is_held_out(faces.identities, HELD_OUT_PERCENT)
    ]
    faces = find_eyes(faces, load_aligner("net", device), progress=progress).faces
    return Gabor(discriminants=400, widths=(30, 20, 14)).to(device).fit(faces[faces.marked], progress)
