"""The base of every model: a module that is stored as its constructor's arguments plus its tensors."""

import dataclasses
import inspect
from pathlib import Path
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from coma_torch.geometry.templates import Template
from coma_torch.models.registry import REGISTRY, Weights, weights_with
from coma_torch.runtime.errors import require
from coma_torch.runtime.files import PathLike, as_path
from coma_torch.runtime.storage import write_tensors

_CLASSES: dict[str, type["Model"]] = {}  # by kind, of every subclass that was imported


class Model(nn.Module):
    """A subclass that can be saved names its own `kind`, and keeps each constructor argument under the same name."""

    kind: ClassVar[str]
    is_personal: ClassVar[bool] = False
    """Whether a new file is for its owner alone, and saving refuses to undo another program's change."""

    plain_state: ClassVar[tuple[str, ...]] = ("origin",)
    """The attributes of plain data that are stored too, beyond the constructor's arguments."""

    origin: str | None = None
    """The checksum of the shipped weights that it holds, if it holds such."""

    ancestors: tuple[Tensor, ...] = ()
    """The `signature` of each network that it was hardened from, whose files it opens too."""

    _anchor: Tensor

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if "kind" in vars(cls):
            _CLASSES[cls.kind] = cls

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("_anchor", torch.empty(0), persistent=False)
        self.file_checksums: dict[Path, str] = {}  # of the files that it was read from or written to

    @property
    def device(self) -> torch.device:
        """Where the model computes. Change it with `.to(device)`."""
        return self._anchor.device

    @property
    def name(self) -> str:
        """The label in tables."""
        return vars(type(self)).get("kind", type(self).__name__)

    @property
    def shipped_weights(self) -> Weights | None:
        """The registry's record of its weights, if they are ones that ship."""
        return weights_with(self.origin)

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
            class_of(getattr(self, "kind", "")) is type(self),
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
        """Write a safetensors file that `coma.load` opens.

        Args:
            path: The file. One that exists is replaced.
            half: Store float32 tensors as float16.
        """
        tensors = self.tensors()
        state = {}
        for place, part in self.parts().items():
            part.require_storable()
            state[place] = {name: getattr(part, name) for name in part.plain_state}
            if (signature := part.signature()) is not None:
                tensors[f"{place}.signature"] = signature
        if half:
            tensors = {name: t.half() if t.dtype == torch.float32 else t for name, t in tensors.items()}
        file = as_path(path).resolve()
        replaces = self.file_checksums.get(file) if self.is_personal else None
        self.file_checksums[file] = write_tensors(
            path, "model", self.recipe() | {"state": state}, tensors, private=self.is_personal, replaces=replaces
        )

    def parts(self) -> dict[str, "Model"]:
        """This model and those inside it, by their place."""
        modules = self.named_modules()
        return {
            place: part for place, part in modules if isinstance(part, Model) and "external" not in place.split(".")
        }


def class_of(kind: str) -> type[Model] | None:
    """The class that opens a stored kind. The registry's come first, so that a subclass cannot take their place."""
    if kind in REGISTRY:
        return REGISTRY[kind].load_class()
    return _CLASSES.get(kind)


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
        fields = dataclasses.asdict(value)
        if not value.black_border:  # so that the recipe, by which a stopped sweep is resumed, is as older files have it
            del fields["black_border"]
        return {"template": fields}
    if isinstance(value, Tensor):
        return {"tensor": value.tolist()}
    return value if _is_plain(value) else type(value).__name__
