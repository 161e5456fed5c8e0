"""Writing files so that nothing is lost and text stays text."""

import os
import re
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from coma_torch.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

PathLike = str | os.PathLike[str]

# Apostrophes that are already there are escaped too, so that reading undoes writing exactly.
_FORMULA = re.compile(r"'*[=+\-@\t\r]")


@contextmanager
def atomic(path: PathLike) -> Iterator[Path]:
    """Yield a scratch file that replaces `path` only when the block ends without an error."""
    target = Path(path)
    target.parent.mkdir(parents=True, exist_ok=True)
    scratch = target.with_name(f".{uuid.uuid4().hex}{target.suffix}")
    try:
        yield scratch
        scratch.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), str(target)) from error
    finally:
        scratch.unlink(missing_ok=True)


def write_bytes(path: PathLike, content: bytes) -> None:
    """Write a file atomically."""
    with atomic(path) as scratch:
        scratch.write_bytes(content)


def claim(path: PathLike, overwrite: bool, inputs: Iterable[object] = ()) -> Path:
    """Return a path that may be written as a file. An input is refused even with `overwrite`."""
    target = Path(path)
    if target.is_dir():
        raise InputError(f"{target} is a folder. Name a file.")
    if target.exists():
        if any(isinstance(p, str | Path) and os.path.isfile(p) and target.samefile(p) for p in inputs):
            raise InputError(f"{target} is one of the inputs. Write to another file.")
        if not overwrite:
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
