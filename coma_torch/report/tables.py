"""Results as tables of text, by their titles, for a terminal, a page or LaTeX."""

from typing import Any, NamedTuple

import pandas as pd
from pandas import DataFrame

from coma_torch.evaluation.aligners.result import Comparison
from coma_torch.evaluation.metrics import DEFAULT_FAR
from coma_torch.evaluation.sweeps.result import SweepResult

_NO_FIGURE = "-"


class _Format(NamedTuple):
    """How a column's figures are written: times `scale`, and then by a format specification."""

    scale: float
    spec: str

    def write(self, value: float) -> str:
        return format(value * self.scale, self.spec)


_PERCENT = _Format(100, ".1f")
_FINE_PERCENT = _Format(100, ".2f")
_POINTS = _Format(100, "+.1f")
_RATIO = _Format(1, ".3f")
_RATIO_CHANGE = _Format(1, "+.3f")
_DRIFT = _Format(1, ".4f")
_MILLISECONDS = _Format(1, ".2f")


def sweep_tables(result: SweepResult) -> dict[str, DataFrame]:
    """The tables that a sweep has data for. The first is like Shan's Table 3."""
    tables = {}
    if result.having("rank").runs:
        title = f"Rank-{result.rank} rates at sigma {result.sigma:g}, with 95% intervals over people"
        tables[title] = _rate_table(result.summary())

    differences = result.differences()
    if len(differences):
        baseline = differences["baseline"].iloc[0]
        tables[f"Paired differences from {baseline}"] = _difference_table(differences)

    verification = shown_verification(result)
    if "accuracy" in verification:
        tables["Ten-fold accuracy as in LFW's protocol, with its standard error"] = _accuracy_table(verification)
    if len(verification):
        far = DEFAULT_FAR if result.far is None else result.far
        title = f"Verification, with the threshold held at {100 * far:g}% FAR on aligned faces"
        tables[title] = _verification_table(verification)

    drift = result.having("drift").drift()
    if len(drift):
        title = "Drift: one minus the cosine with the aligned face"
        tables[title] = _by_axis(drift, {"Drift": _cells(drift, "drift", _DRIFT)})
    return tables


def setup_table(result: SweepResult) -> DataFrame:
    """What each recognizer was given."""
    rows = [
        {
            "Recognizer": run.name,
            "Input": run.facts.get("input", _NO_FIGURE),
            "Gallery faces": run.facts.get("gallery_faces", _NO_FIGURE),
            "People": run.facts["people"] if run.facts["task"] == "identification" else _NO_FIGURE,
            "Pairs" if run.facts["task"] == "pairs" else "Probes": len(run.measures["person"]),
            "Face width (px)": f"{run.facts['face_width']:.0f}",
            "Settings": sum(len(axis.offsets) for axis in run.axes),
        }
        for run in result.runs
    ]
    return DataFrame(rows).fillna(_NO_FIGURE)


def shown_verification(result: SweepResult) -> DataFrame:
    """`result.verification()` if it was asked for or is all that there is, and else an empty table."""
    if result.far is None and result.having("rank").runs:
        return DataFrame()
    return result.having("genuine").verification()


def comparison_tables(comparison: Comparison) -> dict[str, DataFrame]:
    """The tables that a comparison has data for: Ban's Tables 1 and 2, and the eye errors."""
    summary = comparison.summary().assign(width=comparison.width_labels)
    first = summary.iloc[0]
    tables = {}
    if summary["rank1"].notna().any():
        title = f"Rank-1 (%) of {first['recognizer']} with {first['gallery_size']:,} enrolled, and 95% intervals"
        tables[title] = _aligners_by_width(summary, "rank1", _PERCENT)
    if "tar" in summary:
        title = f"True accepts (%) at {100 * first['far']:g}% false accepts, with a threshold for each cell"
        tables[title] = _aligners_by_width(summary, "tar", _PERCENT)
        tables["Those thresholds (cosine)"] = _aligners_by_width(summary, "threshold", _RATIO)
    differences = comparison.differences()
    for column, measure in (("rank1", "Rank-1"), ("tar", "True accepts")):
        if column in differences:
            title = f"{measure} minus that of {differences['baseline'].iloc[0]} (points), on the same probes"
            tables[title] = _aligners_by_width(differences.assign(width=differences["label"]), column, _POINTS)
    if summary["eye_error"].notna().any():
        title = "Eye error (% of the eye distance), without each aligner's median offset"
        tables[title] = _aligners_by_width(summary, "eye_error", _PERCENT)
    if summary["ms_per_face"].notna().any():
        title = "Time per face (ms), with detection if it was used"
        tables[title] = _aligners_by_width(summary, "ms_per_face", _MILLISECONDS)
    return tables


def comparison_setup_table(comparison: Comparison) -> DataFrame:
    """What the aligners were compared on."""
    rows = [
        {
            "Recognizer": cell["recognizer"],
            "Input": cell.get("input", _NO_FIGURE),
            "People enrolled": cell["gallery_size"],
            "Trials per cell": max(each["probes"] for each in comparison.cells),
            "Boxes": cell["boxes"],
        }
        for cell in comparison.cells
    ]
    return DataFrame(rows).drop_duplicates()


def _rate_table(summary: DataFrame) -> DataFrame:
    columns = {
        "r0 (%)": _cells(summary, "r0", _PERCENT),
        "r* (%)": _cells(summary, "r_star", _PERCENT),
        "R": _cells(summary, "R", _RATIO),
        "Enrolled": summary["gallery_size"].to_numpy(),
        "Probes": summary["probes"].to_numpy(),
    }
    return _by_axis(summary, columns)


def _difference_table(differences: DataFrame) -> DataFrame:
    columns = {
        "r0 (points)": _cells(differences, "r0", _POINTS),
        "r* (points)": _cells(differences, "r_star", _POINTS),
        "R": _cells(differences, "R", _RATIO_CHANGE),
    }
    return _by_axis(differences, columns)


def _verification_table(verification: DataFrame) -> DataFrame:
    columns = {
        "EER0 (%)": _cells(verification, "eer0", _FINE_PERCENT),
        "EER* (%)": _cells(verification, "eer_star", _FINE_PERCENT),
        "TAR0 (%)": _cells(verification, "tar0", _PERCENT),
        "TAR* (%)": _cells(verification, "tar_star", _PERCENT),
        "FAR* (%)": _cells(verification, "far_star", _FINE_PERCENT),
        "Threshold (cosine)": _cells(verification, "threshold", _RATIO),
    }
    return _by_axis(verification, columns)


def _accuracy_table(verification: DataFrame) -> DataFrame:
    columns = {
        "As aligned (%)": _cells(verification, "accuracy", _FINE_PERCENT),
        "Over the axis (%)": _cells(verification, "accuracy_star", _FINE_PERCENT),
    }
    return _by_axis(verification, columns)


def _by_axis(table: DataFrame, columns: dict[str, Any]) -> DataFrame:
    """The columns after each row's axis and recognizer, with the rows of an axis together."""
    labels = {"Mis-alignment": table["axis"].to_numpy(), "Recognizer": table["recognizer"].to_numpy()}
    groups = DataFrame(labels | columns).groupby("Mis-alignment", sort=False)
    return pd.concat([rows for _, rows in groups])


def _aligners_by_width(summary: DataFrame, column: str, form: _Format) -> DataFrame:
    """One column of a comparison, with a row per aligner and a column per width."""
    long = summary.assign(cell=_cells(summary, column, form))
    wide = long.pivot_table("cell", index="aligner", columns="width", aggfunc="first", sort=False)
    return wide.fillna(_NO_FIGURE).rename_axis(index="Aligner", columns=None).reset_index()


def _cells(table: DataFrame, column: str, form: _Format) -> list[str]:
    """A column's figures, each with its interval if it has one."""
    return [_cell(row, column, form) for row in table.to_dict("records")]


def _cell(row: dict[Any, Any], column: str, form: _Format) -> str:
    if pd.isna(row[column]):
        return _NO_FIGURE
    figure = form.write(row[column])
    if f"{column}_se" in row:
        return f"{figure} +/- {form.write(row[f'{column}_se'])}"
    if f"{column}_low" not in row:
        return figure
    low = form.write(row[f"{column}_low"])
    high = form.write(row[f"{column}_high"])
    return f"{figure} [{low}, {high}]"
