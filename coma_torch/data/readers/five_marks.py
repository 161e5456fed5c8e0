"""Lists of five marks with no header: SphereFace's, IJB's, MTFL's and RetinaFace's."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from coma_torch.data.pixels.filetypes import named_as_image
from coma_torch.data.readers.layout import add_by_layout
from coma_torch.data.readers.path_index import shared_folders, written_parts
from coma_torch.data.readers.rows import QUOTED_CHARACTERS, Line, Listing, Row, locate
from coma_torch.data.validation import mark_causes
from coma_torch.geometry.templates import TEMPLATES
from coma_torch.runtime.errors import require

_WORD = re.compile(r"[^\s;|]+")
_CSV_WORD = re.compile(r"[^\s;|,]+")
_NUMBER = re.compile(r'"?[-+]?\d+([.,]\d*)?([eE][-+]?\d{1,3})?"?')
_MISSING = -1.0
_SAMPLE = 200  # rows that show a list's layout; a round number
_FIRST_LINES = 10  # among which a list names its first image; a round number
# On 1,346 faces of Sun, Wang and Tang (2013), 99% misfit by under 0.33, and in each wrong layout 99% by over 0.5.
_WORST_MISFIT = 0.5


class _Layout(NamedTuple):
    """Where the marks are among a row's numbers."""

    numbers: int
    start: int
    xs_first: bool = False
    first_pixel: int = 0
    has_identity: bool = False


_MTFL = _Layout(14, 0, xs_first=True, first_pixel=1)  # then four attributes
_LAYOUTS = (
    _Layout(10, 0),  # SphereFace's LFW list
    _Layout(10, 0, xs_first=True),  # as MTCNN gives them
    _Layout(11, 0),  # IJB: then the detector's score
    _Layout(11, 1, has_identity=True),  # SphereFace's CASIA list: after the person's number
    _MTFL,
    _Layout(14, 4),  # after a box
    _Layout(15, 5),  # after a box and its score
)


class _Fields(NamedTuple):
    path: str
    numbers: list[str]


def _fields(line: str) -> _Fields:
    """The path, which may hold spaces, and the numbers after it. Commas separate unless they mark decimals."""
    words = list(_WORD.finditer(line))
    if not words or not all(_NUMBER.fullmatch(word[0]) for word in words[-4:]):
        words = list(_CSV_WORD.finditer(line))
    start = len(words)
    while start > 1 and _NUMBER.fullmatch(words[start - 1][0]):
        start -= 1
    path = line[: words[start - 1].end()].strip('" \t,;|') if words else ""
    return _Fields(path, [word[0].strip('"') for word in words[start:]])


def _floats(numbers: Sequence[str]) -> list[float]:
    return [float(number.replace(",", ".")) for number in numbers]


def is_five_mark_row(line: str) -> bool:
    """Whether a line is a path and as many numbers as one of the layouts has."""
    return len(_fields(line).numbers) in {layout.numbers for layout in _LAYOUTS}


def _marks(numbers: Sequence[str], layout: _Layout) -> list[float]:
    """x, y, x, y, ... from 0, or nothing if the list has none for this face."""
    values = _floats(numbers[layout.start : layout.start + 10])
    if set(values) == {_MISSING}:
        return []
    if layout.xs_first:
        values = [value for point in zip(values[:5], values[5:], strict=True) for value in point]
    return [value - layout.first_pixel for value in values]


def _misfit(rows: Sequence[Sequence[str]], layout: _Layout) -> float:
    """The median share of the marks' spread that no shifted, scaled and turned template explains."""
    marks = [_marks(numbers, layout) for numbers in rows]
    marks = [face for face in marks if face]
    if not marks:
        return 0.0
    # As complex numbers, a similarity is one factor, and the best fit is a normalised inner product.
    points = np.array(marks).clip(-1e9, 1e9).view(complex)
    points -= points.mean(1, keepdims=True)
    template = np.array(TEMPLATES["arcface"].marks, dtype=float).view(complex)[:, 0]
    template -= template.mean()
    spread = np.linalg.norm(points, axis=1) * np.linalg.norm(template)
    explained = np.abs(points @ template.conj()) / np.maximum(spread, 1e-9)
    return float(np.median(np.sqrt(np.maximum(1 - explained**2, 0))))


def _best_layout(fields: Sequence[_Fields], origin: str) -> _Layout:
    """Of the layouts with the commonest count of numbers, the one that shows faces."""
    rows_with = Counter(len(row.numbers) for row in fields)
    count = max((layout.numbers for layout in _LAYOUTS), key=rows_with.__getitem__)
    sample = [row.numbers for row in fields if len(row.numbers) == count][:_SAMPLE]
    misfits = {layout: _misfit(sample, layout) for layout in _LAYOUTS if layout.numbers == count}
    best = min(misfits, key=misfits.__getitem__)
    require(
        misfits[best] < _WORST_MISFIT,
        f"{origin}: these {count} numbers are not the image-left eye, the other eye, the nose and the mouth's "
        "corners in any order that is known. Give the list a manifest's header.",
    )
    return best


def read_five_marks(path: Path, lines: Sequence[Line], folder: Path) -> Listing:
    """Rows of a path and five marks, in any of the known layouts."""
    fields = [_fields(line.text) for line in lines]
    layout = _best_layout(fields, lines[0].origin)
    folder = _image_folder(folder, fields[0].path, usual=folder.parent / "loose_crop")
    listing = Listing(str(path))
    written = []
    for line, (name, numbers) in zip(lines, fields, strict=True):
        if len(numbers) != layout.numbers or not name:
            quote = repr(line.text[:QUOTED_CHARACTERS])
            cause = f"is not a path and {layout.numbers} numbers, as other rows are"
            listing.problems.append(f"{line.origin}: {quote} {cause}.")
            continue
        row = Row(line.origin, locate(folder, name), marks=_marks(numbers, layout))
        if layout.has_identity:
            row.identity = re.sub(r"[.,]0*$", "", numbers[0])
        elif layout is _MTFL:
            row.identity = _lfw_person(row.path)
        written.append((row, name))
    if layout.has_identity or layout is _MTFL:
        for row, _ in written:
            listing.add(row)
    else:
        add_by_written_folders(listing, written)
    return listing


def _lfw_person(image: Path) -> str:
    """Only the LFW part of MTFL names people."""
    person = re.fullmatch(r"([^\d]+)_\d{4}", image.stem)
    return person[1] if person else ""


def _image_folder(folder: Path, first_name: str, usual: Path) -> Path:
    """The list's folder, unless the images are where their set keeps them."""
    if first_name and not locate(folder, first_name).is_file() and locate(usual, first_name).is_file():
        return usual
    return folder


def add_by_written_folders(listing: Listing, written: Sequence[tuple[Row, str]]) -> None:
    """Add rows whose paths, below the folders that they all share, say who is shown as a folder's layout does."""
    places = [written_parts(name)[:-1] for _, name in written]
    shared = shared_folders({place[:-1] for place in places})
    placed = [(row, place[shared:]) for (row, _), place in zip(written, places, strict=True)]
    add_by_layout(listing, Path(listing.name), placed, need_identities=False)


def is_retinaface(lines: Sequence[Line]) -> bool:
    """Whether the first line that names an image does so after a #."""
    for line in lines[:_FIRST_LINES]:
        if named_as_image(line.text.rstrip(",;")) or is_five_mark_row(line.text):
            return line.text.startswith("#")
    return False


def read_retinaface(path: Path, lines: Sequence[Line], folder: Path) -> Listing:
    """A line "# image", then one per face: x, y, w, h, perhaps five times x, y and a flag, and perhaps a blur score.

    The folders are events, so there are no identities.
    """
    names = (_announced_image(line.text) for line in lines)
    first_name = next(filter(None, names), "")
    folder = _image_folder(folder, first_name, usual=folder / "images")
    listing = Listing(str(path))
    image = None
    for origin, line in lines:
        if image_name := _announced_image(line):
            image = Row(origin, locate(folder, image_name))
            listing.add(image)
            continue
        name, numbers = _fields(f"face {line}")
        if image is None or name != "face" or len(numbers) not in (4, 19, 20):
            quote = repr(line[:QUOTED_CHARACTERS])
            listing.problems.append(f"{origin}: {quote} is neither '# IMAGE' nor a face of 4 or 20 numbers.")
            continue
        if listing.rows[-1] is image:  # which stood for an image with no listed face
            listing.rows.pop()
        listing.add(_retinaface_row(origin, image.path, _floats(numbers)))
    _drop_degenerate(listing)
    return listing


def _announced_image(line: str) -> str:
    """The name in a line "# image", or nothing."""
    return line[1:].strip() if line.startswith("#") and named_as_image(line) else ""


def _retinaface_row(origin: str, image: Path, values: Sequence[float]) -> Row:
    marks: list[float] = []
    for start in range(4, len(values) - 2, 3):
        x, y, _flag = values[start : start + 3]
        marks += [x, y]
    if _MISSING in marks:
        marks = []
    return Row(origin, image, marks=marks, box=values[:4])


def _drop_degenerate(listing: Listing) -> None:
    """WIDER FACE has boxes of no size, and specks and profiles whose eyes meet or cross."""
    sized = [row for row in listing.rows if not row.box or min(row.box[2:]) > 1]
    if len(sized) < len(listing.rows):
        listing.notes.append(f"{len(listing.rows) - len(sized)} boxes have no size, and were left out.")
    listing.rows = sized
    marked = [row for row in sized if row.marks]
    marks = torch.tensor([row.marks for row in marked]).view(-1, 5, 2)
    unusable = mark_causes(marks, torch.full((len(marked), 4), math.nan))
    if 0 < 2 * len(unusable) <= len(marked):  # more would be another convention, which is refused row by row
        listing.notes.append(f"{len(unusable)} faces have eyes that meet or cross, so only their boxes were kept.")
        for i in unusable:
            marked[i].marks = ()
