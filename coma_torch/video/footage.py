"""Where frames come from: a video, an animated image, or a folder of numbered images."""

import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from coma_torch.data.pixels.decode import read_pixels
from coma_torch.data.pixels.filetypes import is_image
from coma_torch.data.pixels.video import Frame, is_footage, read_footage
from coma_torch.runtime.errors import require
from coma_torch.runtime.files import PathLike, as_path


class Footage:
    """Frames that can be gone through more than once.

    Args:
        fps: Of a folder's frames. A file has its own times.

    Attributes:
        files: A folder's images, in the order of the numbers in their names. Empty for a file.
    """

    def __init__(self, source: PathLike, fps: float = 25) -> None:
        self.path = as_path(source)
        self.fps = fps
        self.files: list[Path] = []
        require(self.path.exists(), f"{self.path}: no such file or folder.")
        require(0 < fps < float("inf"), f"The frame rate is {fps}. It must be a positive number.")
        if self.path.is_dir():
            visible = (file for file in self.path.iterdir() if not file.name.startswith("."))
            self.files = sorted(filter(is_image, visible), key=_by_number)
            require(self.files, f"{self.path} holds no images to take as frames.")
        else:
            require(is_footage(self.path), f"{self.path} is no video, animated image or folder of frames.")

    def __iter__(self) -> Iterator[Frame]:
        if not self.files:
            return read_footage(self.path)
        return (Frame(number, number / self.fps, partial(read_pixels, file)) for number, file in enumerate(self.files))


def _by_number(file: Path) -> list[str | int]:
    """So that frame2 comes before frame10."""
    parts = re.split(r"([0-9]+)", file.name.lower())
    return [int(part) if position % 2 else part for position, part in enumerate(parts)]
