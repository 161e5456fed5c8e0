"""Decoded images, kept so that no file is decoded twice: in memory first, then in a scratch file."""

import io
import os
import shutil
import tempfile
import threading
import weakref
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

# Round budgets, which docs/faces.md states.
MEMORY_BYTES = 96 * 2**20
SCRATCH_BYTES = 8 * 2**30
_SHARE_OF_FREE_SPACE = 1 / 4  # the most that the scratch file takes


class _Spilled(NamedTuple):
    """Where an image lies in the scratch file, as (H, W, C)."""

    offset: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any]


class PixelCache:
    """What fits is kept, and nothing is evicted: passes read their images in order, so eviction would gain nothing.

    The scratch file has no name, and goes with its process. A copy of the cache starts empty.
    """

    def __init__(self) -> None:
        self._memory: dict[Path, np.ndarray] = {}
        self._memory_left = MEMORY_BYTES
        self._spilled: dict[Path, _Spilled] = {}
        self._scratch: io.FileIO | None = None
        self._scratch_limit = SCRATCH_BYTES
        self._scratch_used = 0
        self._lock = threading.Lock()
        self._owner_pid = os.getpid()

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return PixelCache, ()

    def __contains__(self, path: Path) -> bool:
        if path in self._memory:
            return True
        return path in self._spilled and not self._is_forked()

    def __getitem__(self, path: Path) -> np.ndarray:
        if path in self._memory:
            return self._memory[path]
        spilled = self._spilled[path]
        pixels = np.empty(spilled.shape, spilled.dtype)
        file = self._scratch_file()
        with self._lock:
            file.seek(spilled.offset)
            file.readinto(pixels.data)
        return pixels.transpose(2, 0, 1)

    def add(self, path: Path, image: np.ndarray) -> None:
        """Keep a (C, H, W) image if there is room."""
        if self._is_forked():
            return
        with self._lock:
            if image.nbytes <= self._memory_left:
                self._memory[path] = image
                self._memory_left -= image.nbytes
            elif self._fits_in_scratch(image):
                with suppress(OSError):  # without room on disk, the image is decoded again
                    self._spill(path, image)

    def _is_forked(self) -> bool:
        """A forked process shares the file's position with its parent, so it leaves the file alone."""
        return os.getpid() != self._owner_pid

    def _fits_in_scratch(self, image: np.ndarray) -> bool:
        return self._scratch_used + image.nbytes <= self._scratch_limit

    def _spill(self, path: Path, image: np.ndarray) -> None:
        file = self._scratch_file()
        if not self._fits_in_scratch(image):  # opening the file may have lowered the limit
            return
        pixels = np.ascontiguousarray(image.transpose(1, 2, 0))  # the decoder's own layout, so this copies nothing
        file.seek(self._scratch_used)
        written = file.write(pixels.data)
        if written == pixels.nbytes:
            self._spilled[path] = _Spilled(self._scratch_used, pixels.shape, pixels.dtype)
            self._scratch_used += written

    def _scratch_file(self) -> io.FileIO:
        if self._scratch is None:
            free_bytes = shutil.disk_usage(tempfile.gettempdir()).free
            self._scratch_limit = min(SCRATCH_BYTES, int(free_bytes * _SHARE_OF_FREE_SPACE))
            self._scratch = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
            weakref.finalize(self, self._scratch.close)
        return self._scratch
