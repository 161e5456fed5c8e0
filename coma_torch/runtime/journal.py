"""Writing many files into a folder, so that the same job can finish after a stop at any moment."""

import json
from collections.abc import Collection, Iterable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path

from coma_torch.runtime.errors import InputError, require
from coma_torch.runtime.files import clear_leftovers, write_bytes
from coma_torch.runtime.locks import locked

JOURNAL_FILE = ".coma-unfinished"


def locked_folder(folder: Path) -> AbstractContextManager[None]:
    """Be the only job that writes into a folder, or raise `BusyError`."""
    return locked(folder / JOURNAL_FILE, wait=False, name=folder)


@dataclass(frozen=True)
class Journal:
    """A hidden file that lies in a folder from a job's first write to its last.

    Args:
        job: The same text for every attempt at the same work.
        ours: Names of files in the folder that the job removes at its end, unless it has written them.
    """

    folder: Path
    job: str
    ours: frozenset[str]

    @staticmethod
    def read(folder: Path) -> "Journal | None":
        """The journal that a stopped job left, if any."""
        path = folder / JOURNAL_FILE
        if not path.is_file():
            return None
        try:
            content = json.loads(path.read_bytes())
            return Journal(folder, content["job"], frozenset(content["ours"]))
        except (ValueError, KeyError, TypeError):
            raise InputError(f"{path} is damaged. Delete it, and pass --overwrite.") from None

    @staticmethod
    def to_finish(folder: Path, job: str, overwrite: bool) -> "Journal | None":
        """The journal of a stopped attempt at this job. Another job's is taken over only with `overwrite`."""
        stopped = Journal.read(folder)
        require(
            stopped is None or stopped.job == job or overwrite,
            f"{folder} holds the unfinished output of another command. Run that again, or pass --overwrite.",
        )
        return stopped

    @staticmethod
    def begin(folder: Path, job: str, ours: Iterable[str]) -> "Journal":
        """Record the job, before it writes anything."""
        names = sorted(ours)
        write_bytes(folder / JOURNAL_FILE, json.dumps({"job": job, "ours": names}).encode())
        return Journal(folder, job, frozenset(names))

    def finish(self, written: Collection[str]) -> None:
        """Remove our files that are not among those written, and then the journal."""
        for path in list(self.folder.iterdir()):
            if path.name in self.ours and path.name not in written:
                path.unlink()
        clear_leftovers(self.folder)
        (self.folder / JOURNAL_FILE).unlink()
