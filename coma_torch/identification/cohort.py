"""The cohort: enrolled people, sharp and blurred, who stand in for strangers of the same sharpness.

Blurred faces are alike to any recognizer, so a probe is measured against strangers that are as blurred as it is.
"""

import copy
import math

import torch
from torch import Tensor

from coma_torch.data.degradations.distance import blur_at_width
from coma_torch.data.faces import Faces
from coma_torch.identification.normalisation import fisher_z
from coma_torch.recognition.base import Recognizer
from coma_torch.recognition.blur_levels import BLURRED_WIDTHS
from coma_torch.recognition.enrolment import enrol, read_probes
from coma_torch.runtime.devices import full_precision
from coma_torch.runtime.distributed import all_gather

BLURRED_PEOPLE = 128
"""The most people whose blurred features a gallery keeps."""

_FOLDS = 4
_MOST_PEOPLE_IN_FOLDS = 200


@torch.no_grad()
def blurred_features(recognizer: Recognizer, faces: Faces) -> Tensor:
    """(3, N, D) features of a few faces as probes, at each of `BLURRED_WIDTHS`."""
    stage = recognizer.stage("probe")
    parts = []
    with full_precision(recognizer.device):
        for chunk, images in faces.stream(faces.chunks(32)):
            view = stage.view(images, faces.marks[chunk], recognizer.device)
            blurred = [recognizer.read(view.blurred(blur_at_width(width))).features for width in BLURRED_WIDTHS]
            parts.append(torch.cat(blurred))
    return torch.cat(parts, 1)


@torch.no_grad()
def score_held_out(recognizer: Recognizer, faces: Faces, train: Faces | None) -> Tensor:
    """Strangers' mean and spread where no cohort can show them, or NaN for under four people.

    A recognizer has learnt to keep its training people apart, so their scores flatter it. Some people at a time are
    therefore held out of the gallery and of a new fit on `train`. A remedy that crops the probe again needs pixels too.
    """
    people = faces.people[:_MOST_PEOPLE_IN_FOLDS]
    if len(people) < _FOLDS:
        return torch.full((2,), math.nan)
    labels = faces.labels(people)
    listed = labels >= 0
    cosines = []
    for fold in range(_FOLDS):
        held_out = listed & (labels % _FOLDS == fold)
        strangers = faces[held_out]
        model = recognizer
        if train is not None:
            model = copy.deepcopy(recognizer).fit(train[train.labels(strangers.people) < 0])
        entries = enrol(model, faces[listed & ~held_out])
        chunks = read_probes(model, strangers, entries.shape[1])
        cosines += all_gather([model.compare(probes, entries).flatten().cpu() for probes in chunks])
    scores = fisher_z(torch.cat(cosines))
    pairs = len(people) * (len(people) - 1) / 2
    doubt = 1 + 1 / len(people) + 4 / pairs  # as in Student's t: the mean and the spread come from so few people
    return torch.stack([scores.mean(), scores.std() * doubt + 1e-6])
