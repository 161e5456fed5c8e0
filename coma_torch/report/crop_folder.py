"""Aligned crops as files, in a folder that matches their manifest."""

import csv
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from coma_torch.data.faces import Faces
from coma_torch.data.pixels.store import Source
from coma_torch.evaluation.sweeps.pictures import crops_of
from coma_torch.geometry.templates import Template, as_template
from coma_torch.report.encoding import png_bytes
from coma_torch.runtime.errors import require
from coma_torch.runtime.files import PathLike, as_path, claim, many_files, unescape_cell
from coma_torch.runtime.journal import Journal, locked_folder

_CROPS_AT_ONCE = 256  # a round number that bounds the memory
_LONGEST_STEM = 60  # characters of up to four bytes, so that a name stays within a file system's 255 bytes
_CROP_NAME = re.compile(r"\d{6,}_[\w.-]*\.png")
_JOB_WITHOUT_MANIFEST = ""  # no manifest has this path


def save_crops(
    faces: Faces, folder: PathLike, template: Template | str = "arcface", overwrite: bool = False
) -> list[Path | None]:
    """Write each face's aligned crop as an RGB PNG file, as `coma align --crops` does.

    A file is named by its row, from 1, and by its image: "000001_anna.png". If the work is stopped, the same call
    finishes it.

    Args:
        faces: With marks, such as `find_eyes(faces).faces`. A row without eyes gets no crop.
        folder: It is made if it does not exist.
        template: A `Template`, a name in `TEMPLATES`, or text such as "96x112:30,52,66,52".
        overwrite: Replace files that have these rows' names. Other files stay, and so do the faces' own images.

    Returns:
        Each row's file, or None where it has no eyes.

    Example:
        >>> import tempfile
        >>> import coma_torch as coma
        >>> faces = coma.find_eyes(coma.load_orl()[:2]).faces
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     [path.name for path in coma.save_crops(faces, folder)]
        ['000001_face.png', '000002_face.png']
    """
    template = as_template(template)
    folder = as_path(folder)
    require(faces.marked.any(), "No face has marks to crop by. `coma.find_eyes(faces).faces` has them.")
    require(folder.is_dir() or not folder.exists(), f"{folder} is a file. Name a folder.")
    faces[faces.marked].inspect()
    with locked_folder(folder):
        crops = CropFolder(folder, manifest=None, overwrite=overwrite)
        _claim_crops(crops, faces, overwrite)
        with crops.writing(faces, template) as paths:
            return paths


class CropFolder:
    """The crops of one manifest. Those that it listed before, or that a stopped attempt wrote, are ours to remove.

    Attributes:
        unfinished: The names of the files that a stopped attempt may have written.
        earlier: Those, and the names that the manifest lists now.
        manifest_is_unfinished: Whether the stopped attempt wrote the manifest too.
    """

    def __init__(self, folder: Path, manifest: Path | None, overwrite: bool) -> None:
        self.folder = folder
        self._job = os.path.relpath(manifest.resolve(), folder.resolve()) if manifest else _JOB_WITHOUT_MANIFEST
        stopped = Journal.to_finish(folder, self._job, overwrite)
        listed = _listed_crops(manifest, folder) if manifest else frozenset()
        self.unfinished = stopped.ours if stopped else frozenset()
        self.earlier = listed | self.unfinished
        self.manifest_is_unfinished = bool(listed) and listed <= self.unfinished

    def paths(self, faces: Faces) -> list[Path]:
        """Each row's crop file."""
        return [self.folder / _crop_name(row, source) for row, source in enumerate(faces.sources)]

    @contextmanager
    def writing(self, faces: Faces, template: Template) -> Iterator[list[Path | None]]:
        """Write a PNG for each row that has eyes. The block gets their paths, and writes the manifest."""
        paths = self.paths(faces)
        names = [path.name for path in paths]
        journal = Journal.begin(self.folder, self._job, self.earlier | set(names))
        with many_files(self.folder) as write:
            for row, content in _encoded_crops(faces, template):
                write(names[row], content)
        written = [path if has_eyes else None for path, has_eyes in zip(paths, faces.marked.tolist(), strict=True)]
        yield written
        journal.finish({path.name for path in written if path})

    def count(self) -> int:
        """How many files in the folder are named as crops, whichever manifest they belong to."""
        return sum(1 for name in os.listdir(self.folder) if _CROP_NAME.fullmatch(name))


def _crop_name(row: int, source: Source) -> str:
    """The file name of the crop in that row of the output. The number keeps equal base names apart."""
    stem = source.stem if isinstance(source, Path) else "face"
    safe_stem = re.sub(r"[^\w.-]", "_", stem)[:_LONGEST_STEM]
    return f"{row + 1:06d}_{safe_stem}.png"


def _encoded_crops(faces: Faces, template: Template) -> Iterator[tuple[int, bytes]]:
    """The number and the PNG of each row that has eyes. What lies outside the template's mask is black."""
    marked_rows = faces.marked.nonzero()[:, 0].tolist()
    for start in range(0, len(marked_rows), _CROPS_AT_ONCE):
        rows = marked_rows[start : start + _CROPS_AT_ONCE]
        crops = crops_of(faces[rows], template, channels=3) * template.mask
        for row, crop in zip(rows, crops, strict=True):
            yield row, png_bytes(crop)


def _claim_crops(crops: CropFolder, faces: Faces, overwrite: bool) -> None:
    """Refuse to replace or remove one of the faces' images or, without `overwrite`, any finished file."""
    images = {source.resolve() for source in faces.sources if isinstance(source, Path)}
    unfinished = [crops.folder / name for name in crops.unfinished]
    for path in crops.paths(faces) + unfinished:
        require(path.resolve() not in images, f"{path} is one of the inputs. Write to another folder.")
        claim(path, overwrite or path.name in crops.unfinished)


def _listed_crops(manifest: Path, folder: Path) -> frozenset[str]:
    """The names of the crops that an earlier manifest has in the folder."""
    paths = [manifest.parent / unescape_cell(cell) for cell in _crop_column(manifest)]
    parents = {path.parent for path in paths}
    ways_to_folder = {parent for parent in parents if parent.resolve() == folder.resolve()}
    names = [path.name for path in paths if path.parent in ways_to_folder]
    return frozenset(filter(_CROP_NAME.fullmatch, names))


def _crop_column(manifest: Path) -> list[str]:
    """A manifest's `crop` cells. There are none if it is missing, or is no CSV file."""
    if manifest.is_file():
        with suppress(csv.Error), manifest.open(encoding="utf-8-sig", errors="replace", newline="") as file:
            return [row["crop"] for row in csv.DictReader(file) if row.get("crop")]
    return []
