"""The cohort: enrolled people, sharp and blurred, who stand in for strangers of the same sharpness.

Blurred faces are alike to any recognizer, so a probe is measured against strangers that are as blurred as it is.
"""

import copy
import math

import torch
from torch import Tensor

from coma_torch.data.degradations.distance import blur_at_width
from coma_torch.data.faces import Faces
from coma_torch.geometry.pixels import gaussian_blur
from coma_torch.geometry.templates import Template
from coma_torch.geometry.view import View
from coma_torch.identification.normalisation import fisher_z
from coma_torch.recognition.base import Recognizer
from coma_torch.recognition.enrolment import enrol, read_probes
from coma_torch.runtime.devices import full_precision, upload_like
from coma_torch.runtime.distributed import all_gather

BLURRED_WIDTHS = (26, 14, 9)
"""Blur level 0 is a face as it was enrolled. The later levels blur it as at these face widths."""

BLURRED_PEOPLE = 128
"""The most people whose blurred features a gallery keeps."""

_INNER_FACE = Template(24, 28, ((4.5, 8), (18.5, 8)))
# Web faces have a median sharpness of -0.6, and of -1.8, -2.6 and -2.95 at those widths. Each level starts a little
# above its own median, since a cohort that is too blurred errs towards "unknown".
_LEVEL_STARTS = (-1.4, -2.05, -2.6)
_FOLDS = 4
_MOST_PEOPLE_IN_FOLDS = 200


def blur_levels(view: View) -> Tensor:
    """(N,) each face's blur level, from the energy of its fine detail against that of its coarse detail."""
    crops = view.crop(_INNER_FACE, 1)[0]
    soft = gaussian_blur(crops, crops.new_full((len(crops),), 0.8))
    softer = gaussian_blur(soft, crops.new_full((len(crops),), 2.0), radius=5)

    def energy(band: Tensor) -> Tensor:
        return band[..., 2:-2, 2:-2].flatten(1).square().mean(1) + 1e-9

    sharpness = (energy(crops - soft) / energy(soft - softer)).log()
    return (sharpness[:, None] < upload_like(sharpness, _LEVEL_STARTS)).sum(1)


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
