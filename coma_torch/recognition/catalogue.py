"""Recognizers by name."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from coma_torch.data.faces import Faces
from coma_torch.errors import InputError, require
from coma_torch.files import PathLike, as_path
from coma_torch.model import NetworkSource, read_model
from coma_torch.plugins import import_object, names_object
from coma_torch.recognition.base import Recognizer
from coma_torch.recognition.composite import Composite
from coma_torch.recognition.embedder import Embedder, LinearHead
from coma_torch.recognition.gabor import Gabor, shipped_gabor
from coma_torch.recognition.remedies import PerturbedGallery, Realign, Recrop, Retune
from coma_torch.recognition.robust import Robust
from coma_torch.recognition.subspace import EFisherface, Eigenface, Fisherface

RECOGNIZERS: dict[str, Callable[..., Recognizer]] = {
    kind.kind: kind for kind in (Eigenface, Fisherface, EFisherface, Gabor, Composite, Robust)
}
REMEDIES: dict[str, Callable[[Recognizer], Recognizer]] = {
    kind.kind: kind for kind in (PerturbedGallery, Recrop, Retune, Realign, LinearHead)
}
OPTIONS_TAKEN = {
    "eigenface": ("template", "components", "equalise"),
    "fisherface": ("template", "components", "equalise"),
    "e-fisherface": ("template", "components", "equalise"),
    "gabor": ("template", "components"),
    "composite": ("components",),
    "network": ("template", "colour", "value_range", "batch_size"),
}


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
    text, device = str(name), torch.device(device)
    options = {key: value for key, value in options.items() if value is not None}
    unknown = set(options) - {"preset"}.union(*OPTIONS_TAKEN.values())
    require(not unknown, f"Unknown options for a recognizer: {', '.join(sorted(unknown))}.")
    inner, _, remedy = text.rpartition("+")
    if inner and remedy.lower() in REMEDIES:
        return REMEDIES[remedy.lower()](load_recognizer(inner, device, embedder, **options)).to(device)
    if (key := text.lower()) in RECOGNIZERS:
        chosen = {option: options[option] for option in OPTIONS_TAKEN.get(key, ()) if option in options}
        return (shipped_gabor() if key == "gabor" and not chosen else RECOGNIZERS[key](**chosen)).to(device)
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
        f"Unknown recognizer {text!r}. Give one of {', '.join(RECOGNIZERS)}, a saved, .onnx or .pt2 file, or "
        f"module:object. Remedies follow a plus sign: {', '.join(REMEDIES)}."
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
    from coma_torch.recognition.exported import PRESETS, load_exported, load_onnx

    preset, path = options.get("preset"), as_path(text)
    require(preset is None or preset in PRESETS, f"Unknown preset {preset!r}. Give one of {', '.join(PRESETS)}.")
    chosen = PRESETS.get(preset or "", {}) | {key: options[key] for key in OPTIONS_TAKEN["network"] if key in options}
    if names_object(text) and not path.exists():
        found = import_object(text)
        return (found if isinstance(found, Recognizer) else Embedder(found, name=text, **chosen)).to(device)
    require(path.is_file(), f"{path}: no such file.")
    return (load_onnx if path.suffix.lower() == ".onnx" else load_exported)(path, device, **chosen)


def is_ours(name: PathLike) -> bool:
    """Whether it names a built-in recognizer, with or without remedies, and not a file or the user's code."""
    return str(name).lower().split("+")[0] in RECOGNIZERS


def training_faces(recognizer: Recognizer, name: PathLike, faces: Faces) -> Faces | None:
    """What a named recognizer should be fitted on before it is scored on these faces, if anything.

    Ours fit on the train rows. Without any, they keep their shipped weights, or else fit on the gallery.
    A saved file and the user's own code stay as they are.
    """
    if not recognizer.fit_passes or (recognizer.fitted and not is_ours(name)):
        return None
    return faces.train or (None if recognizer.fitted else faces.train.stand_in)
