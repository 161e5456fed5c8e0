"""How much each kind of work takes at once.

The CPU's sizes were timed on two cores of an AMD EPYC, and keep a step in the cache. An accelerator's are large,
to keep its launches few; they have not been timed on one.
"""

import sys
import time
from functools import cache, lru_cache
from typing import NamedTuple

import torch

from coma_torch.runtime.devices import is_cuda


class BatchSize(NamedTuple):
    """The most items in one step, on the CPU and on any other device."""

    cpu: int
    accelerator: int

    def on(self, device: torch.device) -> int:
        """The size for this device."""
        return self.cpu if device.type == "cpu" else self.accelerator


LOCATED_IMAGES = BatchSize(256, 4096)
DETECTED_IMAGES = BatchSize(64, 256)  # whose candidates are verified together
ALIGNED_FACES = BatchSize(256, 8192)
MCT_FACES = BatchSize(96, 3072)
SWEPT_FACES = BatchSize(48, 512)  # each is cropped at many settings; a checkpoint holds whole chunks
ENROLLED_FACES = BatchSize(512, 512)  # each is cropped at one
CROPS_PER_STEP = BatchSize(576, sys.maxsize)  # crops are written and read several times
NETWORK_CROPS = BatchSize(64, 512)
HARDENED_CROPS = BatchSize(16, 256)
LOW_PRECISION_CROPS = BatchSize(8, 1024)

STREAMED_IMAGES = 256
"""Where the work itself sets no size."""
STREAMED_BYTES = 256 * 2**20
"""Of decoded pixels in one chunk of images."""

_CPU_STEP_BYTES = 24 * 2**20  # stays in the last-level cache, and under the 32 MB from which glibc maps memory anew
_CPU_NETWORK_VALUES = 8 * 3 * 112 * 112  # of one call's input, whose largest layer then fits a step
_SHARE_OF_FREE_MEMORY = 1 / 16  # a step makes several temporaries of its items' size
_MOST_STEP_BYTES = 2**31


def network_batch(crop_values: int, device: torch.device) -> int:
    """How many crops of so many numbers a network takes per call. On the CPU, 64 of SFace's take twice as long as 8."""
    if device.type != "cpu":
        return NETWORK_CROPS.accelerator
    return min(max(_CPU_NETWORK_VALUES // crop_values, LOW_PRECISION_CROPS.cpu), NETWORK_CROPS.cpu)


def chunk_length(item_bytes: int, device: torch.device, most: int = 2**20) -> int:
    """How many items of this size one step should take."""
    return max(1, min(most, _step_bytes(device) // max(item_bytes, 1)))


def _step_bytes(device: torch.device) -> int:
    if not is_cuda(device):
        _prime_allocator()
        return _CPU_STEP_BYTES
    return _cuda_step_bytes(device, int(time.monotonic()))


@lru_cache(maxsize=8)
def _cuda_step_bytes(device: torch.device, second: int) -> int:
    """Asking for free memory takes as long as dozens of launches, so an answer is kept for that second."""
    free, _ = torch.cuda.mem_get_info(device)
    cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return min(int((free + cached) * _SHARE_OF_FREE_MEMORY), _MOST_STEP_BYTES)


@cache
def _prime_allocator() -> None:
    """Free one block that is larger than any step's, before the first step.

    glibc keeps freed memory only up to twice the largest block that it has freed. Without this, a fresh process
    would fault in every step's pages again, which nearly doubles the time of a sweep.
    """
    torch.empty(31 * 2**20, dtype=torch.uint8, device="cpu")
