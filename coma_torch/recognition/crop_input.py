"""Crops that a user hands to a recognizer's `forward`."""

import torch
from torch import Tensor

from coma_torch.geometry.pixels import as_float
from coma_torch.geometry.templates import Template
from coma_torch.geometry.view import Stage, View
from coma_torch.runtime.errors import require


def checked_crops(crops: Tensor, template: Template, channels: int, name: str) -> Tensor:
    """(B, channels, H, W) float32 in 0..1, for the recognizer of that name.

    Only the shape and the dtype are checked. Reading a value would wait for the device, and could not be traced.
    """
    require(isinstance(crops, Tensor), f"{name} takes crops as a tensor, not as a {type(crops).__name__}.")
    height, width = template.size
    crop_shape = tuple(crops.shape[1:])
    require(
        crop_shape in ((1, height, width), (3, height, width)),
        f"{name} takes crops of shape (B, 1 or 3, {height}, {width}), cut by its template, not {tuple(crops.shape)}.",
    )
    require(
        crops.is_floating_point() or crops.dtype == torch.uint8,
        f"{name} takes crops as uint8, or as float in 0..1, not as {crops.dtype}.",
    )
    return as_float(crops, channels)


def view_of_crops(crops: Tensor, template: Template) -> View:
    """A view of (B, C, H, W) crops at the template's own marks. Past their edge, the border repeats."""
    stage = Stage(template, template.corners(), crops.shape[1])
    marks = torch.tensor(template.marks).expand(len(crops), -1, -1)
    return stage.view(crops, marks, crops.device)
