"""What every reader produces: rows, and the problems met on the way."""

import codecs
import math
import os
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from coma_torch.data.faces import Faces
from coma_torch.data.names import case_problems, clean_name
from coma_torch.data.pixels.filetypes import head, other_kind, starts_as_image
from coma_torch.data.pixels.video import split_frame_path
from coma_torch.data.validation import mark_problems, unreadable_problems
from coma_torch.runtime.errors import InputError, refuse, require
from coma_torch.runtime.limits import MAX_ROWS, MAX_TABLE_BYTES

# These are round numbers.
LONGEST_LINE = 5000  # characters of a line that a reader looks at
QUOTED_CHARACTERS = 80  # of a bad line, in its message
_DECODED_FOR_A_REFUSAL = 20_000  # rows, so that a refusal stays quick
_LINES_BESIDE_ROWS = 100  # titles, headers and comments


class Line(NamedTuple):
    """A line of a list, and where it is for messages."""

    origin: str
    text: str


@dataclass(slots=True)
class Row:
    """One face. `marks` is x, y, x, y, ... of two or five points, or empty."""

    origin: str
    path: Path
    identity: str = ""
    marks: Sequence[float] = ()
    box: Sequence[float] = ()
    split: str = ""
    group: str = ""


@dataclass
class Listing:
    """Rows as they are read. Problems are collected, so that the user sees them all at once."""

    name: str
    rows: list[Row] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def add(self, row: Row) -> None:
        """Append a row, up to the limit."""
        if len(self.rows) >= MAX_ROWS:
            raise InputError(f"{self.name} is past the limit of {MAX_ROWS:,} rows.")
        row.identity = clean_name(row.identity)
        row.group = clean_name(row.group)
        self.rows.append(row)

    def faces(self, seed: int) -> Faces:
        """Check the rows, and raise or return them."""
        rows = self.rows
        has_five_marks = any(len(row.marks) == 10 for row in rows)
        mark_count = 5 if has_five_marks else 2
        marks = _padded([row.marks for row in rows], 2 * mark_count)
        faces = Faces(
            sources=[row.path for row in rows],
            identities=[row.identity for row in rows],
            marks=marks.view(-1, mark_count, 2),
            boxes=_padded([row.box for row in rows], 4),
            splits=[row.split for row in rows],
            groups=[row.group for row in rows],
            origins=[row.origin for row in rows],
            notes=tuple(self.notes),
            seed=seed,
        )
        problems = self.problems + self._missing_files()
        problems += mark_problems(faces.marks, faces.boxes, faces.origins)
        problems += case_problems(faces.identities, faces.origins)
        problems += self._missing_splits()
        if problems:  # the user is about to edit the list, so name its unreadable images too
            problems += _unreadable_images(faces[:_DECODED_FOR_A_REFUSAL])
        refuse(problems)
        require(rows, f"{self.name} lists no images.")
        return faces

    def _missing_files(self) -> list[str]:
        files = ((row.origin, split_frame_path(row.path)[0]) for row in self.rows)
        return [f"{origin}: there is no file {file}." for origin, file in files if not os.path.isfile(file)]

    def _missing_splits(self) -> list[str]:
        if not any(row.split for row in self.rows):
            return []
        return [f"{row.origin}: the split is empty, though other rows have one." for row in self.rows if not row.split]


def _padded(rows: Sequence[Sequence[float]], length: int) -> Tensor:
    """(N, length) each row's numbers, and then NaN."""
    padded = [[*numbers, *[math.nan] * (length - len(numbers))] for numbers in rows]
    return torch.tensor(padded, dtype=torch.float32).view(-1, length)


def _unreadable_images(faces: Faces) -> list[str]:
    present = faces[[row for row, source in enumerate(faces.sources) if os.path.isfile(str(source))]]
    found = present.store.facts(present.sources)
    return unreadable_problems(found, present.sources, present.origins)


def read_lines(path: Path) -> list[str]:
    """A text file's lines, with their ends."""
    start = head(path)
    if kind := other_kind(start):
        raise InputError(f"{path} is {kind}.")
    require(not starts_as_image(start), f"{path} is an image, and a list is needed here.")
    try:
        require(path.stat().st_size <= MAX_TABLE_BYTES, f"{path} is past the limit of {MAX_TABLE_BYTES:,} bytes.")
        with path.open(encoding="utf-8-sig", newline="") as file:
            lines = file.readlines()
    except UnicodeDecodeError:
        require(not _is_binary(start), f"{path} is a binary file of an unknown kind, and neither a list nor an image.")
        raise InputError(f'{path} is not UTF-8 text. In a spreadsheet, save it as "CSV UTF-8".') from None
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from None
    require(len(lines) <= MAX_ROWS + _LINES_BESIDE_ROWS, f"{path} is past the limit of {MAX_ROWS:,} rows.")
    return lines


def _is_binary(start: bytes) -> bool:
    """Whether a file's first bytes hold control codes that UTF-16 does not explain."""
    is_utf16 = start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return not is_utf16 and bool(re.search(rb"[\0-\x08]", start))


def locate(folder: Path, written: str) -> Path:
    """The file that a list means, with backslashes and accents as Windows or macOS wrote them."""
    if written.isascii() and "\\" not in written and written[0] != "~":
        return folder / written
    slashed = os.path.expanduser(written.replace("\\", "/"))
    composed = unicodedata.normalize("NFC", slashed)
    decomposed = unicodedata.normalize("NFD", slashed)
    for spelling in (slashed, written, composed, decomposed):
        path = folder / spelling
        if os.path.isfile(path):
            return path
    return folder / slashed
