"""Aligners by name."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from coma_torch.alignment.base import Aligner, Alignment
from coma_torch.geometry.frames import boxes_from_eyes
from coma_torch.geometry.warp import Images
from coma_torch.models import registry
from coma_torch.models.named import build
from coma_torch.models.reading import read_model
from coma_torch.runtime.devices import upload
from coma_torch.runtime.errors import InputError, require
from coma_torch.runtime.files import PathLike, as_path
from coma_torch.runtime.plugins import import_object, names_object


class FunctionAligner(Aligner):
    """The user's function of (list of (C, H, W) images, (N, 4) boxes), which returns eyes, or eyes and confidence."""

    kind = "own"

    def __init__(self, function: Callable[[list[Tensor], Tensor], Any]) -> None:
        super().__init__()
        self.external = function

    @property
    def name(self) -> str:
        return getattr(self.external, "__name__", type(self.external).__name__)

    def require_storable(self) -> None:
        raise InputError(f"The aligner {self.name} is your own code, which cannot be saved in our files.")

    def refine(self, images: Images, rough_eyes: Tensor) -> Alignment:
        answer = self.external(list(images), upload(boxes_from_eyes(rough_eyes), self.device))
        eyes, confidence = answer if isinstance(answer, tuple) else (answer, torch.ones(len(images)))
        eyes, confidence = (torch.as_tensor(part).to(rough_eyes) for part in (eyes, confidence))
        require(
            eyes.shape == rough_eyes.shape and confidence.shape == eyes.shape[:1],
            f"The aligner {self.name} returned eyes of shape {tuple(eyes.shape)}, not ({len(images)}, 2, 2).",
        )
        found = eyes.isfinite().flatten(1).all(1) & (eyes[:, 0] != eyes[:, 1]).any(1)
        return Alignment(torch.where(found[:, None, None], eyes, rough_eyes), confidence * found)


def load_aligner(
    name: PathLike | Aligner | Callable[..., Any] = "net", device: torch.device | str | None = None
) -> Aligner:
    """An aligner from its name, a saved file, "module:object" or a function (see `FunctionAligner`)."""
    aligner: Aligner
    if isinstance(name, Aligner):
        aligner = name
    elif callable(name):
        aligner = FunctionAligner(name)
    elif entry := registry.find(str(name), "aligner"):
        aligner = build(entry.name, Aligner)
    elif as_path(name).exists():
        aligner = read_model(name, Aligner)
    elif names_object(str(name)):
        return load_aligner(import_object(str(name)), device)
    else:
        raise InputError(
            f"Unknown aligner {str(name)!r}. Give one of {', '.join(registry.names('aligner'))}, a saved file or module:object."
        )
    return aligner.to(device) if device else aligner
