"""Matching probes against one state of a gallery."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from coma_torch.identification.calibration import ScoreCalibrator, face_weights, look_alike_score
from coma_torch.identification.cohort import BLURRED_PEOPLE
from coma_torch.identification.normalisation import FaceNorms, Prior, fisher_z, z_scores
from coma_torch.recognition.base import TIE, Probes, Recognizer, best_entries
from coma_torch.recognition.blur_levels import BLURRED_WIDTHS, blur_levels
from coma_torch.runtime.devices import download, full_precision, upload

_SPREAD_OVER_ISOTROPIC = 1.1  # random unit vectors have 1 / sqrt(D); SFace has 1.0 to 1.1 times that
_COHORT_SCORES = 2**23  # the most that calibrating may hold, unless the cohort would then be too small
_MOST_IN_COHORT = 512  # five of them show the 1% tail
_FEWEST_PEOPLE = 3  # whose three pairs are the least that show a mean and a spread
_CLEAR_LEAD = 1.0  # standard deviations, over another person who would be named too
# At the last blur level little but the head's outline is left, so look-alikes are commoner than the fitted tail says.
# With all of `far`, five times as many of ORL's defocused strangers were named under `robust`. SFace needs no margin.
_BLURRIEST_SHARE_OF_FAR = 0.1


class Matches(NamedTuple):
    """Per probe, on the host.

    Attributes:
        face: Its best gallery face.
        score: That face's z-score.
        similarity: That face's cosine.
        rival_score: The best z-score of any other person.
        tied: Whether that person has the same cosine.
        blur_level: Of the probe.
    """

    face: Tensor
    score: Tensor
    similarity: Tensor
    rival_score: Tensor
    tied: Tensor
    blur_level: Tensor


class Matcher:
    """Scores probes, and says which of them may be named.

    Args:
        entries: (K, G, D).
        person: (G,) of each face, counted from 0 in order of appearance.
        blurred: (3, M, D) features of the faces at the (M,) `blurred_rows`, from `blurred_features`.
        held_out_scores: Strangers' mean and spread from `score_held_out`. If empty, the cohort shows them.
    """

    def __init__(
        self,
        recognizer: Recognizer,
        entries: Tensor,
        person: Sequence[int],
        blurred: Tensor,
        blurred_rows: Tensor,
        held_out_scores: Tensor,
    ) -> None:
        self.recognizer = recognizer
        self.entries = entries
        self.people = max(person) + 1
        self.person = upload(person, entries.device)
        self.weights = face_weights(self.person)
        self.look_alikes: list[tuple[int, int]] = []  # faces of two names that are far too alike for two people
        self._thresholds: dict[float, Tensor] = {}  # by `far`, for each blur level
        if len(held_out_scores):
            self.calibrators = self._held_out_calibrators(*held_out_scores.tolist())
        elif recognizer.shipped or self.people >= _FEWEST_PEOPLE:
            with full_precision(entries.device):
                self.calibrators = self._cohort_calibrators(person, blurred, blurred_rows.tolist())
        else:
            self.calibrators = []

    def _held_out_calibrators(self, mean: float, spread: float) -> list[ScoreCalibrator]:
        if math.isnan(mean):
            return []
        return [ScoreCalibrator.known(mean, spread, self.person)] * (1 + len(BLURRED_WIDTHS))

    def _cohort_calibrators(
        self, person: Sequence[int], blurred: Tensor, blurred_rows: list[int]
    ) -> list[ScoreCalibrator]:
        """One per blur level. The cohort is a face each of some people; where no blurred one is kept, a sharp one."""
        rows = self._cohort_rows(person, blurred_rows)
        sharp = self.entries[0, rows]
        scores = self._cohort_scores(sharp, 0)
        strangers = self.person[rows, None] != self.person
        too_high = look_alike_score(scores[strangers], self.people, self._prior(0))
        too_alike = strangers & (scores > too_high)
        members, faces = too_alike.nonzero().unbind(1)
        self.look_alikes = list(zip(rows[members].tolist(), faces.tolist(), strict=True))
        strangers &= ~too_alike

        calibrators = [ScoreCalibrator.fit(scores, strangers, self.person, self._prior(0))]
        for level in range(1, 1 + len(BLURRED_WIDTHS)):
            features = sharp[:BLURRED_PEOPLE].clone()
            if blurred_rows:
                features[: len(blurred_rows)] = blurred[level - 1]
            scores = self._cohort_scores(features, level)
            calibrators.append(ScoreCalibrator.fit(scores, strangers[:BLURRED_PEOPLE], self.person, self._prior(level)))
        return calibrators

    def _cohort_scores(self, features: Tensor, blur_level: int) -> Tensor:
        return fisher_z(best_entries(features, self.recognizer.entries_at(blur_level, self.entries)))

    def _cohort_rows(self, person: Sequence[int], blurred_rows: list[int]) -> Tensor:
        """(M,) a face each of some people, starting with those whose blurred features are kept."""
        row_of: dict[int, int] = {}
        for row in [*blurred_rows, *range(len(person))]:
            row_of.setdefault(person[row], row)
        affordable = min(_MOST_IN_COHORT, _COHORT_SCORES // len(person))
        rows = list(row_of.values())[: max(BLURRED_PEOPLE, affordable)]
        return upload(rows, self.entries.device)

    def _prior(self, blur_level: int) -> Prior:
        if weights := self.recognizer.shipped_weights:
            return Prior(*weights.calibration[blur_level])
        return Prior(None, _SPREAD_OVER_ISOTROPIC / math.sqrt(self.entries.shape[2]))

    def match(self, probes: Probes) -> Matches:
        """For probes at one setting. Without calibrators, the scores are the cosines."""
        return self.match_cosines(self.recognizer.compare(probes, self.entries)[0], blur_levels(probes.view)[0])

    def match_cosines(self, cosines: Tensor, levels: Tensor) -> Matches:
        """From probes' (N, G) cosines and their (N,) blur levels."""
        scores = cosines
        if self.calibrators:
            mean = torch.stack([each.norms.mean for each in self.calibrators])
            spread = torch.stack([each.norms.spread for each in self.calibrators])
            scores = z_scores(fisher_z(cosines), FaceNorms(mean[levels], spread[levels]), self.person, self.weights)
        score, face = scores.max(1)
        is_same_person = self.person == self.person[face, None]
        rival_score, rival = scores.masked_fill(is_same_person, -torch.inf).max(1)
        similarity, rival_similarity = cosines.gather(1, torch.stack([face, rival], 1)).unbind(1)
        tied = rival_score.isfinite() & ((similarity - rival_similarity).abs() < TIE)
        return Matches(*download(face, score, similarity, rival_score, tied, levels))

    def accepts(self, matches: Matches, far: float, least_cosine: float | None = None) -> Tensor:
        """(N,) whether each probe matches one person, and only one, better than all but `far` of strangers would.

        Args:
            least_cosine: Decides in place of `far`.
        """
        if least_cosine is not None:
            return (matches.similarity >= least_cosine) & ~matches.tied
        if far not in self._thresholds:
            blurriest = far if self.recognizer.wraps_network else far * _BLURRIEST_SHARE_OF_FAR
            rates = [far] * len(BLURRED_WIDTHS) + [blurriest]
            by_level = [each.threshold(rate) for each, rate in zip(self.calibrators, rates, strict=True)]
            self._thresholds[far] = torch.tensor(by_level)
        threshold = self._thresholds[far][matches.blur_level]
        contested = (matches.rival_score > threshold) & (matches.score - matches.rival_score < _CLEAR_LEAD)
        return (matches.score > threshold) & ~contested & ~matches.tied
