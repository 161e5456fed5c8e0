"""Verification pairs: LFW's by name and number, and lists of two paths."""

import contextlib
import csv
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from coma_torch.data.faces import Faces
from coma_torch.data.names import name_key
from coma_torch.data.pixels.filetypes import IMAGE_SUFFIXES, named_as_image
from coma_torch.data.readers.path_index import Parts, PathIndex, shared_folders, written_parts
from coma_torch.data.readers.rows import locate, read_lines
from coma_torch.data.readers.split_words import squeezed
from coma_torch.runtime.errors import InputError, refuse, require
from coma_torch.runtime.files import PathLike

_SAME = ("1", "true", "yes", "same", "match", "genuine")
_DIFFERENT = ("0", "-1", "false", "no", "different", "diff", "mismatch", "impostor", "imposter")
_IMAGE_COLUMN = r"(?:image|img|file|filename|path|face|photo)*"
_HEADER = tuple(
    re.compile(pattern)
    for pattern in (
        rf"{_IMAGE_COLUMN}(1|a|x|left|first|reference|gallery){_IMAGE_COLUMN}",
        rf"{_IMAGE_COLUMN}(2|b|y|right|second|probe|query){_IMAGE_COLUMN}",
        r"(is)?(same|match|genuine)(person|identity)?|label|target|decision",
    )
)
_SUFFIX = "|".join(map(re.escape, sorted(IMAGE_SUFFIXES)))
_PATH_OR_WORD = re.compile(rf'"([^"]*)"|(-?[01](?= )|\S.{{0,300}}?(?:{_SUFFIX})(?!\S)|\S+)', re.IGNORECASE)
_LONGEST_LINE = 5000
_HEADING_LINES = 5
_FORMS = "expected NAME N N, NAME N NAME N, or two paths and then 1 for one person or 0 for two."


@dataclass(frozen=True)
class Pairs:
    """Row i of `first` is enrolled, row i of `second` probes it, and `same[i]` says if they show one person."""

    first: Faces
    second: Faces
    same: Tensor


class _Pair(NamedTuple):
    origin: str
    first: str
    second: str
    same: bool


def load_pairs(path: PathLike, faces: Faces) -> Pairs:
    """Read pairs of the images among `faces`. Pairs that lack an image are left out, and counted in a note.

    A line is "name 1 2" or "name 1 other 2", for the images name_0001 and so on, or two paths with a label before
    or after them. In CALFW's and CPLFW's form, a pair is two lines of a file name and a label.
    """
    path = Path(path).expanduser()
    listed = _read_pairs(path)
    require(listed, f"{path} lists no pairs.")
    finder = _Finder(faces, path.parent, [name for pair in listed for name in (pair.first, pair.second)])
    first, second, same, problems = [], [], [], []
    for pair in listed:
        try:
            first_row = finder.row(pair.first)
            second_row = finder.row(pair.second)
        except InputError as error:
            problems.append(f"{pair.origin}: {error}")
            continue
        if first_row is not None and second_row is not None:
            first.append(first_row)
            second.append(second_row)
            same.append(pair.same)
    refuse(problems)
    require(
        set(same) == {True, False},
        f"{path}: the faces hold both images of {len(same)} of its {len(listed)} pairs. "
        "Pairs of one person and of two are both needed.",
    )
    if len(same) < len(listed):
        faces = faces.noting(f"{len(listed) - len(same)} of the {len(listed)} pairs lack an image, and were left out.")
    pairs = Pairs(faces[first], faces[second], torch.tensor(same))
    _check_polarity(path, pairs)
    return pairs


def _read_pairs(path: Path) -> list[_Pair]:
    lines = [(f"{path}, line {n}", _cells(line[:_LONGEST_LINE])) for n, line in enumerate(read_lines(path), 1)]
    lines = [(origin, cells) for origin, cells in lines if any(cells) and not cells[0].startswith("#")]
    headings: list[list[str]] = []
    while lines and len(headings) < _HEADING_LINES and _is_heading(lines[0][1]):
        headings.append(lines.pop(0)[1])
    columns = next(filter(None, map(_named_columns, headings)), None)
    lines = [(origin, _chosen(cells, columns)) for origin, cells in lines if cells not in headings]
    if lines and all(len(cells) == 2 and named_as_image(cells[0]) and cells[1].isdecimal() for _, cells in lines):
        return _two_lines_each(lines)
    pairs = [_pair(origin, cells) for origin, cells in lines]
    refuse([f"{origin}: {_FORMS}" for (origin, _), pair in zip(lines, pairs, strict=True) if pair is None])
    return [pair for pair in pairs if pair]


def _cells(line: str) -> list[str]:
    """Tabs, semicolons, commas or bars separate; without them spaces do, except within a path."""
    line = line.rstrip().lstrip(" ")
    for separator in "\t;,|":
        if separator in line:
            cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
            cells = [cell.strip() for cell in cells]
            if len(cells) > 2 or " " not in line:
                return cells
    words = line.split()
    if len(words) <= 3 and '"' not in line:
        return words
    return [quoted or plain for quoted, plain in _PATH_OR_WORD.findall(" ".join(words))]


def _is_heading(cells: Sequence[str]) -> bool:
    """LFW's counts of folds and pairs, a title or a header."""
    cells = _chosen(cells, None)
    if len(cells) <= 2 and all(map(str.isdecimal, cells)):
        return True
    if _named_columns(cells):
        return True
    numbered = len(cells) > 1 and cells[1].isdecimal()
    labelled_paths = _pair("", cells) and any(cell.isdecimal() or "/" in cell or "." in cell for cell in cells)
    return not (numbered or labelled_paths or any(map(named_as_image, cells)))


def _named_columns(header: Sequence[str]) -> list[int] | None:
    """Where a header puts the first image, the second and the label."""
    found = [[i for i, name in enumerate(header) if pattern.fullmatch(squeezed(name))] for pattern in _HEADER]
    return [columns[0] for columns in found] if all(len(columns) == 1 for columns in found) else None


def _chosen(cells: Sequence[str], columns: Sequence[int] | None) -> list[str]:
    """The cells that hold anything, of these columns or else of all."""
    if columns:
        cells = [cells[i] for i in columns if i < len(cells)]
    return [cell for cell in cells if cell]


def _label(cell: str) -> bool | None:
    """Whether a label says one person. None if it is no label."""
    with contextlib.suppress(ValueError):
        cell = f"{float(cell.replace(',', '.')):g}"
    return cell.lower() in _SAME if cell.lower() in _SAME + _DIFFERENT else None


def _pair(origin: str, cells: Sequence[str]) -> _Pair | None:
    numbers = [cell.isdecimal() and len(cell) < 10 for cell in cells]
    if len(cells) == 3 and numbers[1] and numbers[2]:
        return _Pair(origin, _lfw_name(cells[0], cells[1]), _lfw_name(cells[0], cells[2]), True)
    if len(cells) == 4 and numbers[1] and numbers[3]:
        same = name_key(cells[0]) == name_key(cells[2])
        return _Pair(origin, _lfw_name(cells[0], cells[1]), _lfw_name(cells[2], cells[3]), same)
    if len(cells) == 3 and not numbers[1]:
        if (label := _label(cells[2])) is not None:
            return _Pair(origin, cells[0], cells[1], label)
        if (label := _label(cells[0])) is not None:
            return _Pair(origin, cells[1], cells[2], label)
    return None


def _lfw_name(person: str, number: str) -> str:
    return f"{person}_{int(number):04d}"


def _two_lines_each(lines: Sequence[tuple[str, list[str]]]) -> list[_Pair]:
    """The label is 0 for two people, and otherwise 1 or the fold's number."""
    require(len(lines) % 2 == 0, f"{lines[-1][0]}: this image has no partner on a next line.")
    pairs = []
    for (origin, (first, label)), (_, (second, other_label)) in zip(lines[::2], lines[1::2], strict=True):
        require(label == other_label, f"{origin}: the next line has another label, so the two are no pair.")
        pairs.append(_Pair(origin, first, second, bool(label.strip("0"))))
    return pairs


class _Finder:
    """The row among the faces that a pairs file means by each path or LFW name."""

    def __init__(self, faces: Faces, folder: Path, names: Sequence[str]) -> None:
        self.faces = faces
        self.folder = folder
        self.index = PathIndex(faces.sources)
        # Folders that all paths share may be those of the machine that wrote the file.
        self.shared_folders = shared_folders({written_parts(name)[:-1] for name in names})
        self.row = cache(self._row)

    @cached_property
    def _rows_of_file(self) -> dict[Path, list[int]]:
        rows: dict[Path, list[int]] = {}
        real_folder = cache(Path.resolve)
        for row, source in enumerate(self.faces.sources):
            if isinstance(source, Path):
                rows.setdefault(real_folder(source.parent) / source.name, []).append(row)
        return rows

    def _row(self, written: str) -> int | None:
        rows = self._beside_the_list(written) or self._by_tail(written_parts(written))
        if not rows:
            return None
        sources = list(dict.fromkeys(str(self.faces.sources[row]) for row in rows))
        if len(sources) > 1:
            raise InputError(f"{written} may be {sources[0]} or {sources[1]}. Give pairs by path, or fewer faces.")
        if len(rows) > 1 and len(self.faces[rows].rough_boxes().nan_to_num().unique(dim=0)) > 1:
            raise InputError(f"{written} is listed with several faces, as at {self.faces.origins[rows[-1]]}. Keep one.")
        return rows[0]

    def _beside_the_list(self, written: str) -> list[int]:
        if not written or not os.path.isfile(file := locate(self.folder, written)):
            return []
        return self._rows_of_file.get(file.parent.resolve() / file.name, [])

    def _by_tail(self, parts: Parts) -> list[int]:
        for dropped in range(self.shared_folders + 1):
            if rows := self.index.ending_in(parts[dropped:]):
                return rows
        return []


def _check_polarity(path: Path, pairs: Pairs) -> None:
    """Some lists mark the pairs of two people with 1, as a contrastive loss does."""
    people = zip(pairs.first.identities, pairs.second.identities, pairs.same.tolist(), strict=True)
    agree = [(first == second) == same for first, second, same in people if first and second]
    require(
        not agree or any(agree),
        f"{path}: every label contradicts the faces' identities. Give 1 for one person, and 0 for two.",
    )
