"""Folders of images, and the BioID and 68-point files that lie beside them."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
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


def _natural(name: str) -> list[str | int]:
    return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"([0-9]+)", name))]


def walk(folder: Path, above: frozenset[Path] = frozenset()) -> Iterator[Path]:
    """Every file below a folder, in natural order, without hidden and system files. Links are followed once."""
    if (real := folder.resolve()) in above:
        return
    try:
        entries = sorted(os.scandir(folder), key=lambda entry: _natural(entry.name))
    except OSError as error:
        raise InputError(f"{folder} cannot be listed: {error.strerror}.") from None
    for entry in entries:
        if not entry.name.startswith(".") and entry.name.lower() not in _STRAY:
            yield from walk(folder / entry.name, above | {real}) if entry.is_dir() else [folder / entry.name]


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
        marks_file = next(filter(None, map(marks_files.get, _marks_stems(image))), None) if marks_files else None
        placed.append((_row(listing, image, marks_file), image.parts[len(folder.parts) : -1]))
    add_by_layout(listing, folder, placed, need_identities)
    left_out = sorted(set(files) - set(images)) if len(images) < len(files) else []
    if other := [file for file in left_out if file.suffix.lower() not in _ANNOTATIONS]:
        if not images and (kind := other_kind(head(other[0]))):
            raise InputError(f"{folder} holds no images. {other[0]} is {kind}.")
        names = ", ".join(map(str, other[:10]))
        listing.notes.append(f"{len(other)} files are not images, or are backups, and were left out.\n{names}")
    return listing


def read_image_folder(dataset: Any, need_identities: bool = True) -> Listing:
    """A torchvision ImageFolder. Its classes are the top folders, which may be a split and not people."""
    root = Path(dataset.root)
    listing = Listing(str(root))
    rows = [
        Row(str(path), Path(path).absolute(), str(dataset.classes[label]))
        for path, label in dataset.samples
        if not Path(path).name.startswith(".")
    ]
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
        suffixes = [*MARKS_SUFFIXES, *map(str.upper, MARKS_SUFFIXES)]
        beside = (Path(f"{stem}{suffix}") for stem in _marks_stems(image) for suffix in suffixes)
        listing.add(_row(listing, image, next(filter(os.path.isfile, beside), None)))
    return listing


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
    numbers = []
    for number, line in enumerate(read_lines(path), 1):
        if not re.match(r"\s*([#{}]|version|n_points|$)", line):
            try:
                numbers += [float(word) for word in line.split()]
            except ValueError:
                raise InputError(f"{path}, line {number}: {line.strip()!r} is not a row of numbers.") from None
    if path.suffix.lower() == ".eye":  # BioID names the eyes from the subject's side
        require(len(numbers) == 4, f"{path} has {len(numbers)} numbers, and a BioID file has 4.")
        return numbers[2:] + numbers[:2]
    require(len(numbers) == 136, f"{path} has {len(numbers) / 2:g} points. Only the 68-point layout is read.")
    points = np.array(numbers).reshape(68, 2) - 1
    return np.concatenate([points[36:42].mean(0), points[42:48].mean(0), *points[[30, 48, 54]]]).tolist()
