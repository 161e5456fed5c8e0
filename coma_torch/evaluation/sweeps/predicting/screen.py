"""One chunk of a network's fast sweep.

1. The aligned crops are computed exactly, and a few anchor settings quickly. The rest is predicted from those.
2. A random sample of the rest is computed. It shows how far predictions are off, and whether they can be trusted.
3. The close calls among the predictions are computed quickly, in rounds. Each round sharpens the predictions of the
   crops round it, so that some of those are close calls no longer.
4. The close calls among all quick crops are computed exactly.

"Quickly" is in bfloat16 where the hardware gains by that, and otherwise exactly.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from coma_torch.evaluation.sweeps.predicting.forecast import Forecast
from coma_torch.evaluation.sweeps.predicting.interpolation import Plan
from coma_torch.evaluation.sweeps.predicting.table import GENUINE, LEAD, CropTable
from coma_torch.geometry.view import View
from coma_torch.recognition.base import Recognizer
from coma_torch.recognition.enrolment import Enrolled
from coma_torch.recognition.networks.low_precision import in_low_precision
from coma_torch.runtime.rng import Rng

# These were chosen by trial, on SFace, ResNet-18 and LFW.
_CLOSE = 2.0  # standard deviations of a figure's error, within which a decision is a close call
_SURE = 3.0  # the same, where one wrong decision would spoil all of a probe's
_SETTLED = 6.0  # beyond which a crop is not predicted again
_ROUNDS = 5
# More is computed until the expected share of wrong decisions is this low. The true share is about a fifth lower.
_WRONG_SHARE = 0.0004
_WRONG_IMPOSTOR_SHARE = 0.0023
_SAMPLED_PER_PROBE = 2
_MOST_SAMPLED_ANYWAY = 96  # so that even a few probes try each of the paper's settings
_COMPARED_PRECISIONS = 12  # aligned crops of a chunk, which are computed both ways
_USUAL_SHARE = 0.85  # of the sample. Errors that are any commoner than the rest widen the band enough to cover them
_OUTLIER = 5.0  # times the largest usual error, at which a network is not smooth. SFace reaches 2.5, and pixels 4
_HARMLESS_ERROR = 0.05  # of a unit embedding, below which nothing is an outlier
_MOST_WRONG_DECISIONS = 1  # in a chunk's sample. Chance gives one in about fifty chunks


class Screened(NamedTuple):
    """A chunk's `measures`, and how many crops were `computed`. The measures are None if the sample failed."""

    measures: dict[str, Tensor] | None
    computed: int


class NetworkScreen:
    """Decides rank-1, and on which side of some thresholds each claimed score lies.

    Args:
        ranked: Whether ranks count. They do not for pairs.
        thresholds: Of verification, first that of the false-accept rate. With none, no scores are kept.
        worst_case: Whether a probe's worst setting counts.
    """

    def __init__(
        self,
        recognizer: Recognizer,
        enrolled: Enrolled,
        plan: Plan,
        ranked: bool,
        thresholds: Sequence[float],
        worst_case: bool,
    ) -> None:
        self.exact = recognizer
        self.quick = in_low_precision(recognizer) or recognizer
        self.enrolled = enrolled
        self.plan = plan
        self.ranked = ranked
        self.thresholds = torch.tensor(thresholds)
        self.close = _SURE if worst_case else _CLOSE

    @torch.no_grad()
    def measure(self, view: View, own: Tensor, impostors: Tensor, seed: int) -> Screened:
        """For a view of N faces at all S settings, with their (N,) own people and (N, M) impostors."""
        table = CropTable(self.enrolled, view, own, impostors if len(self.thresholds) else None)
        aligned = table.rows(self.plan.anchors[:1])
        aligned_features, rounding = self._compute_aligned(table, aligned)
        at_anchors = torch.cat([aligned_features, table.compute(self.quick, table.rows(self.plan.anchors[1:]))])
        forecast = Forecast(table, self.plan, at_anchors.unflatten(0, (-1, len(own))))
        if not self._passes(forecast, rounding, Rng(seed)):
            return Screened(None, table.computed)
        self._compute_close_calls(forecast, rounding)
        if self.quick is not self.exact:
            table.compute(self.exact, forecast.known & ~aligned & (self._clearance(table.figures, rounding) <= _SURE))
        return Screened(table.measures, table.computed)

    def _passes(self, forecast: Forecast, rounding: Tensor, rng: Rng) -> bool:
        """Whether a random sample has no embedding that is far off, and next to no clear decision that was wrong."""
        figures = forecast.table.figures
        sample = _sample(~forecast.known, rng)
        guesses = forecast.predict(~forecast.known, kept=sample)
        predicted = figures[sample]
        errors = (forecast.compute(self.quick, sample) - guesses).norm(dim=1).cpu()

        relative = errors / forecast.scale[sample]
        is_outlier = (relative > _OUTLIER * relative.quantile(_USUAL_SHARE)) & (errors > _HARMLESS_ERROR)
        differs = ((self._margins(predicted) > 0) != (self._margins(figures[sample]) > 0)).any(1)
        spread = _root_mean_square((figures[sample] - predicted) / forecast.scale[sample, None])
        was_clear = self._clearance(predicted, forecast.scale[sample, None] * spread + rounding) > _SURE
        return not is_outlier.any() and int((differs & was_clear).sum()) <= _MOST_WRONG_DECISIONS

    def _compute_close_calls(self, forecast: Forecast, rounding: Tensor) -> None:
        """Each round takes an even part of each face's close calls, the closest first."""
        figures = forecast.table.figures
        has_impostors = forecast.table.impostor_scores.numel() > 0
        figure_errors, _ = forecast.errors()
        clearance = self._clearance(figures, figure_errors + rounding)
        chosen = ~forecast.known
        for rounds_left in range(_ROUNDS, 0, -1):
            has_new_knots = chosen.any(0)
            forecast.predict(has_new_knots & ((clearance < _SETTLED) | has_impostors))
            figure_errors, impostor_errors = forecast.errors()
            clearance = self._clearance(figures, figure_errors + rounding)
            needed = (clearance <= self.close) & ~forecast.known
            needed |= _riskiest(torch.special.ndtr(-clearance), ~needed & ~forecast.known, _WRONG_SHARE)
            if has_impostors:
                risk = self._impostor_risk(forecast.table.impostor_scores, impostor_errors)
                needed |= _riskiest(risk, ~needed & ~forecast.known, _WRONG_IMPOSTOR_SHARE)
            if not needed.any():
                return
            turn = clearance.masked_fill(~needed, torch.nan).argsort(0).argsort(0)  # NaN sorts last
            chosen = turn < needed.sum(0) / rounds_left
            forecast.compute(self.quick, chosen)
        if has_impostors:
            forecast.predict(chosen.any(0).expand_as(chosen))

    def _impostor_risk(self, scores: Tensor, errors: Tensor) -> Tensor:
        """(S, N) the share of each crop's (S, N, M) impostor scores that is likely on the threshold's wrong side."""
        margins = (scores - self.thresholds[0]).abs_()
        return torch.special.ndtr(margins.div_(-errors[..., None])).mean(2).nan_to_num_()

    def _compute_aligned(self, table: CropTable, aligned: Tensor) -> tuple[Tensor, Tensor]:
        """The (N, D) exact features of those crops, and the (2,) error that low precision gives the figures."""
        if self.quick is self.exact:
            return table.compute(self.exact, aligned), torch.zeros(2)
        compared = aligned.clone()
        compared[0, _COMPARED_PRECISIONS:] = False
        table.compute(self.quick, compared)
        quick_figures = table.figures[compared]
        features = table.compute(self.exact, aligned)
        return features, _root_mean_square(table.figures[compared] - quick_figures)

    def _margins(self, figures: Tensor) -> Tensor:
        """(..., B) how far (..., 2) figures lie above each boundary between two decisions."""
        margins = figures[..., GENUINE, None] - self.thresholds
        return torch.cat([figures[..., LEAD, None], margins], -1) if self.ranked else margins

    def _clearance(self, figures: Tensor, errors: Tensor) -> Tensor:
        """(...) by how many of their (..., 2) errors the figures clear the nearest boundary."""
        of_boundary = [LEAD] * self.ranked + [GENUINE] * len(self.thresholds)
        return (self._margins(figures).abs() / errors[..., of_boundary]).nan_to_num(0).amin(-1)


def _riskiest(risk: Tensor, skipped: Tensor, allowed: float) -> Tensor:
    """(S, N) the fewest of the skipped crops, without which the risk has at most that mean over all crops."""
    ascending, order = risk.masked_fill(~skipped, 0).flatten().sort()
    riskiest = order[ascending.cumsum(0) > allowed * len(order)]
    return torch.zeros(len(order), dtype=torch.bool).index_fill_(0, riskiest, True).view_as(skipped)


def _sample(skipped: Tensor, rng: Rng) -> Tensor:
    """A random part of an (S, N) mask of whole rows, spread evenly over its settings and over the faces."""
    settings = skipped[:, 0].nonzero()[:, 0]
    faces = skipped.shape[1]
    count = max(_SAMPLED_PER_PROBE * faces, min(len(settings), _MOST_SAMPLED_ANYWAY))
    shuffled_settings = settings[rng.uniform(0, 1, len(settings)).argsort()]
    shuffled_faces = rng.uniform(0, 1, faces).argsort()
    turn = torch.arange(count)
    sample = torch.zeros_like(skipped)
    sample[shuffled_settings[turn % len(settings)], shuffled_faces[turn * faces // count]] = True
    return sample


def _root_mean_square(errors: Tensor) -> Tensor:
    return errors.square().mean(0).sqrt()
