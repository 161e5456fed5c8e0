"""The faces of a comparison in their roles."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from coma_torch.data.faces import Faces
from coma_torch.detection.detector import Detector
from coma_torch.detection.loader import load_detector, shipped_detector
from coma_torch.detection.locate import find_eyes
from coma_torch.detection.roles import with_marks
from coma_torch.evaluation.protocol import Protocol, prepare
from coma_torch.geometry.frames import eye_error, offsets_between
from coma_torch.recognition.base import Recognizer
from coma_torch.recognition.fitting import training_rows
from coma_torch.runtime.errors import require

_SAMPLED = 5
_SAME_EYES = 0.002  # an eye error that rounding in a manifest explains; a second marker is ten times as far off


@dataclass(frozen=True)
class Setup:
    """What all methods and widths share.

    Attributes:
        protocol: None if nobody has two images.
        train: The faces to fit on, or None to keep the recognizer as it is.
        probe: The protocol's probes, or else `marked`.
        marked: The faces that came with marks, against which eye errors are measured.
        probe_has_marks: (N,) whether a probe's eyes came with it, and are not net's.
    """

    recognizer: Recognizer
    protocol: Protocol | None
    train: Faces | None
    probe: Faces
    marked: Faces
    probe_has_marks: Tensor
    boxes: str
    detector: Detector | None
    seed: int


def set_up(
    faces: Faces, ranked: bool, recognizer: Recognizer, refit: bool, boxes: str, seed: int, progress: bool
) -> tuple[Setup, list[str]]:
    """The checked faces in their roles, and notes. Unless `ranked`, they have no gallery."""
    device = recognizer.device
    faces.inspect()
    protocol = None
    train = None
    notes: list[str] = []
    if ranked:
        known = recognizer.trained_on
        if refit:
            train = with_marks(training_rows(faces.split), "train", device, progress)
            known = train.fingerprints()
            notes += train.notes
        protocol = prepare(faces.gallery, faces.probe, [known], device, progress=progress)
        notes += protocol.notes
    else:
        notes.append("Nobody has two images, so only eye errors are compared.")

    marked = faces.probe if protocol and faces.probe.marked.any() else faces
    marked = with_marks(marked[marked.marked], "probe", device)
    require(protocol or len(marked), "There is nothing to compare: give marked eyes, or two images of some people.")
    if _marked_by_net(marked, device):
        notes.append("The marks are the eyes that net finds, so the eye errors show agreement with net, and favour it.")

    probe = protocol.probe if protocol else marked
    marked_places = set(places(marked))
    has_marks = torch.tensor([place in marked_places for place in places(probe)])
    if not has_marks.all():
        notes.append(
            f"{int((~has_marks).sum())} of {len(probe)} probes have no marks. Their widths and simulated boxes come "
            'from net\'s eyes at full size, and the rank-1 of "marked" leaves them out.'
        )
    detector = load_detector(device=device) if boxes == "detector" else None
    return Setup(recognizer, protocol, train, probe, marked, has_marks, boxes, detector, seed), notes


def places(faces: Faces) -> list[tuple[float, ...]]:
    """What tells the rows of one list apart, in any subset of it."""
    return [(id(source), *eyes) for source, eyes in zip(faces.sources, faces.eyes.flatten(1).tolist(), strict=True)]


def _marked_by_net(marked: Faces, device: torch.device) -> bool:
    """Whether most of a few marks are what `coma align` gives for their images."""
    if not len(marked):
        return False
    sample = marked[:: len(marked) // _SAMPLED + 1]
    bare = replace(
        sample, marks=torch.full_like(sample.marks, torch.nan), boxes=torch.full_like(sample.boxes, torch.nan)
    )
    found = find_eyes(bare, shipped_detector(device).aligner).faces
    same = eye_error(offsets_between(sample.eyes, found.eyes)) < _SAME_EYES
    return bool(2 * same.sum() > len(sample))
