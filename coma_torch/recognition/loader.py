"""Recognizers by name."""

from pathlib import Path
from typing import Any

import torch

from coma_torch.models import registry
from coma_torch.models.named import build
from coma_torch.models.reading import NetworkSource, read_model
from coma_torch.recognition.base import Recognizer
from coma_torch.recognition.networks.embedder import Embedder
from coma_torch.runtime.errors import InputError, require
from coma_torch.runtime.files import PathLike, as_path
from coma_torch.runtime.plugins import import_object, names_object


def load_recognizer(
    name: PathLike, device: torch.device | str = "cpu", embedder: str | None = None, **options: Any
) -> Recognizer:
    """A recognizer from its name, a saved, ONNX or torch.export file, or "module:object".

    "+perturb", "+recrop", "+retune", "+realign" and "+head" after any of these add that remedy.

    Args:
        embedder: The name of the user's network, for a saved recognizer that was built on it.
        options: `template`, `components` and `equalise` for ours; `preset`, `template`, `colour`, `value_range`
            and `batch_size` for networks. A recognizer takes those that apply to it.
    """
    device = torch.device(device)
    options = {key: value for key, value in options.items() if value is not None}
    unknown = set(options).difference(registry.NETWORK_OPTIONS, *(each.options for each in registry.REGISTRY.values()))
    require(not unknown, f"Unknown options for a recognizer: {', '.join(sorted(unknown))}.")
    base, remedies = registry.split_remedies(str(name))
    recognizer = _without_remedies(base, device, embedder, options)
    for remedy in remedies:
        recognizer = build(remedy.name, Recognizer, base=recognizer).to(device)
    return recognizer


def is_built_in(name: PathLike) -> bool:
    """Whether it names a built-in recognizer, with or without remedies, and not a file or the user's code."""
    base, _ = registry.split_remedies(str(name))
    return registry.find(base, "recognizer") is not None


def _without_remedies(text: str, device: torch.device, embedder: str | None, options: dict[str, Any]) -> Recognizer:
    if entry := registry.find(text, "recognizer"):
        taken = {option: options[option] for option in entry.options if option in options}
        return build(entry.name, Recognizer, **taken).to(device)
    path = as_path(text)
    if path.suffix.lower() in (".onnx", ".pt2") or (names_object(text) and not path.exists()):
        return _network(text, device, options)
    require(
        path.suffix.lower() not in (".pt", ".pth", ".ckpt", ".pkl"),
        f"{path} is a pickle, which we do not open. Export the model to .pt2 or .onnx, or name it as module:object.",
    )
    if path.exists():
        return read_model(path, Recognizer, network_source(embedder, device, **options)).to(device)
    raise InputError(
        f"Unknown recognizer {text!r}. Give one of {', '.join(registry.names('recognizer'))}, a saved, .onnx or .pt2 "
        f"file, or module:object. Remedies follow a plus sign: {', '.join(registry.names('remedy'))}."
    )


def network_source(network: Any, device: torch.device, **options: Any) -> NetworkSource | None:
    """How a saved model gets the user's network back. The input that it stored overrides any in `options`.

    Args:
        network: An `Embedder`, a module, a function, a name as `load_recognizer` takes it, or None.
    """
    if network is None:
        return None
    options = {key: value for key, value in options.items() if value is not None}

    def with_stored_input(stored: dict[str, Any]) -> Embedder:
        given = _network(str(network), device, options | stored) if isinstance(network, str | Path) else network
        if isinstance(given, Embedder):
            return given.with_input(**stored)
        require(not isinstance(given, Recognizer), "it was built on a network, so give that and not a recognizer.")
        return Embedder(given, **stored)

    return with_stored_input


def _network(text: str, device: torch.device, options: dict[str, Any]) -> Recognizer:
    from coma_torch.recognition.networks.exported import load_exported, load_onnx

    path = as_path(text)
    chosen = {key: options[key] for key in registry.NETWORK_OPTIONS if key in options}
    if "preset" in chosen:
        chosen = _preset_input(chosen.pop("preset")) | chosen
    if names_object(text) and not path.exists():
        found = import_object(text)
        return (found if isinstance(found, Recognizer) else Embedder(found, name=text, **chosen)).to(device)
    require(path.is_file(), f"{path}: no such file.")
    return (load_onnx if path.suffix.lower() == ".onnx" else load_exported)(path, device, **chosen)


def _preset_input(name: str) -> dict[str, Any]:
    preset = registry.find(name, "preset")
    if preset is None or preset.input is None:
        raise InputError(f"Unknown preset {name!r}. Give one of {', '.join(registry.names('preset'))}.")
    return preset.input._asdict()
