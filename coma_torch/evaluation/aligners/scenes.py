"""The images and rough boxes that every aligner of a comparison gets."""

import time
from collections.abc import Iterator
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from coma_torch.data.degradations.distance import poor_camera, rough_boxes, shrink_to_width
from coma_torch.data.faces import Faces
from coma_torch.data.pixels.store import ImageStore, Source
from coma_torch.detection.detector import Detector
from coma_torch.geometry.frames import resize_points
from coma_torch.runtime.errors import refuse
from coma_torch.runtime.rng import Rng

_DRAWS_AT_ONCE = 4096


@dataclass(frozen=True)
class Scene:
    """Draws of some faces.

    Attributes:
        faces: With their true eyes and rough boxes. A box is NaN where there is none.
        row: (M,) the row of the original faces that each draw shows.
    """

    faces: Faces
    row: Tensor
    detection_ms: float


def make_scene(
    faces: Faces, width: float | None, draws: int, boxes: str, detector: Detector | None, seed: int
) -> Scene:
    """Each face `draws` times, under the distance protocol if there is a width."""
    if boxes == "given":
        refuse([f"{faces.origins[i]}: it has no box." for i in faces.boxes[:, 0].isnan().nonzero()[:, 0].tolist()])
    rng, row = Rng(seed), torch.arange(len(faces)).repeat_interleave(draws)
    drawn, scale = replace(faces[row], check_marks=False), torch.ones(len(row))
    if width:
        sources: list[Source] = []
        for chunk, images in faces.stream(faces.chunks()):
            for i, image in enumerate(images, chunk.start):
                if faces.eyes[i].isnan().any():  # with no face there is no width, and the row is a miss anyway
                    sources += [image[:, :16, :16].clone()] * draws
                    continue
                small, scale[i * draws : (i + 1) * draws] = shrink_to_width(image, faces.eyes[i], width)
                sources += [poor_camera(small, rng) for _ in range(draws)]
        given = torch.cat([resize_points(drawn.boxes[:, :2], scale[:, None]), drawn.boxes[:, 2:] * scale[:, None]], 1)
        marks = resize_points(drawn.marks, scale[:, None, None])
        drawn = replace(drawn, sources=sources, marks=marks, boxes=given, store=ImageStore())
    ms = 0.0
    if detector and len(row):
        start = time.perf_counter()
        drawn = replace(drawn, boxes=_detected_boxes(drawn, detector))
        ms = 1000 * (time.perf_counter() - start) / len(row)
    elif boxes == "simulated":
        drawn = replace(drawn, boxes=rough_boxes(drawn.eyes, rng))
    return Scene(drawn, row, ms)


def make_scenes(
    faces: Faces, width: float | None, draws: int, boxes: str, detector: Detector | None, seed: int
) -> Iterator[Scene]:
    """`make_scene` in parts, so that no more than one is in memory."""
    length = max(1, _DRAWS_AT_ONCE // draws)
    for start in range(0, len(faces), length):
        scene = make_scene(faces[start : start + length], width, draws, boxes, detector, seed + 1009 * start)
        yield replace(scene, row=scene.row + start)


def _detected_boxes(faces: Faces, detector: Detector) -> Tensor:
    """(N, 4) the cascade's own box for the most confident face. The refined one would do every aligner's work."""
    boxes = torch.full((len(faces), 4), torch.nan)
    for chunk, images in faces.stream(faces.chunks()):
        found = detector.detect(images)
        image = found.image.cpu()
        first = image.diff(prepend=image.new_tensor([-1])) != 0
        boxes[chunk.start + image[first]] = found.rough_boxes.cpu()[first]
    return boxes
