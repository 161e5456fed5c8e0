"""The `haar` aligner: OpenCV's eye cascades."""

from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from coma_torch.alignment.eye_detector import EyeDetector
from coma_torch.geometry.templates import Template
from coma_torch.runtime.errors import missing_extra

# Lengths are in pixels of the chip, whose eyes are 48 apart. Numbers with no source were chosen by trial.
_CHIP = Template(112, 64, ((31.5, 32), (79.5, 32)))
_HALVES = (slice(0, 60), slice(52, 112))  # the columns searched for each eye, which overlap at the nose
_SEARCH = {
    "scaleFactor": 1.1,  # OpenCV's default
    "minNeighbors": 1,  # lenient, since only the detection with the most votes is taken
    "minSize": (20, 20),  # the cascades' own window
    "maxSize": (44, 44),
}
_PUPIL_HEIGHT = 0.62  # down a detected box, which includes the brow


class HaarAligner(EyeDetector):
    """OpenCV's left and right eye cascades, each on its own half. The detection with the most votes wins."""

    kind = "haar"
    chip = _CHIP

    def eyes_in(self, chips: Tensor) -> Tensor:
        grey_levels = (chips[:, 0] * 255).round().byte().cpu().numpy()
        eyes = np.empty((len(chips), 2, 2))
        for face, chip in enumerate(grey_levels):
            for side, cascade in enumerate(_eye_cascades()):
                eyes[face, side] = _detect_eye(cascade, chip, _HALVES[side])
        return torch.from_numpy(eyes).float()


def _detect_eye(cascade: Any, chip: np.ndarray, columns: slice) -> tuple[float, float]:
    """(x, y) in the chip of the eye in these columns, or NaN."""
    boxes, votes = cascade.detectMultiScale2(chip[:, columns], **_SEARCH)
    if not len(boxes):
        return np.nan, np.nan
    left, top, width, height = boxes[np.argmax(votes)]
    x = columns.start + left + (width - 1) / 2
    y = top + _PUPIL_HEIGHT * height
    return x, y


@cache
def _eye_cascades() -> list[Any]:
    """For the image's left and right eye. OpenCV names the sides as the person does."""
    try:
        import cv2

        folder = Path(cv2.__file__).parent / "data"
        files = [folder / f"haarcascade_{side}eye_2splits.xml" for side in ("right", "left")]
        return [cv2.CascadeClassifier(str(file)) for file in files]
    except (ImportError, AttributeError):
        raise missing_extra("The haar aligner", "haar") from None
