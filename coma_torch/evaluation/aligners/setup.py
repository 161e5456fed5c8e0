"""The faces of a comparison in their roles."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from coma_torch.data.faces import Faces
from coma_torch.detection.base import Detector
from coma_torch.detection.loader import shipped_detector
from coma_torch.detection.locate import find_eyes
from coma_torch.detection.roles import with_marks
from coma_torch.evaluation.protocol import Protocol, prepare
from coma_torch.geometry.frames import eye_error, offsets_between
from coma_torch.recognition.base import Recognizer
from coma_torch.recognition.fitting import training_rows
from coma_torch.runtime.errors import require

_SAMPLED_FACES = 5  # at most, to see whose the marks are; a round number, since each costs a detection
_SAME_EYES = 0.002  # an eye error that rounding in a manifest explains; a second marker is ten times as far off


@dataclass(frozen=True)
class Setup:
    """What all methods and widths share.

    Attributes:
        recognizer: It is copied for each method, if there are faces to fit on.
        protocol: None if nobody has two images.
        train: The faces to fit on, or None to keep the recognizer as it is.
        probe: The protocol's probes, or else `marked`.
        marked: The faces that came with marks, against which eye errors are measured.
        probe_has_marks: (N,) whether a probe's eyes came with it, and are not net's.
        boxes: Where the rough boxes come from: one of `BOX_SOURCES`.
        detector: None unless the boxes are its.
        far: The false-accept rate of verification, if that is wanted.
        seed: Of the scenes.
    """

    recognizer: Recognizer
    protocol: Protocol | None
    train: Faces | None
    probe: Faces
    marked: Faces
    probe_has_marks: Tensor
    boxes: str
    detector: Detector | None
    far: float | None
    seed: int

    @property
    def probes_are_the_marked_faces(self) -> bool:
        """Whether one scene serves for both the rates and the eye errors."""
        return _row_keys(self.marked) == _row_keys(self.probe)


def set_up(
    faces: Faces,
    ranked: bool,
    recognizer: Recognizer,
    refit: bool,
    boxes: str,
    detector: Detector | None,
    far: float | None,
    seed: int,
    progress: bool,
) -> tuple[Setup, list[str]]:
    """The checked faces in their roles, and notes. Unless `ranked`, they have no gallery."""
    device = recognizer.device
    faces.inspect()
    protocol = None
    train = None
    if ranked:
        trained_on = recognizer.trained_on
        if refit:
            train = with_marks(training_rows(faces.split), "train", device, progress)
            trained_on = train.fingerprints()
        protocol = prepare(faces.gallery, faces.probe, [trained_on], device, progress=progress)
        recognizer.settle_input(protocol.probe)
    require(far is None or protocol, "Verification needs two images of some people.")

    candidates = faces.probe if protocol and faces.probe.marked.any() else faces
    marked = with_marks(candidates[candidates.marked], "probe", device)
    require(protocol or len(marked), "There is nothing to compare: give marked eyes, or two images of some people.")
    probe = protocol.probe if protocol else marked
    setup = Setup(recognizer, protocol, train, probe, marked, _is_among(probe, marked), boxes, detector, far, seed)
    return setup, _notes(setup)


def _notes(setup: Setup) -> list[str]:
    notes: list[str] = []
    if setup.train is not None:
        notes += setup.train.notes
    if setup.protocol:
        notes += setup.protocol.notes
        notes += setup.recognizer.notes if setup.recognizer.wraps_network else ()
    else:
        notes.append("Nobody has two images, so only eye errors are compared.")
    if _marked_by_net(setup.marked, setup.recognizer.device):
        notes.append("The marks are the eyes that net finds, so the eye errors show agreement with net, and favour it.")
    unmarked = int((~setup.probe_has_marks).sum())
    if unmarked:
        notes.append(
            f"{unmarked} of {len(setup.probe)} probes have no marks. Their widths and simulated boxes come "
            'from net\'s eyes at full size, and the rank-1 of "marked" leaves them out.'
        )
    return notes


def _row_keys(faces: Faces) -> list[tuple[float, ...]]:
    """Each row's image and eyes, which tell the rows of one list apart in any subset of it."""
    coordinates = faces.eyes.flatten(1).tolist()
    return [(id(source), *eyes) for source, eyes in zip(faces.sources, coordinates, strict=True)]


def _is_among(faces: Faces, others: Faces) -> Tensor:
    """(N,) whether each row is also in another subset of the same list."""
    keys = set(_row_keys(others))
    return torch.tensor([key in keys for key in _row_keys(faces)])


def _marked_by_net(marked: Faces, device: torch.device) -> bool:
    """Whether most of a few marks are what `coma align` gives for their images."""
    if not len(marked):
        return False
    step = len(marked) // _SAMPLED_FACES + 1
    sample = marked[::step]
    no_marks = torch.full_like(sample.marks, torch.nan)
    no_boxes = torch.full_like(sample.boxes, torch.nan)
    bare = replace(sample, marks=no_marks, boxes=no_boxes)
    found = find_eyes(bare, shipped_detector(device).aligner).faces
    same = eye_error(offsets_between(sample.eyes, found.eyes)) < _SAME_EYES
    return int(same.sum()) > len(sample) / 2
