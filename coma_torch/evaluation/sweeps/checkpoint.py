"""Chunks of outcomes on disk, so that a killed sweep can go on."""

import hashlib
import re
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from coma_torch.runtime.distributed import all_reduce_min, is_rank_zero
from coma_torch.runtime.errors import require
from coma_torch.runtime.files import as_path, clear_leftovers
from coma_torch.runtime.storage import checksum, read_tensors, write_tensors

_CONTENT = "part of a sweep"
_OURS = re.compile(r"[0-9a-f]{12}-(inputs|\d+-\d+)\.safetensors")


class Checkpoint:
    """The chunks of one recognizer's sweep. It refuses a folder that was begun with other inputs.

    Args:
        exact: Inputs that must be the same to the bit.
        behaviour: Numbers that the recognizer computes, which show changes in code and weights that we cannot read.
    """

    def __init__(self, folder: Path, label: str, recipe: str, exact: dict[str, Tensor], behaviour: Tensor) -> None:
        self._stem = as_path(folder) / hashlib.sha256(label.encode()).hexdigest()[:12]
        self._header: dict[str, Any] = {"inputs": checksum(recipe, exact), "length": 0}
        self._behaviour = behaviour.float().cpu()
        if self._path("inputs").exists():
            begun = read_tensors(self._path("inputs"), _CONTENT)
            before = begun.tensors["behaviour"]
            same = begun.header["inputs"] == self._header["inputs"] and before.shape == behaviour.shape
            require(
                same and torch.allclose(before, self._behaviour, atol=1e-3),
                f"{folder} holds an unfinished sweep of {label} whose faces, settings or model have changed since. "
                "Restore them to resume, or start again with --overwrite.",
            )
            self._header = begun.header

    def _path(self, part: str) -> Path:
        return self._stem.with_name(f"{self._stem.name}-{part}.safetensors")

    def chunk_length(self, wanted: int) -> int:
        """The chunk length that the sweep began with, since free memory may differ now."""
        length = all_reduce_min(self._header["length"] or wanted)
        if is_rank_zero():
            write_tensors(
                self._path("inputs"), _CONTENT, {**self._header, "length": length}, {"behaviour": self._behaviour}
            )
        return length

    def read(self, chunk: slice) -> dict[str, Tensor] | None:
        """The chunk's outcomes, if it was finished."""
        path = self._path(f"{chunk.start}-{chunk.stop}")
        if not self._header["length"] or not path.exists():
            return None
        stored = read_tensors(path, _CONTENT)
        # Another program may have swept into this folder at the same time. Version 1 did not say whose a chunk was.
        is_ours = stored.version == 1 or stored.header["inputs"] == self._header["inputs"]
        return stored.tensors if is_ours else None

    def write(self, chunk: slice, measures: dict[str, Tensor]) -> None:
        """Store a finished chunk."""
        write_tensors(self._path(f"{chunk.start}-{chunk.stop}"), _CONTENT, {"inputs": self._header["inputs"]}, measures)


def clear(folder: Path) -> None:
    """Remove our chunks, and the folder if nothing else is in it."""
    if folder.is_dir():
        ours = [path for path in folder.iterdir() if _OURS.fullmatch(path.name)]
        # The record of the inputs goes last, so that a kill leaves no chunks of unknown origin.
        for path in sorted(ours, key=lambda path: "inputs" in path.name):
            path.unlink()
        clear_leftovers(folder)
        if not any(folder.iterdir()):
            folder.rmdir()
