"""Which of a manifest's columns holds what. Our own names come first; others are read where their cells agree."""

import math
import os
import re
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from coma_torch.data.pixels.filetypes import image_stem, named_as_image
from coma_torch.data.readers import split_words as words
from coma_torch.data.readers.rows import locate
from coma_torch.data.readers.split_words import quoted, squeezed
from coma_torch.runtime.errors import InputError, require

EYES = ("left_eye_x", "left_eye_y", "right_eye_x", "right_eye_y")
NOSE_AND_MOUTH = ("nose_x", "nose_y", "left_mouth_x", "left_mouth_y", "right_mouth_x", "right_mouth_y")
BOX = ("box_x", "box_y", "box_w", "box_h")
NUMERIC = (*EYES, *NOSE_AND_MOUTH, *BOX)

_OURS = {squeezed(name): name for name in ("path", "identity", "split", "group", *NUMERIC)}
_PATH = re.compile(r"(image|img|photo|picture|face|rel|relative|full)?(file)?(path|name|id)?")
_NOT_PATHS = ("", "id", "faceid")
# Of the first tier that a header has, since "label" beside "person" is some other label.
_IDENTITY_TIERS = (
    re.compile(r"(person|subject|individual|identity|participant|user|employee|student)(id|name|label)?|who|fullname"),
    re.compile(r"name"),
    re.compile(r"(label|class)(id|name|index|idx)?|id"),
)
_SPLIT = re.compile(r"(data)?(sub)?set|partition|(data)?split(name|type)?")
_MAYBE_SPLIT = re.compile(r"role|fold|usage|phase|stage|side|dataset")
_GROUP = re.compile(r"(session|sitting|track|video|clip)(id|name)?")
_POINTS = {
    "left_eye": "lefteye|eyeleft|leye|eyel|le",
    "right_eye": "righteye|eyeright|reye|eyer|re",
    "nose": "nose|nosetip",
    "left_mouth": "leftmouth|mouthleft|lmouth|mouthl|leftmouthcorner",
    "right_mouth": "rightmouth|mouthright|rmouth|mouthr|rightmouthcorner",
}
_MARKS = {
    spelling: f"{point}_{axis}"
    for point, names in _POINTS.items()
    for name in names.split("|")
    for axis in "xy"
    for spelling in (name + axis, axis + name)
}
_NUMBERED_MARKS = ("{axis}{n}", "p{n}{axis}", "landmark{n}{axis}")
_BOX_PREFIX = re.compile(r"^(boundingbox|facebox|bbox|box|face|rect|bb)")
# Corners come first, since a width and a height beside them are the image's.
_BOX_FORMS = [
    (form, tuple(names.split()))
    for form, spellings in {
        "corners": ("xmin ymin xmax ymax", "minx miny maxx maxy", "left top right bottom", "x0 y0 x1 y1",
                    "x1 y1 x2 y2", "x y x2 y2"),
        "centre": ("cx cy w h", "cx cy width height", "xcenter ycenter width height", "centerx centery width height"),
        "size": ("x y w h", "x y width height", "x1 y1 w h", "x1 y1 width height", "left top w h",
                 "left top width height", "xmin ymin w h", "xmin ymin width height"),
    }.items()
    for names in spellings
]  # fmt: skip
_UNREAD = {
    EYES: re.compile(r".*eye.*[xy]\d?|[xy].*eye.*|[lr][xy]|(left|right)?eyes?|(landmarks?|keypoints?|kps)\d*[xy]?\d*"),
    BOX: re.compile(r"(boundingbox|facebox|bbox|box).{0,6}|[xy](min|max)"),
}
_FLATTEST_BOX = 0.6  # height over width; two eyes reach it only at a roll of 31 degrees
_SAMPLE = 200  # rows that show what a column of numbers or of paths holds


@dataclass
class Columns:
    """A manifest's header, understood.

    Attributes:
        index: The position of each of our columns that the file has, under any name.
        box_form: What the box's four columns hold: "size" (our own form), "corners" or "centre".
        group_per_person: Whether the group numbers each person's sittings apart.
    """

    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    index: dict[str, int] = field(default_factory=dict)
    box_form: str = "size"
    group_per_person: bool = False

    def cells(self, column: int) -> list[str]:
        """One column from top to bottom."""
        return [row[column] if column < len(row) else "" for row in self.rows]

    def values(self, column: int) -> list[str]:
        """The distinct cells of a column that are not empty."""
        return [cell for cell in dict.fromkeys(self.cells(column)) if cell]

    def free(self) -> dict[int, str]:
        """The squeezed name of each column that has no meaning yet."""
        return {i: squeezed(name) for i, name in enumerate(self.header) if i not in self.index.values()}

    def named(self, pattern: re.Pattern[str]) -> list[int]:
        """The free columns with such a name that hold anything."""
        return [i for i, name in self.free().items() if pattern.fullmatch(name) and self.values(i)]

    def filled(self, name: str) -> bool:
        """Whether one of our columns is there, and holds anything."""
        return name in self.index and any(self.cells(self.index[name]))

    def names(self, columns: Sequence[int]) -> str:
        """For messages."""
        return quoted(self.header[i] for i in columns)

    def notes(self) -> list[str]:
        """Which text columns were read under another name."""
        renamed = [
            f"{self.header[i]!r} as {name}"
            for name, i in self.index.items()
            if name in ("identity", "split", "group") and squeezed(self.header[i]) != name
        ]
        return [f"Columns were read under other names.\n{', '.join(renamed)}"] if renamed else []


def known_names(cells: Sequence[str]) -> int:
    """How many cells of a line could be a header's. 0 if none could head the paths, or if one is a path."""
    names = [squeezed(cell) for cell in cells]
    if not any(map(_heads_paths, names)) or any(named_as_image(cell.strip(' "\r\n')) for cell in cells):
        return 0
    box_names = {name for _, spelling in _BOX_FORMS for name in spelling}
    patterns = (*_IDENTITY_TIERS, _SPLIT, _MAYBE_SPLIT, _GROUP)
    return sum(
        _heads_paths(name)
        or name in _OURS
        or name in _MARKS
        or _BOX_PREFIX.sub("", name) in box_names
        or any(pattern.fullmatch(name) for pattern in patterns)
        for name in names
    )


def _heads_paths(name: str) -> bool:
    return name not in _NOT_PATHS and bool(_PATH.fullmatch(name))


def understand(header: Sequence[str], rows: Sequence[Sequence[str]], folder: Path) -> Columns:
    """Give each column its meaning, or raise what is unclear."""
    columns = Columns(header, rows)
    for i, name in columns.free().items():
        if ours := _OURS.get(name) or _MARKS.get(name):
            require(ours not in columns.index, f"the column {ours} appears twice.")
            columns.index[ours] = i
    if "path" not in columns.index:
        columns.index["path"] = _path_column(columns, folder)
    _find_numbered_marks(columns)
    _find_box(columns)
    _check_numbers(columns)
    finders: dict[str, Callable[[Columns], int | None]] = {
        "split": _split_column,
        "identity": _identity_column,
        "group": _group_column,
    }
    for name, finder in finders.items():
        if not columns.filled(name) and (found := finder(columns)) is not None:
            columns.index[name] = found
    return columns


def _path_column(columns: Columns, folder: Path) -> int:
    candidates = [i for i, name in columns.free().items() if _heads_paths(name)]
    require(candidates, "there is no path column.")

    def files(column: int) -> list[Path]:
        return [locate(folder, cell) for cell in columns.values(column)[:_SAMPLE]]

    real = [i for i in candidates if any(map(os.path.isfile, files(i)))]
    if any(files(i) != files(real[0]) for i in real):
        raise InputError(f"the columns {columns.names(real)} each name files. Head the images' column path.")
    named = [i for i in candidates if any(named_as_image(file.name) for file in files(i))]
    return (real or named or candidates)[0]


def _split_column(columns: Columns) -> int | None:
    names = columns.free()
    if "group" in columns.index:
        names[columns.index["group"]] = "group"
    found = []
    for i, name in names.items():
        values = columns.values(i)
        sides = [value for value in values if words.role(value)]
        by_name = _SPLIT.fullmatch(name) or _MAYBE_SPLIT.fullmatch(name)
        by_cells = 2 * len(sides) > len(values) and any(map(words.surely_a_side, sides))
        if (by_name and sides) or by_cells:
            found.append(i)
    if len({tuple(map(words.role, columns.cells(i))) for i in found}) > 1:
        raise InputError(f"the columns {columns.names(found)} each give a split. Head the one that counts split.")
    if found:
        if found[0] == columns.index.get("group"):
            del columns.index["group"]
        return found[0]
    for i, name in columns.free().items():
        values = columns.values(i)
        flags = words.surely_a_side(name.removeprefix("is")) and len(values) <= 2
        if values and (flags or (len(values) > 1 and name != "dataset" and _SPLIT.fullmatch(name))):
            raise InputError(
                f"the column {columns.names([i])} looks like a split, but holds {quoted(values)}. "
                "Give a split column of train, gallery and probe, or rename this one."
            )
    return None


def _identity_column(columns: Columns) -> int | None:
    for tier in _IDENTITY_TIERS:
        found = [i for i in columns.named(tier) if not _names_rows(columns, i)]
        if len({_grouping(columns.cells(i)) for i in found}) > 1:
            raise InputError(f"the columns {columns.names(found)} could each say who is shown. Head one identity.")
        if found:  # they agree, and a name reads better than a number
            return min(found, key=lambda i: all(map(str.isdecimal, columns.values(i))))
    return None


def _names_rows(columns: Columns, column: int) -> bool:
    """Whether a column only numbers the rows, or repeats their files' names."""
    cells = columns.cells(column)
    if squeezed(columns.header[column]) == "id" and len(set(cells)) == len(cells) and all(map(str.isdecimal, cells)):
        return True
    paths = columns.cells(columns.index["path"])
    file_names = (path.replace("\\", "/").rpartition("/")[2] for path in paths)
    return all(cell in (name, image_stem(name)) for cell, name in zip(cells, file_names, strict=True))


def _grouping(cells: Sequence[str]) -> tuple[int, ...]:
    """Equal for two columns that put the same rows together."""
    first_row: dict[str, int] = {}
    return tuple(first_row.setdefault(cell, row) for row, cell in enumerate(cells))


def _group_column(columns: Columns) -> int | None:
    """The first column of sittings of which somebody has two. With one each, no split could keep them whole."""
    if not columns.filled("identity"):
        return None
    people = columns.cells(columns.index["identity"])
    for i in columns.named(_GROUP):
        if len(set(zip(people, columns.cells(i), strict=True))) > len(set(people)):
            columns.group_per_person = True
            return i
    return None


def _find_numbered_marks(columns: Columns) -> None:
    """x1, y1, ... x5, y5 are the five marks in the field's order."""
    position = {name: i for i, name in columns.free().items()}
    if EYES[0] in columns.index:
        return
    for pattern in _NUMBERED_MARKS:
        numbers = [n for n in range(7) if pattern.format(axis="x", n=n) in position]
        names = [pattern.format(axis=axis, n=n) for n in numbers for axis in "xy"]
        if len(numbers) > 2:
            require(
                len(numbers) == 5 and all(name in position for name in names),
                f"the columns {quoted(names)} are not five marks. Name the eyes {', '.join(EYES)}.",
            )
            columns.index |= {ours: position[name] for ours, name in zip(EYES + NOSE_AND_MOUTH, names, strict=True)}
            return


def _find_box(columns: Columns) -> None:
    if all(name in columns.index for name in BOX):
        return
    names = columns.free() | {columns.index[name]: squeezed(name) for name in BOX if name in columns.index}
    prefixed = {_BOX_PREFIX.sub("", name): i for i, name in names.items() if _BOX_PREFIX.match(name)}
    plain = {name: i for i, name in names.items()}
    for position in (prefixed, plain):
        for form, spelling in _BOX_FORMS:
            if all(name in position for name in spelling):
                found = [position[name] for name in spelling]
                if position is plain and spelling[2] in ("x1", "x2") and not _spans_a_box(columns, found):
                    require(
                        EYES[0] in columns.index,
                        f"the columns {columns.names(found)} are too flat for a box's corners. "
                        f"If they are eyes, name them {', '.join(EYES)}.",
                    )
                    return
                columns.index |= dict(zip(BOX, found, strict=True))
                columns.box_form = form
                return


def _spans_a_box(columns: Columns, corners: Sequence[int]) -> bool:
    """Whether two points lie as a face's corners do, and not as its eyes do."""
    slopes = []
    for row in columns.rows[:_SAMPLE]:
        try:
            x1, y1, x2, y2 = (float(row[i].replace(",", ".")) for i in corners)
        except (ValueError, IndexError):  # reported with its row, later
            continue
        slopes.append(math.atan2(abs(y2 - y1), abs(x2 - x1)))
    return not slopes or statistics.median(slopes) > math.atan(_FLATTEST_BOX)


def _check_numbers(columns: Columns) -> None:
    """Marks and boxes are whole, and none is passed over for its name."""
    if not any(name in columns.index for name in NOSE_AND_MOUTH[2:]):  # a nose alone is extra
        for name in NOSE_AND_MOUTH[:2]:
            columns.index.pop(name, None)
    for together in (EYES, NOSE_AND_MOUTH, BOX):
        absent = [name for name in together if name not in columns.index]
        require(len(absent) in (0, len(together)), f"the header lacks {', '.join(absent)}.")
    if EYES[0] in columns.index:  # which leave nothing for a box to decide
        return
    for ours, pattern in _UNREAD.items():
        unread = [i for i in columns.named(pattern) if re.search(r"\d", columns.values(i)[0])]
        numbers = sum(len(re.findall(r"[\d.]+", columns.values(i)[0])) for i in unread)
        if ours[0] not in columns.index and numbers >= len(ours):
            raise InputError(
                f"the columns {columns.names(unread)} look like positions, in a form that is not read. "
                f"Give one number a cell, under {', '.join(ours)}."
            )
