"""What a sweep's crops look like."""

import torch
from torch import Tensor

from coma_torch.data.faces import Faces
from coma_torch.geometry.frames import move_marks, transform
from coma_torch.geometry.offsets import AXES, axis_offsets
from coma_torch.geometry.templates import Template
from coma_torch.geometry.view import Stage, widen
from coma_torch.geometry.warp import warp

SHOWN_DEVIATIONS = (-4.0, -2.0, 0.0, 2.0, 4.0)
FEWEST_PEOPLE = 8
"""The mean of fewer faces may still be recognisable."""


def mean_faces(probe: Faces, template: Template) -> Tensor:
    """(3, 5, H, W) uint8: the mean of one face per person, by axis and deviation. Empty for few people."""
    rows = list({name: i for i, name in enumerate(probe.identities) if name}.values())[:64]
    if len(rows) < FEWEST_PEOPLE:
        return torch.empty(0, dtype=torch.uint8)
    line = torch.tensor([[d, 0.0] for d in SHOWN_DEVIATIONS])
    offsets, chosen = torch.cat([axis_offsets(axis, line) for axis in AXES]), probe[rows]
    stage, total = Stage(template, widen(template.corners(), offsets)), torch.zeros(())
    for chunk, images in chosen.stream(chosen.chunks(16)):
        total = total + stage.view(images, chosen.marks[chunk]).spread(offsets).crop(template).sum((1, 2))
    low, high = total.aminmax()
    shown = ((total - low) / (high - low + 1e-9)).masked_fill(~template.mask, 1)
    return (shown * 255).round().byte().unflatten(0, (len(AXES), -1))


def crops_of(faces: Faces, template: Template, channels: int = 1) -> Tensor:
    """(N, C, H, W) uint8 crops of faces that all have eyes."""
    parts = [
        warp(images, template.image_from_crop(faces.marks[chunk]), template.size, channels)
        for chunk, images in faces.stream(faces.chunks())
    ]
    return (torch.cat(parts).clamp(0, 1) * 255).round().byte()


def border_share(probe: Faces, template: Template, settings: Tensor) -> float:
    """The share of crop pixels that lie past their image's edge, estimated on a sample."""
    probe, pixels = probe[:: len(probe) // 256 + 1], template.pixels[:: len(template.pixels) // 199 + 1]
    marks = move_marks(probe.marks[:, : len(template.marks)], settings[:: len(settings) // 16 + 1, None])
    points = transform(template.image_from_crop(marks), pixels)
    sizes = torch.tensor([facts[:2] for facts in probe.inspect()])[:, None]
    return float(((points < -0.5) | (points > sizes - 0.5)).any(-1).float().mean())
