"""The base of every model: a module that is stored as its constructor's arguments plus its tensors."""

import dataclasses
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Any, ClassVar, TypeVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from coma_torch.errors import InputError, require
from coma_torch.files import PathLike, as_path
from coma_torch.geometry.templates import Template
from coma_torch.migrations import upgraded
from coma_torch.storage import read_tensors, write_tensors

WEIGHTS = Path(__file__).parent / "weights"

M = TypeVar("M", bound="Model")

NetworkSource = Callable[[dict[str, Any]], "Model"]
"""Gives the user's own network, set to the stored template, colour and value range."""

_SAME_NETWORK = 0.95  # the least cosine between signatures. SFace in 8 or 16 bits keeps over 0.99 with its float32.


class Model(nn.Module):
    """A subclass that can be saved names its own `kind`, and keeps each constructor argument under the same name."""

    kind: ClassVar[str]
    is_personal: ClassVar[bool] = False
    """Whether a new file is for its owner alone, and saving refuses to undo another program's change."""

    _kinds: ClassVar[dict[str, type["Model"]]] = {}
    _anchor: Tensor

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if "kind" in vars(cls):
            holder = Model._kinds.get(cls.kind)
            if holder is None or not holder.__module__.startswith("coma_torch."):  # a notebook may define it again
                Model._kinds[cls.kind] = cls

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("_anchor", torch.empty(0), persistent=False)
        self._checksums: dict[Path, str] = {}  # of the files that it was read from or written to

    @property
    def device(self) -> torch.device:
        """Where the model computes. Change it with `.to(device)`."""
        return self._anchor.device

    @property
    def name(self) -> str:
        """The label in tables."""
        return vars(type(self)).get("kind", type(self).__name__)

    def arguments(self) -> dict[str, Any]:
        """The constructor's arguments that rebuild this model."""
        return {name: getattr(self, name) for name in self._argument_names() if hasattr(self, name)}

    def _argument_names(self) -> list[str]:
        parameters = list(inspect.signature(type(self).__init__).parameters.values())[1:]
        return [p.name for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]

    def recipe(self) -> dict[str, Any]:
        """The kind and the arguments, as JSON data. It describes any model, also one that cannot be saved."""
        arguments = {name: _encode(value) for name, value in self.arguments().items()}
        return {"kind": getattr(self, "kind", type(self).__name__), "arguments": arguments}

    def tensors(self) -> dict[str, Tensor]:
        """What `save` stores. The weights of a user's own network stay in the user's own file."""
        return {name: t for name, t in self.state_dict().items() if "external" not in name.split(".")}

    def signature(self) -> Tensor | None:
        """For a model whose weights our files do not hold: its (N, D) outputs on fixed inputs."""
        return None

    def require_storable(self) -> None:
        """Refuse to save what would not open as itself."""
        own_class = type(self).__name__
        require(
            Model._kinds.get(getattr(self, "kind", "")) is type(self),
            f"{own_class} is your own class, and our files hold no code. Give it a `kind` of its own, and it can be "
            "saved, and opened wherever the class is imported.",
        )
        arguments = self.arguments()
        for name in self._argument_names():
            require(
                name in arguments and _is_storable(arguments[name]),
                f"{own_class} cannot be saved: it must keep its argument {name} as self.{name}, and as plain data.",
            )

    def save(self, path: PathLike, half: bool = False) -> None:
        """Write a safetensors file that `coma.load` opens. `half` stores float32 tensors as float16."""
        tensors = self.tensors()
        for place, part in self._parts().items():
            part.require_storable()
            if (signature := part.signature()) is not None:
                tensors[f"{place}.signature"] = signature
        if half:
            tensors = {name: t.half() if t.dtype == torch.float32 else t for name, t in tensors.items()}
        file = as_path(path).resolve()
        replaces = self._checksums.get(file) if self.is_personal else None
        self._checksums[file] = write_tensors(
            path, "model", self.recipe(), tensors, private=self.is_personal, replaces=replaces
        )

    def _parts(self) -> dict[str, "Model"]:
        """This model and those inside it, by their place."""
        modules = self.named_modules()
        return {
            place: part for place, part in modules if isinstance(part, Model) and "external" not in place.split(".")
        }


def _is_plain(value: object) -> bool:
    if isinstance(value, list | tuple):
        return all(map(_is_plain, value))
    return isinstance(value, str | int | float | None)


def _is_storable(value: object) -> bool:
    return isinstance(value, Model | Template | Tensor) or _is_plain(value)


def _encode(value: object) -> object:
    if isinstance(value, Model):
        return {"model": value.recipe()}
    if isinstance(value, Template):
        return {"template": dataclasses.asdict(value)}
    if isinstance(value, Tensor):
        return {"tensor": value.tolist()}
    return value if _is_plain(value) else type(value).__name__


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
                    raise InputError(
                        "it was built on your own network, which it does not hold. Open it with "
                        "coma.load(path, embedder=...), or pass the network as --embedder."
                    )
                return network(arguments)
            require(
                kind in Model._kinds,
                f"it holds a model of the unknown kind {kind!r}. Import its class first, or upgrade coma_torch.",
            )
            return Model._kinds[kind](**arguments)
    return value


def _require_same_network(part: Model, stored: Tensor) -> None:
    """What all outputs share is taken away first, since most generic networks give all inputs much the same."""
    found = part.signature()
    same = found is not None and found.shape == stored.shape
    if found is not None and same:
        found, stored = (outputs.cpu() - outputs.cpu().mean(0) for outputs in (found, stored))
        same = torch.allclose(found, stored, atol=1e-4) or bool(
            F.cosine_similarity(found.flatten(), stored.flatten(), 0) > _SAME_NETWORK
        )
    require(same, f"it was built on another network than {part.name}. Give that one, or make the file again.")


def _restore(model: Model, tensors: dict[str, Tensor]) -> None:
    state = {name: t.float() if t.dtype == torch.float16 else t for name, t in tensors.items()}
    for place, part in model._parts().items():
        if f"{place}.signature" in state:
            _require_same_network(part, state.pop(f"{place}.signature"))
    require(set(state) == set(model.tensors()), "its tensors are not those of its kind of model.")
    for name, buffer in list(model.named_buffers()):
        if name in state and buffer.numel() == 0:  # a fitted buffer is taken as it is
            owner, _, leaf = name.rpartition(".")
            setattr(model.get_submodule(owner), leaf, state[name])
    model.load_state_dict(state, strict=False)


def read_model(path: PathLike, expected: type[M], network: NetworkSource | None = None) -> M:
    """Rebuild a saved model, in evaluation mode. Only classes already imported are built."""
    stored = read_tensors(path, "model")
    try:
        model = _decode({"model": stored.header}, network)
        _restore(model, upgraded(stored))
    except (ValueError, TypeError, AttributeError, KeyError, RuntimeError) as error:
        raise InputError(f"{path} cannot be opened: {error}") from None
    if not isinstance(model, expected):
        raise InputError(f"{path} holds a model of the kind {model.kind!r}, which is no {expected.__name__.lower()}.")
    model._checksums[as_path(path).resolve()] = stored.checksum
    return model.eval()
