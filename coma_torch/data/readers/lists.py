"""The field's lists without a manifest's header. They are told apart here, and the simple ones are read."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from coma_torch.data.pixels.filetypes import image_stem, named_as_image
from coma_torch.data.readers import five_marks
from coma_torch.data.readers.folders import images_among, walk
from coma_torch.data.readers.path_index import PathIndex, written_parts
from coma_torch.data.readers.rows import LONGEST_LINE, QUOTED_CHARACTERS, Line, Listing, Row, locate, read_lines
from coma_torch.runtime.errors import InputError

_NUMBER = r"\s+-?\d+(?:\.\d+)?"
_FERET = re.compile(rf"(\d{{5}}\w+)(?:\.\w+)?((?:{_NUMBER}){{4}})(?:(?:{_NUMBER}){{4}})?")
_CELEBA = re.compile(rf"(.+?\.\w+)((?:{_NUMBER}){{10}})")
_OPENCV = re.compile(r"([^;]+\.\w+)\s*;\s*([^;]+)")
_NAMES_AN_IMAGE = re.compile(r"\w\.[A-Za-z]\w{1,4}\b|\d{5}[a-z]{2}|\d[\s,;]+\d+[\s,;.]+\d")
# Both are round numbers.
_TITLE_LINES = 5
_FIRST_ROWS = 3  # of which one may be bad

_FERET_PERSON_DIGITS = 5  # with which each of its file names starts

RowMaker = Callable[[str, str, str], Row]  # from a line's origin, its image's name and the rest of it


def read_list(path: Path, text: Sequence[str], folder: Path) -> Listing:
    """Recognise the format by its first rows, and hold every other row to it."""
    lines = _filled_lines(path, text)
    if _has_celeba_header(lines):
        return _read_matching(path, lines[2:], "CelebA", _CELEBA, _celeba(path, folder))
    lines = _below_titles(lines)
    if five_marks.is_retinaface(lines):
        return five_marks.read_retinaface(path, lines, folder)
    lines = [line for line in lines if not line.text.startswith("#")]
    first = lines[0].text if lines else ""
    if _FERET.fullmatch(first):
        return _read_matching(path, lines, "FERET", _FERET, _feret(folder))
    if any(five_marks.is_five_mark_row(line.text) for line in lines[:_FIRST_ROWS]):
        return five_marks.read_five_marks(path, lines, folder)
    if _OPENCV.fullmatch(first):
        return _read_matching(path, lines, "path;label", _OPENCV, _opencv(folder))
    if named_as_image(first) and locate(folder, first).is_file():
        return _read_paths(path, lines, folder)
    raise _unknown_list(path, first)


def _filled_lines(path: Path, text: Sequence[str]) -> list[Line]:
    """The stripped lines that hold more than separators."""
    lines = []
    for number, written in enumerate(text, 1):
        stripped = written.strip()[:LONGEST_LINE]
        if stripped.strip(",;| \t"):
            lines.append(Line(f"{path}, line {number}", stripped))
    return lines


def _has_celeba_header(lines: Sequence[Line]) -> bool:
    """The number of rows, and then the names of the marks."""
    return len(lines) > 1 and lines[0].text.isdigit() and lines[1].text.lower().startswith("lefteye_x")


def _below_titles(lines: list[Line]) -> list[Line]:
    """Without the first lines, if they name no image and hold no marks."""
    for start, line in enumerate(lines[:_TITLE_LINES]):
        if _NAMES_AN_IMAGE.search(line.text):
            return lines[start:]
    return lines


def _unknown_list(path: Path, first_line: str) -> InputError:
    image_count = sum(map(named_as_image, re.split(r"[\s,;]+", first_line)))
    if image_count == 2:
        return InputError(f"{path} lists pairs. Give it as --pairs (load_pairs), beside the faces that it names.")
    return InputError(
        f"{path} has no header with a path column, and is not a list of five marks, of paths or of path;label, "
        "nor FERET's, CelebA's or RetinaFace's."
    )


def _read_paths(path: Path, lines: Sequence[Line], folder: Path) -> Listing:
    listing = Listing(str(path))
    written = [(Row(line.origin, locate(folder, line.text)), line.text) for line in lines]
    five_marks.add_by_written_folders(listing, written)
    return listing


def _read_matching(
    path: Path, lines: Sequence[Line], format_name: str, pattern: re.Pattern[str], make_row: RowMaker
) -> Listing:
    listing = Listing(str(path))
    for origin, text in lines:
        if match := pattern.fullmatch(text):
            image_name, rest = match.groups()
            listing.add(make_row(origin, image_name, rest))
        else:
            listing.problems.append(f"{origin}: {text[:QUOTED_CHARACTERS]!r} is not a row of a {format_name} list.")
    return listing


def _floats(numbers: str) -> list[float]:
    return [float(number) for number in numbers.split()]


def _feret(folder: Path) -> RowMaker:
    files = {image_stem(file.name).lower(): file for file in images_among(walk(folder))}

    def row(origin: str, name: str, numbers: str) -> Row:
        image = files.get(name.lower(), folder / f"{name}.tif")
        return Row(origin, image, name[:_FERET_PERSON_DIGITS], _floats(numbers))

    return row


def _celeba(path: Path, folder: Path) -> RowMaker:
    usual = folder / ("img_align_celeba" if "align" in path.name else "img_celeba")
    images = usual if usual.is_dir() else folder
    people = _celeba_people(path.with_name("identity_CelebA.txt"))

    def row(origin: str, name: str, numbers: str) -> Row:
        return Row(origin, locate(images, name), people.get(name, ""), _floats(numbers))

    return row


def _celeba_people(path: Path) -> dict[str, str]:
    """Each image's person, if the file that says so is there."""
    if not path.is_file():
        return {}
    people = {}
    for line in read_lines(path):
        words = line.split()
        if len(words) == 2:
            image_name, person = words
            people[image_name] = person
    return people


def _opencv(folder: Path) -> RowMaker:
    return lambda origin, name, label: Row(origin, locate(folder, name.strip()), label.strip())


def apply_name_lists(listing: Listing, name_lists: Mapping[str, Path]) -> None:
    """Keep the rows that the lists of each split name, as FERET's .names files do. Extensions are ignored."""
    listed = listing.rows
    index = PathIndex([row.path for row in listed])
    listing.rows = []
    for split, path in name_lists.items():
        for origin, name in _listed_names(path, index):
            rows = [listed[i] for i in _rows_named(name, index)]
            images = {row.path for row in rows}
            if len(images) == 1:
                listing.add(replace(rows[0], split=split))
            else:
                cause = "matches several images" if images else "is not"
                listing.problems.append(f"{origin}: {name} {cause} in {listing.name}.")


def _listed_names(path: Path, index: PathIndex) -> Iterator[Line]:
    """CSU's lists put one person's images on one line. A line that names an image as a whole is one name."""
    for number, line in enumerate(read_lines(path), 1):
        names = line.split()
        if len(names) > 1 and _rows_named(line.strip(), index):
            names = [line.strip()]
        for name in names:
            yield Line(f"{path}, line {number}", name)


def _rows_named(name: str, index: PathIndex) -> list[int]:
    if rows := index.ending_in(written_parts(name)):
        return rows
    without_extension, _, _ = name.rpartition(".")
    return index.ending_in(written_parts(without_extension))
