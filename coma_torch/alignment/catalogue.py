"""Aligners and the detector by name."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from coma_torch.alignment.base import Aligner, Alignment, NoAligner
from coma_torch.alignment.cascade import Cascade
from coma_torch.alignment.detector import Detector
from coma_torch.alignment.mct import MctAligner
from coma_torch.alignment.net import NetAligner
from coma_torch.alignment.rivals import EdgeAligner, HaarAligner
from coma_torch.devices import upload
from coma_torch.errors import InputError, require
from coma_torch.files import PathLike, as_path
from coma_torch.geometry.frames import boxes_from_eyes
from coma_torch.geometry.warp import Images
from coma_torch.model import WEIGHTS, read_model
from coma_torch.plugins import import_object, names_object

ALIGNERS = ("net", "mct", "mct-exhaustive", "haar", "edge", "none")


class OwnAligner(Aligner):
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
    """An aligner from its name, a saved file, "module:object" or a function (see `OwnAligner`)."""
    aligner: Aligner
    if isinstance(name, Aligner):
        aligner = name
    elif callable(name):
        aligner = OwnAligner(name)
    elif (key := str(name).lower()) in ("net", "mct"):
        aligner = read_model(WEIGHTS / f"{key}.safetensors", Aligner)
    elif key == "mct-exhaustive":
        aligner = read_model(WEIGHTS / "mct.safetensors", MctAligner)
        aligner.search = "exhaustive"
    elif key in ALIGNERS:
        aligner = {"haar": HaarAligner, "edge": EdgeAligner, "none": NoAligner}[key]()
    elif as_path(name).exists():
        aligner = read_model(name, Aligner)
    elif names_object(str(name)):
        return load_aligner(import_object(str(name)), device)
    else:
        raise InputError(
            f"Unknown aligner {str(name)!r}. Give one of {', '.join(ALIGNERS)}, a saved file or module:object."
        )
    return aligner.to(device) if device else aligner


def load_detector(
    cascade: PathLike | None = None, device: torch.device | str = "cpu", smallest: float | None = None
) -> Detector:
    """The shipped detector, or one with a cascade from `coma train`."""
    stages = read_model(cascade or WEIGHTS / "cascade.safetensors", Cascade)
    return Detector(stages, read_model(WEIGHTS / "net.safetensors", NetAligner), smallest=smallest).to(device).eval()
