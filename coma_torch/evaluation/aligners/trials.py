"""Running the methods of a comparison on the same scenes."""

import copy
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from coma_torch.alignment.base import Aligner
from coma_torch.data.faces import Faces
from coma_torch.data.matching import match_marks
from coma_torch.detection.locate import find_eyes
from coma_torch.evaluation.aligners.result import NO_FIGURES, NO_OUTCOMES
from coma_torch.evaluation.aligners.scenes import Scene, make_scene, make_scenes
from coma_torch.evaluation.aligners.setup import Setup, places
from coma_torch.evaluation.protocol import Protocol
from coma_torch.evaluation.sweeps.engine import SweepJob
from coma_torch.evaluation.widths import own_width
from coma_torch.geometry.frames import offsets_between
from coma_torch.recognition.base import Recognizer
from coma_torch.recognition.enrolment import Enrolled, enrol
from coma_torch.runtime.errors import require
from coma_torch.runtime.progress import progress_bar

Method = Aligner | Faces | None
"""An aligner, another tool's eyes, or None for the marks."""


class _Trial(NamedTuple):
    """One method's outcomes, per draw. There are no `hits` without a gallery."""

    row: Tensor
    offsets: Tensor
    missed: Tensor
    ms: Tensor
    hits: Tensor


class Cell(NamedTuple):
    """One method at one width."""

    facts: dict[str, Any]
    outcomes: dict[str, Tensor]


def run_cells(
    setup: Setup, methods: dict[str, Method], widths: Sequence[float | None], draws: int, progress: bool
) -> Iterator[Cell]:
    """Every method at each width, enrolled at the first. A width of None is the images as they are."""
    running = {name: each for name, each in methods.items() if widths[0] is None or not isinstance(each, Faces)}
    with progress_bar("Comparing", len(running) + len(widths), progress, "step") as shown:
        jobs = {}
        for name, job in _jobs(setup, running, widths[0]):
            jobs[name] = job
            shown.update()
        for width in widths:
            trials = _trials_at(setup, running, jobs, width, draws) if running else {}
            for name, method in methods.items():
                figures, outcomes = (
                    _scored(setup, method, trials[name]) if name in trials else (NO_FIGURES, NO_OUTCOMES)
                )
                facts = {
                    "aligner": name,
                    "width": width or own_width(setup.probe),
                    **figures,
                    "simulated": width is not None,
                    "boxes": setup.boxes,
                    "gallery_size": setup.protocol.people if setup.protocol else 0,
                    "recognizer": setup.recognizer.name,
                }
                yield Cell(facts, outcomes)
            shown.update()


def _jobs(setup: Setup, methods: dict[str, Method], width: float | None) -> Iterator[tuple[str, SweepJob]]:
    """The recognizer as each method fits and enrols it."""
    protocol = setup.protocol
    if not (protocol and protocol.gallery and methods):
        return
    scene = partial(make_scene, width=width, draws=1, boxes=setup.boxes, detector=setup.detector)
    train = setup.train or protocol.gallery[:0]
    train_scene = scene(train, seed=16 * setup.seed)
    gallery_scene = scene(protocol.gallery, seed=16 * setup.seed + 1)
    for name, method in methods.items():
        learnt, _ = _aligned(train_scene, _on(train, method))
        enrolled, _ = _aligned(gallery_scene, _on(protocol.gallery, method))
        yield name, _enrolled(setup.recognizer, None if setup.train is None else learnt, enrolled, protocol)


def _trials_at(
    setup: Setup, methods: dict[str, Method], jobs: dict[str, SweepJob], width: float | None, draws: int
) -> dict[str, _Trial]:
    """Each method on the probes. Its offsets are those of the faces with marks, if those are other faces."""
    scenes = partial(make_scenes, width=width, draws=draws, boxes=setup.boxes, detector=setup.detector)
    trials = _trials(setup.probe, scenes(setup.probe, seed=16 * setup.seed + 2), methods, jobs, setup.protocol)
    if places(setup.marked) == places(setup.probe):
        return trials
    errors = _trials(setup.marked, scenes(setup.marked, seed=16 * setup.seed + 3), methods, {}, None)
    return {name: trial._replace(offsets=errors[name].offsets) for name, trial in trials.items()}


def _scored(setup: Setup, method: Method, trial: _Trial) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """A trial's figures and per-face outcomes. The marks are scored only on the probes that have some."""
    counted = setup.probe_has_marks[trial.row] if method is None else torch.ones_like(trial.missed)
    hits = trial.hits[counted] if setup.protocol else trial.hits
    person = setup.probe.labels(setup.probe.people)[trial.row[counted]]
    figures = {
        "ms_per_face": None if isinstance(method, Faces) else float(trial.ms.mean()),
        "missed": float(trial.missed[counted].double().mean()) if counted.any() else None,
        "probes": len(hits),
    }
    return figures, {"offsets": trial.offsets, "hits": hits, "person": person}


def _enrolled(recognizer: Recognizer, train: Faces | None, gallery: Faces, protocol: Protocol) -> SweepJob:
    """Fit and enrol with one method's eyes. A person whose gallery face it misses can never be named."""
    if train is not None:
        recognizer = copy.deepcopy(recognizer).fit(train[train.marked])
    require(gallery.marked.any(), "One of the aligners found no face in the gallery.")
    person = protocol.person[gallery.marked].to(recognizer.device)
    people = Enrolled(enrol(recognizer, gallery[gallery.marked]), person, protocol.people)
    return SweepJob(recognizer, people, torch.zeros(1, 2, 2), detailed=False)


def _on(faces: Faces, method: Method) -> Aligner | Tensor | None:
    """The method, with another tool's list turned into its eyes for these faces."""
    return match_marks(faces, method) if isinstance(method, Faces) else method


def _aligned(scene: Scene, method: Aligner | Tensor | None) -> tuple[Faces, float]:
    """The scene's faces with the method's eyes, and its milliseconds per face, detection included."""
    faces, boxed = scene.faces, ~scene.faces.boxes[:, 0].isnan()
    if method is None or not len(faces):
        return faces, 0.0
    if isinstance(method, Tensor):
        return replace(faces, marks=method[scene.row]), 0.0
    eyes, start = torch.full_like(faces.eyes, torch.nan), time.perf_counter()
    eyes[boxed] = find_eyes(faces[boxed], method, keep_all=True).faces.eyes
    return replace(faces, marks=eyes), 1000 * (time.perf_counter() - start) / len(faces) + scene.detection_ms


def _trials(
    faces: Faces,
    scenes: Iterable[Scene],
    methods: dict[str, Method],
    jobs: dict[str, SweepJob],
    protocol: Protocol | None,
) -> dict[str, _Trial]:
    """Every method on each scene of the faces, before the next scene is made."""
    ready = {name: _on(faces, method) for name, method in methods.items()}
    empty = torch.empty(0, dtype=torch.bool)
    parts = {name: [_Trial(empty.long(), torch.empty(0, 2, 2), empty, torch.empty(0), empty)] for name in methods}
    for scene in scenes:
        for name, method in ready.items():
            found, ms = _aligned(scene, method)
            hits = _hits(jobs[name], found, protocol.own[scene.row]) if protocol else empty
            offsets = offsets_between(scene.faces.eyes, found.eyes)
            parts[name].append(_Trial(scene.row, offsets, ~found.marked, torch.full((len(found),), ms), hits))
    return {name: _Trial(*map(torch.cat, zip(*each, strict=True))) for name, each in parts.items()}


def _hits(job: SweepJob, probe: Faces, own: Tensor) -> Tensor:
    hits, found = torch.zeros(len(probe), dtype=torch.bool), probe.marked
    if found.any():
        hits[found] = job.run(probe[found], own[found], own.new_empty(int(found.sum()), 0))["rank"][0] == 1
    return hits
