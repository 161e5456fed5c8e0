"""One chunk of a network's fast sweep.

1. The aligned crops are computed exactly, and a few anchor settings quickly. The rest is predicted from those.
2. A random sample of the rest is computed. It shows how far predictions are off, and whether they can be trusted.
3. The close calls among the predictions are computed quickly, and the close calls among all quick ones exactly.

"Quickly" is in bfloat16 where the hardware gains by that, and otherwise exactly.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from coma_torch.evaluation.sweeps.predicting.interpolation import Interpolation
from coma_torch.evaluation.sweeps.predicting.table import GENUINE, LEAD, CropTable
from coma_torch.geometry.view import View
from coma_torch.ops.normalise import unit_length
from coma_torch.recognition.base import Recognizer
from coma_torch.recognition.enrolment import Enrolled
from coma_torch.recognition.networks.low_precision import in_low_precision
from coma_torch.runtime.devices import upload
from coma_torch.runtime.rng import Rng

# These were chosen by trial, on SFace and LFW.
_CLOSE = 3.0  # standard deviations of a figure's error, within which a decision is a close call
_SAMPLED_PER_PROBE = 2
_MOST_SAMPLED_ANYWAY = 96  # so that even a few probes try each of the paper's settings
_LEAST_AMPLITUDE = 1e-3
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
        thresholds: Of verification. With none, no scores are kept.
    """

    def __init__(
        self, recognizer: Recognizer, enrolled: Enrolled, plan: Interpolation, ranked: bool, thresholds: Sequence[float]
    ) -> None:
        self.exact = recognizer
        self.quick = in_low_precision(recognizer) or recognizer
        self.enrolled = enrolled
        self.plan = plan
        self.ranked = ranked
        self.thresholds = torch.tensor(thresholds)

    @torch.no_grad()
    def measure(self, view: View, own: Tensor, impostors: Tensor, seed: int) -> Screened:
        """For a view of N faces at all S settings, with their (N,) own people and (N, M) impostors."""
        table = CropTable(self.enrolled, view, own, impostors if len(self.thresholds) else None)
        aligned = _rows(view, self.plan.anchors[:1])
        anchors = _rows(view, self.plan.anchors)
        aligned_features, rounding = self._compute_aligned(table, aligned)
        at_anchors = torch.cat([aligned_features, table.compute(self.quick, anchors & ~aligned)])
        at_anchors = at_anchors.unflatten(0, (-1, len(own)))
        weights = upload(self.plan.weights, view.device)
        table.predict(at_anchors, weights, ~anchors)

        # A face that the anchors move further is also predicted worse.
        amplitude = (at_anchors - at_anchors[0]).norm(dim=2).mean(0).cpu().clamp(min=_LEAST_AMPLITUDE)
        scale = self.plan.deviation[:, None] * amplitude
        sample = _sample(~anchors, Rng(seed))
        predicted = table.figures[sample]
        settings, faces = upload(sample.nonzero().T, view.device)
        guesses = unit_length(torch.einsum("ma,amd->md", weights[settings], at_anchors[:, faces]))
        errors = (table.compute(self.quick, sample) - guesses).norm(dim=1).cpu()
        spread = _root_mean_square((table.figures[sample] - predicted) / scale[sample, None])
        band = _CLOSE * (scale[..., None] * spread + rounding)
        if not self._passes(errors, scale[sample], predicted, table.figures[sample], band[sample]):
            return Screened(None, table.computed)

        known = anchors | sample
        close = self._is_close(table.figures, band) & ~known
        table.compute(self.quick, close)
        if self.quick is not self.exact:
            table.compute(self.exact, (known | close) & ~aligned & self._is_close(table.figures, _CLOSE * rounding))
        return Screened(table.measures, table.computed)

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

    def _is_close(self, figures: Tensor, band: Tensor) -> Tensor:
        """(...) whether (..., 2) figures lie within their (..., 2) band of any boundary."""
        of_boundary = [LEAD] * self.ranked + [GENUINE] * len(self.thresholds)
        return (self._margins(figures).abs() <= band[..., of_boundary]).any(-1)

    def _passes(self, errors: Tensor, scale: Tensor, predicted: Tensor, computed: Tensor, band: Tensor) -> bool:
        """Whether the sample has no embedding that is far off, and next to no skipped decision that was wrong."""
        relative = errors / scale
        is_outlier = (relative > _OUTLIER * relative.quantile(_USUAL_SHARE)) & (errors > _HARMLESS_ERROR)
        differs = ((self._margins(predicted) > 0) != (self._margins(computed) > 0)).any(1)
        wrong = differs & ~self._is_close(predicted, band)
        return not is_outlier.any() and int(wrong.sum()) <= _MOST_WRONG_DECISIONS


def _rows(view: View, settings: Tensor) -> Tensor:
    """The (S, N) mask of all crops at these settings."""
    return torch.zeros(view.shape, dtype=torch.bool).index_fill_(0, settings, True)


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
