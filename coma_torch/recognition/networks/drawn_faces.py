"""Schematic faces, made from a formula. Stored files hold a network's features of them, so they never change.

Places and sizes are in the face frame, whose eyes are at (-14, 0) and (14, 0). The numbers are arbitrary: they only
have to give eight different pictures that look somewhat like faces.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from coma_torch.geometry.frames import to_face
from coma_torch.geometry.templates import Template

_COUNT = 8


class _Places(NamedTuple):
    """The (H, W) coordinates of a crop's pixels in the face frame."""

    x: Tensor
    y: Tensor


def drawn_faces(template: Template) -> Tensor:
    """(8, 3, H, W) crops in 0..1 that differ in their shape, their colours and the waves behind them."""
    places = _places(template)
    channel = torch.arange(3)[:, None, None]

    phase = places.x * (0.1 + _face_numbers() / 40) + places.y * _varied(1.1) / 5
    waves = 0.5 + 0.3 * torch.sin(phase + channel * _varied(1.7))
    brightness = 0.65 + 0.2 * _varied(2.3)
    skin = brightness * (1 - 0.18 * channel)
    head = _blob(places, 6, 32 + 4 * _varied(2.9), 44 + 5 * _varied(3.7))
    crops = waves.lerp(skin, head)

    from_nearer_eye = _Places(places.x.abs() - 14, places.y)
    eyes = _blob(from_nearer_eye, 0, 5 + _varied(4.3), 2.5 + _varied(4.7))
    brows = _blob(from_nearer_eye, -8 + 2 * _varied(5.3), 8 + 2 * _varied(5.9), 1.8)
    nose = _blob(places, 18 + 3 * _varied(0.7), 6 + 2 * _varied(1.3), 2)
    mouth = _blob(places, 32 + 3 * _varied(1.9), 11 + 3 * _varied(2.5), 3 + _varied(3.1))
    for part, darkness in ((eyes, 0.8), (brows, 0.6), (nose, 0.4), (mouth, 0.5)):
        crops = crops * (1 - darkness * part)
    return crops


def _places(template: Template) -> _Places:
    unmasked = Template(template.width, template.height, template.marks[:2])
    points = to_face(unmasked.pixels, torch.tensor(unmasked.marks))
    x, y = points.T.unflatten(1, unmasked.size)
    return _Places(x, y)


def _face_numbers() -> Tensor:
    return torch.arange(_COUNT)[:, None, None, None]


def _varied(frequency: float) -> Tensor:
    """(8, 1, 1, 1): a number in -1..1 for each face, with no random generator that could change."""
    return torch.sin(_face_numbers() * frequency + frequency)


def _blob(places: _Places, centre_y: Tensor | float, half_width: Tensor, half_height: Tensor | float) -> Tensor:
    """(8, 1, H, W): an ellipse round (0, centre_y) that is near 1 inside, with a soft edge."""
    across = places.x / half_width
    down = (places.y - centre_y) / half_height
    squared_radius = across**2 + down**2
    return torch.exp(-(squared_radius**2))
