"""Sharing work between the processes of a torch.distributed group.

Nothing is shared outside `across_processes()`, so a sweep on one rank of somebody's DDP job cannot hang.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import torch.distributed as dist
from torch import Tensor

_sharing = ContextVar("sharing", default=False)


@contextmanager
def across_processes(enabled: bool = True) -> Iterator[None]:
    """Inside, sweeps, fits, boosting and alignment are sharded. Every process must make the same calls.

    Args:
        enabled: False switches sharing off again, for work that one process does alone.

    Returns:
        A context manager. Without an initialised process group it changes nothing.
    """
    token = _sharing.set(enabled)
    try:
        yield
    finally:
        _sharing.reset(token)


def _active() -> bool:
    return _sharing.get() and dist.is_available() and dist.is_initialized()


def is_rank_zero() -> bool:
    """Whether this is the process that prints and writes."""
    return not _active() or dist.get_rank() == 0


def shard[T](items: Sequence[T]) -> Sequence[T]:
    """This process's part of the items."""
    return items[dist.get_rank() :: dist.get_world_size()] if _active() else items


def even_length(count: int, most: int) -> int:
    """The length of chunks, up to `most`, that gives every process as many of `count` items as any other."""
    processes = dist.get_world_size() if _active() else 1
    rounds = math.ceil(count / (processes * most))
    return math.ceil(count / (processes * rounds)) if count else most


def all_reduce_min[Number: (int, float)](length: Number) -> Number:
    """The least of the processes' chunk lengths. Each has its own free memory, and all must cut the work alike."""
    return min(all_gather([length]))


def barrier() -> None:
    """Wait until every process is here."""
    all_gather([None])


def all_reduce_(tensor: Tensor) -> Tensor:
    """Sum a tensor over the processes, in place."""
    if _active():
        dist.all_reduce(tensor)
    return tensor


def all_gather[T](mine: Sequence[T]) -> list[T]:
    """The results for all items in their first order, from each process's results for its `shard`."""
    if not _active():
        return list(mine)
    parts: list[Any] = [None] * dist.get_world_size()
    dist.all_gather_object(parts, list(mine))
    results: list[Any] = [None] * sum(map(len, parts))
    for rank, part in enumerate(parts):
        results[rank :: len(parts)] = part
    return results


def all_gather_tensors(mine: Sequence[Tensor]) -> list[Tensor]:
    """`all_gather` by way of the host. A pickled CUDA tensor would open a context on its sender's GPU."""
    return all_gather([tensor.cpu() for tensor in mine] if _active() else mine)
