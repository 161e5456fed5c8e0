"""Keeping the names of people and of files out of what a run stores and shows."""

import copy
from collections.abc import Iterable
from pathlib import Path

from coma_torch.runtime.storage import read_tensors, write_tensors


def public_notes(notes: Iterable[str]) -> list[str]:
    """The notes without their later lines, which are the ones that name people and files."""
    return list(dict.fromkeys(note.splitlines()[0] for note in notes))


def public_label(label: str) -> str:
    """A model's label without the folders, where it is a full path."""
    return Path(label).name if Path(label).is_absolute() else label


def remove_names(path: Path, content: str) -> None:
    """Rewrite a stored "sweep" or "comparison" without names, if it was stored with some."""
    file = read_tensors(path, content)
    header = copy.deepcopy(file.header)
    if content == "sweep":
        for run in header["runs"]:
            run["facts"]["notes"] = public_notes(run["facts"]["notes"])
    else:
        header["notes"] = public_notes(header["notes"])
    for cell in header.get("cells", ()):
        cell["aligner"] = public_label(cell["aligner"])
    if header != file.header:
        write_tensors(path, content, header, file.tensors)
