"""The field's lists without a manifest's header. They are told apart here, and the simple ones are read."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from coma_torch.data.pixels.filetypes import image_stem, named_as_image
from coma_torch.data.readers import five_marks
from coma_torch.data.readers.five_marks import Lines
from coma_torch.data.readers.folders import images_among, walk
from coma_torch.data.readers.path_index import PathIndex, written_parts
from coma_torch.data.readers.rows import Listing, Row, locate, read_lines
from coma_torch.runtime.errors import InputError

_NUMBER = r"\s+-?\d+(?:\.\d+)?"
_FERET = re.compile(rf"(\d{{5}}\w+)(?:\.\w+)?((?:{_NUMBER}){{4}})(?:(?:{_NUMBER}){{4}})?")
_CELEBA = re.compile(rf"(.+?\.\w+)((?:{_NUMBER}){{10}})")
_OPENCV = re.compile(r"([^;]+\.\w+)\s*;\s*([^;]+)")
_NAMES_AN_IMAGE = re.compile(r"\w\.[A-Za-z]\w{1,4}\b|\d{5}[a-z]{2}|\d[\s,;]+\d+[\s,;.]+\d")
_LONGEST_LINE = 5000
_TITLE_LINES = 5
_FIRST_ROWS = 3  # of which one may be bad

Reader = Callable[[str, str, str], Row]


def read_list(path: Path, text: Sequence[str], folder: Path) -> Listing:
    """Recognise the format by its first rows, and hold every other row to it."""
    stripped = ((f"{path}, line {number}", line.strip()[:_LONGEST_LINE]) for number, line in enumerate(text, 1))
    lines: Lines = [(origin, line) for origin, line in stripped if line.strip(",;| \t")]
    if len(lines) > 1 and lines[0][1].isdigit() and lines[1][1].lower().startswith("lefteye_x"):
        return _read_matching(path, lines[2:], "CelebA", _CELEBA, _celeba(path, folder))
    lines = _below_titles(lines)
    if five_marks.is_retinaface(lines):
        return five_marks.read_retinaface(path, lines, folder)
    lines = [(origin, line) for origin, line in lines if not line.startswith("#")]
    first = lines[0][1] if lines else ""
    if _FERET.fullmatch(first):
        return _read_matching(path, lines, "FERET", _FERET, _feret(folder))
    if any(five_marks.is_five_mark_row(line) for _, line in lines[:_FIRST_ROWS]):
        return five_marks.read_five_marks(path, lines, folder)
    if _OPENCV.fullmatch(first):
        return _read_matching(path, lines, "path;label", _OPENCV, _opencv(folder))
    if named_as_image(first) and locate(folder, first).is_file():
        listing = Listing(str(path))
        five_marks.add_by_written_folders(listing, [(Row(at, locate(folder, name)), name) for at, name in lines])
        return listing
    if sum(map(named_as_image, re.split(r"[\s,;]+", first))) == 2:
        raise InputError(f"{path} lists pairs. Give it as --pairs (load_pairs), beside the faces that it names.")
    raise InputError(
        f"{path} has no header with a path column, and is not a list of five marks, of paths or of path;label, "
        "nor FERET's, CelebA's or RetinaFace's."
    )


def _below_titles(lines: Lines) -> Lines:
    """Without the first lines, if they name no image and hold no marks."""
    for start, (_, line) in enumerate(lines[:_TITLE_LINES]):
        if _NAMES_AN_IMAGE.search(line):
            return lines[start:]
    return lines


def _read_matching(path: Path, lines: Lines, name: str, pattern: re.Pattern[str], reader: Reader) -> Listing:
    listing = Listing(str(path))
    for origin, line in lines:
        if match := pattern.fullmatch(line):
            listing.add(reader(origin, match[1], match[2]))
        else:
            listing.problems.append(f"{origin}: {line[:80]!r} is not a row of a {name} list.")
    return listing


def _feret(folder: Path) -> Reader:
    files = {image_stem(file.name).lower(): file for file in images_among(walk(folder))}

    def row(origin: str, name: str, numbers: str) -> Row:
        image = files.get(name.lower(), folder / f"{name}.tif")
        return Row(origin, image, name[:5], [float(n) for n in numbers.split()])

    return row


def _celeba(path: Path, folder: Path) -> Reader:
    usual = folder / ("img_align_celeba" if "align" in path.name else "img_celeba")
    images = usual if usual.is_dir() else folder
    people_file = path.with_name("identity_CelebA.txt")
    pairs = (line.split() for line in read_lines(people_file)) if people_file.is_file() else ()
    people = {pair[0]: pair[1] for pair in pairs if len(pair) == 2}

    def row(origin: str, name: str, numbers: str) -> Row:
        return Row(origin, locate(images, name), people.get(name, ""), [float(n) for n in numbers.split()])

    return row


def _opencv(folder: Path) -> Reader:
    return lambda origin, name, label: Row(origin, locate(folder, name.strip()), label.strip())


def apply_name_lists(listing: Listing, name_lists: Mapping[str, Path]) -> None:
    """Keep the rows that the lists of each split name, as FERET's .names files do. Extensions are ignored."""
    listed = listing.rows
    index = PathIndex([row.path for row in listed])

    def rows_named(name: str) -> list[Row]:
        found = index.ending_in(written_parts(name)) or index.ending_in(written_parts(name.rpartition(".")[0]))
        return [listed[i] for i in found]

    listing.rows = []
    for split, path in name_lists.items():
        for number, line in enumerate(read_lines(path), 1):
            names = line.split()  # CSU's lists put one person's images on one line
            if len(names) > 1 and rows_named(line.strip()):
                names = [line.strip()]
            for name in names:
                rows = rows_named(name)
                if len({row.path for row in rows}) == 1:
                    listing.add(replace(rows[0], split=split))
                else:
                    cause = "matches several images" if rows else "is not"
                    listing.problems.append(f"{path}, line {number}: {name} {cause} in {listing.name}.")
