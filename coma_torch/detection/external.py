"""Other people's detectors: OpenCV's YuNet, and the user's own function."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from coma_torch.alignment.yunet import YuNetNetwork
from coma_torch.detection.base import Detector, Sightings
from coma_torch.detection.joining import concatenate
from coma_torch.detection.proposals import shrink_factor
from coma_torch.geometry.frames import eyes_from_boxes
from coma_torch.geometry.warp import Images
from coma_torch.runtime.errors import InputError, require
from coma_torch.runtime.limits import MAX_COORDINATE

_YUNET_THRESHOLD = 0.6  # as in OpenCV's demo


class _ExternalDetector(Detector):
    """One whose weights our files do not hold."""

    aligner = None
    beyond_doubt = 0.85  # YuNet gives clear faces from here to 0.95

    def require_storable(self) -> None:
        raise InputError(f"The detector {self.name} is not one of ours, and cannot be saved in our files.")


class YuNet(_ExternalDetector):
    """YuNet with its own five marks.

    Args:
        smallest: As for our own detectors. It decides how far a large image is shrunk.
    """

    kind = "yunet"

    def __init__(self, smallest: float | None = None) -> None:
        super().__init__()
        self.smallest = smallest
        self._network = YuNetNetwork(_YUNET_THRESHOLD)

    def find(self, images: Images, turns: bool) -> Sightings:
        parts = []
        for index, image in enumerate(images):
            _, height, width = image.shape
            faces = self._network.faces(image, shrink_factor(width, height, self.smallest))
            parts.append(Sightings(torch.full((len(faces.marks),), index), faces.marks, faces.scores, faces.boxes))
        return concatenate(parts)


class FunctionDetector(_ExternalDetector):
    """Calls `function(images)` with a list of N (C, H, W) images.

    The function returns one table for each image: (M, 4) boxes (x, y, w, h), or (M, 5) with a confidence after each.
    None stands for no face. The marks are the eyes that each box implies.
    """

    def __init__(self, function: Callable[[list[Tensor]], Any]) -> None:
        super().__init__()
        self.external = function

    @property
    def name(self) -> str:
        return getattr(self.external, "__name__", type(self.external).__name__)

    def find(self, images: Images, turns: bool) -> Sightings:
        answer = self.external(list(images))
        require(
            hasattr(answer, "__len__") and len(answer) == len(images),
            f"The detector {self.name} was given {len(images)} images, and must return a table of boxes for each.",
        )
        tables = [self._checked(boxes) for boxes in answer]
        image = torch.repeat_interleave(torch.tensor([len(table) for table in tables]))
        boxes, confidence = torch.cat(tables).split(4, 1)
        return Sightings(image, eyes_from_boxes(boxes), confidence[:, 0], boxes)

    def _checked(self, boxes: Any) -> Tensor:
        """(M, 5) on the host."""
        rule = (
            f"The detector {self.name} must give each face as (x, y, w, h) in pixels, or with a confidence after that"
        )
        try:
            table = torch.as_tensor([] if boxes is None else boxes).float().cpu()
        except (TypeError, ValueError, RuntimeError) as error:
            raise InputError(f"{rule}: {error}.") from error
        if not table.numel():
            return torch.empty(0, 5)
        require(table.ndim == 2 and table.shape[1] in (4, 5), f"{rule}. It gave the shape {tuple(table.shape)}.")
        if table.shape[1] == 4:
            table = torch.cat([table, torch.ones(len(table), 1)], 1)
        is_box = (table.abs() < MAX_COORDINATE).all(1) & (table[:, 2:4] > 1).all(1)
        is_valid = is_box & (table[:, 4] >= 0) & (table[:, 4] <= 1)
        if not is_valid.all():
            raise InputError(f"{rule}, from 0 to 1. It gave {table[~is_valid][0].tolist()}.")
        return table
