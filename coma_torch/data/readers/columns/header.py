"""A header as a whole: whether a line is one, and what each of its columns means."""

from collections.abc import Sequence
from pathlib import Path

from coma_torch.data.pixels.filetypes import named_as_image
from coma_torch.data.readers.columns import positions, text
from coma_torch.data.readers.columns.table import NUMERIC, Columns
from coma_torch.data.readers.split_words import squeezed
from coma_torch.runtime.errors import require

_OURS = {squeezed(name): name for name in ("path", "identity", "split", "group", *NUMERIC)}


def known_names(cells: Sequence[str]) -> int:
    """How many cells of a line could be a header's. 0 if none could head the paths, or if one is a path."""
    names = [squeezed(cell) for cell in cells]
    if not any(map(text.heads_paths, names)):
        return 0
    if any(named_as_image(cell.strip(' "\r\n')) for cell in cells):
        return 0
    return sum(name in _OURS or positions.is_known(name) or text.is_known(name) for name in names)


def understand(header: Sequence[str], rows: Sequence[Sequence[str]], folder: Path) -> Columns:
    """Give each column its meaning, or raise what is unclear."""
    columns = Columns(header, rows)
    for position, name in columns.free().items():
        ours = _OURS.get(name) or positions.MARK_SPELLINGS.get(name)
        if ours:
            require(ours not in columns.index, f"the column {ours} appears twice.")
            columns.index[ours] = position
    text.find_path(columns, folder)
    text.find_frame(columns)
    positions.find_positions(columns)
    text.find_labels(columns)
    return columns
