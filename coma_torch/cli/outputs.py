"""The files and folders that a command writes. Each is checked and locked before the work, and checked again after."""

import itertools
import os
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from coma_torch.cli.inputs import Inputs
from coma_torch.data.pixels.filetypes import IMAGE_SUFFIXES
from coma_torch.data.readers.folders import MARKS_SUFFIXES
from coma_torch.report.folder import RUN_FILES, claim_folder, job_of
from coma_torch.runtime.distributed import all_gather, is_rank_zero
from coma_torch.runtime.errors import InputError, require
from coma_torch.runtime.files import claim, is_leftover, is_stream
from coma_torch.runtime.journal import Journal, locked_folder
from coma_torch.runtime.locks import BusyError, locked
from coma_torch.runtime.storage import is_foreign

# What our readers take a file for, by its name alone.
_READ_AS = {
    **dict.fromkeys(IMAGE_SUFFIXES, "an image"),
    **dict.fromkeys(MARKS_SUFFIXES, "an image's marks"),
    **dict.fromkeys((".onnx", ".pt2"), "an exported network"),
    ".names": "a list of FERET's",
    "identity_celeba.txt": "CelebA's identities",
}


def on_rank_zero[T](step: Callable[[], T]) -> T:
    """Take a step in the process that writes, and give all processes its result or its error."""
    outcome: Any = None
    if is_rank_zero():
        try:
            outcome = step()
        except (InputError, OSError) as error:
            outcome = error
    outcome = all_gather([outcome])[0]
    if isinstance(outcome, Exception):
        raise outcome
    return outcome


def writable(folder: Path) -> None:
    """Refuse, before any long work, a folder that cannot be made or written."""
    real = Path(os.path.realpath(folder))
    nearest = next(path for path in (real, *real.parents) if os.path.lexists(path))
    require(nearest.is_dir(), f"{nearest} is a file, not a folder.")
    require(os.access(nearest, os.W_OK), f"{nearest} is not writable.")


class Outputs:
    """Holds a command's locks until `locks` closes. Only the process that writes takes any."""

    def __init__(self, inputs: Inputs, overwrite: bool, locks: ExitStack) -> None:
        self.inputs = inputs
        self.overwrite = overwrite
        self._locks = locks
        self._may_replace: dict[Path, bool] = {}

    def expect(self, paths: Iterable[Path], may_replace: bool) -> None:
        """Refuse any of these that is an input, or that exists and must stay: now, and again in `check`."""
        for path in paths:
            self._may_replace[path] = may_replace
            self.check(path)

    def check(self, path: Path) -> None:
        """The last look before a write. By now the path may have been read, or made by another program."""
        if path in self._may_replace:
            claim(path, self._may_replace[path], self.inputs)

    def file(self, path: Path, may_replace: bool = False) -> Path:
        """A table or a stored model."""
        self.expect([path], may_replace=True)
        for name in (path.name.lower(), path.resolve().name.lower()):
            taken_for = _READ_AS.get(name) or _READ_AS.get(Path(name).suffix)
            require(not taken_for, f"{path} would later be read as {taken_for}. Give it another name.")
        # A plug-in's weights are opened by compiled code, which `Inputs` does not see.
        require(not is_foreign(path), f"{path} holds weights that coma_torch did not write. Write to another file.")
        return self._reserve(path, may_replace or self.overwrite)

    def network(self, path: Path) -> Path:
        """An exported or a hardened network."""
        return self._reserve(path, self.overwrite)

    def picture(self, path: Path) -> Path:
        """A contact sheet."""
        self.expect([path], may_replace=True)
        if path.suffix.lower() in IMAGE_SUFFIXES:
            self.require_apart(path)
        return self._reserve(path, self.overwrite)

    def require_apart(self, pictures: Path) -> None:
        """Refuse pictures that the next run would take for faces."""
        folder = self.inputs.folder_above(pictures)
        require(not folder, f"{pictures} is inside {folder}, whose images are all read as faces. Write outside it.")

    def _reserve(self, path: Path, may_replace: bool) -> Path:
        def reserve() -> Path:
            if not is_stream(path):
                writable(path.resolve().parent)
                self._locks.enter_context(locked(path, wait=False))
            self.expect([path], may_replace)
            return path

        return on_rank_zero(reserve)

    def wait_for(self, path: Path, on_wait: Callable[[], None]) -> Path:
        """A file that is read, changed and written back. Other changes to it wait their turn."""

        def wait() -> Path:
            require(path.is_file(), f"{path}: no such file.")
            claim(path, overwrite=True)
            writable(path.resolve().parent)
            try:
                self._locks.enter_context(locked(path, wait=False))
            except BusyError:
                on_wait()
                self._locks.enter_context(locked(path, wait=True))
            return path

        return on_rank_zero(wait)

    def hold_folder(self, folder: Path) -> None:
        """Keep other commands out of a folder."""
        writable(folder)
        on_rank_zero(lambda: self._locks.enter_context(locked_folder(folder)))

    def run_folder(self, folder: Path, config: Mapping[str, Any]) -> Path:
        """A folder without a finished run, unless that may be replaced."""

        def reserve() -> Path:
            self.expect((folder / name for name in RUN_FILES), claim_folder(folder, config, self.overwrite))
            return folder

        self.hold_folder(folder)
        return on_rank_zero(reserve)

    def new_run_folder(self, stem: str, config: Mapping[str, Any]) -> Path:
        """The first of STEM, STEM-2, ... that is free, or in which the same command stopped while writing."""

        def choose() -> Path:
            writable(Path())
            numbered = (f"{stem}-{number}" for number in itertools.count(2))
            candidates = map(Path, itertools.chain([stem], numbered))
            return next(folder for folder in candidates if self._take(folder, job_of(config)))

        return self.run_folder(on_rank_zero(choose), config)

    def _take(self, folder: Path, job: str) -> bool:
        if _is_free(folder, job):
            with suppress(BusyError), ExitStack() as attempt:
                attempt.enter_context(locked_folder(folder))
                if _is_free(folder, job):  # another run may have finished there meanwhile
                    self._locks.push(attempt.pop_all())
                    return True
        return False


def _is_free(folder: Path, job: str) -> bool:
    if not os.path.lexists(folder):
        return True
    if not folder.is_dir() or not os.access(folder, os.R_OK | os.W_OK):
        return False
    stopped = Journal.read(folder)
    if stopped:
        return stopped.job == job
    return all(map(is_leftover, folder.iterdir()))
