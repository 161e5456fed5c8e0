"""Manifests, as spreadsheets and people save them, and as we write them."""

import csv
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from torch import Tensor

from coma_torch.data.faces import SPLITS, Faces
from coma_torch.data.pixels.video import frame_path, is_footage, split_frame_path
from coma_torch.data.readers import split_words as words
from coma_torch.data.readers.columns import known_names, understand
from coma_torch.data.readers.columns.table import BOX, EYES, NOSE_AND_MOUTH, NUMERIC, Columns
from coma_torch.data.readers.decimals import decimal_mark, read_number
from coma_torch.data.readers.rows import Listing, Row, locate
from coma_torch.runtime.errors import InputError, require
from coma_torch.runtime.files import PathLike, as_path, unescape_cell, write_csv

if TYPE_CHECKING:
    import pandas as pd

__all__ = ["BOX", "find_header", "manifest_table", "read_dataframe", "read_manifest", "write_manifest", "written_paths"]

_SEPARATORS = ",;\t|"
# How far a header is looked for. Both are round numbers.
_HEADER_LINES = 50
_HEADER_CHARACTERS = 10_000

_WRITTEN_DECIMALS = 3


class Header(NamedTuple):
    """Where a manifest's header is among its lines, from 0, and what separates the cells."""

    line: int
    separator: str


class _Record(NamedTuple):
    origin: str
    cells: list[str]


def find_header(lines: Sequence[str]) -> Header | None:
    """The header, below any title: the first line with the most known names."""
    best = None
    most_known = 0
    for index, line in enumerate(lines[:_HEADER_LINES]):
        is_comment = line.startswith("#") and not re.search(f"[{_SEPARATORS}]", line)
        if is_comment:
            continue
        for separator in _SEPARATORS + " ":
            known = _known_names_in(line[:_HEADER_CHARACTERS], separator)
            if known > most_known:
                best = Header(index, separator)
                most_known = known
    return best


def _known_names_in(line: str, separator: str) -> int:
    """Spaces also separate the words of a title, so they count only if every word is known."""
    if separator != " ":
        return known_names(line.split(separator))
    cells = line.split()
    return len(cells) if known_names(cells) == len(cells) else 0


def read_manifest(path: Path, lines: Sequence[str], header: Header, folder: Path) -> Listing:
    """Read the lines of a CSV file whose header was found."""
    header_record, *body = _csv_records(path, lines, header)
    return _read_records(str(path), header_record, body, folder, comma_is_likely=header.separator == ";")


def _csv_records(path: Path, lines: Sequence[str], header: Header) -> Iterator[_Record]:
    """The records from the header on. A quoted cell may hold line ends, so each is named by its first line."""
    skip_spaces = header.separator != "\t"
    reader = csv.reader(lines[header.line :], delimiter=header.separator, skipinitialspace=skip_spaces, strict=True)
    line_number = header.line + 1
    try:
        for cells in reader:
            yield _Record(f"{path}, line {line_number}", [unescape_cell(cell.strip()) for cell in cells])
            line_number = header.line + 1 + reader.line_num
    except csv.Error as error:
        raise InputError(f"{path}, line {line_number}: a quote is misplaced or left open ({error}).") from None


def read_dataframe(table: "pd.DataFrame", folder: Path) -> Listing:
    """Read a DataFrame with a manifest's columns."""
    table = table.convert_dtypes()  # 7, not 7.0, beside empty cells
    values = table.astype(object).where(table.notna(), "").to_numpy().tolist()
    header = _Record("The DataFrame", [str(name) for name in table.columns])
    body = []
    for label, row in zip(table.index, values, strict=True):
        body.append(_Record(f"DataFrame, row {label}", [str(value).strip() for value in row]))
    return _read_records("The DataFrame", header, body, folder, comma_is_likely=False)


def _read_records(name: str, header: _Record, body: list[_Record], folder: Path, comma_is_likely: bool) -> Listing:
    body = [record for record in body if any(record.cells) and record.cells != header.cells]
    try:
        columns = understand(header.cells, [record.cells for record in body], folder)
    except InputError as error:
        raise InputError(f"{header.origin}: {error}") from None
    decimal = decimal_mark(_numeric_cells(columns), comma_is_likely)
    sides = _sides_of_words(columns, name)
    reader = _RowReader(columns, folder, decimal, sides, cache(is_footage))
    listing = Listing(name, notes=columns.notes() + words.split_notes(sides))
    for record in body:
        try:
            row = reader.read(record)
        except InputError as error:
            listing.problems.append(f"{record.origin}: {error}")
        else:
            listing.add(row)
    return listing


def _numeric_cells(columns: Columns) -> Iterator[str]:
    for name, position in columns.index.items():
        if name in NUMERIC:
            yield from columns.cells(position)


def _sides_of_words(columns: Columns, name: str) -> dict[str, str]:
    """The split that each known word of the split column stands for."""
    if "split" not in columns.index:
        return {}
    written = columns.values(columns.index["split"])
    roles = {word: words.role(word) for word in written if words.role(word)}
    return words.sides_of(roles, name)


class _RowReader(NamedTuple):
    """What the whole file has shown about how to read each record."""

    columns: Columns
    folder: Path
    decimal: str | None
    sides: dict[str, str]
    is_footage: Callable[[Path], bool]

    def read(self, record: _Record) -> Row:
        cells = self._by_name(record.cells)
        require(cells.get("path"), "the path is empty.")
        split_word = cells.get("split", "")
        if split_word and split_word not in self.sides:
            raise InputError(f"the split is {split_word!r}. Give one of {', '.join(SPLITS)}.")
        eyes = self._numbers(cells, EYES)
        nose_and_mouth = self._numbers(cells, NOSE_AND_MOUTH)
        require(eyes or not nose_and_mouth, "it has a nose and a mouth, but no eyes.")
        box = _corner_and_size(self._numbers(cells, BOX), self.columns.box_form)
        identity = cells.get("identity", "")
        group = cells.get("group", "")
        if group and self.columns.group_per_person:
            group = f"{identity}/{group}"
        path = locate(self.folder, cells["path"])
        if cells.get("frame") and self.is_footage(path):
            path = frame_path(path, _frame_number(cells["frame"], self.decimal))
        split = self.sides.get(split_word, "")
        return Row(record.origin, path, identity, eyes + nose_and_mouth, box, split, group)

    def _by_name(self, cells: list[str]) -> dict[str, str]:
        width = len(self.columns.header)
        if any(cells[width:]):
            raise InputError(f"it has {len(cells)} cells, and the header {width}. Quote text that holds the separator.")
        return {name: cells[position] for name, position in self.columns.index.items() if position < len(cells)}

    def _numbers(self, cells: dict[str, str], names: Sequence[str]) -> list[float]:
        """The numbers of columns that belong together, or none if all are empty."""
        is_given = names[0] in cells and any(map(cells.get, names))
        if not is_given:
            return []
        return [read_number(name, cells.get(name, ""), self.decimal) for name in names]


def _frame_number(cell: str, decimal: str | None) -> int:
    number = read_number("frame", cell, decimal)
    require(number.is_integer() and 0 <= number < 1e9, f"the frame is {cell!r}. Give a whole number from 0.")
    return int(number)


def _corner_and_size(box: list[float], form: str) -> list[float]:
    """A box in one of `Columns`' forms as x, y, width and height."""
    if box and form == "corners":
        left, top, right, bottom = box
        return [left, top, right - left, bottom - top]
    if box and form == "centre":
        x, y, width, height = box
        return [x - width / 2, y - height / 2, width, height]
    return box


def written_paths(sources: Iterable[object], folder: Path) -> list[str]:
    """How a file in `folder` names each image: relatively if the two share more than the root."""
    base = folder.resolve()

    @cache
    def written_folder(parent: Path) -> Path:
        real = parent.resolve()
        shares_top_folder = real.parts[:2] == base.parts[:2]
        return Path(os.path.relpath(real, base)) if shares_top_folder else real

    @cache
    def written(source: object) -> str:
        if not isinstance(source, Path):
            return ""
        return (written_folder(source.parent) / source.name).as_posix()

    return [written(source) for source in sources]


def manifest_table(faces: Faces, folder: PathLike = ".") -> "pd.DataFrame":
    """The faces in a manifest's columns, with paths as seen from `folder`."""
    import pandas as pd

    split = cache(split_frame_path)
    files_and_frames = [split(source) if isinstance(source, Path) else (None, None) for source in faces.sources]
    paths = written_paths((file for file, _ in files_and_frames), Path(folder))
    table: dict[str, Any] = {"path": paths, "identity": faces.identities}
    table |= _number_columns(EYES + NOSE_AND_MOUTH, faces.marks.flatten(1))
    table |= _number_columns(BOX, faces.boxes)
    table["split"] = faces.splits
    if any(faces.groups):
        table["group"] = faces.groups
    frames = [frame for _, frame in files_and_frames]
    if any(frame is not None for frame in frames):
        table["frame"] = pd.array(frames, dtype="Int64")
    return pd.DataFrame(table)


def _number_columns(names: Sequence[str], values: Tensor) -> dict[str, Any]:
    """The columns of (N, M) values, under the first M names."""
    rounded = values.double().numpy().round(_WRITTEN_DECIMALS)
    return dict(zip(names, rounded.T, strict=False))


def write_manifest(path: PathLike, faces: Faces, **columns: Any) -> None:
    """Write faces as a CSV manifest that `load_faces` reads. The file appears whole or not at all.

    Args:
        path: The file to write. Images are named relative to its folder, unless the two share only the root.
        faces: Their identities, marks, boxes, split and groups are written. An image in memory gets an empty path.
        **columns: Further columns, each with one value per row or one for all.
    """
    table = manifest_table(faces, as_path(path).parent)
    write_csv(path, table.assign(**columns))
