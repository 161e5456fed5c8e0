"""Recognizers by name."""

from collections.abc import Iterable
from functools import partial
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

_NETWORK_SUFFIXES = (".onnx", ".pt2")
_PICKLE_SUFFIXES = (".pt", ".pth", ".ckpt", ".pkl")


def load_recognizer(
    name: PathLike, device: torch.device | str = "cpu", embedder: str | None = None, **options: Any
) -> Recognizer:
    """Make or open a recognizer, as the command line's `--recognizer` does.

    Args:
        name: A built-in name such as "fisherface", a saved, ONNX or torch.export file, or "module:object".
            "+perturb", "+recrop", "+retune", "+realign" and "+head" after any of these add that remedy.
        device: Where it computes.
        embedder: The name of the user's network, for a saved recognizer that was built on it.
        options: `template`, `components` and `equalise` for ours; `preset`, `template`, `colour`, `value_range`
            and `batch_size` for networks. A recognizer takes those that apply to it, and None is the default.

    Returns:
        The recognizer. Of the built-in names only "gabor" and "robust" come fitted, and "+head" never does.

    Example:
        >>> import torch
        >>> import coma_torch as coma
        >>> model = coma.load_recognizer("gabor+recrop")
        >>> model.name, model.fitted, model.template.size
        ('gabor+recrop', True, (60, 48))
        >>> model(torch.rand(2, 1, 60, 48)).shape
        torch.Size([2, 400])
    """
    device = torch.device(device)
    options = _without_none(options)
    _require_known(options)
    base, remedies = registry.split_remedies(str(name))
    recognizer = _without_remedies(base, device, embedder, options)
    for remedy in remedies:
        recognizer = build(remedy.name, Recognizer, base=recognizer).to(device)
    return recognizer


def is_built_in(name: PathLike) -> bool:
    """Whether it names a built-in recognizer, with or without remedies, and not a file or the user's code."""
    base, _ = registry.split_remedies(str(name))
    return registry.find(base, "recognizer") is not None


def network_source(network: Any, device: torch.device, **options: Any) -> NetworkSource | None:
    """How a saved model gets the user's network back. The input that it stored overrides any in `options`.

    Args:
        network: An `Embedder`, a module, a function, a name as `load_recognizer` takes it, or None.
    """
    if network is None:
        return None
    return partial(_with_stored_input, network, device, _without_none(options))


def _with_stored_input(network: Any, device: torch.device, options: dict[str, Any], stored: dict[str, Any]) -> Embedder:
    if isinstance(network, str | Path):
        network = _load_network(str(network), device, options | stored)
    if isinstance(network, Embedder):
        return network.with_input(**stored)
    require(not isinstance(network, Recognizer), "it was built on a network, so give that and not a recognizer.")
    return Embedder(network, **stored)


def _without_none(options: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in options.items() if value is not None}


def _only(keys: Iterable[str], options: dict[str, Any]) -> dict[str, Any]:
    return {key: options[key] for key in keys if key in options}


def _require_known(options: dict[str, Any]) -> None:
    known = set(registry.NETWORK_OPTIONS)
    for entry in registry.REGISTRY.values():
        known.update(entry.options)
    unknown = sorted(set(options) - known)
    require(not unknown, f"Unknown options for a recognizer: {', '.join(unknown)}.")


def _without_remedies(text: str, device: torch.device, embedder: str | None, options: dict[str, Any]) -> Recognizer:
    entry = registry.find(text, "recognizer")
    if entry is not None:
        return build(entry.name, Recognizer, **_only(entry.options, options)).to(device)

    path = as_path(text)
    suffix = path.suffix.lower()
    if suffix in _NETWORK_SUFFIXES or _names_code(text):
        return _load_network(text, device, options)
    require(
        suffix not in _PICKLE_SUFFIXES,
        f"{path} is a pickle, which we do not open. Export the model to .pt2 or .onnx, or name it as module:object.",
    )
    if path.exists():
        network = network_source(embedder, device, **options)
        return read_model(path, Recognizer, network).to(device)

    recognizers = ", ".join(registry.names("recognizer"))
    remedies = ", ".join(registry.names("remedy"))
    raise InputError(
        f"Unknown recognizer {text!r}. Give one of {recognizers}, a saved, .onnx or .pt2 "
        f"file, or module:object. Remedies follow a plus sign: {remedies}."
    )


def _names_code(text: str) -> bool:
    """Whether it is module:object. A file of that very name comes first."""
    return names_object(text) and not as_path(text).exists()


def _load_network(text: str, device: torch.device, options: dict[str, Any]) -> Recognizer:
    # Imported here, since torch.export's passes are slow to import.
    from coma_torch.recognition.networks.exported import load_exported, load_onnx

    options = _only(registry.NETWORK_OPTIONS, options)
    if "preset" in options:
        preset = options.pop("preset")
        options = _preset_input(preset) | options

    if _names_code(text):
        found = import_object(text)
        if not isinstance(found, Recognizer):
            found = Embedder(found, name=text, **options)
        return found.to(device)

    path = as_path(text)
    require(path.is_file(), f"{path}: no such file.")
    if path.suffix.lower() == ".onnx":
        return load_onnx(path, device, **options)
    return load_exported(path, device, **options)


def _preset_input(name: str) -> dict[str, Any]:
    preset = registry.find(name, "preset")
    if preset is None or preset.input is None:
        raise InputError(f"Unknown preset {name!r}. Give one of {', '.join(registry.names('preset'))}.")
    return preset.input._asdict()
