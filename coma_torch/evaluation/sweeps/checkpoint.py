"""Chunks of outcomes on disk, so that a killed sweep can go on."""

import hashlib
import re
from pathlib import Path

import torch
from torch import Tensor

from coma_torch.runtime.distributed import all_reduce_min, is_rank_zero
from coma_torch.runtime.errors import require
from coma_torch.runtime.files import as_path, clear_leftovers
from coma_torch.runtime.storage import checksum, read_tensors, write_tensors

_CONTENT = "part of a sweep"
_STEM_DIGITS = 12  # of the label's hash, which begins each file's name
_OURS = re.compile(rf"[0-9a-f]{{{_STEM_DIGITS}}}-(inputs|\d+-\d+)\.safetensors")
_SAME_BEHAVIOUR = 1e-3  # in an entry of unit-length features: a round number, well above float32 rounding


class Checkpoint:
    """The chunks of one recognizer's sweep. It refuses a folder that was begun with other inputs.

    Args:
        folder: Holds the chunks of all recognizers and widths of a run.
        label: Tells this sweep from those others.
        recipe: The options, as text that must be the same.
        exact: Inputs that must be the same to the bit.
        behaviour: Numbers that the recognizer computes, which show changes in code and weights that we cannot read.
    """

    def __init__(self, folder: Path, label: str, recipe: str, exact: dict[str, Tensor], behaviour: Tensor) -> None:
        self._stem = as_path(folder) / hashlib.sha256(label.encode()).hexdigest()[:_STEM_DIGITS]
        self._digest = checksum(recipe, exact)
        self._behaviour = behaviour.float().cpu()
        self._begun_length: int | None = None
        if self._path("inputs").exists():
            begun = read_tensors(self._path("inputs"), _CONTENT)
            require(
                begun.header["inputs"] == self._digest and self._behaves_like(begun.tensors["behaviour"]),
                f"{folder} holds an unfinished sweep of {label} whose faces, settings or model have changed since. "
                "Restore them to resume, or start again with --overwrite.",
            )
            self._begun_length = begun.header["length"]

    def chunk_length(self, wanted: int) -> int:
        """The chunk length that the sweep began with, since free memory may differ now."""
        length = all_reduce_min(wanted if self._begun_length is None else self._begun_length)
        if is_rank_zero():
            header = {"inputs": self._digest, "length": length}
            write_tensors(self._path("inputs"), _CONTENT, header, {"behaviour": self._behaviour})
        return length

    def read(self, chunk: slice) -> dict[str, Tensor] | None:
        """The chunk's outcomes, if it was finished."""
        path = self._chunk_path(chunk)
        if self._begun_length is None or not path.exists():
            return None
        stored = read_tensors(path, _CONTENT)
        # Another program may have swept into this folder at the same time. Version 1 did not say whose a chunk was.
        is_ours = stored.version == 1 or stored.header["inputs"] == self._digest
        return stored.tensors if is_ours else None

    def write(self, chunk: slice, measures: dict[str, Tensor]) -> None:
        """Store a finished chunk."""
        write_tensors(self._chunk_path(chunk), _CONTENT, {"inputs": self._digest}, measures)

    def _behaves_like(self, before: Tensor) -> bool:
        if before.shape != self._behaviour.shape:
            return False
        return torch.allclose(before, self._behaviour, atol=_SAME_BEHAVIOUR)

    def _path(self, part: str) -> Path:
        return self._stem.with_name(f"{self._stem.name}-{part}.safetensors")

    def _chunk_path(self, chunk: slice) -> Path:
        return self._path(f"{chunk.start}-{chunk.stop}")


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
