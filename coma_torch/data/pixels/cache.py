"""Decoded images, kept so that no file is decoded twice: in memory first, then in a scratch file."""

import os
import shutil
import tempfile
import threading
import weakref
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

import numpy as np

MEMORY_BYTES = 96 * 2**20
SCRATCH_BYTES = 8 * 2**30  # and at most a quarter of the free space


class PixelCache:
    """What fits is kept, and nothing is evicted: passes read their images in order, so eviction would gain nothing.

    The scratch file has no name, and goes with its process. A copy of the cache starts empty.
    """

    def __init__(self) -> None:
        self._memory: dict[Path, np.ndarray] = {}
        self._spilled: dict[Path, tuple[int, tuple[int, ...], np.dtype[Any]]] = {}  # offset, (H, W, C), type
        self._memory_room, self._scratch_room, self._end = MEMORY_BYTES, SCRATCH_BYTES, 0
        self._scratch: IO[bytes] | None = None
        self._lock, self._owner = threading.Lock(), os.getpid()  # a forked process would share the file's position

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return PixelCache, ()

    def __contains__(self, path: Path) -> bool:
        return path in self._memory or (path in self._spilled and os.getpid() == self._owner)

    def __getitem__(self, path: Path) -> np.ndarray:
        if path in self._memory:
            return self._memory[path]
        offset, shape, dtype = self._spilled[path]
        pixels, file = np.empty(shape, dtype), self._file()
        with self._lock:
            file.seek(offset)
            file.readinto(pixels.data)  # type: ignore[attr-defined]
        return pixels.transpose(2, 0, 1)

    def add(self, path: Path, image: np.ndarray) -> None:
        """Keep a (C, H, W) image if there is room."""
        if os.getpid() != self._owner:
            return
        with self._lock:
            if image.nbytes <= self._memory_room:
                self._memory[path], self._memory_room = image, self._memory_room - image.nbytes
            elif self._end + image.nbytes <= self._scratch_room:
                with suppress(OSError):  # without room on disk, the image is decoded again
                    self._spill(path, np.ascontiguousarray(image.transpose(1, 2, 0)))

    def _spill(self, path: Path, pixels: np.ndarray) -> None:
        file = self._file()
        file.seek(self._end)
        if self._end + pixels.nbytes <= self._scratch_room and file.write(pixels.data) == pixels.nbytes:
            self._spilled[path], self._end = (self._end, pixels.shape, pixels.dtype), self._end + pixels.nbytes

    def _file(self) -> IO[bytes]:
        if self._scratch is None:
            self._scratch_room = min(SCRATCH_BYTES, shutil.disk_usage(tempfile.gettempdir()).free // 4)
            self._scratch = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
            weakref.finalize(self, self._scratch.close)
        return self._scratch
