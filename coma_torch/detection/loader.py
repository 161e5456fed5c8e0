"""Detectors by name."""

from collections.abc import Callable
from functools import cache
from typing import Any

import torch

from coma_torch.alignment.net import NetAligner
from coma_torch.detection.base import Detector
from coma_torch.detection.candidates import Scanner
from coma_torch.detection.detector import TwoStageDetector
from coma_torch.detection.external import FunctionDetector, YuNet
from coma_torch.detection.proposals import SMALLEST_WIDTH
from coma_torch.models import registry
from coma_torch.models.base import Model
from coma_torch.models.named import build
from coma_torch.models.reading import read_model
from coma_torch.runtime.errors import InputError, require
from coma_torch.runtime.files import PathLike, as_path
from coma_torch.runtime.plugins import import_object, names_object

DEFAULT_DETECTOR = "proposer"

DetectorLike = PathLike | Detector | Callable[..., Any]


def load_detector(
    name: DetectorLike | None = None, device: torch.device | str | None = None, smallest: float | None = None
) -> Detector:
    """Open a face detector.

    Args:
        name: "proposer" (the default), "cascade" or "yunet"; a saved detector, or a proposer or cascade from
            `coma train`; "module:object", a `Detector`, or your own function. That takes a list of (C, H, W) images,
            and returns for each its (M, 4) boxes (x, y, w, h), or (M, 5) with a confidence after each box.
        device: Where it runs. By default it stays where it is, which for a name or a file is the CPU.
        smallest: The least face width to look for, in pixels: 13 or more. By default it is 13, and grows with the
            image from 2.1 megapixels on.

    Returns:
        The detector, ready for `detect`.

    Example:
        >>> import coma_torch as coma
        >>> images = coma.load_orl()[:3].images()
        >>> detections = coma.load_detector().detect(images)
        >>> detections.image.tolist()
        [0, 1, 2]
        >>> detections.marks.shape
        torch.Size([3, 5, 2])
    """
    detector = _open(DEFAULT_DETECTOR if name is None else name)
    if smallest is not None:
        require(smallest >= SMALLEST_WIDTH, "The smallest face must be 13 pixels wide or more.")
        if not isinstance(detector, TwoStageDetector | YuNet):
            raise InputError(f"The detector {detector.name} takes no smallest face width. Leave it out.")
        detector.smallest = smallest
    return detector.to(device) if device else detector


def _open(name: DetectorLike) -> Detector:
    if isinstance(name, Detector):
        return name
    if callable(name):
        return FunctionDetector(name)
    if entry := registry.find(str(name), "detector"):
        model = build(entry, Model)
    elif as_path(name).exists():
        model = read_model(name, Model)
    elif names_object(str(name)):
        return _open(import_object(str(name)))
    else:
        known = ", ".join(registry.names("detector"))
        raise InputError(f"Unknown detector {str(name)!r}. Give one of {known}, a saved file or module:object.")
    if isinstance(model, Scanner):
        return _with_net(model)
    if not isinstance(model, Detector):
        raise InputError(f"{name} holds a model of the kind {model.kind!r}, which is no detector.")
    return model


def _with_net(scanner: Scanner) -> TwoStageDetector:
    return TwoStageDetector(scanner, build("net", NetAligner)).eval()


@cache
def shipped_detector(device: torch.device) -> TwoStageDetector:
    """One shared copy per device. `load_detector` gives a copy that may be changed."""
    return _with_net(build(DEFAULT_DETECTOR, Scanner)).to(device)
