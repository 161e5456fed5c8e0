"""The base of every model: a module that is stored as its constructor's arguments plus its tensors."""

import dataclasses
import inspect
from pathlib import Path
from typing import Any, ClassVar, TypeVar

import torch
from torch import Tensor, nn

from coma_torch.errors import InputError
from coma_torch.files import PathLike
from coma_torch.fingerprints import upgrade_fingerprints
from coma_torch.geometry.templates import Template
from coma_torch.storage import read_tensors, write_tensors

WEIGHTS = Path(__file__).parent / "weights"

M = TypeVar("M", bound="Model")


class Model(nn.Module):
    """A subclass names its `kind` and keeps each constructor argument in an attribute of the same name."""

    kind: ClassVar[str]
    _kinds: ClassVar[dict[str, type["Model"]]] = {}
    _anchor: Tensor

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if "kind" in vars(cls):
            Model._kinds[cls.kind] = cls

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("_anchor", torch.empty(0), persistent=False)

    @property
    def device(self) -> torch.device:
        """Where the model computes. Change it with `.to(device)`."""
        return self._anchor.device

    def arguments(self) -> dict[str, Any]:
        """The constructor's arguments that rebuild this model."""
        names = list(inspect.signature(type(self).__init__).parameters)[1:]
        return {name: getattr(self, name) for name in names if name not in ("args", "kwargs")}

    def recipe(self) -> dict[str, Any]:
        """The kind and the arguments, as JSON data."""
        return {"kind": self.kind, "arguments": {name: _encode(v) for name, v in self.arguments().items()}}

    def tensors(self) -> dict[str, Tensor]:
        """What `save` stores. The weights of a user's own network stay in the user's own file."""
        return {name: t for name, t in self.state_dict().items() if "external" not in name.split(".")}

    def save(self, path: PathLike, half: bool = False) -> None:
        """Write a safetensors file that `coma.load` opens. `half` stores float32 tensors as float16."""
        tensors = self.tensors()
        if half:
            tensors = {name: t.half() if t.dtype == torch.float32 else t for name, t in tensors.items()}
        write_tensors(path, "model", self.recipe(), tensors)


def _encode(value: object) -> object:
    if isinstance(value, Model):
        return {"model": value.recipe()}
    if isinstance(value, Template):
        return {"template": dataclasses.asdict(value)}
    if isinstance(value, Tensor):
        return {"tensor": value.tolist()}
    return value


def _decode(value: Any, embedder: Model | None) -> Any:
    match value:
        case {"template": fields}:
            return Template(**fields)
        case {"tensor": numbers}:
            return torch.tensor(numbers)
        case {"model": {"kind": "embedder"}}:
            if embedder is None:
                raise InputError(
                    "it was built on your own network, which it does not hold. Open it with "
                    "coma.load(path, embedder=...), or pass the network as --embedder."
                )
            return embedder
        case {"model": {"kind": kind, "arguments": arguments}}:
            if kind not in Model._kinds:
                raise InputError(f"it holds a model of the unknown kind {kind!r}. Upgrade coma_torch.")
            return Model._kinds[kind](**{name: _decode(v, embedder) for name, v in arguments.items()})
    return value


def read_model(path: PathLike, expected: type[M], embedder: Model | None = None) -> M:
    """Rebuild a saved model, on the CPU and in evaluation mode. Only classes already imported are built."""
    stored = read_tensors(path, "model")
    tensors = stored.tensors
    try:
        model = _decode({"model": stored.header}, embedder)
        if set(tensors) != set(model.tensors()):
            raise InputError("its tensors are not those of its kind of model.")
        state = {name: t.float() if t.dtype == torch.float16 else t for name, t in tensors.items()}
        state |= {name: upgrade_fingerprints(t) for name, t in state.items() if name.split(".")[-1] == "fingerprints"}
        for name, buffer in list(model.named_buffers()):
            if name in state and buffer.numel() == 0:  # a fitted buffer is taken as it is
                owner, _, leaf = name.rpartition(".")
                setattr(model.get_submodule(owner), leaf, state[name])
        model.load_state_dict(state, strict=False)
    except (ValueError, TypeError, AttributeError, RuntimeError) as error:
        raise InputError(f"{path} cannot be opened: {error}") from None
    if not isinstance(model, expected):
        raise InputError(f"{path} holds a model of the kind {model.kind!r}, which is no {expected.__name__.lower()}.")
    return model.eval()
