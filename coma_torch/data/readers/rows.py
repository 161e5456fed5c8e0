"""What every reader produces: rows, and the problems met on the way."""

import codecs
import math
import os
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import torch

from coma_torch.data.faces import Faces
from coma_torch.data.names import case_problems, clean_name
from coma_torch.data.pixels.filetypes import head, other_kind, starts_as_image
from coma_torch.data.validation import mark_problems
from coma_torch.runtime.errors import InputError, refuse, require
from coma_torch.runtime.limits import MAX_ROWS, MAX_TABLE_BYTES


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
        width = 10 if any(len(row.marks) == 10 for row in rows) else 4
        marks = torch.tensor([[*r.marks, *[math.nan] * (width - len(r.marks))] for r in rows]).view(-1, width // 2, 2)
        boxes = torch.tensor([r.box or [math.nan] * 4 for r in rows]).view(-1, 4).float()
        origins = [row.origin for row in rows]
        missing = [f"{r.origin}: there is no file {r.path}." for r in rows if not os.path.isfile(r.path)]
        faces = Faces(
            [row.path for row in rows],
            [row.identity for row in rows],
            marks.float(),
            boxes,
            [row.split for row in rows],
            [row.group for row in rows],
            origins,
            tuple(self.notes),
            seed,
        )
        problems = self.problems + missing + mark_problems(marks, boxes, origins) + self._unclear()
        if problems:  # the user is about to edit the list, so name its unreadable images too
            present = [row for row in rows[:20_000] if os.path.isfile(row.path)]
            facts = faces.store.facts([row.path for row in present])
            problems += [f"{r.origin}: {f}" for r, f in zip(present, facts, strict=True) if isinstance(f, InputError)]
        refuse(problems)
        require(rows, f"{self.name} lists no images.")
        return faces

    def _unclear(self) -> list[str]:
        problems = case_problems([row.identity for row in self.rows], [row.origin for row in self.rows])
        if any(row.split for row in self.rows):
            unplaced = [row for row in self.rows if not row.split]
            problems += [f"{row.origin}: the split is empty, though other rows have one." for row in unplaced]
        return problems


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
        binary = re.search(rb"[\0-\x08]", start) and not start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        require(not binary, f"{path} is a binary file of an unknown kind, and neither a list nor an image.")
        raise InputError(f'{path} is not UTF-8 text. In a spreadsheet, save it as "CSV UTF-8".') from None
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from None
    require(len(lines) <= MAX_ROWS + 100, f"{path} is past the limit of {MAX_ROWS:,} rows.")
    return lines


def locate(folder: Path, written: str) -> Path:
    """The file that a list means, with backslashes and accents as Windows or macOS wrote them."""
    if written.isascii() and "\\" not in written and written[0] != "~":
        return folder / written
    slashed = os.path.expanduser(written.replace("\\", "/"))
    for spelling in (slashed, written, unicodedata.normalize("NFC", slashed), unicodedata.normalize("NFD", slashed)):
        if os.path.isfile(path := folder / spelling):
            return path
    return folder / slashed
