"""Writing files so that nothing is lost and text stays text."""

import os
import re
import shutil
import stat
import tempfile
from collections.abc import Callable, Container, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import TYPE_CHECKING

from coma_torch.runtime.errors import InputError, require
from coma_torch.runtime.locks import LOCK_SUFFIX, BusyError, hidden_beside, locked

if TYPE_CHECKING:
    import pandas as pd

PathLike = str | os.PathLike[str]

# Apostrophes that are already there are escaped too, so that reading undoes writing exactly.
_FORMULA = re.compile(r"'*[=+\-@\t\r]")
_DESCRIPTOR = re.compile(r"/dev/std(out|err)|/(dev|proc/self)/fd/\d+")
_SCRATCH_SUFFIX = ".coma-scratch"

_guard = ContextVar[Callable[[Path], None] | None]("guard", default=None)


def as_path(path: PathLike) -> Path:
    """The path that a user means, with ~ as their home folder."""
    return Path(os.path.expanduser(path))


def is_stream(path: Path) -> bool:
    """Whether it is a pipe, a terminal or an open descriptor, which is written to and never replaced."""
    return path.is_fifo() or path.is_char_device() or bool(_DESCRIPTOR.fullmatch(path.as_posix()))


@contextmanager
def guarded(check: Callable[[Path], None]) -> Iterator[None]:
    """Inside, `check` sees each path at the last moment before it is written, and may refuse it."""
    token = _guard.set(check)
    try:
        yield
    finally:
        _guard.reset(token)


@contextmanager
def atomic(path: PathLike, *, private: bool = False) -> Iterator[Path]:
    """Yield a scratch file that replaces `path` only when the block ends without an error.

    The block holds the path's lock. Symbolic links are written through, and a replaced file keeps its permissions.

    Args:
        private: Only its owner may read a new file.
    """
    target = as_path(path)
    writer = _streamed(target) if is_stream(target) else _renamed(target, private)
    with _blamed_on(target), writer as scratch:
        yield scratch


@contextmanager
def many_files(folder: Path) -> Iterator[Callable[[str, bytes], None]]:
    """Yield `write(name, content)` for a folder that the caller has locked.

    It is `write_bytes` without a lock, a scratch folder and a wait for the disk for each file.
    """
    batch = folder / "many"
    with locked(batch, wait=True), _scratch_folder(batch) as scratch_folder:

        def write(name: str, content: bytes) -> None:
            target = folder / name
            if target.is_symlink():  # it may lead to another disk
                write_bytes(target, content)
                return
            with _blamed_on(target):
                (scratch_folder / name).write_bytes(content)
                _put_in_place(scratch_folder / name, target, target)

        yield write


@contextmanager
def _blamed_on(target: Path) -> Iterator[None]:
    """Errors name the user's file, and not our scratch file."""
    try:
        yield
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), str(target)) from error


@contextmanager
def _streamed(target: Path) -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder, target.name)
        yield scratch
        with scratch.open("rb") as content, target.open("ab") as stream:
            shutil.copyfileobj(content, stream)


@contextmanager
def _renamed(target: Path, private: bool) -> Iterator[Path]:
    _require_replaceable(target)
    real = Path(os.path.realpath(target))
    with locked(target, wait=True), _scratch_folder(real) as folder:
        scratch = folder / target.name
        scratch.touch(0o600 if private else 0o666)
        new_mode = scratch.stat().st_mode  # with the user's umask, which some writers ignore
        yield scratch
        with scratch.open("ab") as file:
            os.fsync(file.fileno())  # so that a power cut leaves the old file or the new one
        with suppress(PermissionError):  # FAT has no modes
            scratch.chmod(new_mode)
        _put_in_place(scratch, target, real)


def _put_in_place(scratch: Path, target: Path, real: Path) -> None:
    if real.exists():
        with suppress(PermissionError):  # FAT has no modes
            _copy_permissions(real, scratch)
    if check := _guard.get():
        check(target)
    scratch.replace(real)


@contextmanager
def _scratch_folder(real: Path) -> Iterator[Path]:
    """A folder that only we can enter. Its name is fixed, so the next writer clears what a kill left."""
    folder = hidden_beside(real, _SCRATCH_SUFFIX)
    shutil.rmtree(folder, ignore_errors=True)
    try:
        folder.mkdir(0o700)
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def _copy_permissions(old: Path, new: Path) -> None:
    """Copy the mode and any access list, and the group and owner as far as the system allows."""
    wanted = old.stat()
    if new.stat().st_gid != wanted.st_gid:
        with suppress(OSError):
            os.chown(new, -1, wanted.st_gid)
    shutil.copystat(old, new)
    os.utime(new)  # copystat took the old times too
    if new.stat().st_gid != wanted.st_gid:
        new.chmod(wanted.st_mode & ~stat.S_IRWXG)  # what one group was allowed does not pass to another
    if new.stat().st_uid != wanted.st_uid:
        with suppress(OSError):
            os.chown(new, wanted.st_uid, -1)


def _require_replaceable(target: Path) -> None:
    require(not target.is_dir(), f"{target} is a folder. Name a file.")
    require(not os.path.islink(os.path.realpath(target)), f"{target} is a link that leads in a circle.")
    if target.exists():
        require(target.is_file(), f"{target} is not an ordinary file. Name another.")
        require(os.access(target, os.W_OK), f"{target} is read-only. Make it writable, or write to another file.")


def is_leftover(path: Path) -> bool:
    """Whether it is a lock or a scratch folder of ours."""
    return path.name.startswith(".") and path.suffix in (LOCK_SUFFIX, _SCRATCH_SUFFIX)


def clear_leftovers(folder: Path) -> None:
    """Remove the locks and scratch files that killed writers left in a folder."""
    for leftover in filter(is_leftover, list(folder.iterdir())):
        target = folder / leftover.stem.removeprefix(".")
        with suppress(BusyError), locked(target, wait=False):
            shutil.rmtree(hidden_beside(target, _SCRATCH_SUFFIX), ignore_errors=True)


def write_bytes(path: PathLike, content: bytes) -> None:
    """Write a file atomically."""
    with atomic(path) as scratch:
        scratch.write_bytes(content)


def claim(path: PathLike, overwrite: bool, inputs: Container[Path] = ()) -> Path:
    """Return a path that may be written as a file. An input is refused even with `overwrite`."""
    target = as_path(path)
    require(target not in inputs, f"{target} is one of the inputs. Write to another file.")
    if not is_stream(target):
        _require_replaceable(target)
        if target.exists() and not overwrite:
            raise InputError(f"{target} exists. Choose another name, or pass --overwrite (overwrite=True).")
    return target


def escape_cell(text: str) -> str:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    return "'" + text if _FORMULA.match(text) else text


def unescape_cell(text: str) -> str:
    """Undo `escape_cell`."""
    return text[1:] if text.startswith("'") and _FORMULA.match(text) else text


def write_csv(path: PathLike, table: "pd.DataFrame") -> None:
    """Write a table atomically, with text that spreadsheets will not run."""
    safe = table.map(lambda cell: escape_cell(cell) if isinstance(cell, str) else cell)
    write_bytes(path, safe.to_csv(index=False, float_format="%.8g", lineterminator="\n").encode())
