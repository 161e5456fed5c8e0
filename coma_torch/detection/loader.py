"""The detector, from the shipped weights."""

from functools import cache

import torch

from coma_torch.alignment.net import NetAligner
from coma_torch.detection.cascade import Cascade
from coma_torch.detection.detector import Detector
from coma_torch.models.named import build
from coma_torch.models.reading import read_model
from coma_torch.runtime.files import PathLike


def load_detector(
    cascade: PathLike | None = None, device: torch.device | str = "cpu", smallest: float | None = None
) -> Detector:
    """The shipped detector, or one with a cascade from `coma train`."""
    stages = read_model(cascade, Cascade) if cascade else build("cascade", Cascade)
    return Detector(stages, build("net", NetAligner), smallest=smallest).to(device).eval()


@cache
def shipped_detector(device: torch.device) -> Detector:
    """One shared copy per device. `load_detector` gives a copy that may be changed."""
    return load_detector(device=device)
