"""Folders of images, and the BioID and 68-point files that lie beside them."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from coma_torch.data.faces import SPLITS
from coma_torch.data.images import IMAGE_SUFFIXES
from coma_torch.data.rows import Listing, Row, read_lines
from coma_torch.errors import InputError, require

_STRAY = {"thumbs.db", "desktop.ini", "__macosx", "@eadir", "__pycache__"}
_ANNOTATIONS = {".eye", ".pts", ".csv", ".txt", ".md", ".json", ".xml", ".yaml", ".names"}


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


def read_folder(folder: Path) -> Listing:
    """PERSON/image, train|gallery|probe/PERSON/image, or images of nobody in particular.

    The images in one sub-folder of a person form a group.
    """
    listing, files = Listing(str(folder)), list(walk(folder))
    images = [file for file in files if file.suffix.lower() in IMAGE_SUFFIXES]
    beside = {file.with_suffix(""): file for file in files if file.suffix.lower() in (".eye", ".pts")}
    places = [image.parts[len(folder.parts) : -1] for image in images]
    by_split = all(len(place) >= 2 and place[0].lower() in SPLITS for place in places)
    for image, place in zip(images, places, strict=True):
        split, place = (place[0].lower(), place[1:]) if by_split else ("", place)
        row = Row(
            str(image),
            image.absolute(),
            place[0] if place else "",
            split=split,
            group="/".join(place[:2]) * (len(place) > 1),
        )
        _add(listing, row, beside.get(image.with_suffix("")))
    if other := [str(f) for f in files if f.suffix.lower() not in IMAGE_SUFFIXES | _ANNOTATIONS]:
        listing.notes.append(f"{len(other)} files are not named as images, and were left out.\n{', '.join(other[:10])}")
    return listing


def read_single(image: Path) -> Listing:
    """One image, with the marks beside it if there are any."""
    listing = Listing(str(image))
    beside = (image.with_suffix(suffix) for suffix in (".eye", ".EYE", ".pts", ".PTS"))
    _add(listing, Row(str(image), image.absolute()), next(filter(Path.is_file, beside), None))
    return listing


def _add(listing: Listing, row: Row, marks_file: Path | None) -> None:
    if marks_file:
        try:
            row.origin, row.marks = str(marks_file), _read_marks(marks_file)
        except InputError as error:
            listing.problems.append(str(error))
    listing.add(row)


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
