"""Which row of a list of faces another file means by a path."""

import os
from collections.abc import Sequence
from functools import cache, cached_property
from pathlib import Path

from coma_torch.data.faces import Faces
from coma_torch.data.readers.path_index import Parts, PathIndex, shared_folders, written_parts
from coma_torch.data.readers.rows import locate
from coma_torch.runtime.errors import InputError


class RowFinder:
    """The row among the faces that a pairs file means by each path or LFW name."""

    def __init__(self, faces: Faces, folder: Path, names: Sequence[str]) -> None:
        self.faces = faces
        self.folder = folder
        self.index = PathIndex(faces.sources)
        # Folders that all paths share may be those of the machine that wrote the file.
        self.shared_folders = shared_folders({written_parts(name)[:-1] for name in names})
        self.row = cache(self._row)

    @cached_property
    def _rows_of_file(self) -> dict[Path, list[int]]:
        rows: dict[Path, list[int]] = {}
        real_folder = cache(Path.resolve)
        for row, source in enumerate(self.faces.sources):
            if isinstance(source, Path):
                rows.setdefault(real_folder(source.parent) / source.name, []).append(row)
        return rows

    def _row(self, written: str) -> int | None:
        rows = self._beside_the_list(written) or self._by_tail(written_parts(written))
        if not rows:
            return None
        sources = list(dict.fromkeys(str(self.faces.sources[row]) for row in rows))
        if len(sources) > 1:
            raise InputError(f"{written} may be {sources[0]} or {sources[1]}. Give pairs by path, or fewer faces.")
        if len(rows) > 1 and self._mark_several_faces(rows):
            raise InputError(f"{written} is listed with several faces, as at {self.faces.origins[rows[-1]]}. Keep one.")
        return rows[0]

    def _mark_several_faces(self, rows: list[int]) -> bool:
        boxes = self.faces[rows].rough_boxes().nan_to_num()
        return len(boxes.unique(dim=0)) > 1

    def _beside_the_list(self, written: str) -> list[int]:
        if not written:
            return []
        file = locate(self.folder, written)
        if not os.path.isfile(file):
            return []
        return self._rows_of_file.get(file.parent.resolve() / file.name, [])

    def _by_tail(self, parts: Parts) -> list[int]:
        for dropped in range(self.shared_folders + 1):
            if rows := self.index.ending_in(parts[dropped:]):
                return rows
        return []
