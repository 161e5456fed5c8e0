"""Rows of figures from outcomes. Intervals are 95% percentile bootstraps over people."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from coma_torch.errors import require
from coma_torch.evaluation.metrics import equal_error_rate, interval, resampled_means, robustness, threshold_at_far
from coma_torch.evaluation.outcomes import Outcomes
from coma_torch.geometry.frames import EYE_DISTANCE, eye_error

Row = dict[str, Any]


def bounded(name: str, value: Tensor, resampled: Tensor) -> Row:
    """A figure with the two ends of its interval."""
    low, high = interval(resampled)
    return {name: float(value), f"{name}_low": float(low), f"{name}_high": float(high)}


def _rates(run: Outcomes, sigma: float, rank: int, seed: int) -> dict[str, dict[str, tuple[Tensor, Tensor]]]:
    """Per axis, r0, r* and R, each with its resampled values."""
    hits, axes = run.hits(rank), list(run.rated_axes)
    values = torch.stack([hits[0].double(), *(run.over(axis, hits, sigma) for axis in axes)], 1)
    mean, draws = values.mean(0), resampled_means(values, run.measures["person"], seed)
    return {
        axis.name: {
            "r0": (mean[0], draws[:, 0]),
            "r_star": (mean[i], draws[:, i]),
            "R": (robustness(mean[i], mean[0]), robustness(draws[:, i], draws[:, 0])),
        }
        for i, axis in enumerate(axes, 1)
    }


def summary_rows(run: Outcomes, sigma: float, rank: int, seed: int) -> Iterator[Row]:
    """Shan's Table 3."""
    for axis, figures in _rates(run, sigma, rank, seed).items():
        row = {"recognizer": run.name, "axis": axis, **{name: float(pair[0]) for name, pair in figures.items()}}
        for name, pair in figures.items():
            row |= bounded(name, *pair)
        yield row | {
            "rank": rank,
            "sigma": sigma,
            "gallery_size": run.facts["people"],
            "probes": len(run.measures["person"]),
        }


def difference_rows(run: Outcomes, baseline: Outcomes, sigma: float, rank: int, seed: int) -> Iterator[Row]:
    """The run's figures minus the baseline's, on the same resampled people. Nothing if their probes differ."""
    if run.facts["probe_set"] == baseline.facts["probe_set"]:
        ours, theirs = _rates(run, sigma, rank, seed), _rates(baseline, sigma, rank, seed)
        for axis in run.rated_axes:
            if any(other.name == axis.name and torch.equal(other.offsets, axis.offsets) for other in baseline.axes):
                row = {"recognizer": run.name, "baseline": baseline.name, "axis": axis.name}
                for name, (value, draws) in ours[axis.name].items():
                    row |= bounded(name, value - theirs[axis.name][name][0], draws - theirs[axis.name][name][1])
                yield row


def curve_rows(run: Outcomes, rank: int, seed: int) -> Iterator[Row]:
    """One row per axis and setting."""
    columns: dict[str, Tensor] = {}
    if "rank" in run.measures:
        hits = run.hits(rank)
        bounds = [interval(resampled_means(part.T, run.measures["person"], seed)) for part in hits.split(1024)]
        low, high = map(torch.cat, zip(*bounds, strict=True))
        columns |= {"rate": hits.sum(1).double() / hits.shape[1], "rate_low": low, "rate_high": high}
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
    for axis in run.rated_axes:
        values = torch.stack([accepted[0].double(), run.over(axis, accepted, sigma)], 1)
        draws = resampled_means(values, person, seed)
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
            **bounded("tar0", values[:, 0].mean(), draws[:, 0]),
            **bounded("tar_star", values[:, 1].mean(), draws[:, 1]),
            "far0": float(fooled[0].double().mean()),
            "far_star": float(run.over(axis, fooled, sigma, high_is_bad=True).mean()),
            "threshold": threshold,
            "genuine_trials": genuine.shape[1],
            "impostor_trials": impostor.shape[1],
        }


def drift_rows(run: Outcomes, sigma: float, seed: int) -> Iterator[Row]:
    """One minus the cosine between a face's features with and without the offset."""
    drift = run.measure("drift")
    found = ~drift[0].isnan()
    for axis in run.rated_axes:
        values = run.over(axis, drift[:, found], sigma, high_is_bad=True)[:, None]
        draws = resampled_means(values, run.measures["person"][found], seed)[:, 0]
        yield {
            "recognizer": run.name,
            "axis": axis.name,
            **bounded("drift", values.mean(), draws),
            "probes": len(values),
        }
