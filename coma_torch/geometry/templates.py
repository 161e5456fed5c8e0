"""Templates: the size of a crop, and where the marks go in it."""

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

_NUMBER = r"-?\d+(?:\.\d+)?"
_TEMPLATE_TEXT = re.compile(rf"(?P<width>\d+)x(?P<height>\d+):(?P<eyes>{_NUMBER},{_NUMBER},{_NUMBER},{_NUMBER})")


@dataclass(frozen=True)
class Template:
    """A crop's layout.

    Args:
        width: In pixels.
        height: In pixels.
        marks: (x, y) of the left and the right eye, then optionally of the nose and both mouth corners.
        masked: Whether only the inscribed ellipse counts.
        black_border: Whether a crop is black past its image's edge, as InsightFace's are. Otherwise the edge repeats.

    Example:
        >>> import coma_torch as coma
        >>> template = coma.Template(96, 112, ((30, 52), (66, 52)))
        >>> template.size, template.eye_distance
        ((112, 96), 36.0)
    """

    width: int
    height: int
    marks: Points
    masked: bool = False
    black_border: bool = False

    def __post_init__(self) -> None:
        marks = tuple((float(x), float(y)) for x, y in self.marks)
        object.__setattr__(self, "marks", marks)  # the class is frozen
        require(min(self.width, self.height) >= 2, "A template must be at least 2x2 pixels.")
        require(len(marks) in (2, 5), "A template has two marks (the eyes) or five.")
        require(np.isfinite(marks).all(), "A template's marks must be finite numbers.")
        (left_x, _), (right_x, _) = marks[:2]
        require(left_x < right_x, "A template's first mark is the eye on the image's left.")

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
        """The crop's extent on the face.

        Returns:
            (4, 2) the centres of the corner pixels, in the frame that has the eyes at (-14, 0) and (14, 0).
        """
        right = self.width - 1.0
        bottom = self.height - 1.0
        corners = torch.tensor([[0, 0], [right, 0], [0, bottom], [right, bottom]])
        return to_face(corners, torch.tensor(self.marks[:2]))

    def image_from_crop(self, marks: Tensor) -> Tensor:
        """The similarity transforms that crop faces to this template.

        Five marks are fitted from image to crop by least squares, as InsightFace does.

        Args:
            marks: (..., 2, 2) or (..., 5, 2) in image pixels. A face whose last three are NaN is cropped by its eyes.

        Returns:
            (..., 2, 3) affine matrices from crop pixels to image pixels, differentiable in the marks.
        """
        by_eyes = placement(self.marks[:2], marks[..., :2, :])
        if len(self.marks) == 2 or marks.shape[-2] == 2:
            return by_eyes
        own_marks = upload_like(marks, self.marks)
        lacks_marks = marks.isnan().flatten(-2).any(-1)[..., None, None]
        marks = torch.where(lacks_marks, own_marks, marks)  # NaN would reach the gradient, even from an unused fit
        by_five = invert(similarity(marks, own_marks))
        return torch.where(lacks_marks | by_five.isnan(), by_eyes, by_five)


def _mask(height: int, width: int, masked: bool) -> np.ndarray:
    if not masked:
        return np.ones((height, width), bool)
    x = _pixel_centres(width)
    y = _pixel_centres(height)[:, None]
    return x**2 + y**2 <= 1


def _pixel_centres(side: int) -> np.ndarray:
    """On a scale that is -1 and 1 at the outer edges."""
    return (np.arange(side) + 0.5) / side * 2 - 1


@cache
def _pixels(height: int, width: int, masked: bool) -> np.ndarray:
    y, x = _mask(height, width, masked).nonzero()
    return np.stack([x, y]).astype(np.float32).T  # a view, so that all x and all y are each contiguous


_ARCFACE_MARKS = ((38.2946, 51.6963), (73.5318, 51.5014), (56.0252, 71.7366), (41.5493, 92.3655), (70.7299, 92.2041))

TEMPLATES = {
    "shan": Template(64, 64, ((17.5, 20), (45.5, 20)), masked=True),  # Shan et al.; the eyes' places are our reading
    "ban": Template(40, 45, ((10, 15), (30, 15))),  # Ban et al.'s mugshot
    "arcface": Template(112, 112, _ARCFACE_MARKS),  # which most face networks take
    "insightface": Template(112, 112, _ARCFACE_MARKS, black_border=True),
    "csu": Template(130, 150, ((30, 45), (100, 45))),  # the CSU Face Identification Evaluation System's
}
"""The templates that have names."""


def arcface_at_size(height: int, width: int) -> Template:
    """ArcFace's template, scaled to this height and centred. At 112x96 that is SphereFace's."""
    scale = height / 112
    marks = [((x - 55.5) * scale + (width - 1) / 2, (y + 0.5) * scale - 0.5) for x, y in _ARCFACE_MARKS]
    return Template(width, height, tuple((round(x, 4), round(y, 4)) for x, y in marks))


def as_template(template: Template | str) -> Template:
    """A template from itself, from its name, or from text such as "96x112:30,52,66,52"."""
    if isinstance(template, str):
        template = _parse_template(template)
    require(max(template.size) <= MAX_TEMPLATE_SIDE, f"A template's side is limited to {MAX_TEMPLATE_SIDE} pixels.")
    return template


def _parse_template(text: str) -> Template:
    name = text.strip().lower()
    if name in TEMPLATES:
        return TEMPLATES[name]
    match = _TEMPLATE_TEXT.fullmatch(name.replace(" ", ""))
    if match is None:
        raise InputError(
            f"Unknown template {text!r}. Give one of {', '.join(TEMPLATES)}, "
            "or WIDTHxHEIGHT:LEFT_X,LEFT_Y,RIGHT_X,RIGHT_Y."
        )
    left_x, left_y, right_x, right_y = map(float, match["eyes"].split(","))
    eyes = ((left_x, left_y), (right_x, right_y))
    return Template(int(match["width"]), int(match["height"]), eyes)
