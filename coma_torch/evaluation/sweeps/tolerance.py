"""The tolerance budget: how much eye error a recognizer can bear, at each face width."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from coma_torch.evaluation.sweeps.axes import distinct_settings
from coma_torch.evaluation.sweeps.outcomes import Outcomes
from coma_torch.evaluation.sweeps.tables import Row
from coma_torch.geometry.frames import EYE_DISTANCE, eye_error

# Round numbers.
_TYPICAL_ERROR = 0.05  # of the eye distance; assumed at simulated widths, where no aligner's error is known
_LEAST_GAIN = 0.5  # points of rank-1 that are worth recommending
_LOSSES = {"1 point": 0.01, "5 points": 0.05}


class _Curves(NamedTuple):
    """Rank-1 rates by eye error.

    Attributes:
        errors: (E,) from zero up, as shares of the eye distance.
        as_given: (E,) the rates of the faces as they are.
        by_width: Those of the faces shrunk to each simulated width.
    """

    errors: np.ndarray
    as_given: np.ndarray
    by_width: dict[float, np.ndarray]


def _curves(run: Outcomes) -> _Curves | None:
    """None for a sweep without the budget's axis."""
    rings = next((axis for axis in run.axes if axis.rule == "rings"), None)
    if rings is None or "rank" not in run.measures:
        return None
    radii, ring_of_setting = rings.deviations[:, 0].unique(return_inverse=True)
    errors = np.concatenate([[0], radii.double().numpy() / EYE_DISTANCE])
    as_given = _rates_by_ring(run.measures["rank"], run.rows[rings.name], ring_of_setting)

    rows_at_widths = distinct_settings([rings]).rows[rings.name]  # there, the rings were the only axis
    by_width = {}
    for i, width in enumerate(run.facts["widths"]):
        by_width[width] = _rates_by_ring(run.measures["rank_by_width"][i], rows_at_widths, ring_of_setting)
    return _Curves(errors, as_given, by_width)


def _rates_by_ring(ranks: Tensor, rows: Tensor, ring_of_setting: Tensor) -> np.ndarray:
    """(E,) rank-1 of the aligned faces and then on each ring, from (S, N) ranks and the rings' (R,) rows in them."""
    rates = (ranks == 1).double().mean(1)
    ring_means = torch.bincount(ring_of_setting, rates[rows]) / torch.bincount(ring_of_setting)
    return torch.cat([rates[:1], ring_means]).numpy()


def tolerance_rows(run: Outcomes) -> Iterator[Row]:
    """Rank-1 by face width and eye error. The first width is the probes' own median."""
    curves = _curves(run)
    if curves is None:
        return
    own_width = run.facts["face_width"]
    yield from _rows_at_width(run, curves.errors, curves.as_given, own_width, simulated=False)
    for width, rates in curves.by_width.items():
        yield from _rows_at_width(run, curves.errors, rates, min(width, own_width), simulated=True)


def _rows_at_width(
    run: Outcomes, errors: np.ndarray, rates: np.ndarray, width: float, simulated: bool
) -> Iterator[Row]:
    for error, rate in zip(errors.tolist(), rates.tolist(), strict=True):
        yield {
            "recognizer": run.name,
            "width": width,
            "simulated": simulated,
            "eye_error": error,
            "rank1": rate,
            "gallery_size": run.facts["people"],
        }


def error_at_loss(errors: np.ndarray, rates: np.ndarray, loss: float) -> float | None:
    """The eye error at which the rate has first fallen by `loss`, interpolated. None if it never does."""
    lost = rates[0] - rates
    past = np.flatnonzero(lost >= loss)
    if not len(past):
        return None
    crossing = slice(past[0] - 1, past[0] + 1)
    return float(np.interp(loss, lost[crossing], errors[crossing]))


def budget_sentences(run: Outcomes) -> list[str]:
    """The budget in plain words."""
    curves = _curves(run)
    if curves is None:
        return []
    own_width = run.facts["face_width"]
    clauses = [_loss_clause(curves, own_width, loss, words) for words, loss in _LOSSES.items()]
    sentences = [f"{run.name} {', and '.join(clauses)}."]
    sentences += _width_sentences(curves, own_width)
    measured = next((axis for axis in run.axes if axis.name == "measured"), None)
    if measured and curves.by_width:
        sentences.append(
            f"The measured eye error of {float(eye_error(measured.offsets).mean()):.1%} holds for the faces as they "
            "are. Those eyes were not found again in the shrunk faces, so it says nothing about other widths."
        )
    return sentences


def _loss_clause(curves: _Curves, own_width: float, loss: float, words: str) -> str:
    error = error_at_loss(curves.errors, curves.as_given, loss)
    if error is None:
        return f"has not lost {words} at {curves.errors[-1]:.0%}, the largest error tried"
    error_px = error * own_width / 2  # a face is two eye distances wide
    return f"has lost {words} at an eye error of {error:.1%} of the eye distance ({error_px:.1f} px on these faces)"


def _width_sentences(curves: _Curves, own_width: float) -> Iterator[str]:
    """For each width below the faces' own: whether better eyes or the next larger width would gain more."""
    smaller_widths = [width for width in curves.by_width if width < own_width]
    larger_width = own_width
    larger_rate = float(np.interp(_TYPICAL_ERROR, curves.errors, curves.as_given))
    for width in sorted(smaller_widths, reverse=True):
        rates = curves.by_width[width]
        rate = float(np.interp(_TYPICAL_ERROR, curves.errors, rates))
        gain_by_marks = 100 * (rates[0] - rate)
        gain_by_size = 100 * (larger_rate - rate)
        verdict = _verdict(gain_by_marks, gain_by_size)
        yield (
            f"At {width:g} px and an assumed eye error of {_TYPICAL_ERROR:.1%}, {verdict}: {gain_by_marks:+.1f} "
            f"points from perfect eyes, and {gain_by_size:+.1f} from a face of {larger_width:.0f} px."
        )
        larger_width = width
        larger_rate = rate


def _verdict(gain_by_marks: float, gain_by_size: float) -> str:
    if max(gain_by_marks, gain_by_size) < _LEAST_GAIN:
        return "neither gains much"
    if gain_by_marks > gain_by_size:
        return "better landmarks gain more"
    return "a larger face gains more"
