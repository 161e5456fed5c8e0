"""A short cut to the rank-1 decisions of a linear recognizer on the CPU.

The cosine's normalisation is the same for every gallery face, so their order is that of one dot product each
with the crop itself. Three sieves follow each other, and each passes on what it cannot decide:

1. Where misses are common, a few likely rivals. One who beats the probe's own person proves a miss.
2. All gallery faces, in 8-bit integers. A lead of many times the rounding error decides either way.
3. The recognizer's own float32 path.

A trial is one probe at one setting. Those of a chunk are numbered setting by setting.
"""

from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from coma_torch.evaluation.metrics import ranks
from coma_torch.evaluation.sweeps.screening.quantised import QuantisedProjection
from coma_torch.evaluation.sweeps.screening.queue import CropQueue
from coma_torch.geometry.view import View
from coma_torch.ops.pca_lda import project
from coma_torch.recognition.chunks import settings_per_step
from coma_torch.recognition.classical.subspace import Subspace
from coma_torch.recognition.enrolment import Enrolled

# These change the speed and no decision. They were chosen by trial. A cost counts directions projected per crop.
_PILOT_SETTINGS = 4  # evenly spread; they skip the first sieve and show each probe's rivals
_FEWEST_SETTINGS_FOR_PILOT = 6 * _PILOT_SETTINGS
_RIVALS = 3  # per probe
_RIVAL_COST = 16  # of a rival or an own face, whose product serves one probe only
_SECOND_STEP_COST = 16  # of rounding the features again

# These keep the decisions those of the float32 path.
_CLEAR_LEAD = 1e-4  # of the most that a crop can move a score: a round number, about 1,000 float32 roundings
_DEVIATIONS = 6.5  # of the integers' error, beyond which a lead stands; a Gaussian goes further 4 times in 10^11


class _Trials(NamedTuple):
    """Each trial's (S N,) own person, and the (S N,) hits that the sieves fill in."""

    own: Tensor
    hits: Tensor


class _RoughScores(NamedTuple):
    """(R, G) multiples of the cosines, and the (R,) margin of error of a lead among them."""

    scores: Tensor
    margin: Tensor


class _Shortlist(NamedTuple):
    """For each of N probes, C gallery faces: those of its own person, and its likeliest rivals.

    Attributes:
        vectors: (N, C, F) whose dot products with a crop, plus the bias, are its scores.
        bias: (N, C, 1).
        is_own: (N, C, 1) whether a face is the probe's own person's.
    """

    vectors: Tensor
    bias: Tensor
    is_own: Tensor

    def rivals_lead(self, crops: Tensor) -> Tensor:
        """(S, N) the best rival's score minus the best own face's, for (S, N, F) crops."""
        scores = torch.baddbmm(self.bias, self.vectors, crops.permute(1, 2, 0))  # (N, C, S)
        best_rival = scores.masked_fill(self.is_own, -torch.inf).amax(1)
        best_own = scores.masked_fill(~self.is_own, -torch.inf).amax(1)
        return (best_rival - best_own).T


class Screen:
    """The sieves for one recognizer and one gallery."""

    def __init__(self, model: Subspace, enrolled: Enrolled) -> None:
        self._model = model
        self._enrolled = enrolled
        self._entries = enrolled.entries[0]  # (G, D)
        gallery_size = len(self._entries)
        dimensions, crop_length = model.directions.shape

        # A crop's scores come from its features in a second step, or at once if the gallery is folded into the
        # directions. That is cheaper for a small gallery.
        two_step_cost = dimensions * (1 + gallery_size / crop_length) + _SECOND_STEP_COST
        self._cost = min(gallery_size, two_step_cost)
        self._second_step: QuantisedProjection | None = None
        if gallery_size <= two_step_cost:
            self._first_step = QuantisedProjection(self._entries @ model.directions, self._entries @ model.bias)
        else:
            self._first_step = QuantisedProjection(model.directions, model.bias)
            self._second_step = QuantisedProjection(self._entries, torch.zeros(gallery_size))

        # The most that a unit-length crop can move a score is the length of the longest folded direction.
        gram = model.directions @ model.directions.T
        squared_lengths = ((self._entries @ gram) * self._entries).sum(1)
        self._gain = float(squared_lengths.max().sqrt())
        self._clear_lead = _CLEAR_LEAD * self._gain

    def hits(self, view: View, own: Tensor) -> Tensor:
        """(S, N) whether each probe's (N,) own person is first."""
        settings, probes = view.shape
        gallery_size = len(self._entries)
        crop_length = self._model.directions.shape[1]
        trials = _Trials(own=own.repeat(settings), hits=torch.zeros(settings * probes, dtype=torch.bool))
        numbers = torch.arange(settings * probes).view(settings, probes)

        decide_exactly = partial(self._decide_exactly, trials)
        close_calls = CropQueue(decide_exactly, crop_length, gallery_size)
        decide_roughly = partial(self._decide_roughly, trials, close_calls)
        unbeaten = CropQueue(decide_roughly, crop_length, gallery_size)

        in_pilot = _pilot_settings(settings)
        shortlist = None
        if in_pilot.any():
            shortlist = self._run_pilot(trials, close_calls, view.settings(in_pilot), numbers[in_pilot])

        length = settings_per_step(view, self._model.crop_bytes + gallery_size)
        for some in (~in_pilot).nonzero()[:, 0].split(length):
            crops = self._model.describe(view.settings(some))
            if shortlist is None:
                decide_roughly(crops.flatten(0, 1), numbers[some].flatten())
            else:
                beaten = shortlist.rivals_lead(crops) > self._clear_lead
                unbeaten.add(crops.flatten(0, 1), numbers[some].flatten(), ~beaten.flatten())
        unbeaten.flush()
        close_calls.flush()
        return trials.hits.view(settings, probes)

    def _run_pilot(self, trials: _Trials, close_calls: CropQueue, view: View, numbers: Tensor) -> _Shortlist | None:
        """Put the view's (S, N) trials through the second sieve, and learn the rivals from them, if rivals pay."""
        probes = view.shape[1]
        numbers = numbers.flatten()
        crops = self._model.describe(view).flatten(0, 1)
        rough = self._rough_scores(crops)
        summed_scores = torch.zeros(probes, len(self._entries))
        summed_scores.index_add_(0, numbers % probes, rough.scores)
        undecided = self._record_leads(trials, rough, numbers)
        close_calls.add(crops, numbers, undecided)
        miss_rate = 1 - float(trials.hits[numbers].float().mean())
        return self._shortlist(summed_scores, trials.own[:probes], miss_rate)

    def _shortlist(self, summed_scores: Tensor, own: Tensor, miss_rate: float) -> _Shortlist | None:
        """The first sieve, from the pilot's (N, G) scores. None if it would cost more than it saves."""
        is_own = self._enrolled.person == own[:, None]
        count = int(is_own.sum(1).max()) + _RIVALS
        if miss_rate * self._cost < count * _RIVAL_COST:  # also where the gallery has too few rivals
            return None
        chosen = summed_scores.masked_fill(is_own, torch.inf).topk(count).indices
        entries = self._entries[chosen]
        return _Shortlist(
            vectors=entries @ self._model.directions,
            bias=entries @ self._model.bias[:, None],
            is_own=is_own.gather(1, chosen)[..., None],
        )

    def _decide_roughly(self, trials: _Trials, close_calls: CropQueue, crops: Tensor, numbers: Tensor) -> None:
        """The second sieve, for the (R, F) crops of the trials with these (R,) numbers."""
        undecided = self._record_leads(trials, self._rough_scores(crops), numbers)
        close_calls.add(crops, numbers, undecided)

    def _rough_scores(self, crops: Tensor) -> _RoughScores:
        """The scores of (R, F) unit-length crops against the whole gallery, in integers."""
        scores, crop_noise = self._first_step(crops)
        variance = (self._gain * crop_noise) ** 2 + self._first_step.weight_noise**2
        if self._second_step:
            features = scores
            feature_lengths = features.norm(dim=1)
            scores, feature_noise = self._second_step(features)
            variance += feature_noise**2 + (self._second_step.weight_noise * feature_lengths) ** 2
        lead_deviation = (2 * variance).sqrt()  # a lead is the difference of two scores
        return _RoughScores(scores, margin=_DEVIATIONS * lead_deviation + self._clear_lead)

    def _record_leads(self, trials: _Trials, rough: _RoughScores, numbers: Tensor) -> Tensor:
        """Count a hit where the own person leads, and return the (R,) trials that are too close to call.

        The scores are overwritten.
        """
        scores = self._enrolled.by_person(rough.scores)
        own = trials.own[numbers, None]
        own_score = scores.gather(1, own)[:, 0]
        best_other = scores.scatter_(1, own, -torch.inf).amax(1)
        lead = own_score - best_other
        trials.hits[numbers] = lead > 0
        is_clear = lead.abs() > rough.margin  # a lead of NaN is not
        return ~is_clear

    def _decide_exactly(self, trials: _Trials, crops: Tensor, numbers: Tensor) -> None:
        """The third sieve, for the (R, F) crops of the trials with these (R,) numbers."""
        scores = project(self._model.features(crops), self._entries)
        trials.hits[numbers] = ranks(self._enrolled.by_person(scores), trials.own[numbers]) == 1


def _pilot_settings(settings: int) -> Tensor:
    """(S,) marks the settings that run first. There are none in a short sweep."""
    in_pilot = torch.zeros(settings, dtype=torch.bool)
    if settings >= _FEWEST_SETTINGS_FOR_PILOT:
        stride = settings // _PILOT_SETTINGS
        in_pilot[stride // 2 :: stride] = True
    return in_pilot
