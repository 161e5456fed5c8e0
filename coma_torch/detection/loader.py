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
    """The shipped face detector, or one with a cascade from `coma train`.

    Args:
        cascade: The file of a trained cascade. By default the shipped one.
        device: Where the detector runs.
        smallest: The least face width to look for, in pixels: 13 or more. By default it is 13, and grows with the
            image from 1.2 megapixels on.

    Returns:
        A detector of your own, in evaluation mode.

    Example:
        >>> import coma_torch as coma
        >>> images = coma.load_orl()[:3].images()
        >>> detections = coma.load_detector().detect(images)
        >>> detections.image.tolist()
        [0, 1, 2]
        >>> detections.boxes.shape
        torch.Size([3, 4])
    """
    stages = read_model(cascade, Cascade) if cascade else build("cascade", Cascade)
    detector = Detector(stages, build("net", NetAligner), smallest=smallest)
    return detector.to(device).eval()


@cache
def shipped_detector(device: torch.device) -> Detector:
    """One shared copy per device. `load_detector` gives a copy that may be changed."""
    return load_detector(device=device)
