"""Verification pairs: LFW's by name and number, and lists of two paths."""

import contextlib
import csv
import itertools
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from coma_torch.data.faces import Faces
from coma_torch.data.names import name_key
from coma_torch.data.pixels.filetypes import IMAGE_SUFFIXES, named_as_image
from coma_torch.data.readers.row_finder import RowFinder
from coma_torch.data.readers.rows import LONGEST_LINE, read_lines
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
_HEADING_LINES = 5  # the most; a round number
_FORMS = "expected NAME N N, NAME N NAME N, or two paths and then 1 for one person or 0 for two."


@dataclass(frozen=True)
class Pairs:
    """Pairs of faces to verify. `load_pairs` makes them, and `sweep` takes them in place of a gallery and probes.

    Attributes:
        first: Row i is the face of pair i that is enrolled, and is never moved.
        second: Row i probes it.
        same: (N,) whether the two show one person.
    """

    first: Faces
    second: Faces
    same: Tensor


class _Pair(NamedTuple):
    origin: str
    first: str
    second: str
    same: bool


class _Line(NamedTuple):
    origin: str
    cells: list[str]


def load_pairs(path: PathLike, faces: Faces) -> Pairs:
    """Read pairs of the images among `faces`. Pairs that lack an image are left out, and counted in a note.

    A line is "name 1 2" or "name 1 other 2", for the images name_0001 and so on, or two paths with a label before
    or after them. In CALFW's and CPLFW's form, a pair is two lines of a file name and a label.

    Args:
        path: The list of pairs.
        faces: They hold the images, with any marks, as `load_faces` reads them from files.

    Returns:
        The pairs in the list's order. There is at least one of one person, and one of two.
    """
    path = Path(path).expanduser()
    listed = _read_pairs(path)
    require(listed, f"{path} lists no pairs.")
    pairs = _look_up(listed, faces, path.parent)
    found = len(pairs.same)
    require(
        pairs.same.any() and not pairs.same.all(),
        f"{path}: the faces hold both images of {found} of its {len(listed)} pairs. "
        "Pairs of one person and of two are both needed.",
    )
    if found < len(listed):
        note = f"{len(listed) - found} of the {len(listed)} pairs lack an image, and were left out."
        pairs = replace(pairs, first=pairs.first.noting(note), second=pairs.second.noting(note))
    _check_polarity(path, pairs)
    return pairs


def _look_up(listed: Sequence[_Pair], faces: Faces, folder: Path) -> Pairs:
    """The pairs whose two images are both among the faces."""
    names = [name for pair in listed for name in (pair.first, pair.second)]
    finder = RowFinder(faces, folder, names)
    first_rows = []
    second_rows = []
    same = []
    problems = []
    for pair in listed:
        try:
            first_row = finder.row(pair.first)
            second_row = finder.row(pair.second)
        except InputError as error:
            problems.append(f"{pair.origin}: {error}")
            continue
        if first_row is not None and second_row is not None:
            first_rows.append(first_row)
            second_rows.append(second_row)
            same.append(pair.same)
    refuse(problems)
    return Pairs(faces[first_rows], faces[second_rows], torch.tensor(same, dtype=torch.bool))


def _read_pairs(path: Path) -> list[_Pair]:
    lines = _below_headings(_filled_lines(path))
    if lines and all(_is_image_and_label(line.cells) for line in lines):
        return _two_lines_each(lines)
    pairs = []
    problems = []
    for line in lines:
        if pair := _pair(line.origin, line.cells):
            pairs.append(pair)
        else:
            problems.append(f"{line.origin}: {_FORMS}")
    refuse(problems)
    return pairs


def _filled_lines(path: Path) -> list[_Line]:
    """The lines that are neither empty nor comments."""
    lines = []
    for number, text in enumerate(read_lines(path), 1):
        cells = _cells(text[:LONGEST_LINE])
        if any(cells) and not cells[0].startswith("#"):
            lines.append(_Line(f"{path}, line {number}", cells))
    return lines


def _below_headings(lines: Sequence[_Line]) -> list[_Line]:
    """Without the headings and their repeats, and with only the columns that a header names."""
    first_lines = (line.cells for line in lines[:_HEADING_LINES])
    headings = list(itertools.takewhile(_is_heading, first_lines))
    columns = next(filter(None, map(_named_columns, headings)), None)
    return [_Line(line.origin, _chosen(line.cells, columns)) for line in lines if line.cells not in headings]


def _is_image_and_label(cells: Sequence[str]) -> bool:
    return len(cells) == 2 and named_as_image(cells[0]) and cells[1].isdecimal()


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
    columns = []
    for pattern in _HEADER:
        matching = [i for i, name in enumerate(header) if pattern.fullmatch(squeezed(name))]
        if len(matching) != 1:
            return None
        columns += matching
    return columns


def _chosen(cells: Sequence[str], columns: Sequence[int] | None) -> list[str]:
    """The cells that hold anything, of these columns or else of all."""
    if columns:
        cells = [cells[i] for i in columns if i < len(cells)]
    return [cell for cell in cells if cell]


def _label(cell: str) -> bool | None:
    """Whether a label says one person. None if it is no label."""
    with contextlib.suppress(ValueError):
        cell = f"{float(cell.replace(',', '.')):g}"
    if cell.lower() in _SAME:
        return True
    return False if cell.lower() in _DIFFERENT else None


def _pair(origin: str, cells: Sequence[str]) -> _Pair | None:
    match cells:
        case [person, first, second] if _is_number(first) and _is_number(second):
            return _Pair(origin, _lfw_name(person, first), _lfw_name(person, second), same=True)
        case [person, first, other_person, second] if _is_number(first) and _is_number(second):
            same = name_key(person) == name_key(other_person)
            return _Pair(origin, _lfw_name(person, first), _lfw_name(other_person, second), same)
        case [before, path, after] if not _is_number(path):
            return _labelled_paths(origin, before, path, after)
    return None


def _labelled_paths(origin: str, before: str, path: str, after: str) -> _Pair | None:
    """Two paths with a label after them, or else before."""
    same = _label(after)
    if same is not None:
        return _Pair(origin, before, path, same)
    same = _label(before)
    if same is not None:
        return _Pair(origin, path, after, same)
    return None


def _is_number(cell: str) -> bool:
    """Whether a cell could number one of a person's images."""
    return cell.isdecimal() and len(cell) < 10


def _lfw_name(person: str, number: str) -> str:
    return f"{person}_{int(number):04d}"


def _two_lines_each(lines: Sequence[_Line]) -> list[_Pair]:
    """The label is 0 for two people, and otherwise 1 or the fold's number."""
    require(len(lines) % 2 == 0, f"{lines[-1].origin}: this image has no partner on a next line.")
    pairs = []
    for line, next_line in zip(lines[::2], lines[1::2], strict=True):
        first, label = line.cells
        second, next_label = next_line.cells
        require(label == next_label, f"{line.origin}: the next line has another label, so the two are no pair.")
        pairs.append(_Pair(line.origin, first, second, same=bool(label.strip("0"))))
    return pairs


def _check_polarity(path: Path, pairs: Pairs) -> None:
    """Some lists mark the pairs of two people with 1, as a contrastive loss does."""
    people = zip(pairs.first.identities, pairs.second.identities, pairs.same.tolist(), strict=True)
    agree = [(first == second) == same for first, second, same in people if first and second]
    require(
        not agree or any(agree),
        f"{path}: every label contradicts the faces' identities. Give 1 for one person, and 0 for two.",
    )
