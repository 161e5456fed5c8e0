"""How high a z-score must be, so that only a given share of strangers reach it.

A small gallery takes the threshold from a tail that was fitted beforehand, widened by the doubt about its spread.
A large one shows its own tail: each member of the cohort tries the gallery as a stranger.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from coma_torch.identification.normalisation import FaceNorms, Prior, Spread, fit_norms, z_scores

# One comparison of strangers exceeds z with probability exp(-(z - start) / scale). These two hold `robust`, which has
# the heaviest tail that we measured, on half of LFW's people and on ORL.
_TAIL_START = 0.6
_TAIL_SCALE = 0.52

_FEWEST_TO_TRY = 16  # people, below which the cohort's own tail is too noisy to use
_TRIAL_PSEUDO_COUNT = 40  # people whose tail counts as much as the fitted one
_SCALE_PSEUDO_COUNT = 15  # the same for its scale, in best scores
# The cohort's tail is read at this share of `far`. It is noisy, and real strangers differ in ways that it cannot show.
_MARGIN = 0.45

_SIGMA_PER_MAD = 1.48  # of a Gaussian
# A few scores may by chance lie close together. These floors keep a small gallery's strangers from looking alike.
_LEAST_LOOK_ALIKE_SPREAD = 0.08
_LEAST_LOOK_ALIKE_Z = 6.0


@dataclass(frozen=True)
class ScoreCalibrator:
    """What strangers score against one gallery, for probes of one blur level.

    Attributes:
        trials: (M,) the best z-score of each member of the cohort against the other people, highest first.
    """

    norms: FaceNorms
    spread: Spread
    people: int
    trials: Tensor

    @staticmethod
    def fit(scores: Tensor, strangers: Tensor, person: Tensor, prior: Prior) -> "ScoreCalibrator":
        """From a cohort's (M, G) scores, the mask of those that are strangers', and the (G,) person of each face."""
        weights = face_weights(person) * strangers
        norms, spread = fit_norms(scores, weights, prior)
        return ScoreCalibrator(norms, spread, int(person.max()) + 1, _try_cohort(scores, weights, person, prior))

    @staticmethod
    def known(mean: float, spread: float, person: Tensor) -> "ScoreCalibrator":
        """From strangers' mean and spread, which are the same for the faces of all the (G,) `person`."""
        ones = torch.ones(len(person), device=person.device)
        norms = FaceNorms(mean * ones, spread * ones)
        return ScoreCalibrator(norms, Spread.known(spread), int(person.max()) + 1, torch.empty(0))

    def threshold(self, far: float) -> float:
        """The z-score that a stranger exceeds against any of the faces with probability `far`."""
        rate = -math.log1p(-far)  # of exceedances per stranger, which are Poisson
        fitted = self._fitted_threshold(rate / len(self.norms.mean))
        trust = len(self.trials) / (len(self.trials) + _TRIAL_PSEUDO_COUNT)
        if not trust:
            return fitted
        return fitted + trust * (self._tried_threshold(rate * _MARGIN) - fitted)

    def _fitted_threshold(self, probability: float) -> float:
        """Where the fitted tail, averaged over the spreads that are plausible, has that probability."""
        scales = (
            self.spread.values / self.spread.typical * math.sqrt(1 + 1 / (self.people + 2))
        )  # the mean is unsure too
        low = 0.0
        high = 1e4
        for _ in range(30):
            middle = (low + high) / 2
            exceeding = ((_TAIL_START - middle / scales) / _TAIL_SCALE).exp().clamp(max=1)
            if exceeding @ self.spread.probabilities > probability:
                low = middle
            else:
                high = middle
        return high

    def _tried_threshold(self, rate: float) -> float:
        """An exponential tail through the best of the trials (peaks over a threshold)."""
        count = round(1.5 * math.sqrt(len(self.trials)))
        start = float(self.trials[count])
        excesses = (self.trials[:count] - start).clamp(max=4 * _TAIL_SCALE)
        scale = (float(excesses.sum()) + _SCALE_PSEUDO_COUNT * _TAIL_SCALE) / (count + _SCALE_PSEUDO_COUNT)
        return start + scale * math.log((count + 1) / len(self.trials) / rate)


def face_weights(person: Tensor) -> Tensor:
    """(G,) weights under which every person counts once, however many faces they have."""
    return 1 / person.bincount()[person]


def look_alike_score(scores: Tensor, people: int, prior: Prior) -> float:
    """The score that none of these strangers' scores should reach. Medians keep the look-alikes themselves out."""
    if prior.mean is not None:
        scores = torch.cat([scores, scores.new_full((3,), prior.mean)])
    scores = scores[:: len(scores) // 100_000 + 1]
    median = scores.median()
    spread = max(_SIGMA_PER_MAD * float((scores - median).abs().median()), prior.spread, _LEAST_LOOK_ALIKE_SPREAD)
    pairs = max(people * (people - 1) / 2, 1)
    once_in_100_galleries = _TAIL_START + _TAIL_SCALE * math.log(100 * pairs)
    return float(median) + spread * max(_LEAST_LOOK_ALIKE_Z * (1 + 2 / pairs), once_in_100_galleries)


def _try_cohort(scores: Tensor, weights: Tensor, person: Tensor, prior: Prior) -> Tensor:
    """`ScoreCalibrator.trials`. Each half of the cohort is normalised by the other, as a real probe would be."""
    if len(scores) < _FEWEST_TO_TRY:
        return torch.empty(0)
    trials = []
    for half in (0, 1):
        tried = slice(half, None, 2)
        others = slice(1 - half, None, 2)
        norms, _ = fit_norms(scores[others], weights[others], prior)
        as_strangers = scores[tried].masked_fill(weights[tried] == 0, -torch.inf)
        trials.append(z_scores(as_strangers, norms, person, weights[tried]).amax(1))
    return torch.cat(trials).sort(descending=True).values.cpu()
