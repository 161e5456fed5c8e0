"""Decoding in threads, and the facts about each image."""

import builtins
import hashlib
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor

from coma_torch.data.copies.sketch import sketch
from coma_torch.data.pixels.arrays import read_pixels
from coma_torch.data.pixels.cache import PixelCache
from coma_torch.runtime.errors import InputError

Source = Path | Tensor
T = TypeVar("T")


class Facts(NamedTuple):
    """What one look at an image tells.

    The digest is of pixels, so a renamed or re-wrapped copy has the same. The sketch is near for a resized one too.
    """

    width: int
    height: int
    bytes: int
    digest: int
    sketch: builtins.bytes


class ImageStore:
    """Shared by a set of faces and all its subsets."""

    def __init__(self) -> None:
        self._images = PixelCache()
        self._facts: dict[Path | Tensor, Facts] = {}

    def images(self, sources: Sequence[Source]) -> list[Tensor]:
        """The (C, H, W) pixels of each source."""
        paths = [s for s in dict.fromkeys(sources) if isinstance(s, Path)]
        missing = [path for path in paths if path not in self._images]
        decoded = dict(zip(missing, _in_threads(self._pixels, missing), strict=True))
        images = {path: torch.from_numpy(decoded[path] if path in decoded else self._images[path]) for path in paths}
        return [images[s] if isinstance(s, Path) else s for s in sources]

    def facts(self, sources: Sequence[Source]) -> list[Facts | InputError]:
        """Each source's facts, or the reason why it cannot be read."""
        missing = [s for s in dict.fromkeys(sources) if s not in self._facts]
        paths = [s for s in missing if isinstance(s, Path)]
        found: dict[Source, Facts | InputError] = dict(zip(paths, _in_threads(self._inspect, paths), strict=True))
        found |= {
            s: _facts((s if s.dtype == torch.uint8 else s.float()).numpy(force=True))
            for s in missing
            if isinstance(s, Tensor)
        }
        self._facts |= {s: facts for s, facts in found.items() if isinstance(facts, Facts)}
        return [self._facts.get(s) or found[s] for s in sources]

    def _pixels(self, path: Path) -> np.ndarray:
        if path in self._images:
            return self._images[path]
        self._images.add(path, pixels := read_pixels(path))
        return pixels

    def _inspect(self, path: Path) -> Facts | InputError:
        try:
            return _facts(self._pixels(path))
        except InputError as error:
            return error


def _facts(pixels: np.ndarray) -> Facts:
    channels, height, width = pixels.shape
    green = pixels[channels // 2]  # which a grey image saved as RGB shares with its original
    levels = green if green.dtype == np.uint8 else (green * 255).round().clip(0, 255).astype(np.uint8)
    digest = int.from_bytes(hashlib.sha256(levels.tobytes()).digest()[:7], "big")
    return Facts(width, height, pixels.nbytes, digest, sketch(pixels))


def _in_threads(function: Callable[[Path], T], sources: Sequence[Path]) -> list[T]:
    """Map over files. The function should not call torch, where every op hands the interpreter to another thread."""
    workers = min(torch.get_num_threads(), 8, len(sources))
    if workers <= 1:
        return [function(source) for source in sources]
    length = min(32, -(-len(sources) // workers))  # a task per small image would cost as much as its decoding
    runs = [sources[i : i + length] for i in range(0, len(sources), length)]
    with ThreadPoolExecutor(workers) as pool:
        return [result for run in pool.map(lambda run: [function(s) for s in run], runs) for result in run]
