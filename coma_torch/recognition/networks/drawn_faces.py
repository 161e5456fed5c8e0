"""Schematic faces, made from a formula. Stored files hold a network's features of them, so they never change."""

import torch
from torch import Tensor

from coma_torch.geometry.frames import to_face
from coma_torch.geometry.templates import Template

_COUNT = 8


def drawn_faces(template: Template) -> Tensor:
    """(8, 3, H, W) crops in 0..1 that differ in their shape, their colours and the waves behind them."""
    whole = Template(template.width, template.height, template.marks[:2])
    x, y = to_face(whole.pixels, torch.tensor(whole.marks)).T.unflatten(1, whole.size)
    face = torch.arange(_COUNT)[:, None, None, None]
    channel = torch.arange(3)[:, None, None]

    def varied(phase: float) -> Tensor:
        return torch.sin(face * phase + phase)

    def blob(centre_x: Tensor, centre_y: Tensor | float, half_width: Tensor, half_height: Tensor | float) -> Tensor:
        return torch.exp(-(((centre_x / half_width) ** 2 + ((y - centre_y) / half_height) ** 2) ** 2))

    waves = 0.5 + 0.3 * torch.sin(x * (0.1 + face / 40) + y * varied(1.1) / 5 + channel * varied(1.7))
    skin = (0.65 + 0.2 * varied(2.3)) * (1 - 0.18 * channel)
    crops = waves.lerp(skin, blob(x, 6, 32 + 4 * varied(2.9), 44 + 5 * varied(3.7)))
    eyes = blob(x.abs() - 14, 0, 5 + varied(4.3), 2.5 + varied(4.7))
    brows = blob(x.abs() - 14, -8 + 2 * varied(5.3), 8 + 2 * varied(5.9), 1.8)
    nose = blob(x, 18 + 3 * varied(0.7), 6 + 2 * varied(1.3), 2)
    mouth = blob(x, 32 + 3 * varied(1.9), 11 + 3 * varied(2.5), 3 + varied(3.1))
    return crops * (1 - 0.8 * eyes) * (1 - 0.6 * brows) * (1 - 0.4 * nose) * (1 - 0.5 * mouth)
