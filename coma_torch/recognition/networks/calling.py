"""Calling the user's network: in which mode, and what its answer must be."""

import itertools
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from coma_torch.runtime.errors import require


def module_of(function: object) -> nn.Module | None:
    """The module that the function is, or is a method of."""
    owner = getattr(function, "__self__", function)
    return owner if isinstance(owner, nn.Module) else None


def device_of(function: object) -> torch.device | None:
    """Where the function's weights are, if we can see any."""
    module = module_of(function)
    if module is None:
        return None
    tensors = itertools.chain(module.parameters(), module.buffers())
    first = next(tensors, None)
    return None if first is None else first.device


@contextmanager
def evaluating(function: object) -> Iterator[None]:
    """Run the function's modules in evaluation mode, then give each its own mode back.

    A plain function may call modules that we cannot see, so those are caught as they are called.
    """
    thread = threading.get_ident()
    with ExitStack() as restore:

        def switch(module: nn.Module, *_: object) -> None:
            if module.training and threading.get_ident() == thread:
                module.training = False
                restore.callback(setattr, module, "training", True)

        owner = module_of(function)
        if owner is None:
            hook = nn.modules.module.register_module_forward_pre_hook(switch)
            restore.callback(hook.remove)
        else:
            for part in owner.modules():
                switch(part)
        yield


def as_embeddings(output: Any, count: int, name: str) -> Tensor:
    """(count, D) from what the network of that name returned for so many crops. Trailing axes of size one go."""
    if _is_batch_in_a_list(output):
        output = output[0]
    require(hasattr(output, "shape"), f"{name} returned a {type(output).__name__}, not one (B, D) tensor or array.")
    embeddings = torch.as_tensor(output)
    require(
        _is_a_row_per_crop(embeddings.shape, count),
        f"{name} returned the shape {tuple(embeddings.shape)} for {count} crops, not ({count}, D).",
    )
    return embeddings.flatten(1)


def _is_batch_in_a_list(output: object) -> bool:
    if not isinstance(output, tuple | list) or len(output) != 1:
        return False
    return getattr(output[0], "ndim", 0) > 1


def _is_a_row_per_crop(shape: torch.Size, count: int) -> bool:
    if len(shape) < 2:
        return False
    rows, dimensions, *trailing = shape
    return rows == count and dimensions > 1 and all(size == 1 for size in trailing)
