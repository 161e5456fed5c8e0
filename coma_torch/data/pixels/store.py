"""Decoding in threads, and the facts about each image."""

import builtins
import hashlib
import itertools
import math
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor

from coma_torch.data.copies.sketch import sketch
from coma_torch.data.pixels.cache import PixelCache
from coma_torch.data.pixels.decode import read_pixels
from coma_torch.runtime.errors import InputError

Source = Path | Tensor
T = TypeVar("T")

# Both are round numbers.
_MAX_THREADS = 8
_FILES_PER_TASK = 32  # a task for each small image would cost as much as its decoding

_DIGEST_BYTES = 7  # so that a digest is a positive int64


class Facts(NamedTuple):
    """What one look at an image tells.

    Attributes:
        width: In pixels, once upright.
        height: Likewise.
        bytes: The size of the decoded pixels.
        digest: A hash of the pixels, so a renamed or re-wrapped copy has the same.
        sketch: A hash that is near for a recompressed or resized copy too.
    """

    width: int
    height: int
    bytes: int
    digest: int
    sketch: builtins.bytes


class ImageStore:
    """The pixels and facts of images. A set of faces shares one store with all its subsets."""

    def __init__(self) -> None:
        self._cache = PixelCache()
        self._facts: dict[Source, Facts] = {}

    def images(self, sources: Sequence[Source]) -> list[Tensor]:
        """The (C, H, W) pixels of each source."""
        paths = [source for source in dict.fromkeys(sources) if isinstance(source, Path)]
        uncached = [path for path in paths if path not in self._cache]
        decoded = _in_threads(self._pixels, uncached)
        tensors = {}
        for path in paths:
            pixels = decoded[path] if path in decoded else self._cache[path]
            tensors[path] = torch.from_numpy(pixels)
        return [tensors[source] if isinstance(source, Path) else source for source in sources]

    def facts(self, sources: Sequence[Source]) -> list[Facts | InputError]:
        """Each source's facts, or the reason why it cannot be read. Only facts are remembered."""
        unseen = [source for source in dict.fromkeys(sources) if source not in self._facts]
        paths = [source for source in unseen if isinstance(source, Path)]
        errors: dict[Source, InputError] = {}
        for path, result in _in_threads(self._inspect, paths).items():
            if isinstance(result, Facts):
                self._facts[path] = result
            else:
                errors[path] = result
        for source in unseen:
            if isinstance(source, Tensor):
                self._facts[source] = _facts_of(_as_array(source))
        return [self._facts.get(source) or errors[source] for source in sources]

    def _pixels(self, path: Path) -> np.ndarray:
        if path in self._cache:
            return self._cache[path]
        pixels = read_pixels(path)
        self._cache.add(path, pixels)
        return pixels

    def _inspect(self, path: Path) -> Facts | InputError:
        try:
            return _facts_of(self._pixels(path))
        except InputError as error:
            return error


def _as_array(image: Tensor) -> np.ndarray:
    if image.dtype != torch.uint8:
        image = image.float()
    return image.numpy(force=True)


def _facts_of(pixels: np.ndarray) -> Facts:
    _, height, width = pixels.shape
    return Facts(width, height, pixels.nbytes, _digest(pixels), sketch(pixels))


def _digest(pixels: np.ndarray) -> int:
    """A hash of the green or grey levels, which a grey image saved as RGB shares with its original."""
    levels = pixels[1] if len(pixels) == 3 else pixels[0]
    if levels.dtype != np.uint8:
        levels = (levels * 255).round().clip(0, 255).astype(np.uint8)
    digest = hashlib.sha256(levels.tobytes()).digest()
    return int.from_bytes(digest[:_DIGEST_BYTES], "big")


def _in_threads(function: Callable[[Path], T], paths: Sequence[Path]) -> dict[Path, T]:
    """Map over files. The function should not call torch, where every op hands the interpreter to another thread."""

    def run(task: Sequence[Path]) -> list[tuple[Path, T]]:
        return [(path, function(path)) for path in task]

    threads = min(torch.get_num_threads(), _MAX_THREADS, len(paths))
    if threads <= 1:
        return dict(run(paths))
    task_length = min(_FILES_PER_TASK, math.ceil(len(paths) / threads))
    tasks = [paths[start : start + task_length] for start in range(0, len(paths), task_length)]
    with ThreadPoolExecutor(threads) as pool:
        return dict(itertools.chain.from_iterable(pool.map(run, tasks)))
