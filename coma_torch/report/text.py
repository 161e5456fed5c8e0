"""Results in words, and as tables for a terminal, a page or LaTeX."""

import re
from typing import Any

import pandas as pd
from pandas import DataFrame

from coma_torch.evaluation.aligners.result import Comparison
from coma_torch.evaluation.sweeps.result import SweepResult

_ERRORS = {"jitter": "independent jitter", "worst": "each probe's worst error", "measured": "the measured errors"}
_LATEX = {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
}


def _cells(table: DataFrame, column: str, scale: float = 100, form: str = ".1f") -> list[str]:
    """A column's figures, each with its interval if it has one."""

    def cell(row: Any) -> str:
        if pd.isna(row[column]):
            return "-"
        ends = [row[f"{column}_{end}"] * scale for end in ("low", "high") if f"{column}_{end}" in row]
        return f"{row[column] * scale:{form}}" + (f" [{ends[0]:{form}}, {ends[1]:{form}}]" if ends else "")

    return [cell(row) for row in table.to_dict("records")]


def _by_axis(table: DataFrame, columns: dict[str, Any]) -> DataFrame:
    shown = DataFrame(
        {"Mis-alignment": table["axis"].to_numpy(), "Recognizer": table["recognizer"].to_numpy(), **columns}
    )
    return pd.concat([rows for _, rows in shown.groupby("Mis-alignment", sort=False)])


def sweep_tables(result: SweepResult) -> dict[str, DataFrame]:
    """Tables of text by their titles. The first is like Shan's Table 3."""
    tables = {}
    if len(t := result.summary() if result.having("rank").runs else DataFrame()):
        figures = {"r0 (%)": _cells(t, "r0"), "r* (%)": _cells(t, "r_star"), "R": _cells(t, "R", 1, ".3f")}
        title = f"Rank-{result.rank} rates at sigma {result.sigma:g}, with 95% intervals over people"
        tables[title] = _by_axis(
            t, figures | {"Enrolled": t["gallery_size"].to_numpy(), "Probes": t["probes"].to_numpy()}
        )
    if len(t := result.differences()):
        figures = {"r0 (points)": _cells(t, "r0", 100, "+.1f"), "r* (points)": _cells(t, "r_star", 100, "+.1f")}
        tables[f"Paired differences from {t['baseline'].iloc[0]}"] = _by_axis(
            t, figures | {"R": _cells(t, "R", 1, "+.3f")}
        )
    if len(t := verified(result)):
        figures = {"EER0 (%)": _cells(t, "eer0", 100, ".2f"), "EER* (%)": _cells(t, "eer_star", 100, ".2f")}
        figures |= {
            "TAR0 (%)": _cells(t, "tar0"),
            "TAR* (%)": _cells(t, "tar_star"),
            "FAR* (%)": _cells(t, "far_star", 100, ".2f"),
        }
        tables[f"Verification, with the threshold held at {100 * (result.far or 0.01):g}% FAR on aligned faces"] = (
            _by_axis(t, figures)
        )
    if len(t := result.having("drift").drift()):
        tables["Drift: one minus the cosine with the aligned face"] = _by_axis(
            t, {"Drift": _cells(t, "drift", 1, ".4f")}
        )
    return tables


def verified(result: SweepResult) -> DataFrame:
    """The verification table, if it was asked for or is all that there is."""
    asked = result.far is not None or not result.having("rank").runs
    return result.having("genuine").verification() if asked else DataFrame()


def sweep_finding(result: SweepResult) -> str:
    """The result in a sentence or two."""
    table = result.summary()
    if "drift" in table:
        worst = table.to_dict("records")[int(table["drift"].to_numpy().argmax())]
        return f"Under {worst['axis']} error, {worst['recognizer']} drifts by {worst['drift']:.3f} (1 - cosine)."
    aligned, overall = ("r0", "r_star") if "r0" in table else ("tar0", "tar_star")
    rows = [
        group.to_dict("records")[int(group[overall].to_numpy().argmin())]
        for _, group in table.groupby("recognizer", sort=False)
    ]
    first = rows[0]
    what = (
        f"names {first[aligned]:.1%} of the probes among {first['gallery_size']:,} people"
        if "r0" in table
        else f"accepts {first[aligned]:.1%} of the genuine pairs"
    )
    how = (
        f"{first['axis']} error of about {result.sigma / 28:.1%} of the eye distance"
        if first["axis"] in ("translation", "rotation", "scale")
        else _ERRORS.get(first["axis"], "the given offsets")
    )
    at_rank = f" within rank {result.rank}" * (result.rank > 1)
    others = [
        f" {row['recognizer']} goes from {row[aligned]:.1%} to {row[overall]:.1%} on its worst axis."
        for row in rows[1:4]
    ]
    return (
        f"With the eyes as given, {first['recognizer']} {what}{at_rank}; under {how}, {first[overall]:.1%}."
        + "".join(others)
    )


def sweep_notes(result: SweepResult) -> list[str]:
    """What the reader of the figures should know."""
    share = max(run.facts["border_share"] for run in result.runs)
    notes = [*result.notes, f"Up to {share:.1%} of the crops lay past their image's edge, where the border repeats."]
    grids = [axis.deviations[:, 0].unique() for run in result.runs for axis in run.axes if axis.rule == "gaussian"]
    if (step := max((float(grid.diff().min()) for grid in grids), default=0)) > 2 * result.sigma:
        notes.append(f"A step of {step:g} is too coarse for a sigma of {result.sigma:g}, so r* lies too close to r0.")
    return notes


def comparison_tables(comparison: Comparison) -> dict[str, DataFrame]:
    """Ban's Tables 1 and 2, and the eye errors."""
    table, tables = comparison.summary(), {}
    first = table.iloc[0]
    for column, title, scale, form in (
        (
            "rank1",
            f"Rank-1 (%) of {first['recognizer']} with {first['gallery_size']:,} enrolled, and 95% intervals",
            100,
            ".1f",
        ),
        ("eye_error", "Eye error (% of the eye distance), without each aligner's median offset", 100, ".1f"),
        ("ms_per_face", "Time per face (ms), with detection if it was used", 1, ".2f"),
    ):
        if table[column].notna().any():
            cells = table.assign(cell=_cells(table, column, scale, form), width=comparison.width_labels)
            wide = cells.pivot_table("cell", "aligner", "width", aggfunc="first", sort=False).fillna("-")
            tables[title] = wide.rename_axis(index="Aligner", columns=None).reset_index()
    return tables


def comparison_finding(comparison: Comparison) -> str:
    """The result in a sentence for the smallest simulated width, and one for the images as they are."""
    table = comparison.summary().assign(label=comparison.width_labels)
    column = "rank1" if table["rank1"].notna().any() else "eye_error"
    table = table.dropna(subset=column)
    as_given = table["simulated"].eq(False)
    parts = [rows for rows in (table[~as_given], table[as_given]) if len(rows)]
    return " ".join(_best_and_worst(rows[rows["width"] == rows["width"].min()], column) for rows in parts)


def _best_and_worst(rows: DataFrame, column: str) -> str:
    found = rows[rows["aligner"] != "marked"]
    ordered = (found if len(found) else rows).sort_values(column, ascending=column == "eye_error").to_dict("records")
    best = ordered[0]
    what = f"rank-1 among {best['gallery_size']:,} people" if column == "rank1" else "eye error"
    sentence = f"At {best['label']}, the best {what} comes from {best['aligner']} with {best[column]:.1%}"
    if len(ordered) > 1:
        sentence += f", and the worst from {ordered[-1]['aligner']} with {ordered[-1][column]:.1%}"
    return sentence + "."


def as_text(tables: dict[str, DataFrame]) -> str:
    """For a terminal, without the control characters that a name might hold."""
    text = "\n\n".join(f"{title}\n{table.to_string(index=False)}" for title, table in tables.items())
    return re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", "?", text)


def latex_table(result: SweepResult | Comparison) -> str:
    """The result's first table as a LaTeX tabular, for the booktabs package."""
    tables = sweep_tables(result) if isinstance(result, SweepResult) else comparison_tables(result)
    table = next(iter(tables.values()))

    def line(cells: Any) -> str:
        escaped = (re.sub(r"[\\~^<>|&%$#_{}]", lambda m: _LATEX.get(m[0], "\\" + m[0]), str(cell)) for cell in cells)
        return " & ".join(f"{{{cell}}}" if cell[:1] in "[*" else cell for cell in escaped) + r" \\"

    head = [rf"\begin{{tabular}}{{l{'r' * (table.shape[1] - 1)}}}", r"\toprule", line(table.columns), r"\midrule"]
    return "\n".join([*head, *map(line, table.to_numpy()), r"\bottomrule", r"\end{tabular}", ""])
