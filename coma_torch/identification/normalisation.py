"""Score normalisation: how far a cosine lies above what a stranger would get, as a z-score.

Scores are atanh(cosine), which does not saturate. A cohort of enrolled people stands in for strangers, since each is
a stranger to the others. Every gallery face is normalised by the cohort's scores against it (Z-norm), and every probe
by its scores against the other people (T-norm; Auckenthaler et al., 2000).

The constants were chosen on half of LFW's people and on ORL, under `robust`, SFace and raw pixels.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

# How many scores it takes until a face's own mean, or its own variance, counts as much as the gallery's.
_MEAN_PSEUDO_COUNT = 4
_VARIANCE_PSEUDO_COUNT = 30
_PRIOR_PSEUDO_PEOPLE = 2  # the same for the gallery's mean against the prior's
# More rivals than this make a probe's own variance no surer. In a large gallery much of it lies between cameras, which
# `_crowding` pays for already. Chosen on galleries that mix London's or ORL's people with LFW's.
_MOST_TELLING_RIVALS = 50
_SPREAD_PER_EXCESS = 0.5  # a face that is near everyone, as a blurred one is, also scores more widely
_PRIOR_LOG_WIDTH = 0.2  # of the spread's prior. Under `robust`, LFW, ORL and blurred faces lie within twice this.
# An unknown recognizer's prior density on other spreads, against that on the likely one.
_LARGER_SPREADS = 0.05
_SMALLER_SPREADS = 1e-4
_NEAREST_RIVALS = 5
_CLIP = 4.0  # z-scores are cut to this before they are averaged, so that one look-alike moves no mean


class Prior(NamedTuple):
    """Strangers' scores before any are seen: their `mean`, which may be unknown, and their likely `spread`."""

    mean: float | None
    spread: float


def fisher_z(cosines: Tensor) -> Tensor:
    """atanh, kept finite."""
    return cosines.clamp(-0.9999, 0.9999).atanh()


def _trust(count: Tensor, pseudo_count: float) -> Tensor:
    return count / (count + pseudo_count)


def _mean(values: Tensor, weights: Tensor, dim: int | tuple[int, int]) -> Tensor:
    return (values * weights).sum(dim, keepdim=True) / weights.sum(dim, keepdim=True).clamp(min=1e-9)


@dataclass(frozen=True)
class Spread:
    """A posterior over the standard deviation of strangers' scores: (S,) `values` and their `probabilities`."""

    values: Tensor
    probabilities: Tensor

    @staticmethod
    def known(value: float) -> "Spread":
        """A spread without doubt."""
        return Spread(torch.tensor([value]), torch.ones(1))

    @staticmethod
    def infer(variance: float, degrees_of_freedom: float, prior: Prior) -> "Spread":
        """From the variance of Gaussian residuals.

        The prior is log-normal round the likely spread. An unknown recognizer may also use far fewer dimensions than it
        has, so part of the prior then lies flat on all larger spreads.
        """
        log_values = torch.linspace(math.log(1e-3), 0, 1400, dtype=torch.float64)
        log_ratio = log_values - math.log(prior.spread)
        log_prior = -0.5 * (log_ratio / _PRIOR_LOG_WIDTH) ** 2
        if prior.mean is None:
            flat = torch.where(log_ratio > 0, math.log(_LARGER_SPREADS), math.log(_SMALLER_SPREADS))
            log_prior = log_prior.logaddexp(flat)
        log_likelihood = -degrees_of_freedom * (log_values + 0.5 * variance / (2 * log_values).exp())
        return Spread(log_values.exp().float(), (log_prior + log_likelihood).softmax(0).float())

    @property
    def typical(self) -> float:
        """The posterior's geometric mean."""
        return float((self.values.log() @ self.probabilities).exp())


class FaceNorms(NamedTuple):
    """The (..., G) `mean` and `spread` of strangers' scores against each gallery face."""

    mean: Tensor
    spread: Tensor


def fit_norms(scores: Tensor, weights: Tensor, prior: Prior) -> tuple[FaceNorms, Spread]:
    """Z-norm's statistics, and the spread that all faces share.

    Args:
        scores: (M, G) of a cohort of M people.
        weights: (M, G), zero where a score is no stranger's. Each other person's faces sum to one.
    """
    counted = (weights > 0).to(scores)
    rivals = weights.sum(1, keepdim=True)  # per cohort member
    witnesses = counted.sum(0, keepdim=True)  # per gallery face
    people = float(rivals.max()) + 1

    mean = _mean(scores, weights, (0, 1))
    own_excess = _mean(scores - mean, counted, 0)
    excess = own_excess * _trust(witnesses, _MEAN_PSEUDO_COUNT)
    residuals = scores - mean - excess
    residuals = residuals - _mean(residuals, weights, 1) * _trust(rivals, _MEAN_PSEUDO_COUNT)

    # Two people who are both in the cohort meet twice, and the fitted means explain a little of the noise.
    pairs = float(weights.sum()) * (1 - len(scores) / people / 2)
    variance = float(_mean(residuals.square(), weights, (0, 1))) * (1 + 5 / people)
    shared = Spread.infer(variance, max(pairs - 1, 0), prior)

    standard_error = shared.typical / witnesses.clamp(min=1).sqrt()
    excess = excess.maximum(own_excess - standard_error)  # a face that clearly attracts gets no benefit of the doubt
    expected_variance = shared.typical**2 + (_SPREAD_PER_EXCESS * excess.clamp(min=0)) ** 2
    own_variance = _mean(residuals.square(), counted, 0)
    face_variance = expected_variance.lerp(own_variance, _trust(witnesses, _VARIANCE_PSEUDO_COUNT))
    if prior.mean is not None:
        mean = mean + (prior.mean - mean) * _PRIOR_PSEUDO_PEOPLE / (people - 1 + _PRIOR_PSEUDO_PEOPLE)
    return FaceNorms((mean + excess)[0], face_variance.sqrt()[0]), shared


def z_scores(scores: Tensor, norms: FaceNorms, person: Tensor, weights: Tensor) -> Tensor:
    """(N, G) scores after Z-norm and then T-norm, whose cohort is everyone but the probe's best person.

    Args:
        person: (G,) of each gallery face.
        weights: (G,) or (N, G), as for `fit_norms`.
    """
    z = (scores - norms.mean).div_(norms.spread)
    best_person = person[z.argmax(1, keepdim=True)]
    weights = weights * (person != best_person)
    rivals = weights.sum(1, keepdim=True)
    clipped = z.clamp(-_CLIP, _CLIP)
    mean = _mean(clipped, weights, 1) * _trust(rivals, _MEAN_PSEUDO_COUNT)
    own_variance = _mean(clipped.sub_(mean).square_(), weights, 1)
    trust = _trust(rivals.clamp(max=_MOST_TELLING_RIVALS), _VARIANCE_PSEUDO_COUNT)
    variance = torch.ones_like(mean).lerp(own_variance, trust)
    z = z.sub_(mean).div_(variance.sqrt())
    return z.sub_(_crowding(z, weights))


def _crowding(z: Tensor, weights: Tensor) -> Tensor | float:
    """(N, 1) how far a probe's nearest rivals score above Gaussian ones, as they do if they share its camera."""
    faces = z.shape[1]
    if faces <= 4 * _NEAREST_RIVALS:
        return 0.0
    nearest = z.masked_fill(weights == 0, -_CLIP).topk(_NEAREST_RIVALS).values.mean(1, keepdim=True)
    order_statistics = torch.special.ndtri(1 - (torch.arange(_NEAREST_RIVALS) + 0.625) / faces)  # Blom's
    return (nearest - float(order_statistics.mean())).clamp(min=0)
