"""Finding the columns of marks and boxes under other names. All names here are squeezed."""

import math
import re
import statistics
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from coma_torch.data.readers.columns.table import BOX, EYES, NOSE_AND_MOUTH, SAMPLE_ROWS, Columns
from coma_torch.data.readers.split_words import quoted, squeezed
from coma_torch.runtime.errors import InputError, require

_POINTS = {
    "left_eye": "lefteye|eyeleft|leye|eyel|le",
    "right_eye": "righteye|eyeright|reye|eyer|re",
    "nose": "nose|nosetip",
    "left_mouth": "leftmouth|mouthleft|lmouth|mouthl|leftmouthcorner",
    "right_mouth": "rightmouth|mouthright|rmouth|mouthr|rightmouthcorner",
}
MARK_SPELLINGS = {
    spelling: f"{point}_{axis}"
    for point, names in _POINTS.items()
    for name in names.split("|")
    for axis in "xy"
    for spelling in (name + axis, axis + name)
}
_NUMBERED_MARKS = ("{axis}{n}", "p{n}{axis}", "landmark{n}{axis}")
_BOX_PREFIX = re.compile(r"^(boundingbox|facebox|bbox|box|face|rect|bb)")
# Corners come first, since a width and a height beside them are the image's.
_BOX_SPELLINGS = {
    "corners": ("xmin ymin xmax ymax", "minx miny maxx maxy", "left top right bottom", "x0 y0 x1 y1", "x1 y1 x2 y2",
                "x y x2 y2"),
    "centre": ("cx cy w h", "cx cy width height", "xcenter ycenter width height", "centerx centery width height"),
    "size": ("x y w h", "x y width height", "x1 y1 w h", "x1 y1 width height", "left top w h", "left top width height",
             "xmin ymin w h", "xmin ymin width height"),
}  # fmt: skip
_BOX_NAMES = {name for spellings in _BOX_SPELLINGS.values() for name in " ".join(spellings).split()}
_UNREAD = {
    EYES: re.compile(r".*eye.*[xy]\d?|[xy].*eye.*|[lr][xy]|(left|right)?eyes?|(landmarks?|keypoints?|kps)\d*[xy]?\d*"),
    BOX: re.compile(r"(boundingbox|facebox|bbox|box).{0,6}|[xy](min|max)"),
}
_FLATTEST_BOX = 0.6  # height over width; two eyes reach it only at a roll of 31 degrees


class _Box(NamedTuple):
    """Four columns that are spelt as a box's."""

    form: str
    names: list[str]
    positions: list[int]


def is_known(name: str) -> bool:
    """Whether a name could head a coordinate of a mark or a box."""
    return name in MARK_SPELLINGS or _BOX_PREFIX.sub("", name) in _BOX_NAMES


def find_positions(columns: Columns) -> None:
    """Index the marks and the box. Each must be whole, and none may be passed over for its name."""
    _find_numbered_marks(columns)
    _find_box(columns)
    _require_whole(columns)
    if EYES[0] not in columns.index:  # eyes leave nothing for another position to decide
        _refuse_unread(columns)


def _find_numbered_marks(columns: Columns) -> None:
    """x1, y1, ... x5, y5 are the five marks in the field's order. They may count from 0."""
    if EYES[0] in columns.index:
        return
    position = {name: i for i, name in columns.free().items()}
    for pattern in _NUMBERED_MARKS:
        numbers = [n for n in range(7) if pattern.format(axis="x", n=n) in position]  # a sixth shows another layout
        if len(numbers) <= 2:  # which may be a box's corners
            continue
        names = [pattern.format(axis=axis, n=n) for n in numbers for axis in "xy"]
        require(
            len(numbers) == 5 and all(name in position for name in names),
            f"the columns {quoted(names)} are not five marks. Name the eyes {', '.join(EYES)}.",
        )
        for ours, name in zip(EYES + NOSE_AND_MOUTH, names, strict=True):
            columns.index[ours] = position[name]
        return


def _find_box(columns: Columns) -> None:
    """Names that start as "bbox" does come before plain ones."""
    if all(name in columns.index for name in BOX):
        return
    names = columns.free() | {columns.index[name]: squeezed(name) for name in BOX if name in columns.index}
    prefixed = {_BOX_PREFIX.sub("", name): i for i, name in names.items() if _BOX_PREFIX.match(name)}
    box = _spelt_box(prefixed)
    if box is None:
        box = _plain_box(columns, {name: i for i, name in names.items()})
    if box is not None:
        columns.index |= dict(zip(BOX, box.positions, strict=True))
        columns.box_form = box.form


def _spelt_box(position: Mapping[str, int]) -> _Box | None:
    """The first spelling whose four names all have a position."""
    for form, spellings in _BOX_SPELLINGS.items():
        for spelling in spellings:
            names = spelling.split()
            if all(name in position for name in names):
                return _Box(form, names, [position[name] for name in names])
    return None


def _plain_box(columns: Columns, position: Mapping[str, int]) -> _Box | None:
    """With no prefix, two numbered points may as well be eyes, and their cells must show that they are not."""
    box = _spelt_box(position)
    if box is None:
        return None
    are_numbered_points = box.names[2] in ("x1", "x2")
    if not are_numbered_points or _spans_a_box(columns, box.positions):
        return box
    require(
        EYES[0] in columns.index,
        f"the columns {columns.names(box.positions)} are too flat for a box's corners. "
        f"If they are eyes, name them {', '.join(EYES)}.",
    )
    return None


def _spans_a_box(columns: Columns, corners: Sequence[int]) -> bool:
    """Whether two points lie as a face's corners do, and not as its eyes do."""
    slopes = []
    for row in columns.rows[:SAMPLE_ROWS]:
        try:
            x1, y1, x2, y2 = (float(row[i].replace(",", ".")) for i in corners)
        except (ValueError, IndexError):  # reported with its row, later
            continue
        slopes.append(math.atan2(abs(y2 - y1), abs(x2 - x1)))
    return not slopes or statistics.median(slopes) > math.atan(_FLATTEST_BOX)


def _require_whole(columns: Columns) -> None:
    nose = NOSE_AND_MOUTH[:2]
    mouth = NOSE_AND_MOUTH[2:]
    if not any(name in columns.index for name in mouth):  # a nose alone is extra
        for name in nose:
            columns.index.pop(name, None)
    for together in (EYES, NOSE_AND_MOUTH, BOX):
        absent = [name for name in together if name not in columns.index]
        require(len(absent) in (0, len(together)), f"the header lacks {', '.join(absent)}.")


def _refuse_unread(columns: Columns) -> None:
    for ours, pattern in _UNREAD.items():
        if ours[0] in columns.index:
            continue
        first_cells = {i: columns.values(i)[0] for i in columns.named(pattern)}
        unread = [i for i, cell in first_cells.items() if re.search(r"\d", cell)]
        number_count = sum(len(re.findall(r"[\d.]+", first_cells[i])) for i in unread)
        if number_count >= len(ours):
            raise InputError(
                f"the columns {columns.names(unread)} look like positions, in a form that is not read. "
                f"Give one number a cell, under {', '.join(ours)}."
            )
