"""A result's main table for a paper."""

import re
from collections.abc import Iterable

from coma_torch.evaluation.aligners.result import Comparison
from coma_torch.evaluation.sweeps.result import SweepResult
from coma_torch.report.tables import comparison_tables, sweep_tables

_SPECIAL_CHARACTER = re.compile(r"[\\~^<>|&%$#_{}]")
_COMMANDS = {  # for the special characters that a backslash does not escape
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
}


def latex_table(result: SweepResult | Comparison) -> str:
    """The first table of a result's report, as LaTeX.

    Args:
        result: From `sweep` or `compare`.

    Returns:
        A `tabular` for the booktabs package. Names in it are escaped, so they stay text.
    """
    tables = sweep_tables(result) if isinstance(result, SweepResult) else comparison_tables(result)
    table = next(iter(tables.values()))
    alignment = "l" + "r" * (len(table.columns) - 1)
    lines = [
        rf"\begin{{tabular}}{{{alignment}}}",
        r"\toprule",
        _row(table.columns),
        r"\midrule",
        *map(_row, table.to_numpy()),
        r"\bottomrule",
        r"\end{tabular}",
    ]
    return "\n".join(lines) + "\n"


def _row(cells: Iterable[object]) -> str:
    return " & ".join(_cell(str(cell)) for cell in cells) + r" \\"


def _cell(text: str) -> str:
    escaped = _SPECIAL_CHARACTER.sub(_escape, text)
    if not escaped or escaped.startswith(("[", "*")):  # the \\ of the row before would take these as its options
        return f"{{{escaped}}}"
    return escaped


def _escape(match: re.Match[str]) -> str:
    character = match[0]
    return _COMMANDS.get(character, "\\" + character)
