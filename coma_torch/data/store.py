"""Decoding in threads, and the facts about each image."""

import hashlib
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple, TypeVar

import torch
from torch import Tensor

from coma_torch.data.cache import PixelCache
from coma_torch.data.images import read_image
from coma_torch.errors import InputError

Source = Path | Tensor
T = TypeVar("T")


class Facts(NamedTuple):
    """What one look at an image tells. The digest is of pixels, so a renamed or re-wrapped copy has the same."""

    width: int
    height: int
    bytes: int
    digest: int


class ImageStore:
    """Shared by a set of faces and all its subsets."""

    def __init__(self) -> None:
        self._images = PixelCache()
        self._facts: dict[Path | Tensor, Facts] = {}

    def images(self, sources: Sequence[Source]) -> list[Tensor]:
        """The (C, H, W) pixels of each source."""
        unique = list(dict.fromkeys(sources))
        missing = [s for s in unique if isinstance(s, Path) and s not in self._images]
        decoded: dict[Source, Tensor] = dict(zip(missing, _in_threads(self._image, missing), strict=True))
        decoded |= {s: self._image(s) for s in unique if s not in decoded}
        return [decoded[s] for s in sources]

    def facts(self, sources: Sequence[Source]) -> list[Facts | InputError]:
        """Each source's facts, or the reason why it cannot be read."""
        missing = [s for s in dict.fromkeys(sources) if s not in self._facts]
        found = dict(zip(missing, _in_threads(self._inspect, missing), strict=True))
        return [self._facts.get(s) or found[s] for s in sources]

    def _image(self, source: Source) -> Tensor:
        if isinstance(source, Tensor):
            return source
        if source in self._images:
            return self._images[source]
        self._images.add(source, image := read_image(source))
        return image

    def _inspect(self, source: Source) -> Facts | InputError:
        try:
            image = self._image(source)
        except InputError as error:
            return error
        levels = image if image.dtype == torch.uint8 else (image.float() * 255).round().clamp(0, 255).byte()
        channels, height, width = levels.shape
        green = levels.numpy(force=True)[channels // 2]  # which a grey image saved as RGB shares with its original
        digest = int.from_bytes(hashlib.sha256(green.tobytes()).digest()[:7], "big")
        facts = self._facts[source] = Facts(width, height, image.nbytes, digest)
        return facts


def _in_threads(function: Callable[[Source], T], sources: Sequence[Source]) -> list[T]:
    workers = min(torch.get_num_threads(), 8, len(sources))
    if workers <= 1:
        return [function(source) for source in sources]
    length = min(32, -(-len(sources) // workers))  # a task per small image would cost as much as its decoding
    runs = [sources[i : i + length] for i in range(0, len(sources), length)]
    with ThreadPoolExecutor(workers) as pool:
        return [result for run in pool.map(lambda run: [function(s) for s in run], runs) for result in run]
