"""What a sweep's crops look like."""

import torch
from torch import Tensor

from coma_torch.data.crop import crop
from coma_torch.data.faces import Faces
from coma_torch.geometry.frames import move_marks, transform
from coma_torch.geometry.offsets import AXES, axis_offsets
from coma_torch.geometry.templates import Template
from coma_torch.geometry.view import Stage, widen

SHOWN_DEVIATIONS = (-4.0, -2.0, 0.0, 2.0, 4.0)
"""Every other step of the paper's axes."""
FEWEST_PEOPLE = 8
"""The mean of fewer faces may still be recognisable. It is a round number, and no guarantee."""

# Round numbers that keep these extras a small part of a sweep's time.
_MOST_PEOPLE = 64  # in a mean face
_FACES_AT_ONCE = 16
_SAMPLED_FACES = 256
_SAMPLED_SETTINGS = 16
_SAMPLED_PIXELS = 199


def mean_faces(probe: Faces, template: Template) -> Tensor:
    """(3, 5, H, W) uint8: the mean of one face per person, by axis and deviation. Empty for few people."""
    last_row_of = {name: row for row, name in enumerate(probe.identities) if name}
    rows = list(last_row_of.values())[:_MOST_PEOPLE]
    if len(rows) < FEWEST_PEOPLE:
        return torch.empty(0, dtype=torch.uint8)
    deviations = torch.tensor([[dx, 0.0] for dx in SHOWN_DEVIATIONS])
    offsets = torch.cat([axis_offsets(axis, deviations) for axis in AXES])
    total = _summed_crops(probe[rows], template, offsets)

    low, high = total.aminmax()
    stretched = (total - low) / (high - low + 1e-9)
    on_white = stretched.masked_fill(~template.mask, 1)
    return (on_white * 255).round().byte().unflatten(0, (len(AXES), -1))


def _summed_crops(faces: Faces, template: Template, offsets: Tensor) -> Tensor:
    """(S, H, W) the sum of the faces' grey crops at each of the (S, 2, 2) offsets."""
    stage = Stage(template, widen(template.corners(), offsets))
    total = torch.zeros(())
    for chunk, images in faces.stream(faces.chunks(_FACES_AT_ONCE)):
        view = stage.view(images, faces.marks[chunk]).spread(offsets)
        total = total + view.crop(template).sum((1, 2))
    return total


def crops_of(faces: Faces, template: Template, channels: int = 1) -> Tensor:
    """(N, C, H, W) uint8 crops of faces that all have eyes."""
    parts = [crop(images, faces.marks[chunk], template, channels) for chunk, images in faces.stream(faces.chunks())]
    return (torch.cat(parts) * 255).round().byte()


def border_share(probe: Faces, template: Template, settings: Tensor) -> float:
    """The share of crop pixels that lie past their image's edge, estimated on a sample."""
    probe = probe[_spread_evenly(len(probe), _SAMPLED_FACES)]
    settings = settings[_spread_evenly(len(settings), _SAMPLED_SETTINGS)]
    pixels = template.pixels[_spread_evenly(len(template.pixels), _SAMPLED_PIXELS)]

    marks = move_marks(probe.marks[:, : len(template.marks)], settings[:, None])
    points = transform(template.image_from_crop(marks), pixels)  # (S, N, P, 2)
    sizes = torch.tensor([(image.width, image.height) for image in probe.inspect()])[:, None]
    outside = (points < -0.5) | (points > sizes - 0.5)
    return float(outside.any(-1).float().mean())


def _spread_evenly(count: int, most: int) -> slice:
    """Picks up to `most` of `count` items, at equal steps."""
    return slice(None, None, count // most + 1)
