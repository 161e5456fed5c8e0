"""Silencing Pillow's warnings while a file is decoded, and no longer."""

import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import cast

from PIL import Image

_PILLOW = re.compile(r"PIL\.")
# Each is (action, message, category, module, line), as in `warnings.filters`.
_FILTERS = (
    ("ignore", None, Image.DecompressionBombWarning, _PILLOW, 0),  # our own, higher limit refuses what is too large
    ("ignore", None, UserWarning, _PILLOW, 0),  # odd metadata, of which only the orientation is used
)


@contextmanager
def quiet_pillow() -> Iterator[None]:
    """Ignore Pillow's warnings about a file that it can read. Any number of threads may be inside at once.

    `warnings.catch_warnings` would not do: on leaving, it puts back the whole list that it saw on entering, and
    `Faces.stream` decodes while the user's own code runs. Here each thread takes out only the entries that it added.
    """
    filters = cast(list[object], warnings.filters)
    filters[:0] = _FILTERS
    try:
        yield
    finally:
        for entry in _FILTERS:
            with suppress(ValueError):  # another thread has reset the filters
                filters.remove(entry)
