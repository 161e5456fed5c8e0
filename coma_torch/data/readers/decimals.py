"""Numbers as spreadsheets write them, with a point or a comma for decimals and perhaps grouped thousands."""

import math
import re
from collections.abc import Iterable

from coma_torch.runtime.errors import require

_PLAIN = re.compile(r"[0-9]{1,9}(\.([0-9]{1,2}|[0-9]{4,}))?")
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}(?P<mark>[.,])\d{3}")  # 1,234 is either a thousand or a little over one
_SPACE_IN_THOUSANDS = re.compile(r"\s(?=\d{3})")


def decimal_mark(cells: Iterable[str], comma_is_likely: bool) -> str | None:
    """A file's decimal mark, as its unambiguous numbers show it. None if it stays unclear.

    If no number shows one, it is the point, unless the file's separator makes the comma likely.
    """
    seen = set()
    for cell in set(cells):
        has_mark = "." in cell or "," in cell
        if has_mark and not _GROUPED.fullmatch(cell):
            seen.add(max(".,", key=cell.rfind))
    if len(seen) == 1:
        return seen.pop()
    return None if seen or comma_is_likely else "."


def read_number(column: str, cell: str, decimal: str | None) -> float:
    """A cell's finite number, or NaN if it is empty. `decimal` is the file's `decimal_mark`."""
    if not cell:
        return math.nan
    if _PLAIN.fullmatch(cell):
        return float(cell)
    text = _SPACE_IN_THOUSANDS.sub("", cell).replace("\N{MINUS SIGN}", "-")
    if grouped := _GROUPED.fullmatch(text):
        mark = grouped["mark"]
        require(
            mark == decimal,
            f"{column} is {cell}, where {mark!r} may mark decimals or thousands. Write it without grouping.",
        )
    if "," in text and "." in text:
        thousands_mark = min(".,", key=text.rfind)
        text = text.replace(thousands_mark, "")
    try:
        value = float(text.replace(",", "."))
    except ValueError:
        value = math.nan
    require(math.isfinite(value), f"{column} is {cell!r}, which is not a number. Give one, or leave the cells empty.")
    return value
