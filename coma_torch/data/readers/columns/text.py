"""Finding the columns of paths, splits, identities and groups under other names. All names here are squeezed."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from coma_torch.data.pixels.filetypes import image_stem, named_as_image
from coma_torch.data.readers import split_words as words
from coma_torch.data.readers.columns.table import SAMPLE_ROWS, Columns
from coma_torch.data.readers.rows import locate
from coma_torch.data.readers.split_words import quoted, squeezed
from coma_torch.runtime.errors import InputError, require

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
_FRAME = re.compile(r"frame(number|index|idx|id|no)?")
_GROUP = re.compile(r"(session|sitting|track|video|clip)(id|name)?")


def is_known(name: str) -> bool:
    """Whether a name could head one of these columns."""
    patterns = (*_IDENTITY_TIERS, _SPLIT, _MAYBE_SPLIT, _GROUP)
    return heads_paths(name) or any(pattern.fullmatch(name) for pattern in patterns)


def heads_paths(name: str) -> bool:
    """Whether a name could head the images' paths."""
    return name not in _NOT_PATHS and bool(_PATH.fullmatch(name))


def find_path(columns: Columns, folder: Path) -> None:
    """Index the path column: one whose files exist, else one that names images, else the first by its name."""
    if "path" in columns.index:
        return
    candidates = [i for i, name in columns.free().items() if heads_paths(name)]
    require(candidates, "there is no path column.")
    files = {i: _sampled_files(columns, i, folder) for i in candidates}
    existing = [i for i in candidates if any(map(os.path.isfile, files[i]))]
    if any(files[i] != files[existing[0]] for i in existing):
        raise InputError(f"the columns {columns.names(existing)} each name files. Head the images' column path.")
    naming_images = [i for i in candidates if any(named_as_image(file.name) for file in files[i])]
    by_preference = existing + naming_images + candidates
    columns.index["path"] = by_preference[0]


def _sampled_files(columns: Columns, column: int, folder: Path) -> list[Path]:
    return [locate(folder, cell) for cell in columns.values(column)[:SAMPLE_ROWS]]


def find_frame(columns: Columns) -> None:
    """Index the column that says which frame of a video a row is on."""
    for position in columns.named(_FRAME)[:1]:
        columns.index["frame"] = position


def find_labels(columns: Columns) -> None:
    """Index the split, the identity and the group, where our own column is absent or empty."""
    finders = {"split": _split_column, "identity": _identity_column, "group": _group_column}
    for name, finder in finders.items():
        if columns.filled(name):
            continue
        found = finder(columns)
        if found is not None:
            columns.index[name] = found


def _split_column(columns: Columns) -> int | None:
    names = columns.free()
    group = columns.index.get("group")
    if group is not None:  # some sets call their sides groups
        names[group] = "group"
    found = [i for i, name in names.items() if _holds_a_split(name, columns.values(i))]
    if not found:
        _refuse_unreadable_split(columns)
        return None
    readings = {tuple(map(words.role, columns.cells(i))) for i in found}
    if len(readings) > 1:
        raise InputError(f"the columns {columns.names(found)} each give a split. Head the one that counts split.")
    if found[0] == group:
        del columns.index["group"]
    return found[0]


def _holds_a_split(name: str, values: Sequence[str]) -> bool:
    """Under a split's name one side among the values is enough. Under any other, most must be sides."""
    sides = [value for value in values if words.role(value)]
    if _SPLIT.fullmatch(name) or _MAYBE_SPLIT.fullmatch(name):
        return bool(sides)
    mostly_sides = 2 * len(sides) > len(values)
    return mostly_sides and any(map(words.surely_a_side, sides))


def _refuse_unreadable_split(columns: Columns) -> None:
    """A column such as is_train, or a partition of 0, 1 and 2, must not be passed over in silence."""
    for i, name in columns.free().items():
        values = columns.values(i)
        is_flag = words.surely_a_side(name.removeprefix("is")) and len(values) in (1, 2)
        is_coded = len(values) > 1 and name != "dataset" and _SPLIT.fullmatch(name)
        if is_flag or is_coded:
            raise InputError(
                f"the column {columns.names([i])} looks like a split, but holds {quoted(values)}. "
                "Give a split column of train, gallery and probe, or rename this one."
            )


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
    is_id = squeezed(columns.header[column]) == "id"
    all_differ = len(set(cells)) == len(cells)
    if is_id and all_differ and all(map(str.isdecimal, cells)):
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
        sittings = set(zip(people, columns.cells(i), strict=True))
        if len(sittings) > len(set(people)):
            columns.group_per_person = True
            return i
    return None
