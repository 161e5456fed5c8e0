"""Decoding in threads, and each image's facts and hashes."""

import hashlib
import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from coma_torch.data.copies.sketch import sketch
from coma_torch.data.pixels.cache import PixelCache
from coma_torch.data.pixels.decode import read_pixels
from coma_torch.data.pixels.video import frame_path, read_frames, split_frame_path
from coma_torch.runtime.errors import InputError

Source = Path | Tensor

# Both are round numbers.
_MAX_THREADS = 8
_FILES_PER_TASK = 32  # a task for each small image would cost as much as its decoding

_THREADED_BYTES = 2**18  # of pixels. Two threads decode or hash 1.7 times as slowly at 22 kB, and gain at 600 kB
_DIGEST_BYTES = 7  # so that a digest is a positive int64


class Facts(NamedTuple):
    """What one look at an image tells.

    Attributes:
        width: In pixels, once upright.
        height: Likewise.
        bytes: The size of the decoded pixels.
    """

    width: int
    height: int
    bytes: int


class Hashes(NamedTuple):
    """What an image's copies are known by. They cost half as much as decoding, so they are made only when asked for.

    Attributes:
        digest: A hash of the pixels, so a renamed or re-wrapped copy has the same.
        sketch: A hash that is near for a recompressed or resized copy too.
    """

    digest: int
    sketch: bytes


class ImageStore:
    """The pixels, facts and hashes of images. A set of faces shares one store with all its subsets."""

    def __init__(self) -> None:
        self._cache = PixelCache()
        self._facts: dict[Source, Facts] = {}
        self._hashes: dict[Source, Hashes] = {}

    def images(self, sources: Sequence[Source]) -> list[Tensor]:
        """The (C, H, W) pixels of each source."""
        paths = [source for source in dict.fromkeys(sources) if isinstance(source, Path)]
        uncached = [path for path in paths if path not in self._cache]
        decoded = {}
        for path, result in self._decoded(uncached, self._pixels, lambda pixels: pixels).items():
            if isinstance(result, InputError):
                raise result
            decoded[path] = result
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
        for path, result in self._decoded(paths, self._inspect, _facts_of).items():
            if isinstance(result, Facts):
                self._facts[path] = result
            else:
                errors[path] = result
        for source in unseen:
            if isinstance(source, Tensor):
                self._facts[source] = _facts_of(source)
        return [self._facts.get(source) or errors[source] for source in sources]

    def hashes(self, sources: Sequence[Source]) -> list[Hashes]:
        """The hashes of sources whose `facts` were read."""
        unseen = [source for source in dict.fromkeys(sources) if source not in self._hashes]
        uncached = [source for source in unseen if isinstance(source, Path) and source not in self._cache]
        for path, result in self._decoded(uncached, self._hash, _hashes_of).items():
            if isinstance(result, InputError):
                raise result
            self._hashes[path] = result
        unseen = [source for source in unseen if source not in self._hashes]
        large = [source for source in unseen if self._facts[source].bytes >= _THREADED_BYTES]
        self._hashes.update(_in_threads(self._hash, large))
        for source in unseen:
            if source not in self._hashes:
                self._hashes[source] = self._hash(source)
        return [self._hashes[source] for source in sources]

    def _decoded[T](
        self, paths: Sequence[Path], of_file: Callable[[Path], T | InputError], of_frame: Callable[[np.ndarray], T]
    ) -> dict[Path, T | InputError]:
        """A function of each image. The frames of a video are decoded in one pass, and files in threads."""
        files = []
        frames_of: dict[Path, list[int]] = defaultdict(list)
        for path in paths:
            file, number = split_frame_path(path)
            if number is None:
                files.append(path)
            else:
                frames_of[file].append(number)
        results = {file: of_file(file) for file in files[:1]}
        if files and self._is_quicker_in_one_thread(files[0]):
            results |= {file: of_file(file) for file in files[1:]}
        else:
            results |= _in_threads(of_file, files[1:])
        for video, numbers in frames_of.items():
            for number, pixels in read_frames(video, numbers):
                path = frame_path(video, number)
                if isinstance(pixels, InputError):
                    results[path] = pixels
                else:
                    self._cache.add(path, pixels)
                    results[path] = of_frame(pixels)
        return results

    def _is_quicker_in_one_thread(self, decoded: Path) -> bool:
        """Of files like this one. Pillow opens a small file in Python, and small JPEG files do without it."""
        if decoded.suffix.lower() in (".jpg", ".jpeg"):
            return False
        return decoded in self._cache and self._cache[decoded].nbytes < _THREADED_BYTES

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

    def _hash(self, source: Source) -> Hashes:
        return _hashes_of(self._pixels(source) if isinstance(source, Path) else _as_array(source))


def _hashes_of(pixels: np.ndarray) -> Hashes:
    return Hashes(_digest(pixels), sketch(pixels))


def _as_array(image: Tensor) -> np.ndarray:
    if image.dtype != torch.uint8:
        image = image.float()
    return image.numpy(force=True)


def _facts_of(pixels: np.ndarray | Tensor) -> Facts:
    _, height, width = pixels.shape
    return Facts(width, height, pixels.nbytes)


def _digest(pixels: np.ndarray) -> int:
    """A hash of the green or grey levels, which a grey image saved as RGB shares with its original."""
    levels = pixels[1] if len(pixels) == 3 else pixels[0]
    if levels.dtype != np.uint8:
        levels = (levels * 255).round().clip(0, 255).astype(np.uint8)
    digest = hashlib.sha256(levels.tobytes()).digest()
    return int.from_bytes(digest[:_DIGEST_BYTES], "big")


def _in_threads[SourceT: Source, T](function: Callable[[SourceT], T], sources: Sequence[SourceT]) -> dict[SourceT, T]:
    """Map over images. The function should not call torch, where every op hands the interpreter to another thread."""

    def run(task: Sequence[SourceT]) -> list[tuple[SourceT, T]]:
        return [(source, function(source)) for source in task]

    threads = min(torch.get_num_threads(), _MAX_THREADS, len(sources))
    if threads <= 1:
        return dict(run(sources))
    task_length = min(_FILES_PER_TASK, math.ceil(len(sources) / threads))
    tasks = [sources[start : start + task_length] for start in range(0, len(sources), task_length)]
    with ThreadPoolExecutor(threads) as pool:
        return dict(itertools.chain.from_iterable(pool.map(run, tasks)))
