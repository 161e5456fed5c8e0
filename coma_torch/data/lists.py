"""The field's lists without a manifest's header: FERET, CelebA, MTFL and OpenCV's path;label."""

import re
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from coma_torch.data.folders import walk
from coma_torch.data.images import IMAGE_SUFFIXES
from coma_torch.data.rows import Listing, Row, locate, read_lines
from coma_torch.errors import InputError

_NUMBER = r"\s+-?\d+(?:\.\d+)?"
_FERET = re.compile(rf"(\d{{5}}\w+)(?:\.\w+)?((?:{_NUMBER}){{4}})(?:(?:{_NUMBER}){{4}})?")
_CELEBA = re.compile(rf"(.+?\.\w+)((?:{_NUMBER}){{10}})")
_MTFL = re.compile(rf"(.+?\.\w+)((?:{_NUMBER}){{10}})(?:{_NUMBER}){{4}}")
_OPENCV = re.compile(r"([^;]+\.\w+)\s*;\s*([^;]+)")

Reader = Callable[[str, str, str], Row]


def read_list(path: Path, lines: Sequence[str], folder: Path) -> Listing:
    """Recognise the format by its first row, and hold every other row to it."""
    body = [(number, line.strip()) for number, line in enumerate(lines, 1) if line.strip()]
    if len(body) > 1 and body[0][1].isdigit() and body[1][1].lower().startswith("lefteye_x"):
        name, pattern, body = "CelebA", _CELEBA, body[2:]
        reader = _celeba(path, folder)
    else:
        formats = (("FERET", _FERET, _feret), ("MTFL", _MTFL, _mtfl), ("path;label", _OPENCV, _opencv))
        known = [entry for entry in formats if body and entry[1].fullmatch(body[0][1][:5000])]
        if not known:
            raise InputError(
                f"{path} has no header with a path column, and is not a FERET, CelebA, MTFL or path;label list."
            )
        name, pattern, make_reader = known[0]
        reader = make_reader(folder)
    listing = Listing(str(path))
    for number, line in body:
        if match := pattern.fullmatch(line[:5000]):
            listing.add(reader(f"{path}, line {number}", match[1], match[2]))
        else:
            listing.problems.append(f"{path}, line {number}: {line[:80]!r} is not a row of a {name} list.")
    return listing


def _feret(folder: Path) -> Reader:
    files = {f.stem.lower(): f for f in walk(folder) if f.suffix.lower() in IMAGE_SUFFIXES}
    return lambda at, name, numbers: Row(
        at, files.get(name.lower(), folder / f"{name}.tif"), name[:5], [float(n) for n in numbers.split()]
    )


def _celeba(path: Path, folder: Path) -> Reader:
    usual = folder / ("img_align_celeba" if "align" in path.name else "img_celeba")
    images, people_file = usual if usual.is_dir() else folder, path.with_name("identity_CelebA.txt")
    pairs = (line.split() for line in read_lines(people_file)) if people_file.is_file() else ()
    people = {pair[0]: pair[1] for pair in pairs if len(pair) == 2}
    return lambda at, name, numbers: Row(
        at, locate(images, name), people.get(name, ""), [float(n) for n in numbers.split()]
    )


def _mtfl(folder: Path) -> Reader:
    def row(at: str, name: str, numbers: str) -> Row:
        values, path = [float(n) - 1 for n in numbers.split()], locate(folder, name)
        person = re.fullmatch(r"([^\d]+)_\d{4}", path.stem)  # only its LFW part names people
        return Row(
            at, path, person[1] if person else "", [v for xy in zip(values[:5], values[5:], strict=True) for v in xy]
        )

    return row


def _opencv(folder: Path) -> Reader:
    return lambda at, name, label: Row(at, locate(folder, name.strip()), label.strip())


def apply_name_lists(listing: Listing, name_lists: Mapping[str, Path]) -> None:
    """Keep the rows that the lists of each split name, as FERET's .names files do. Extensions are ignored."""
    by_stem = defaultdict(list)
    for row in listing.rows:
        by_stem[row.path.stem.lower()].append(row)
    listing.rows = []
    for split, path in name_lists.items():
        for number, line in enumerate(read_lines(path), 1):
            for name in line.split():  # CSU's lists put one person's images on one line
                written = Path(name.replace("\\", "/").lower())
                tail = (*written.parts[:-1], written.stem)
                rows = by_stem.get(written.stem, [])
                rows = [r for r in rows if Path(str(r.path).lower()).with_suffix("").parts[-len(tail) :] == tail]
                if len({row.path for row in rows}) == 1:
                    listing.add(replace(rows[0], split=split))
                else:
                    cause = "matches several images" if rows else "is not"
                    listing.problems.append(f"{path}, line {number}: {name} {cause} in {listing.name}.")
