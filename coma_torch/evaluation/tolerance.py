"""The tolerance budget: how much eye error a recognizer can bear, at each face width."""

from collections.abc import Iterator

import numpy as np
import torch

from coma_torch.evaluation.axes import Axis, distinct_settings
from coma_torch.evaluation.outcomes import Outcomes
from coma_torch.evaluation.tables import Row
from coma_torch.geometry.frames import EYE_DISTANCE, eye_error

_TYPICAL_ERROR = 0.05  # assumed where the sweep measured no aligner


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
        for width, rates in curves.items():
            for error, rate in zip(errors.tolist(), rates.tolist(), strict=True):
                where = {"width": width or run.facts["face_width"], "simulated": width is not None, "eye_error": error}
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
    measured = next((axis for axis in run.axes if axis.name == "measured"), None)
    error = float(eye_error(measured.offsets).mean()) if measured else _TYPICAL_ERROR
    larger: float | None = None
    for width in sorted(run.facts["widths"], reverse=True):
        if width < run.facts["face_width"]:
            now, closer = (float(np.interp(error, errors, curves[w])) for w in (width, larger))
            by_marks, by_size = 100 * (curves[width][0] - now), 100 * (closer - now)
            verdict = "better landmarks gain more" if by_marks > by_size else "a larger face gains more"
            sentences.append(
                f"At {width:g} px and {'the measured' if measured else 'an assumed'} eye error of {error:.1%}, "
                f"{verdict if max(by_marks, by_size) >= 0.5 else 'neither gains much'}: "
                f"{by_marks:+.1f} points from perfect eyes, "
                f"and {by_size:+.1f} from a face of {larger or run.facts['face_width']:.0f} px."
            )
            larger = width
    return sentences
