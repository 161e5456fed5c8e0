"""Opening a stored model."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from coma_torch.geometry.templates import Template
from coma_torch.models.base import Model, class_of
from coma_torch.models.migrations import upgraded
from coma_torch.runtime.errors import InputError, require
from coma_torch.runtime.files import PathLike, as_path
from coma_torch.runtime.storage import read_tensors

NetworkSource = Callable[[dict[str, Any]], Model]
"""Gives the user's own network, set to the stored template, colour and value range."""

_SAME_NETWORK = 0.95  # the least cosine between signatures. SFace in 8 or 16 bits keeps over 0.99 with its float32.


def _decode(value: Any, network: NetworkSource | None) -> Any:
    match value:
        case {"template": fields}:
            return Template(**fields)
        case {"tensor": numbers}:
            return torch.tensor(numbers)
        case {"model": {"kind": kind, "arguments": stored}}:
            arguments = {name: _decode(each, network) for name, each in stored.items()}
            if kind == "embedder":
                if network is None:
                    raise InputError("it was built on a face network, so it is a recognizer or a gallery.")
                return network(arguments)
            model_class = class_of(kind)
            if model_class is None:
                raise InputError(
                    f"it holds a model of the unknown kind {kind!r}. Import its class first, or upgrade coma_torch."
                )
            return model_class(**arguments)
    return value


def _require_same_network(part: Model, stored: Tensor) -> None:
    require(
        any(_is_same_signature(found, stored) for found in (part.signature(), *part.ancestors)),
        f"it was built on another network than {part.name}. Give that one, or make the file again.",
    )


def _is_same_signature(found: Tensor | None, stored: Tensor) -> bool:
    """What all outputs share is taken away first, since most generic networks give all inputs much the same."""
    if found is None or found.shape != stored.shape:
        return False
    found, stored = (outputs.cpu() - outputs.cpu().mean(0) for outputs in (found, stored))
    cosine = F.cosine_similarity(found.flatten(), stored.flatten(), 0)
    return torch.allclose(found, stored, atol=1e-4) or bool(cosine > _SAME_NETWORK)


def _restore_tensors(model: Model, tensors: dict[str, Tensor]) -> None:
    state = {name: t.float() if t.dtype == torch.float16 else t for name, t in tensors.items()}
    for place, part in model.parts().items():
        if f"{place}.signature" in state:
            _require_same_network(part, state.pop(f"{place}.signature"))
    require(set(state) == set(model.tensors()), "its tensors are not those of its kind of model.")
    for name, buffer in list(model.named_buffers()):
        if name in state and buffer.numel() == 0:  # a fitted buffer is taken as it is
            owner, _, leaf = name.rpartition(".")
            setattr(model.get_submodule(owner), leaf, state[name])
    model.load_state_dict(state, strict=False)


def _restore_state(model: Model, state: dict[str, dict[str, Any]]) -> None:
    for place, part in model.parts().items():
        for name, value in state.get(place, {}).items():
            require(name in part.plain_state, f"its kind of model has no {name}.")
            setattr(part, name, value)


def read_model[M: Model](path: PathLike, expected: type[M], network: NetworkSource | None = None) -> M:
    """Rebuild a saved model, in evaluation mode. Of the user's classes, only those already imported are built."""
    stored = read_tensors(path, "model")
    try:
        stored = upgraded(stored)
        model = _decode({"model": stored.header}, network)
        _restore_tensors(model, stored.tensors)
        _restore_state(model, stored.header.get("state", {}))
    except (ValueError, TypeError, AttributeError, KeyError, RuntimeError) as error:
        raise InputError(f"{path} cannot be opened: {error}") from None
    if not isinstance(model, expected):
        raise InputError(f"{path} holds a model of the kind {model.kind!r}, which is no {expected.__name__.lower()}.")
    model.file_checksums[as_path(path).resolve()] = stored.checksum
    return model.eval()
