"""Templates: the size of a crop, and where the eyes go in it."""

import math
import re
from dataclasses import dataclass
from functools import cache

import numpy as np
import torch
from torch import Tensor

from coma_torch.geometry.frames import invert, placement, similarity, to_face
from coma_torch.runtime.devices import upload_like
from coma_torch.runtime.errors import InputError, require
from coma_torch.runtime.limits import MAX_TEMPLATE_SIDE

Points = tuple[tuple[float, float], ...]


@dataclass(frozen=True)
class Template:
    """A crop's layout.

    Args:
        width: In pixels.
        height: In pixels.
        marks: (x, y) of the left and the right eye, then optionally of the nose and both mouth corners.
        masked: Whether only the inscribed ellipse counts.
    """

    width: int
    height: int
    marks: Points
    masked: bool = False

    def __post_init__(self) -> None:
        marks = tuple((float(x), float(y)) for x, y in self.marks)
        object.__setattr__(self, "marks", marks)
        require(min(self.width, self.height) >= 2, "A template must be at least 2x2 pixels.")
        require(len(marks) in (2, 5), "A template has two marks (the eyes) or five.")
        require(all(map(math.isfinite, sum(marks, ()))), "A template's marks must be finite numbers.")
        require(marks[0][0] < marks[1][0], "A template's first mark is the eye on the image's left.")

    @property
    def size(self) -> tuple[int, int]:
        """(height, width)."""
        return self.height, self.width

    @property
    def eye_distance(self) -> float:
        """In pixels."""
        return math.dist(*self.marks[:2])

    @property
    def mask(self) -> Tensor:
        """(H, W) bool: the pixels that count."""
        return torch.from_numpy(_mask(self.height, self.width, self.masked))

    @property
    def pixels(self) -> Tensor:
        """(P, 2) the (x, y) of the pixels that count, row by row."""
        return torch.from_numpy(_pixels(self.height, self.width, self.masked))

    def corners(self) -> Tensor:
        """(4, 2) the centres of the corner pixels, in the face frame."""
        right, bottom = self.width - 1.0, self.height - 1.0
        corners = torch.tensor([[0, 0], [right, 0], [0, bottom], [right, bottom]])
        return to_face(corners, torch.tensor(self.marks[:2]))

    def image_from_crop(self, marks: Tensor) -> Tensor:
        """(..., 2, 3) matrices from crop pixels to the pixels of the image that has these (..., K, 2) marks.

        Five marks are fitted from image to crop, as InsightFace does. A face whose last three are NaN is
        cropped by its eyes.
        """
        by_eyes = placement(self.marks[:2], marks[..., :2, :])
        if min(len(self.marks), marks.shape[-2]) == 2:
            return by_eyes
        by_all = invert(similarity(marks, upload_like(marks, self.marks)))
        return torch.where(by_all.isnan(), by_eyes, by_all)


def _mask(height: int, width: int, masked: bool) -> np.ndarray:
    y, x = ((np.arange(side) + 0.5) / side * 2 - 1 for side in (height, width))
    return (x**2 + y[:, None] ** 2 <= 1) | (not masked)


@cache
def _pixels(height: int, width: int, masked: bool) -> np.ndarray:
    return np.stack(_mask(height, width, masked).nonzero()[::-1]).astype(np.float32).T


TEMPLATES = {
    "shan": Template(64, 64, ((17.5, 20), (45.5, 20)), masked=True),
    "ban": Template(40, 45, ((10, 15), (30, 15))),
    "arcface": Template(
        112, 112, ((38.2946, 51.6963), (73.5318, 51.5014), (56.0252, 71.7366), (41.5493, 92.3655), (70.7299, 92.2041))
    ),
    "csu": Template(130, 150, ((30, 45), (100, 45))),
}


def as_template(template: Template | str) -> Template:
    """A template from itself, from its name, or from text such as "96x112:30,52,66,52"."""
    if isinstance(template, str):
        text = template.strip().lower()
        if own := re.fullmatch(r"(\d+)x(\d+):((?:-?\d+(?:\.\d+)?,){3}-?\d+(?:\.\d+)?)", text.replace(" ", "")):
            left_x, left_y, right_x, right_y = map(float, own[3].split(","))
            template = Template(int(own[1]), int(own[2]), ((left_x, left_y), (right_x, right_y)))
        elif text in TEMPLATES:
            template = TEMPLATES[text]
        else:
            raise InputError(
                f"Unknown template {template!r}. Give one of {', '.join(TEMPLATES)}, "
                "or WIDTHxHEIGHT:LEFT_X,LEFT_Y,RIGHT_X,RIGHT_Y."
            )
    require(max(template.size) <= MAX_TEMPLATE_SIDE, f"A template's side is limited to {MAX_TEMPLATE_SIDE} pixels.")
    return template
