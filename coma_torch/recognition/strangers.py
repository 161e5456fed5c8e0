"""How high strangers score against a gallery, and so how high a match must score.

Scores are compared as atanh(cosine), which does not saturate. The enrolled people are strangers to each
other, so their scores show the level for this camera and this lighting; a prior stands in while they are few.
"""

import copy
import math
from typing import NamedTuple

import torch
from torch import Tensor

from coma_torch.data.faces import Faces
from coma_torch.distributed import gather
from coma_torch.recognition.base import Recognizer
from coma_torch.recognition.gallery import enrol, score_faces

_FOLDS = 4

SHIPPED_PRIOR = (0.10, 0.07)
"""Mean and spread of strangers under the shipped weights on ORL, where uniform conditions make people alike."""


class Level(NamedTuple):
    """The strangers' `mean` and `spread`, and each gallery face's (G,) `excess` over that mean."""

    mean: float
    spread: float
    excess: Tensor


def stretched(cosines: Tensor) -> Tensor:
    """atanh, kept finite."""
    return cosines.clamp(-0.9999, 0.9999).atanh()


def _trust(count: Tensor | float, half: float) -> Tensor | float:
    return count / (count + half)


def level_of(cosines: Tensor, strange: Tensor, people: int, prior: tuple[float, float] | None) -> Level | None:
    """From (M, G) scores and which of them are between two people. None if there is too little to go on."""
    scores, pairs = stretched(cosines), min(people * (people - 1) / 2, float(strange.sum()))
    if prior is None and pairs < 3:
        return None
    mean, variance = (float(scores[strange].mean()), float(scores[strange].var(correction=0))) if pairs else (0.0, 0.0)
    seen = strange.sum(0)
    excess = ((scores - mean) * strange).sum(0) / seen.clamp(min=1) * _trust(seen.clamp(max=people - 1), 8)
    variance *= pairs / max(pairs - 1, 1)
    if pairs:  # `standard_scores` takes both excesses out. Fitted on these very scores, they explain a little too much.
        centred = (scores - mean - excess) * strange
        centred -= centred.sum(1, keepdim=True) / strange.sum(1, keepdim=True).clamp(min=1) * _trust(people - 1, 8)
        variance = min(variance, float(centred[strange].square().mean()) * (1 + 5 / people))
    if prior:
        mean += (prior[0] - mean) * (1 - float(_trust(people - 1, 2)))
        variance += (prior[1] ** 2 - variance) * (1 - float(_trust(max(pairs - 1, 0), 20)))
    return Level(mean, max(math.sqrt(variance), 1e-6) * (1 + 0.5 / people if prior else doubt(people)), excess)


def doubt(people: int) -> float:
    """The factor on a spread that was estimated, with its mean, from the pairs among so few people alone."""
    return 1 + 1 / people + 8 / (people * (people - 1))


def standard_scores(cosines: Tensor, level: Level, person: Tensor, people: int) -> Tensor:
    """(N, G) scores in spreads above a stranger's, less what a probe or a gallery face has in common with everyone."""
    scores = stretched(cosines) - level.mean - level.excess
    others = person != person[scores.argmax(1)][:, None]
    common = (scores * others).sum(1, keepdim=True) / others.sum(1, keepdim=True).clamp(min=1)
    return (scores - common * _trust(people - 1, 8)) / level.spread


def least_score(far: float, faces: int) -> float:
    """The standard score that a stranger exceeds, against any of that many faces, with probability `far`.

    The tail is exponential, and heavier than a Gaussian's. Its two constants fit both LFW and ORL.
    """
    return 0.43 + 0.52 * math.log(faces / -math.log1p(-far))


@torch.no_grad()
def rehearse(recognizer: Recognizer, faces: Faces, train: Faces | None) -> Tensor:
    """The strangers' mean and spread, with some people at a time held out of the gallery and of the fit.

    A recognizer has learnt to keep its training people apart, so their scores flatter it.
    """
    people = faces.people[:200]
    if len(people) < 4:
        return torch.full((2,), torch.nan)
    labels, cosines = faces.labels(people), []
    for fold in range(_FOLDS):
        out = (labels >= 0) & (labels % _FOLDS == fold)
        model = copy.deepcopy(recognizer).fit(train[train.labels(faces[out].people) < 0]) if train else recognizer
        entries = enrol(model, faces[(labels >= 0) & ~out]).transpose(0, 1)
        cosines += gather([scores.flatten().cpu() for scores, _ in score_faces(model, faces[out], entries)])
    scores = stretched(torch.cat(cosines))
    return torch.stack([scores.mean(), scores.std() * doubt(len(people)) + 1e-6])
