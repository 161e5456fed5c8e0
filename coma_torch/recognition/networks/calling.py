"""Calling the user's network: in which mode, and what its answer must be."""

import itertools
import re
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from coma_torch.runtime.errors import require

_EMBEDDING_NAME = re.compile("embed|feat|descriptor|pooler", re.IGNORECASE)


class ForeignNetwork:
    """A network that another runtime computes. It is called with (B, C, H, W) crops, on any device."""

    no_twin_because = ""

    @property
    def twin(self) -> nn.Module | None:
        """The same network in torch, if there is one."""
        raise NotImplementedError

    def with_weights_of(self, twin: nn.Module) -> Any:
        """Its model, with the weights of a copy of its twin."""
        raise NotImplementedError

    def notes(self, name: str, device: torch.device) -> list[str]:
        """What the user should know about running it on that device."""
        raise NotImplementedError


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


def in_fixed_batches(function: Callable[[Tensor], Tensor], inputs: Tensor, size: int | None) -> Tensor:
    """Call a function that takes exactly `size` rows, or with None any number, on all the inputs."""
    if size is None:
        return function(inputs)
    count = len(inputs)
    lacking = -count % size if count else size
    filler = inputs[-1:] if count else inputs.new_zeros(1, *inputs.shape[1:])
    padded = torch.cat([inputs, filler.expand(lacking, *inputs.shape[1:])]) if lacking else inputs
    return torch.cat([function(batch) for batch in padded.split(size)])[:count]


def choose_output(shapes: Mapping[str, Sequence[Any]]) -> str:
    """Which of a network's outputs is its embedding: of those with a row per crop, the first that is named so."""
    candidates = [name for name, shape in shapes.items() if _could_be_embeddings(shape)] or list(shapes)
    return next((name for name in candidates if _EMBEDDING_NAME.search(name)), candidates[0])


def as_embeddings(output: Any, count: int, name: str) -> Tensor:
    """(count, D) from what the network of that name returned for so many crops. Trailing axes of size one go.

    Of several results, such as an embedding and its norm, the one that is (count, D) is taken.
    """
    if isinstance(output, Mapping) and output:
        output = output[choose_output({key: getattr(value, "shape", ()) for key, value in output.items()})]
    elif isinstance(output, tuple | list):
        candidates = [each for each in output if _could_be_embeddings(getattr(each, "shape", ()))]
        require(len(candidates) < 2, f"{name} returned {len(candidates)} (B, D) tensors. Return only the embedding.")
        output = candidates[0] if candidates else output
    require(hasattr(output, "shape"), f"{name} returned a {type(output).__name__}, not one (B, D) tensor or array.")
    embeddings = torch.as_tensor(output)
    require(
        _could_be_embeddings(embeddings.shape) and embeddings.shape[0] == count,
        f"{name} returned the shape {tuple(embeddings.shape)} for {count} crops, not ({count}, D).",
    )
    return embeddings.flatten(1)


def _could_be_embeddings(shape: Sequence[Any]) -> bool:
    return len(shape) >= 2 and shape[1] != 1 and all(size == 1 for size in shape[2:])
