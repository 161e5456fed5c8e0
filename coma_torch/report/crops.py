"""Aligned crops as files, in a folder that matches their manifest."""

import csv
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from coma_torch.data.faces import Faces
from coma_torch.evaluation.sweeps.pictures import crops_of
from coma_torch.geometry.templates import Template
from coma_torch.report.style import picture_bytes
from coma_torch.runtime.files import many_files, unescape_cell
from coma_torch.runtime.journal import Journal

_CHUNK = 256
_CROP_NAME = re.compile(r"\d{6,}_[\w.-]*\.png")


def crop_name(number: int, source: object) -> str:
    """The file name of the crop in that row of the output. The number keeps equal base names apart."""
    stem = re.sub(r"[^\w.-]", "_", source.stem)[:60] if isinstance(source, Path) else "face"
    return f"{number + 1:06d}_{stem}.png"


class CropFolder:
    """The crops of one manifest. Those that it listed before, or that a stopped attempt wrote, are ours to remove."""

    def __init__(self, folder: Path, manifest: Path, overwrite: bool) -> None:
        self.folder = folder
        self._job = os.path.relpath(manifest.resolve(), folder.resolve())
        stopped = Journal.to_finish(folder, self._job, overwrite)
        listed = _listed_crops(manifest, folder)
        self.unfinished = stopped.ours if stopped else frozenset()
        self.earlier = listed | self.unfinished
        self.manifest_is_unfinished = bool(listed) and listed <= self.unfinished

    def paths(self, faces: Faces) -> list[Path]:
        """Each row's crop file."""
        return [self.folder / crop_name(row, source) for row, source in enumerate(faces.sources)]

    @contextmanager
    def writing(self, faces: Faces, template: Template) -> Iterator[list[Path | None]]:
        """Write a PNG for each row that has eyes. The block gets their paths, and writes the manifest."""
        paths = self.paths(faces)
        journal = Journal.begin(self.folder, self._job, self.earlier | {path.name for path in paths})
        marked = faces.marked.nonzero()[:, 0].tolist()
        with many_files(self.folder) as write:
            for start in range(0, len(marked), _CHUNK):
                rows = marked[start : start + _CHUNK]
                for row, crop in zip(rows, crops_of(faces[rows], template, 3), strict=True):
                    write(paths[row].name, picture_bytes(crop * template.mask))
        written = [path if has_eyes else None for path, has_eyes in zip(paths, faces.marked.tolist(), strict=True)]
        yield written
        journal.finish({path.name for path in written if path})

    def count(self) -> int:
        """How many files in the folder are named as crops, whichever manifest they belong to."""
        return sum(1 for name in os.listdir(self.folder) if _CROP_NAME.fullmatch(name))


def _listed_crops(manifest: Path, folder: Path) -> frozenset[str]:
    """The names of the crops that an earlier manifest has in the folder."""
    cells = []
    if manifest.is_file():
        with suppress(csv.Error), manifest.open(encoding="utf-8-sig", errors="replace", newline="") as file:
            cells = [row.get("crop") or "" for row in csv.DictReader(file)]
    paths = [manifest.parent / unescape_cell(cell) for cell in cells]
    here = {parent for parent in {path.parent for path in paths} if parent.resolve() == folder.resolve()}
    return frozenset(path.name for path in paths if path.parent in here and _CROP_NAME.fullmatch(path.name))
