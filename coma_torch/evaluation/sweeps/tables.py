"""Rows of figures from outcomes, with 95% intervals over people."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from coma_torch.evaluation.intervals import (
    Estimate,
    Resampled,
    estimate,
    estimate_difference,
    estimate_robustness,
    estimate_robustness_gain,
    resample,
    with_sampled_settings,
)
from coma_torch.evaluation.metrics import equal_error_rate, threshold_at_far
from coma_torch.evaluation.sweeps.axes import Axis
from coma_torch.evaluation.sweeps.outcomes import Outcomes
from coma_torch.geometry.frames import EYE_DISTANCE, eye_error
from coma_torch.runtime.errors import require

Row = dict[str, Any]

_SETTINGS_AT_ONCE = 256
_MOST_DRIFT = 2.0  # of opposite features
_UNSEEN_DRIFT = 2.0  # times the largest seen; at 1, skewed drifts of 10 people are covered in 86% of simulations


def bounded(name: str, figure: Estimate) -> Row:
    """A figure with the two ends of its interval."""
    return {name: float(figure.value), f"{name}_low": float(figure.low), f"{name}_high": float(figure.high)}


def _rates(
    run: Outcomes, hits: Tensor, person: Tensor, sigma: float, seed: int
) -> tuple[Resampled, dict[str, Resampled]]:
    """From (S, N) hits: the rate of the aligned faces, and the rate over each axis."""
    axes = list(run.rated_axes)
    values = torch.stack([hits[0].double(), *(run.over(axis, hits, sigma) for axis in axes)])
    aligned, *overall = resample(values, person, seed).unbind()
    by_axis = {axis.name: _over_draws(run, axis, hits, mean, seed) for axis, mean in zip(axes, overall, strict=True)}
    return aligned, by_axis


def _over_draws(run: Outcomes, axis: Axis, values: Tensor, mean: Resampled, seed: int, most: float = 1.0) -> Resampled:
    """The mean of (S, N) values over an axis, allowing for chance in its offsets if they were drawn."""
    if not axis.drawn:
        return mean
    parts = run.rows[axis.name].split(_SETTINGS_AT_ONCE)
    by_setting = torch.cat([values[rows].double().mean(1) for rows in parts])
    return with_sampled_settings(mean, by_setting, seed, most)


def summary_rows(run: Outcomes, sigma: float, rank: int, seed: int) -> Iterator[Row]:
    """Shan's Table 3."""
    r0, by_axis = _rates(run, run.hits(rank), run.measures["person"], sigma, seed)
    for axis, r_star in by_axis.items():
        figures = {"r0": estimate(r0), "r_star": estimate(r_star), "R": estimate_robustness(r_star, r0)}
        row = {"recognizer": run.name, "axis": axis, **{name: float(each.value) for name, each in figures.items()}}
        for name, figure in figures.items():
            row |= bounded(name, figure)
        yield row | {
            "rank": rank,
            "sigma": sigma,
            "gallery_size": run.facts["people"],
            "probes": len(run.measures["person"]),
        }


def difference_rows(run: Outcomes, baseline: Outcomes, sigma: float, rank: int, seed: int) -> Iterator[Row]:
    """The run's figures minus the baseline's, on the same resampled people. Nothing if their probes differ."""
    if run.facts["probe_set"] != baseline.facts["probe_set"]:
        return
    person = run.measures["person"]
    our_r0, ours = _rates(run, run.hits(rank), person, sigma, seed)
    their_r0, theirs = _rates(baseline, baseline.hits(rank), person, sigma, seed)
    for axis in run.rated_axes:
        if any(map(axis.matches, baseline.rated_axes)):
            our_r_star = ours[axis.name]
            their_r_star = theirs[axis.name]
            yield {
                "recognizer": run.name,
                "baseline": baseline.name,
                "axis": axis.name,
                **bounded("r0", estimate_difference(our_r0, their_r0)),
                **bounded("r_star", estimate_difference(our_r_star, their_r_star)),
                **bounded("R", estimate_robustness_gain(our_r_star, our_r0, their_r_star, their_r0)),
            }


def curve_rows(run: Outcomes, rank: int, seed: int) -> Iterator[Row]:
    """One row per axis and setting."""
    columns: dict[str, Tensor] = {}
    if "rank" in run.measures:
        person = run.measures["person"]
        parts = [estimate(resample(hits, person, seed)) for hits in run.hits(rank).split(_SETTINGS_AT_ONCE)]
        rate, low, high = map(torch.cat, zip(*parts, strict=True))
        columns |= {"rate": rate, "rate_low": low, "rate_high": high}
    if "drift" in run.measures:
        columns["drift"] = run.measures["drift"].nanmean(1)
    for axis in run.axes:
        dx, dy = axis.deviations.T
        table = {"dx": dx, "dy": dy, "dx_percent": dx * 100 / EYE_DISTANCE, "dy_percent": dy * 100 / EYE_DISTANCE}
        table |= dict(
            zip(("left_dx", "left_dy", "right_dx", "right_dy"), axis.offsets[:, :2].flatten(1).T, strict=True)
        )
        table |= {"eye_error": eye_error(axis.offsets)} | {name: c[run.rows[axis.name]] for name, c in columns.items()}
        for values in zip(*(column.tolist() for column in table.values()), strict=True):
            row = {"recognizer": run.name, "axis": axis.name, **dict(zip(table, values, strict=True))}
            yield row | {"gallery_size": run.facts["people"]}


def verification_rows(run: Outcomes, sigma: float, far: float, seed: int) -> Iterator[Row]:
    """EER, and TAR and FAR at the threshold that gives `far` on aligned faces and is then held."""
    genuine, impostor = run.measure("genuine"), run.measure("impostor").flatten(1)
    claimed, tried = ~genuine[0].isnan(), ~impostor[0].isnan()
    genuine, impostor, person = genuine[:, claimed], impostor[:, tried], run.measures["person"][claimed]
    threshold = threshold_at_far(impostor[0], far)
    require(
        far * impostor.shape[1] >= 1 - 1e-9,
        f"{impostor.shape[1]} impostor trials cannot show a false-accept rate of {far:g}. Give a higher one.",
    )
    accepted, fooled = genuine > threshold, impostor > threshold
    eer = torch.tensor([equal_error_rate(*pair) for pair in zip(genuine, impostor, strict=True)], dtype=torch.float64)
    tar0, tar_star = _rates(run, accepted, person, sigma, seed)
    for axis in run.rated_axes:
        if axis.rule == "worst":
            eer_star = equal_error_rate(
                run.over(axis, genuine, sigma), run.over(axis, impostor, sigma, high_is_bad=True)
            )
        else:
            eer_star = float(run.over(axis, eer, sigma))
        yield {
            "recognizer": run.name,
            "axis": axis.name,
            "eer0": float(eer[0]),
            "eer_star": eer_star,
            **bounded("tar0", estimate(tar0)),
            **bounded("tar_star", estimate(tar_star[axis.name])),
            "far0": float(fooled[0].double().mean()),
            "far_star": float(run.over(axis, fooled, sigma, high_is_bad=True).mean()),
            "threshold": threshold,
            "genuine_trials": genuine.shape[1],
            "impostor_trials": impostor.shape[1],
        }


def resampled_drift(drift: Tensor, person: Tensor, seed: int) -> Resampled:
    """The mean of (N,) drifts. Real ones lie far below the most possible, so the pseudo-person's follows them."""
    highest = min(_UNSEEN_DRIFT * float(drift.max()), _MOST_DRIFT)
    return resample(drift[None], person, seed, span=(0.0, highest)).unbind()[0]


def drift_rows(run: Outcomes, sigma: float, seed: int) -> Iterator[Row]:
    """One minus the cosine between a face's features with and without the offset."""
    found = ~run.measure("drift")[0].isnan()
    drift = run.measure("drift")[:, found]
    person = run.measures["person"][found]
    for axis in run.rated_axes:
        mean = resampled_drift(run.over(axis, drift, sigma, high_is_bad=True), person, seed)
        mean = _over_draws(run, axis, drift, mean, seed, _MOST_DRIFT)
        yield {"recognizer": run.name, "axis": axis.name, **bounded("drift", estimate(mean)), "probes": len(person)}
