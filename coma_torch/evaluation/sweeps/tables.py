"""Rows of figures from outcomes, with 95% intervals over people."""

from collections.abc import Iterator
from typing import Any, NamedTuple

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
from coma_torch.evaluation.metrics import allowed_false_accepts, equal_error_rate, threshold_at_far
from coma_torch.evaluation.sweeps.axes import Axis
from coma_torch.evaluation.sweeps.outcomes import Outcomes
from coma_torch.evaluation.ten_fold import Folds, mean_and_error, ten_folds
from coma_torch.geometry.frames import EYE_DISTANCE, eye_error
from coma_torch.runtime.errors import require

Row = dict[str, Any]

_SETTINGS_AT_ONCE = 256  # a round number that bounds the float64 copy of their values
_MOST_DRIFT = 2.0  # of opposite features
_UNSEEN_DRIFT = 2.0  # times the largest seen; at 1, skewed drifts of 10 people are covered in 86% of simulations


def bounded(name: str, figure: Estimate) -> Row:
    """A figure with the two ends of its interval."""
    return {name: float(figure.value), f"{name}_low": float(figure.low), f"{name}_high": float(figure.high)}


class _Rates(NamedTuple):
    """The rate of the aligned faces, and the rate over each axis by its name."""

    aligned: Resampled
    by_axis: dict[str, Resampled]


def _rates(run: Outcomes, hits: Tensor, person: Tensor, sigma: float, seed: int) -> _Rates:
    """From the (S, N) hits of probes that show these (N,) people."""
    axes = list(run.rated_axes)
    over_axes = [run.over(axis, hits, sigma) for axis in axes]
    by_probe = torch.stack([hits[0].double(), *over_axes])
    aligned, *means = resample(by_probe, person, seed).unbind()
    by_axis = {axis.name: _over_draws(run, axis, hits, mean, seed) for axis, mean in zip(axes, means, strict=True)}
    return _Rates(aligned, by_axis)


def _over_draws(run: Outcomes, axis: Axis, values: Tensor, mean: Resampled, seed: int, most: float = 1.0) -> Resampled:
    """The mean of (S, N) values over an axis, allowing for chance in its offsets if they were drawn."""
    if not axis.drawn:
        return mean
    parts = run.rows[axis.name].split(_SETTINGS_AT_ONCE)
    by_setting = torch.cat([values[rows].double().mean(1) for rows in parts])
    return with_sampled_settings(mean, by_setting, seed, most)


def summary_rows(run: Outcomes, sigma: float, rank: int, seed: int) -> Iterator[Row]:
    """Shan's Table 3: r0, r* and R for each axis."""
    person = run.measures["person"]
    rates = _rates(run, run.hits(rank), person, sigma, seed)
    r0 = rates.aligned
    for axis, r_star in rates.by_axis.items():
        figures = {"r0": estimate(r0), "r_star": estimate(r_star), "R": estimate_robustness(r_star, r0)}
        row: Row = {"recognizer": run.name, "axis": axis}
        row |= dict.fromkeys(figures)  # puts the three figures' columns before those of their intervals
        for name, figure in figures.items():
            row |= bounded(name, figure)
        yield row | {"rank": rank, "sigma": sigma, "gallery_size": run.facts["people"], "probes": len(person)}


def difference_rows(run: Outcomes, baseline: Outcomes, sigma: float, rank: int, seed: int) -> Iterator[Row]:
    """The run's figures minus the baseline's, on the same resampled people. Nothing if their probes differ."""
    if run.facts["probe_set"] != baseline.facts["probe_set"]:
        return
    person = run.measures["person"]
    ours = _rates(run, run.hits(rank), person, sigma, seed)
    theirs = _rates(baseline, baseline.hits(rank), person, sigma, seed)
    for axis in run.rated_axes:
        if not any(axis.matches(other) for other in baseline.rated_axes):
            continue
        our_r_star = ours.by_axis[axis.name]
        their_r_star = theirs.by_axis[axis.name]
        row: Row = {"recognizer": run.name, "baseline": baseline.name, "axis": axis.name}
        row |= bounded("r0", estimate_difference(ours.aligned, theirs.aligned))
        row |= bounded("r_star", estimate_difference(our_r_star, their_r_star))
        row |= bounded("R", estimate_robustness_gain(our_r_star, ours.aligned, their_r_star, theirs.aligned))
        yield row


def curve_rows(run: Outcomes, rank: int, far: float, seed: int) -> Iterator[Row]:
    """One row per axis and setting."""
    figures = _figures_by_setting(run, rank, seed)
    if run.facts["task"] == "pairs":
        figures = _pair_figures_by_setting(run, far) | figures
    for axis in run.axes:
        columns = _offset_columns(axis)
        for name, figure in figures.items():
            columns[name] = figure[run.rows[axis.name]]
        listed = [column.tolist() for column in columns.values()]
        for values in zip(*listed, strict=True):
            cells = dict(zip(columns, values, strict=True))
            yield {"recognizer": run.name, "axis": axis.name, **cells, "gallery_size": run.facts["people"]}


def _figures_by_setting(run: Outcomes, rank: int, seed: int) -> dict[str, Tensor]:
    """(S,) columns: the rate with its interval, and the drift, as far as the run has them."""
    columns = {}
    if "rank" in run.measures:
        person = run.measures["person"]
        parts = [estimate(resample(hits, person, seed)) for hits in run.hits(rank).split(_SETTINGS_AT_ONCE)]
        columns["rate"] = torch.cat([part.value for part in parts])
        columns["rate_low"] = torch.cat([part.low for part in parts])
        columns["rate_high"] = torch.cat([part.high for part in parts])
    if "drift" in run.measures:
        columns["drift"] = run.measures["drift"].nanmean(1)
    return columns


def _pair_figures_by_setting(run: Outcomes, far: float) -> dict[str, Tensor]:
    """(S,) columns: the ten-fold accuracy if the pairs are enough for it, and the true-accept rate."""
    run.require_verified(far)
    trials = _trials(run)
    columns = {}
    if folds := ten_folds(trials.genuine[0], trials.impostor[0]):
        decisions = zip(*folds.accepts(trials.genuine, trials.impostor), strict=True)
        columns["accuracy"] = torch.stack([folds.accuracies(*each).mean() for each in decisions])
    columns["tar"] = (trials.genuine > threshold_at_far(trials.impostor[0], far)).double().mean(1)
    return columns


def _offset_columns(axis: Axis) -> dict[str, Tensor]:
    """(R,) columns that say where each of the axis's settings puts the eyes."""
    dx, dy = axis.deviations.T
    left_dx, left_dy = axis.offsets[:, 0].T
    right_dx, right_dy = axis.offsets[:, 1].T
    columns = {"dx": dx, "dy": dy}
    columns["dx_percent"] = dx * 100 / EYE_DISTANCE
    columns["dy_percent"] = dy * 100 / EYE_DISTANCE
    columns |= {"left_dx": left_dx, "left_dy": left_dy, "right_dx": right_dx, "right_dy": right_dy}
    columns["eye_error"] = eye_error(axis.offsets)
    return columns


class _Trials(NamedTuple):
    """(S, T) scores of the genuine trials, (S, U) of the impostor trials, and the (T,) person of each genuine one."""

    genuine: Tensor
    impostor: Tensor
    person: Tensor


def _trials(run: Outcomes) -> _Trials:
    """The verification trials that were made. The measures have NaN for the others."""
    genuine = run.measure("genuine")
    impostor = run.measure("impostor").flatten(1)
    has_genuine = ~genuine[0].isnan()
    has_impostor = ~impostor[0].isnan()
    return _Trials(genuine[:, has_genuine], impostor[:, has_impostor], run.measures["person"][has_genuine])


def verification_rows(run: Outcomes, sigma: float, far: float, seed: int) -> Iterator[Row]:
    """EER, and TAR and FAR at the threshold that gives `far` on aligned faces and is then held."""
    run.require_verified(far)
    trials = _trials(run)
    genuine_count = trials.genuine.shape[1]
    impostor_count = trials.impostor.shape[1]
    threshold = threshold_at_far(trials.impostor[0], far)
    require(
        allowed_false_accepts(far, impostor_count) >= 1,
        f"{impostor_count} impostor trials cannot show a false-accept rate of {far:g}. Give a higher one.",
    )
    true_accepts = trials.genuine > threshold
    false_accepts = trials.impostor > threshold
    eer = torch.tensor(list(map(equal_error_rate, trials.genuine, trials.impostor)), dtype=torch.float64)
    tar = _rates(run, true_accepts, trials.person, sigma, seed)
    folds = ten_folds(trials.genuine[0], trials.impostor[0]) if run.facts["task"] == "pairs" else None
    for axis in run.rated_axes:
        row: Row = {"recognizer": run.name, "axis": axis.name}
        if folds:
            row |= _ten_fold_columns(run, axis, trials, folds, sigma)
        row["eer0"] = float(eer[0])
        row["eer_star"] = _eer_over(run, axis, trials, eer, sigma)
        row |= bounded("tar0", estimate(tar.aligned))
        row |= bounded("tar_star", estimate(tar.by_axis[axis.name]))
        row["far0"] = float(false_accepts[0].double().mean())
        row["far_star"] = float(run.over(axis, false_accepts, sigma, high_is_bad=True).mean())
        yield row | {"threshold": threshold, "genuine_trials": genuine_count, "impostor_trials": impostor_count}


def _ten_fold_columns(run: Outcomes, axis: Axis, trials: _Trials, folds: Folds, sigma: float) -> Row:
    """Each fold keeps the threshold that the other folds' aligned faces gave it."""
    true_accepts, false_accepts = folds.accepts(trials.genuine, trials.impostor)
    aligned = folds.accuracies(true_accepts[0], false_accepts[0])
    overall = folds.accuracies(
        run.over(axis, true_accepts, sigma), run.over(axis, false_accepts, sigma, high_is_bad=True)
    )
    names = ("accuracy", "accuracy_se", "accuracy_star", "accuracy_star_se")
    return dict(zip(names, (*mean_and_error(aligned), *mean_and_error(overall)), strict=True))


def _eer_over(run: Outcomes, axis: Axis, trials: _Trials, eer: Tensor, sigma: float) -> float:
    """The mean of the (S,) `eer` over an axis, or on an axis of worst cases the EER of each trial's worst score."""
    if axis.rule != "worst":
        return float(run.over(axis, eer, sigma))
    lowest_genuine = run.over(axis, trials.genuine, sigma)
    highest_impostor = run.over(axis, trials.impostor, sigma, high_is_bad=True)
    return equal_error_rate(lowest_genuine, highest_impostor)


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
