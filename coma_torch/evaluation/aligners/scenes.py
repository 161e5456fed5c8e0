"""The images and rough boxes that every aligner of a comparison gets."""

import time
from collections.abc import Iterator
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from coma_torch.data.degradations import at_width
from coma_torch.data.degradations.distance import rough_boxes
from coma_torch.data.faces import Faces
from coma_torch.detection.base import Detector
from coma_torch.runtime.errors import refuse
from coma_torch.runtime.rng import Rng

BOX_SOURCES = ("simulated", "detector", "given")

_DRAWS_AT_ONCE = 4096  # a round number that keeps memory flat; the random draws depend on it
_SEED_STEP = 1009  # per row between the parts of a scene; an arbitrary prime that keeps their seeds apart


@dataclass(frozen=True)
class Scene:
    """M draws of some faces.

    Attributes:
        faces: With their true marks and rough boxes. A box is NaN where there is none.
        row: (M,) the row of the original faces that each draw shows.
        detection_ms: The detector's time per face, or 0 if the boxes are not its.
    """

    faces: Faces
    row: Tensor
    detection_ms: float


def make_scene(
    faces: Faces, width: float | None, draws: int, boxes: str, detector: Detector | None, seed: int
) -> Scene:
    """Each face `draws` times in a row, with rough boxes from one of `BOX_SOURCES`.

    With a width, the images are those of the distance protocol. A detector is given only if the boxes are its.
    """
    if boxes == "given":
        _require_boxes(faces)
    rng = Rng(seed)
    row = torch.arange(len(faces)).repeat_interleave(draws)
    drawn = at_width(faces, width, seed=rng, draws=draws, allow_unmarked=True) if width else faces[row]
    drawn = replace(drawn, check_marks=False)

    detection_ms = 0.0
    if detector and len(drawn):
        start = time.perf_counter()
        drawn = replace(drawn, boxes=_detected_boxes(drawn, detector))
        detection_ms = ms_per_face(start, len(drawn))
    elif boxes == "simulated":
        drawn = replace(drawn, boxes=rough_boxes(drawn.eyes, rng))
    return Scene(drawn, row, detection_ms)


def scene_in_parts(
    faces: Faces, width: float | None, draws: int, boxes: str, detector: Detector | None, seed: int
) -> Iterator[Scene]:
    """`make_scene` for a few thousand draws at a time, so that no more are in memory."""
    length = max(1, _DRAWS_AT_ONCE // draws)
    for start in range(0, len(faces), length):
        part = faces[start : start + length]
        scene = make_scene(part, width, draws, boxes, detector, seed + _SEED_STEP * start)
        yield replace(scene, row=scene.row + start)


def ms_per_face(start: float, count: int) -> float:
    """The milliseconds since a reading of `time.perf_counter`, shared among that many faces."""
    return 1000 * (time.perf_counter() - start) / count


def _require_boxes(faces: Faces) -> None:
    unboxed = faces.boxes[:, 0].isnan().nonzero()[:, 0]
    refuse([f"{faces.origins[row]}: it has no box." for row in unboxed.tolist()])


def _detected_boxes(faces: Faces, detector: Detector) -> Tensor:
    """(N, 4) the scanner's own box for the most confident face. The refined one would do every aligner's work."""
    boxes = torch.full((len(faces), 4), torch.nan)
    for chunk, images in faces.stream(faces.chunks()):
        found = detector.detect(images, turns=False)
        image = found.image.cpu()
        # Detections come image by image, with the most confident first.
        is_first = image.diff(prepend=image.new_tensor([-1])) != 0
        boxes[chunk.start + image[is_first]] = found.rough_boxes.cpu()[is_first]
    return boxes
