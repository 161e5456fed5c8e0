"""Manifests, as spreadsheets and people save them, and as we write them."""

import csv
import math
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from coma_torch.data.faces import SPLITS, Faces
from coma_torch.data.rows import Listing, Row, locate
from coma_torch.errors import InputError, require
from coma_torch.files import PathLike, unescape_cell, write_csv

if TYPE_CHECKING:
    import pandas as pd

EYES = ("left_eye_x", "left_eye_y", "right_eye_x", "right_eye_y")
NOSE_AND_MOUTH = ("nose_x", "nose_y", "left_mouth_x", "left_mouth_y", "right_mouth_x", "right_mouth_y")
BOX = ("box_x", "box_y", "box_w", "box_h")

_NUMERIC = (*EYES, *NOSE_AND_MOUTH, *BOX)
_COLUMNS = {name.replace("_", ""): name for name in ("path", "identity", "split", "group", *_NUMERIC)} | {
    "imageid": "path",  # CelebA as CSV
    "boxwidth": "box_w",
    "boxheight": "box_h",
    **{f"mouth{side}{axis}": f"{side}_mouth_{axis}" for side in ("left", "right") for axis in "xy"},
}
_PLAIN = re.compile(r"[0-9]{1,9}(\.([0-9]{1,2}|[0-9]{4,}))?")
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}([.,])\d{3}")  # 1,234 is either a thousand or a little over one


def _column(cell: str) -> str:
    return _COLUMNS.get(re.sub(r"[\W_]", "", cell.lower()), "")


def find_header(lines: Sequence[str]) -> tuple[int, str] | None:
    """The index of the header line and the separator, below any title."""
    found: list[tuple[int, int, int, str]] = []
    for index, line in enumerate(lines[:50]):
        for separator in ",;\t|":
            names = [_column(cell) for cell in line[:10_000].split(separator)]
            if "path" in names:
                found.append((-sum(map(bool, names)), index, len(found), separator))
    return (min(found)[1], min(found)[3]) if found else None


def read_manifest(path: Path, lines: Sequence[str], header: tuple[int, str], folder: Path) -> Listing:
    """Read the lines of a CSV file whose header was found."""
    start, separator = header

    def records() -> Iterator[tuple[str, list[str]]]:
        reader, line = (
            csv.reader(lines[start:], delimiter=separator, skipinitialspace=separator != "\t", strict=True),
            0,
        )
        try:
            for cells in reader:
                yield f"{path}, line {start + line + 1}", [unescape_cell(cell.strip()) for cell in cells]
                line = reader.line_num
        except csv.Error as error:
            raise InputError(f"{path}, line {start + line + 1}: a quote is misplaced or left open ({error}).") from None

    return _read_records(str(path), list(records()), folder, decimal_comma=separator == ";")


def read_dataframe(table: "pd.DataFrame", folder: Path) -> Listing:
    """Read a DataFrame with a manifest's columns."""
    cells = table.astype(object).where(table.notna(), "").to_numpy().tolist()
    records = [
        (f"DataFrame, row {i}", [str(v).strip() for v in row]) for i, row in zip(table.index, cells, strict=True)
    ]
    return _read_records("The DataFrame", [("The DataFrame", [str(c) for c in table.columns]), *records], folder, False)


def _read_records(name: str, records: list[tuple[str, list[str]]], folder: Path, decimal_comma: bool) -> Listing:
    (header_at, header), listing = records[0], Listing(name)
    columns = [_column(cell) for cell in header]
    _check_header(header_at, columns)
    body = [(at, cells) for at, cells in records[1:] if any(cells) and cells != header]
    numeric = [i for i, column in enumerate(columns) if column in _NUMERIC]
    decimal = _decimal_mark((cells[i] for _, cells in body for i in numeric if i < len(cells)), decimal_comma)
    for at, cells in body:
        try:
            require(
                not any(cells[len(columns) :]),
                f"it has {len(cells)} cells, and the header {len(columns)}. Quote text that holds the separator.",
            )
            listing.add(_row(at, dict(zip(columns, cells, strict=False)), folder, decimal))
        except InputError as error:
            listing.problems.append(f"{at}: {error}")
    return listing


def _check_header(at: str, columns: list[str]) -> None:
    require("path" in columns, f"{at}: there is no path column.")
    for column in filter(None, columns):
        require(columns.count(column) == 1, f"{at}: the column {column} appears twice.")
    for together in (EYES, NOSE_AND_MOUTH, BOX):
        absent = [column for column in together if column not in columns]
        partial = 0 < len(absent) < len(together) and absent != list(NOSE_AND_MOUTH[2:])  # a nose alone is extra
        require(not partial, f"{at}: the header lacks {', '.join(absent)}.")
    if NOSE_AND_MOUTH[2] not in columns:
        columns[:] = ["" if column in NOSE_AND_MOUTH else column for column in columns]


def _decimal_mark(cells: Iterable[str], decimal_comma: bool) -> str:
    """The file's decimal mark as its unambiguous numbers show it; empty if they do not."""
    cells = set(cells)
    seen = {
        max(".,", key=cell.rfind) for cell in cells if ("." in cell or "," in cell) and not _GROUPED.fullmatch(cell)
    }
    if len(seen) == 1:
        return seen.pop()
    return "" if seen or decimal_comma else "?"


def _number(column: str, cell: str, decimal: str) -> float:
    if not cell:
        return math.nan
    if _PLAIN.fullmatch(cell):
        return float(cell)
    text = re.sub(r"\s(?=\d{3})", "", cell).replace("\N{MINUS SIGN}", "-")
    if grouped := _GROUPED.fullmatch(text):
        require(
            grouped[1] == decimal or (grouped[1] == "." and decimal == "?"),
            f"{column} is {cell}, where {grouped[1]!r} may mark decimals or thousands. Write it without grouping.",
        )
    if "," in text and "." in text:
        text = text.replace(min(".,", key=text.rfind), "")
    try:
        value = float(text.replace(",", "."))
    except ValueError:
        value = math.nan
    require(math.isfinite(value), f"{column} is {cell!r}, which is not a number. Give one, or leave the cells empty.")
    return value


def _row(at: str, cells: dict[str, str], folder: Path, decimal: str) -> Row:
    require(cells.get("path"), "the path is empty.")
    split = cells.get("split", "").lower()
    if split and split not in SPLITS:
        raise InputError(f"the split is {cells['split']!r}. Give one of {', '.join(SPLITS)}.")

    def numbers(columns: Sequence[str]) -> list[float]:
        given = columns[0] in cells and any(map(cells.get, columns))
        return [_number(column, cells.get(column, ""), decimal) for column in columns] if given else []

    eyes, more = numbers(EYES), numbers(NOSE_AND_MOUTH)
    require(eyes or not more, "it has a nose and a mouth, but no eyes.")
    path = locate(folder, cells["path"])
    return Row(at, path, cells.get("identity", ""), eyes + more, numbers(BOX), split, cells.get("group", ""))


def written_paths(sources: Iterable[object], folder: Path) -> list[str]:
    """How a file in `folder` names each image: relatively if the two share more than the root."""
    base = folder.resolve()

    @cache
    def written(parent: Path) -> Path:
        real = parent.resolve()
        return Path(os.path.relpath(real, base)) if real.parts[:2] == base.parts[:2] else real

    return [(written(s.parent) / s.name).as_posix() if isinstance(s, Path) else "" for s in sources]


def manifest_table(faces: Faces, folder: PathLike = ".") -> "pd.DataFrame":
    """The faces in a manifest's columns, with paths as seen from `folder`."""
    import pandas as pd

    table: dict[str, Any] = {
        "path": written_paths(faces.sources, Path(folder)),
        "identity": faces.identities,
    }
    numbers = [faces.marks.flatten(1).double().numpy().round(3), faces.boxes.double().numpy().round(3)]
    table |= dict(zip((*EYES, *NOSE_AND_MOUTH), numbers[0].T, strict=False)) | dict(zip(BOX, numbers[1].T, strict=True))
    table["split"] = faces.splits
    return pd.DataFrame(table | ({"group": faces.groups} if any(faces.groups) else {}))


def write_manifest(path: PathLike, faces: Faces, **columns: Any) -> None:
    """Write a manifest atomically, with any further columns."""
    write_csv(path, manifest_table(faces, Path(path).parent).assign(**columns))
