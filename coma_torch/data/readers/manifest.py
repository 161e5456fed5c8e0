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
from coma_torch.data.readers import split_words as words
from coma_torch.data.readers.columns import BOX, EYES, NOSE_AND_MOUTH, NUMERIC, Columns, known_names, understand
from coma_torch.data.readers.rows import Listing, Row, locate
from coma_torch.runtime.errors import InputError, require
from coma_torch.runtime.files import PathLike, as_path, unescape_cell, write_csv

if TYPE_CHECKING:
    import pandas as pd

__all__ = ["BOX", "find_header", "manifest_table", "read_dataframe", "read_manifest", "write_manifest", "written_paths"]

_PLAIN = re.compile(r"[0-9]{1,9}(\.([0-9]{1,2}|[0-9]{4,}))?")
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}([.,])\d{3}")  # 1,234 is either a thousand or a little over one


def find_header(lines: Sequence[str]) -> tuple[int, str] | None:
    """The index of the header line and the separator, below any title: the first with the most known names."""
    best = None
    most = 0
    for index, line in enumerate(lines[:50]):
        if line.startswith("#") and not re.search("[,;\t|]", line):  # a comment
            continue
        for separator in ",;\t| ":
            cells = line[:10_000].split(None if separator == " " else separator)
            known = known_names(cells)
            if known > most and (separator != " " or known == len(cells)):
                best = (index, separator)
                most = known
    return best


def read_manifest(path: Path, lines: Sequence[str], header: tuple[int, str], folder: Path) -> Listing:
    """Read the lines of a CSV file whose header was found."""
    start, separator = header

    def records() -> Iterator[tuple[str, list[str]]]:
        reader = csv.reader(lines[start:], delimiter=separator, skipinitialspace=separator != "\t", strict=True)
        line = 0
        try:
            for cells in reader:
                yield f"{path}, line {start + line + 1}", [unescape_cell(cell.strip()) for cell in cells]
                line = reader.line_num
        except csv.Error as error:
            raise InputError(f"{path}, line {start + line + 1}: a quote is misplaced or left open ({error}).") from None

    return _read_records(str(path), list(records()), folder, decimal_comma=separator == ";")


def read_dataframe(table: "pd.DataFrame", folder: Path) -> Listing:
    """Read a DataFrame with a manifest's columns."""
    table = table.convert_dtypes()  # 7, not 7.0, beside empty cells
    cells = table.astype(object).where(table.notna(), "").to_numpy().tolist()
    records = [
        (f"DataFrame, row {i}", [str(v).strip() for v in row]) for i, row in zip(table.index, cells, strict=True)
    ]
    return _read_records("The DataFrame", [("The DataFrame", [str(c) for c in table.columns]), *records], folder, False)


def _read_records(name: str, records: list[tuple[str, list[str]]], folder: Path, decimal_comma: bool) -> Listing:
    header_at, header = records[0]
    body = [(at, cells) for at, cells in records[1:] if any(cells) and cells != header]
    try:
        columns = understand(header, [cells for _, cells in body], folder)
    except InputError as error:
        raise InputError(f"{header_at}: {error}") from None
    numeric = [i for column, i in columns.index.items() if column in NUMERIC]
    decimal = _decimal_mark((cell for i in numeric for cell in columns.cells(i)), decimal_comma)
    split_words = columns.values(columns.index["split"]) if "split" in columns.index else []
    sides = words.sides_of({word: words.role(word) for word in split_words if words.role(word)}, name)
    listing = Listing(name, notes=columns.notes() + words.split_notes(sides))
    for at, cells in body:
        try:
            require(
                not any(cells[len(header) :]),
                f"it has {len(cells)} cells, and the header {len(header)}. Quote text that holds the separator.",
            )
            named = {column: cells[i] for column, i in columns.index.items() if i < len(cells)}
            row = _row(at, named, folder, decimal, sides)
        except InputError as error:
            listing.problems.append(f"{at}: {error}")
        else:
            listing.add(_in_our_form(row, columns))
    return listing


def _in_our_form(row: Row, columns: Columns) -> Row:
    if row.box and columns.box_form == "corners":
        left, top, right, bottom = row.box
        row.box = [left, top, right - left, bottom - top]
    elif row.box and columns.box_form == "centre":
        x, y, width, height = row.box
        row.box = [x - width / 2, y - height / 2, width, height]
    if row.group and columns.group_per_person:
        row.group = f"{row.identity}/{row.group}"
    return row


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


def _row(at: str, cells: dict[str, str], folder: Path, decimal: str, sides: dict[str, str]) -> Row:
    require(cells.get("path"), "the path is empty.")
    split_word = cells.get("split", "")
    if split_word and split_word not in sides:
        raise InputError(f"the split is {split_word!r}. Give one of {', '.join(SPLITS)}.")

    def numbers(columns: Sequence[str]) -> list[float]:
        given = columns[0] in cells and any(map(cells.get, columns))
        return [_number(column, cells.get(column, ""), decimal) for column in columns] if given else []

    eyes = numbers(EYES)
    more = numbers(NOSE_AND_MOUTH)
    require(eyes or not more, "it has a nose and a mouth, but no eyes.")
    path = locate(folder, cells["path"])
    split = sides.get(split_word, "")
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
    write_csv(path, manifest_table(faces, as_path(path).parent).assign(**columns))
