"""The files that a command reads, so that it never replaces one.

Python reports every file that it opens, also those of readers and plug-ins. Files that compiled code opens, and
images that are listed but not yet decoded, are added by name.
"""

import os
import stat
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

_WRITING = os.O_WRONLY | os.O_RDWR

_listening: list["Inputs"] = []


class Inputs:
    """`path in inputs` holds for every name of a file that was read, whether a link or another spelling."""

    def __init__(self) -> None:
        self._named: list[str | Path] = []  # not yet looked up, which only an output that exists makes necessary
        self._files: set[tuple[int, int]] = set()  # device and inode
        self._modules_seen = 0
        self._folders: list[Path] = []

    def add(self, names: Iterable[object]) -> None:
        """Count those that name a file."""
        self._named.extend(name for name in names if isinstance(name, str | Path))

    def add_folders(self, folders: Iterable[Path]) -> None:
        """Count folders in which every image is read as a face."""
        self._folders.extend(folders)

    def __contains__(self, path: object) -> bool:
        file = _identity(path)
        if file is None:
            return False
        if self._modules_seen != len(sys.modules):  # a compiled module's source is never opened
            self._modules_seen = len(sys.modules)
            self.add(getattr(module, "__dict__", {}).get("__file__") for module in list(sys.modules.values()))
        while self._named:
            if known := _identity(self._named.pop()):
                self._files.add(known)
        return file in self._files

    def folder_above(self, path: Path) -> Path | None:
        """The folder of faces whose next reading would find what is written at `path`."""
        real = path.resolve()
        for folder in self._folders:
            top = folder.resolve()
            if real.is_relative_to(top) and not any(part.startswith(".") for part in real.relative_to(top).parts):
                return folder
        return None

    @contextmanager
    def recording(self) -> Iterator[None]:
        """Count every file that is opened for reading inside, by any thread."""
        _install_hook()
        _listening.append(self)
        try:
            yield
        finally:
            _listening.remove(self)

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Inside, a command may look at its own earlier output."""
        _listening.remove(self)
        try:
            yield
        finally:
            _listening.append(self)


def _identity(path: Any) -> tuple[int, int] | None:
    with suppress(OSError, ValueError):
        status = os.stat(path)
        if stat.S_ISREG(status.st_mode):
            return status.st_dev, status.st_ino
    return None


@cache
def _install_hook() -> None:
    sys.addaudithook(_record)


def _record(event: str, arguments: tuple[Any, ...]) -> None:
    if event == "open":
        path, _, flags = arguments
        if not flags & _WRITING:
            for inputs in _listening:
                inputs.add([path])
