"""One writer at a time for a path.

The lock is the system's own, so it ends with its process. It is held on a hidden file beside the path, where other
users and machines see it too. That file goes on release, and one that a kill left is taken over by the next writer.
"""

import errno
import hashlib
import os
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import lock_descriptor, unlock_descriptor

from coma_torch.runtime.errors import InputError

LOCK_SUFFIX = ".coma-lock"
_LONGEST_NAME = 56  # characters of up to four bytes, which with a suffix fit in a file name's 255
_NO_LOCKS = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)

_held: set[tuple[int, int, Path]] = set()  # process, thread and lock file


class BusyError(InputError):
    """Another command or program is writing there."""


def hidden_beside(path: Path, suffix: str) -> Path:
    """The hidden name that belongs to the file which `path` leads to."""
    real = Path(os.path.realpath(path))
    name = real.name
    if len(name) > _LONGEST_NAME:
        name = hashlib.sha256(os.fsencode(name)).hexdigest()[:32]
    return real.with_name(f".{name}{suffix}")


@contextmanager
def locked(path: Path, *, wait: bool, name: Path | None = None) -> Iterator[None]:
    """Be the only writer of `path`. A thread may take its own lock again.

    Missing folders are made, and removed again if they stay empty.

    Args:
        wait: Wait for another writer to finish, and do not raise `BusyError`.
        name: What that error calls the path.
    """
    lock_file = hidden_beside(path, LOCK_SUFFIX)
    holder = (os.getpid(), threading.get_ident(), lock_file)
    if holder in _held:
        yield
        return
    with ExitStack() as undo:
        undo.callback(_remove_empty, [folder for folder in lock_file.parents if not folder.exists()])
        descriptor = _acquire(lock_file, wait)
        if descriptor is None:
            raise BusyError(f"Another command is writing {name or path}. Let it finish, or choose another name.")
        undo.callback(_release, lock_file, descriptor)
        undo.callback(_held.discard, holder)
        _held.add(holder)
        yield


def _acquire(lock_file: Path, wait: bool) -> int | None:
    """The locked descriptor, or None if another writer has the lock."""
    while True:
        with ExitStack() as undo:
            descriptor = _open(lock_file)
            undo.callback(os.close, descriptor)
            if not _lock(descriptor, wait):
                return None
            # The last holder removed its file, and a lock on a removed file keeps nobody out.
            with suppress(FileNotFoundError):
                if os.path.samestat(os.fstat(descriptor), lock_file.stat()):
                    undo.pop_all()
                    return descriptor


def _open(lock_file: Path) -> int:
    lock_file.parent.mkdir(parents=True, exist_ok=True)
    try:
        return os.open(lock_file, os.O_RDWR | os.O_CREAT, 0o666)
    except PermissionError:
        if not lock_file.exists():
            raise
        return os.open(lock_file, os.O_RDONLY)  # another user's, in a shared folder


def _lock(descriptor: int, wait: bool) -> bool:
    try:
        return lock_descriptor(descriptor, blocking=wait)
    except OSError as error:
        if error.errno not in _NO_LOCKS:
            raise
        return True  # some clusters mount their disks without locks, and must still be written to


def _release(lock_file: Path, descriptor: int) -> None:
    with suppress(OSError):
        lock_file.unlink()  # while it is still locked, so that nobody else's is removed
    with suppress(OSError):
        unlock_descriptor(descriptor)  # closing is not enough if a forked child shares it
    os.close(descriptor)


def _remove_empty(folders: list[Path]) -> None:
    for folder in folders:
        with suppress(OSError):
            folder.rmdir()
