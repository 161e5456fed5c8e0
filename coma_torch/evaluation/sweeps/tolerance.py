"""The tolerance budget: how much eye error a recognizer can bear, at each face width."""

from collections.abc import Iterator

import numpy as np
import torch

from coma_torch.evaluation.sweeps.axes import Axis, distinct_settings
from coma_torch.evaluation.sweeps.outcomes import Outcomes
from coma_torch.evaluation.sweeps.tables import Row
from coma_torch.geometry.frames import EYE_DISTANCE, eye_error

_TYPICAL_ERROR = 0.05  # assumed at simulated widths, where no aligner's error is known


def _rings(run: Outcomes) -> Axis | None:
    return next((axis for axis in run.axes if axis.rule == "rings"), None) if "rank" in run.measures else None


def _curves(run: Outcomes, rings: Axis) -> tuple[np.ndarray, dict[float | None, np.ndarray]]:
    """Eye errors from zero up, and the rank-1 rates at them for each width. None is the faces as they are."""
    radii, ring = rings.deviations[:, 0].unique(return_inverse=True)
    ranks = {None: (run.measures["rank"], run.rows[rings.name])}
    for i, width in enumerate(run.facts["widths"]):
        ranks[width] = (run.measures["rank_by_width"][i], distinct_settings([rings])[1][0])
    curves: dict[float | None, np.ndarray] = {}
    for width, (rank, rows) in ranks.items():
        rates = (rank == 1).double().mean(1)
        curves[width] = torch.cat([rates[:1], torch.bincount(ring, rates[rows]) / torch.bincount(ring)]).numpy()
    return np.concatenate([[0], radii.double().numpy() / EYE_DISTANCE]), curves


def tolerance_rows(run: Outcomes) -> Iterator[Row]:
    """Rank-1 by face width and eye error. The first width is the probes' own median."""
    if rings := _rings(run):
        errors, curves = _curves(run, rings)
        own = run.facts["face_width"]
        for width, rates in curves.items():
            for error, rate in zip(errors.tolist(), rates.tolist(), strict=True):
                where = {"width": min(width or own, own), "simulated": width is not None, "eye_error": error}
                yield {"recognizer": run.name, **where, "rank1": rate, "gallery_size": run.facts["people"]}


def error_at_loss(errors: np.ndarray, rates: np.ndarray, loss: float) -> float | None:
    """The eye error at which the rate has first fallen by `loss`, interpolated. None if it never does."""
    lost = rates[0] - rates
    past = np.flatnonzero(lost >= loss)
    return (
        float(np.interp(loss, lost[past[0] - 1 : past[0] + 1], errors[past[0] - 1 : past[0] + 1]))
        if len(past)
        else None
    )


def budget_sentences(run: Outcomes) -> list[str]:
    """The budget in plain words."""
    if not (rings := _rings(run)):
        return []
    errors, curves = _curves(run, rings)
    clauses = []
    for points, words in ((0.01, "1 point"), (0.05, "5 points")):
        at = error_at_loss(errors, curves[None], points)
        pixels = f"{(at or 0) * run.facts['face_width'] / 2:.1f} px on these faces"
        clauses.append(
            f"has lost {words} at an eye error of {at:.1%} of the eye distance ({pixels})"
            if at is not None
            else f"has not lost {words} at {errors[-1]:.0%}, the largest error tried"
        )
    sentences = [f"{run.name} {clauses[0]}, and {clauses[1]}."]
    sentences += _width_sentences(run, errors, curves)
    measured = next((axis for axis in run.axes if axis.name == "measured"), None)
    if measured and run.facts["widths"]:
        sentences.append(
            f"The measured eye error of {float(eye_error(measured.offsets).mean()):.1%} holds for the faces as they "
            "are. Those eyes were not found again in the shrunk faces, so it says nothing about other widths."
        )
    return sentences


def _width_sentences(run: Outcomes, errors: np.ndarray, curves: dict[float | None, np.ndarray]) -> Iterator[str]:
    """For each width below the faces' own: whether better eyes or the next larger width would gain more."""
    own = run.facts["face_width"]
    larger: float | None = None
    for width in sorted((width for width in run.facts["widths"] if width < own), reverse=True):
        now = float(np.interp(_TYPICAL_ERROR, errors, curves[width]))
        by_marks = 100 * (curves[width][0] - now)
        by_size = 100 * (float(np.interp(_TYPICAL_ERROR, errors, curves[larger])) - now)
        if max(by_marks, by_size) < 0.5:
            verdict = "neither gains much"
        elif by_marks > by_size:
            verdict = "better landmarks gain more"
        else:
            verdict = "a larger face gains more"
        yield (
            f"At {width:g} px and an assumed eye error of {_TYPICAL_ERROR:.1%}, {verdict}: "
            f"{by_marks:+.1f} points from perfect eyes, and {by_size:+.1f} from a face of {larger or own:.0f} px."
        )
        larger = width
