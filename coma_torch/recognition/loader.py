"""Recognizers by name."""

from collections.abc import Iterable
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch

from coma_torch.models import registry
from coma_torch.models.hub import named_file
from coma_torch.models.named import build
from coma_torch.models.reading import NetworkSource, read_model
from coma_torch.recognition.base import Recognizer
from coma_torch.recognition.networks.embedder import Embedder
from coma_torch.runtime.errors import InputError, missing_extra, require
from coma_torch.runtime.files import PathLike, as_path
from coma_torch.runtime.plugins import import_object, names_object

_PICKLE_SUFFIXES = (".ckpt", ".pkl")


def load_recognizer(
    name: PathLike, device: torch.device | str = "cpu", embedder: str | None = None, **options: Any
) -> Recognizer:
    """Make or open a recognizer, as the command line's `--recognizer` does.

    Args:
        name: A built-in name such as "fisherface" or "sface"; a saved, ONNX, torch.export or TorchScript file; or
            "module:object". "+perturb", "+recrop", "+retune", "+realign", "+matched" or "+head" after it adds that
            remedy.
        device: Where it computes.
        embedder: The name of the user's network, for a saved recognizer that was built on it.
        options: `template`, `components` and `equalise` for ours; `preset`, `template`, `colour`, `value_range`,
            `batch_size` and `check_input` for networks. A recognizer takes those that apply. None is the default.

    Returns:
        The recognizer. Of the built-in names only "gabor", "robust" and "sface" come fitted, and "+head" never does.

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


def network_source(network: Any, device: torch.device, **options: Any) -> NetworkSource:
    """How a saved model gets the user's network back. The input that it stored overrides any in `options`.

    Args:
        network: An `Embedder`, a module, a function, a name as `load_recognizer` takes it, or None for the name
            that the model stored.
    """
    return partial(_with_stored_input, network, device, _without_none(options))


def _with_stored_input(network: Any, device: torch.device, options: dict[str, Any], stored: dict[str, Any]) -> Embedder:
    stored = dict(stored)
    registry_name = stored.pop("registry_name", None)
    if network is None:
        require(
            registry.find(str(registry_name), "recognizer"),
            "it was built on your own network, which it does not hold. Open it with "
            "coma.load(path, embedder=...), or pass the network as --embedder.",
        )
        network = registry_name
    if isinstance(network, str | Path):
        network = _load_network(str(network), device, options | stored)
    if isinstance(network, Embedder):
        return network.with_input(**stored)
    require(not isinstance(network, Recognizer), "it was built on a network, so give that and not a recognizer.")
    return Embedder(network, **stored, check_input=False)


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
    if entry and not entry.hub_file:
        return build(entry.name, Recognizer, **_only(entry.options, options)).to(device)

    path = as_path(text)
    suffix = path.suffix.lower()
    if entry or suffix in registry.NETWORK_SUFFIXES or _names_code(text):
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
    options = _only(registry.NETWORK_OPTIONS, options)
    if "preset" in options:
        preset = options.pop("preset")
        options = _preset_input(preset) | options

    entry = registry.find(text, "recognizer")
    if entry and entry.input:
        known_input = entry.input._asdict() | {"check_input": "value_range" in options}
        named = _load_file(named_file(entry.name), device, known_input | options | {"name": entry.name})
        named.registry_name = entry.name
        return named
    if _names_code(text):
        found = import_object(text)
        if not isinstance(found, Recognizer):
            found = Embedder(found, name=text, **options)
        return found.to(device)

    path = as_path(text)
    require(path.is_file(), f"{path}: no such file.")
    return _load_file(path, device, options)


def _load_file(path: Path, device: torch.device, options: dict[str, Any]) -> Embedder:
    """Each kind's module is imported here, since ONNX is optional and torch.export's passes are slow to import."""
    if path.suffix.lower() != ".onnx":
        from coma_torch.recognition.networks.torch_files import load_torch_file

        return load_torch_file(path, device, **options)
    if not (find_spec("onnx") and find_spec("onnxruntime")):
        raise missing_extra("An ONNX file", "onnx")
    from coma_torch.recognition.networks.onnx_file import load_onnx

    return load_onnx(path, device, **options)


def _preset_input(name: str) -> dict[str, Any]:
    preset = registry.find(name, "preset")
    if preset is None or preset.input is None:
        raise InputError(f"Unknown preset {name!r}. Give one of {', '.join(registry.names('preset'))}.")
    return preset.input._asdict()
