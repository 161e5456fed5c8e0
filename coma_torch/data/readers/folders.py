"""Folders of images, and the BioID and 68-point files that lie beside them."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from coma_torch.data.pixels.filetypes import head, image_stem, named_as_image, other_kind, starts_as_image
from coma_torch.data.readers.layout import add_by_layout
from coma_torch.data.readers.rows import Listing, Row, read_lines
from coma_torch.runtime.errors import InputError, require

MARKS_SUFFIXES = (".eye", ".pts")

_STRAY = {"thumbs.db", "desktop.ini", "__macosx", "@eadir", "__pycache__"}
_ANNOTATIONS = {".eye", ".pts", ".csv", ".txt", ".md", ".json", ".xml", ".yaml", ".names"}
_NOT_PHOTOS = _ANNOTATIONS | {".bak", ".bad", ".old", ".orig", ".tmp", ".part", ".crdownload", ".thm"}

# The 68 points of iBUG's layout, counted from 0. Its coordinates count from 1.
_POINTS = 68
_LEFT_EYE = slice(36, 42)
_RIGHT_EYE = slice(42, 48)
_NOSE_AND_MOUTH = [30, 48, 54]

_NAMED_IN_A_NOTE = 10


def _natural_key(name: str) -> list[str | int]:
    """Sorts s2 before s10."""
    parts: list[Any] = re.split(r"([0-9]+)", name)
    parts[1::2] = map(int, parts[1::2])
    return parts


def walk(folder: Path, ancestors: frozenset[Path] = frozenset()) -> Iterator[Path]:
    """Every file below a folder, in natural order, without hidden and system files. Links are followed once."""
    real = folder.resolve()
    if real in ancestors:
        return
    try:
        entries = sorted(os.scandir(folder), key=lambda entry: _natural_key(entry.name))
    except OSError as error:
        raise InputError(f"{folder} cannot be listed: {error.strerror}.") from None
    for entry in entries:
        if entry.name.startswith(".") or entry.name.lower() in _STRAY:
            continue
        if entry.is_dir():
            yield from walk(folder / entry.name, ancestors | {real})
        else:
            yield folder / entry.name


def images_among(files: Iterable[Path]) -> list[Path]:
    """The images, whatever their suffix, without backups and unfinished downloads."""
    return [file for file in files if named_as_image(file.name) or _is_unnamed_image(file)]


def _is_unnamed_image(file: Path) -> bool:
    return file.suffix.lower() not in _NOT_PHOTOS and not file.name.endswith("~") and starts_as_image(head(file))


def read_folder(folder: Path, need_identities: bool = True) -> Listing:
    """Every image below a folder, with what its place says about it and the marks beside it."""
    listing = Listing(str(folder))
    files = list(walk(folder))
    images = images_among(files)
    marks_files = {file.with_suffix(""): file for file in files if file.suffix.lower() in MARKS_SUFFIXES}
    placed = []
    for image in images:
        row = _row(listing, image, _marks_file_among(marks_files, image))
        place = image.parts[len(folder.parts) : -1]
        placed.append((row, place))
    add_by_layout(listing, folder, placed, need_identities)
    if len(images) < len(files):
        _note_other_files(listing, files, images)
    return listing


def _marks_file_among(marks_files: Mapping[Path, Path], image: Path) -> Path | None:
    """`marks_files` holds each by its path without the suffix."""
    if not marks_files:  # which is usual, and spares making each image's stems
        return None
    for stem in _marks_stems(image):
        if stem in marks_files:
            return marks_files[stem]
    return None


def _note_other_files(listing: Listing, files: Sequence[Path], images: Sequence[Path]) -> None:
    """Say which files are neither images nor annotations. Where there are no images, say what the first one is."""
    left_out = sorted(set(files) - set(images))
    others = [file for file in left_out if file.suffix.lower() not in _ANNOTATIONS]
    if not others:
        return
    if not images:
        kind = other_kind(head(others[0]))
        require(not kind, f"{listing.name} holds no images. {others[0]} is {kind}.")
    names = ", ".join(map(str, others[:_NAMED_IN_A_NOTE]))
    listing.notes.append(f"{len(others)} files are not images, or are backups, and were left out.\n{names}")


def read_image_folder(dataset: Any, need_identities: bool = True) -> Listing:
    """A torchvision ImageFolder. Its classes are the top folders, which may be a split and not people."""
    root = Path(dataset.root)
    listing = Listing(str(root))
    rows = []
    for written, label in dataset.samples:
        path = Path(written)
        if not path.name.startswith("."):
            rows.append(Row(str(written), path.absolute(), identity=str(dataset.classes[label])))
    if all(row.path.is_relative_to(root.absolute() / row.identity) for row in rows):
        depth = len(root.absolute().parts)
        placed = [(replace(row, identity=""), row.path.parts[depth:-1]) for row in rows]
        add_by_layout(listing, root, placed, need_identities)
    else:  # the user has given it classes of their own
        for row in rows:
            listing.add(row)
    return listing


def read_images(images: Sequence[Path]) -> Listing:
    """Image files, with the marks beside each if there are any."""
    listing = Listing(str(images[0]) if len(images) == 1 else "The list of images")
    for image in images:
        listing.add(_row(listing, image, _marks_file_beside(image)))
    return listing


def _marks_file_beside(image: Path) -> Path | None:
    suffixes = [*MARKS_SUFFIXES, *map(str.upper, MARKS_SUFFIXES)]
    for stem in _marks_stems(image):
        for suffix in suffixes:
            file = Path(f"{stem}{suffix}")
            if os.path.isfile(file):
                return file
    return None


def read_marks_file(path: Path) -> Listing:
    """The one image that a BioID or 68-point file belongs to."""
    beside = [file for file in path.parent.iterdir() if path.with_suffix("") in _marks_stems(file)]
    images = images_among(beside)
    require(len(images) == 1, f"{path} needs exactly one image of the same name beside it.")
    return read_images(images)


def _marks_stems(image: Path) -> list[Path]:
    """The marks of x.jpg are in x.pts or x.jpg.pts."""
    return [image.parent / image_stem(image.name), image]


def _row(listing: Listing, image: Path, marks_file: Path | None) -> Row:
    row = Row(str(image), image.absolute())
    if marks_file:
        try:
            row.marks = _read_marks(marks_file)
            row.origin = str(marks_file)
        except InputError as error:
            listing.problems.append(str(error))
    return row


def _read_marks(path: Path) -> list[float]:
    """x, y, x, y, ... of a BioID file's two marks, or of the five that 68 points give."""
    numbers = _read_numbers(path)
    if path.suffix.lower() == ".eye":
        require(len(numbers) == 4, f"{path} has {len(numbers)} numbers, and a BioID file has 4.")
        return numbers[2:] + numbers[:2]  # BioID names the eyes from the subject's side
    point_count = len(numbers) / 2
    require(point_count == _POINTS, f"{path} has {point_count:g} points. Only the 68-point layout is read.")
    points = np.array(numbers).reshape(_POINTS, 2) - 1
    left_eye = points[_LEFT_EYE].mean(0)
    right_eye = points[_RIGHT_EYE].mean(0)
    return np.concatenate([left_eye, right_eye, *points[_NOSE_AND_MOUTH]]).tolist()


def _read_numbers(path: Path) -> list[float]:
    numbers = []
    for line_number, line in enumerate(read_lines(path), 1):
        is_heading = re.match(r"\s*([#{}]|version|n_points|$)", line)
        if is_heading:
            continue
        try:
            numbers += [float(word) for word in line.split()]
        except ValueError:
            raise InputError(f"{path}, line {line_number}: {line.strip()!r} is not a row of numbers.") from None
    return numbers
