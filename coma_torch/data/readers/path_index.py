"""Finding the listed images that another file names."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from pathlib import Path

from coma_torch.data.names import name_key
from coma_torch.data.pixels.filetypes import image_stem

Parts = tuple[str, ...]


def written_parts(written: str) -> Parts:
    """The folders and the file name of a path as any system writes it."""
    return tuple(part for part in written.replace("\\", "/").split("/") if part not in ("", ".", ".."))


def shared_folders(places: Collection[Parts]) -> int:
    """How many folders all these sequences of folders start with."""
    count = 0
    for level in zip(*places, strict=False):
        if len(set(level)) > 1:
            break
        count += 1
    return count


def _loosely(parts: Parts) -> Parts:
    """In any letter case, and with any image suffix or none."""
    return tuple(map(name_key, (*parts[:-1], image_stem(parts[-1]))))


class PathIndex:
    """Rows by the end of their path. Rows of images in memory are never found."""

    def __init__(self, sources: Sequence[object]) -> None:
        self._parts = {row: source.parts for row, source in enumerate(sources) if isinstance(source, Path)}
        self._tables: dict[tuple[int, bool], dict[Parts, list[int]]] = {}

    def ending_in(self, tail: Parts) -> list[int]:
        """The rows whose path ends exactly so, or else those that do but for letter case and suffix."""
        if not tail:
            return []
        exact = self._table(len(tail), loose=False).get(tail)
        return exact or self._table(len(tail), loose=True).get(_loosely(tail), [])

    def _table(self, length: int, loose: bool) -> dict[Parts, list[int]]:
        if (length, loose) not in self._tables:
            table = defaultdict(list)
            for row, parts in self._parts.items():
                if len(parts) >= length:
                    table[_loosely(parts[-length:]) if loose else parts[-length:]].append(row)
            self._tables[length, loose] = table
        return self._tables[length, loose]
