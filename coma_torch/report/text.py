"""Results in words, for a terminal or a page."""

import re
from typing import Any

from pandas import DataFrame

from coma_torch.evaluation.aligners.result import Comparison
from coma_torch.evaluation.sweeps.result import SweepResult
from coma_torch.geometry.frames import EYE_DISTANCE
from coma_torch.geometry.offsets import AXES
from coma_torch.report.advice import aligner_advice
from coma_torch.report.tables import comparison_tables, sweep_tables

_ERRORS = {"jitter": "independent jitter", "worst": "each probe's worst error", "measured": "the measured errors"}
_CONTROL_CHARACTER = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]")  # all but the line feed
_MOST_RECOGNIZERS = 4  # in a finding, to keep it short
_COARSEST_STEP = 2  # in sigmas; at this step a neighbour has e⁻², or 14%, of the weight of the eyes as given


def terminal_lines(result: SweepResult | Comparison) -> list[str]:
    """What a command prints: the tables, and then the finding."""
    if isinstance(result, SweepResult):
        return [as_text(sweep_tables(result)), "", sweep_finding(result), *result.budget()]
    return [as_text(comparison_tables(result)), "", comparison_finding(result)]


def as_text(tables: dict[str, DataFrame]) -> str:
    """Tables under their titles, without the control characters that a name might hold."""
    blocks = [f"{title}\n{table.to_string(index=False)}" for title, table in tables.items()]
    return _CONTROL_CHARACTER.sub("?", "\n\n".join(blocks))


def sweep_finding(result: SweepResult) -> str:
    """A sentence on the first recognizer's worst axis, and a short one for each of the next few."""
    summary = result.summary()
    if "drift" in summary:
        return _drift_finding(summary)

    has_ranks = "r0" in summary
    aligned = "r0" if has_ranks else "tar0"
    overall = "r_star" if has_ranks else "tar_star"
    first, *others = _worst_axes(summary, overall)[:_MOST_RECOGNIZERS]
    if has_ranks:
        success = f"names {first[aligned]:.1%} of the probes among {first['gallery_size']:,} people"
    else:
        success = f"accepts {first[aligned]:.1%} of the genuine pairs"
    if "accuracy" in summary:
        aligned, overall = "accuracy", "accuracy_star"
        first, *others = _worst_axes(summary, overall)[:_MOST_RECOGNIZERS]
        success = f"has a ten-fold accuracy of {first[aligned]:.2%}"
    if result.rank > 1:
        success += f" within rank {result.rank}"
    error = _error_in_words(first["axis"], result.sigma)

    finding = f"With the eyes as given, {first['recognizer']} {success}; under {error}, {first[overall]:.1%}."
    for row in others:
        finding += f" {row['recognizer']} goes from {row[aligned]:.1%} to {row[overall]:.1%} on its worst axis."
    return finding


def _drift_finding(summary: DataFrame) -> str:
    worst = summary.iloc[summary["drift"].to_numpy().argmax()]
    return f"Under {worst['axis']} error, {worst['recognizer']} drifts by {worst['drift']:.3f} (1 - cosine)."


def _worst_axes(summary: DataFrame, column: str) -> list[dict[Any, Any]]:
    """Each recognizer's row with the lowest figure in that column."""
    worst = []
    for _, rows in summary.groupby("recognizer", sort=False):
        lowest = int(rows[column].to_numpy().argmin())
        worst.append(rows.to_dict("records")[lowest])
    return worst


def _error_in_words(axis: str, sigma: float) -> str:
    if axis in AXES:
        return f"{axis} error of about {sigma / EYE_DISTANCE:.1%} of the eye distance"
    return _ERRORS.get(axis, "the given offsets")


def sweep_notes(result: SweepResult) -> list[str]:
    """What the reader of the figures should know."""
    share = max(run.facts["border_share"] for run in result.runs)
    notes = [*result.notes, f"Up to {share:.1%} of the crops lay past their image's edge."]
    step = _coarsest_step(result)
    if step > _COARSEST_STEP * result.sigma:
        notes.append(f"A step of {step:g} is too coarse for a sigma of {result.sigma:g}, so r* lies too close to r0.")
    return notes


def _coarsest_step(result: SweepResult) -> float:
    """The largest step of any axis that a Gaussian weights, or 0 if there is none."""
    steps = []
    for run in result.runs:
        for axis in run.axes:
            if axis.rule == "gaussian":
                grid = axis.deviations[:, 0].unique()
                steps.append(float(grid.diff().min()))
    return max(steps, default=0)


def comparison_finding(comparison: Comparison) -> str:
    """What the user's aligner costs, and then the best at the smallest width and on the images as they are."""
    summary = comparison.summary().assign(label=comparison.width_labels)
    column = "rank1" if summary["rank1"].notna().any() else "eye_error"
    summary = summary.dropna(subset=column)
    as_given = summary["simulated"].eq(False)  # an older file has None where it does not know
    sentences = [advice] if (advice := aligner_advice(comparison)) else []
    for rows in (summary[~as_given], summary[as_given]):
        if len(rows):
            smallest = rows[rows["width"] == rows["width"].min()]
            sentences.append(_best_and_worst(smallest, column))
    return " ".join(sentences)


def _best_and_worst(rows: DataFrame, column: str) -> str:
    """A sentence on the aligners at one width. The given marks count only if they are alone."""
    contenders = rows[rows["aligner"] != "marked"]
    if not len(contenders):
        contenders = rows
    best, *others = contenders.sort_values(column, ascending=column == "eye_error").to_dict("records")
    measure = f"rank-1 among {best['gallery_size']:,} people" if column == "rank1" else "eye error"
    sentence = f"At {best['label']}, the best {measure} comes from {best['aligner']} with {best[column]:.1%}"
    if others:
        worst = others[-1]
        sentence += f", and the worst from {worst['aligner']} with {worst[column]:.1%}"
    return sentence + "."
