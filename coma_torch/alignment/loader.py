"""Aligners by name."""

from collections.abc import Callable
from typing import Any

import torch

from coma_torch.alignment.base import Aligner
from coma_torch.alignment.function import FunctionAligner
from coma_torch.models import registry
from coma_torch.models.named import build
from coma_torch.models.reading import read_model
from coma_torch.runtime.errors import InputError
from coma_torch.runtime.files import PathLike, as_path
from coma_torch.runtime.plugins import import_object, names_object


def load_aligner(
    name: PathLike | Aligner | Callable[..., Any] = "net", device: torch.device | str | None = None
) -> Aligner:
    """Open an aligner.

    Args:
        name: "net", "mct", "mct-exhaustive", "yunet", "haar", "edge" or "none", a saved file, "module:object", an
            `Aligner`, or your own function. That takes a list of (C, H, W) images and (N, 4) boxes, and returns
            (N, 2, 2) or (N, 5, 2) marks, or a tuple of marks and (N,) confidence. NaN eyes say that it missed a face.
        device: Where it runs. By default it stays where it is, which for a name or a file is the CPU.

    Returns:
        The aligner, ready for `align`.

    Example:
        >>> import coma_torch as coma
        >>> coma.load_aligner("mct").name
        'mct'
    """
    aligner: Aligner
    if isinstance(name, Aligner):
        aligner = name
    elif callable(name):
        aligner = FunctionAligner(name)
    elif entry := registry.find(str(name), "aligner"):
        aligner = build(entry, Aligner)
    elif as_path(name).exists():
        aligner = read_model(name, Aligner)
    elif names_object(str(name)):
        return load_aligner(import_object(str(name)), device)
    else:
        known = ", ".join(registry.names("aligner"))
        raise InputError(f"Unknown aligner {str(name)!r}. Give one of {known}, a saved file or module:object.")
    return aligner.to(device) if device else aligner
