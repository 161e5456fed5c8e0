"""A queue between two sieves, so that the few crops that pass the first reach the second in full batches."""

from collections.abc import Callable

import torch
from torch import Tensor

from coma_torch.runtime.batching import chunk_length

_FULL_BATCH = 512  # crops, from which a product runs at full speed; chosen by trial


class CropQueue:
    """Collects (R, F) crops and the (R,) numbers of their trials, and hands them on in full batches.

    Args:
        sieve: Takes each batch. The batch's memory is reused once it returns.
        crop_length: F.
        gallery_size: A large gallery's scores take more memory than the crops, and then shorten the batch.
    """

    def __init__(self, sieve: Callable[[Tensor, Tensor], None], crop_length: int, gallery_size: int) -> None:
        bytes_per_crop = 4 * max(crop_length, gallery_size // 4)
        self._capacity = chunk_length(bytes_per_crop, torch.device("cpu"), _FULL_BATCH)
        self._sieve = sieve
        self._crops = torch.empty(self._capacity, crop_length)
        self._trials = torch.empty(self._capacity, dtype=torch.long)
        self._count = 0

    def add(self, crops: Tensor, trials: Tensor, wanted: Tensor) -> None:
        """Queue the crops that the (R,) mask marks."""
        rows = wanted.nonzero()[:, 0]
        while len(rows):
            free = self._capacity - self._count
            taken, rows = rows.tensor_split([free])
            room = slice(self._count, self._count + len(taken))
            torch.index_select(crops, 0, taken, out=self._crops[room])
            self._trials[room] = trials[taken]
            self._count = room.stop
            if self._count == self._capacity:
                self.flush()

    def flush(self) -> None:
        """Hand on whatever is waiting."""
        if self._count:
            self._sieve(self._crops[: self._count], self._trials[: self._count])
        self._count = 0
