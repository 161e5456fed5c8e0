"""Running the methods of a comparison on the same scenes."""

import copy
from collections.abc import Iterator, Sequence
from enum import IntEnum
from typing import Any, NamedTuple

import torch
from torch import Tensor

from coma_torch.data.faces import Faces
from coma_torch.evaluation.aligners.methods import Aligned, Method, align_scene, matched
from coma_torch.evaluation.aligners.result import NO_FIGURES, NO_OUTCOMES, CellOutcomes
from coma_torch.evaluation.aligners.scenes import Scene, make_scene, scene_in_parts
from coma_torch.evaluation.aligners.setup import Setup
from coma_torch.evaluation.metrics import allowed_false_accepts, threshold_at_far
from coma_torch.evaluation.protocol import Protocol
from coma_torch.evaluation.sweeps.engine import SweepJob
from coma_torch.evaluation.widths import own_width
from coma_torch.geometry.frames import offsets_between
from coma_torch.recognition.base import Recognizer
from coma_torch.recognition.enrolment import Enrolled, enrol
from coma_torch.runtime.errors import require
from coma_torch.runtime.progress import progress_bar

_SEEDS_PER_RUN = 16  # a round number with room for every role


class _Role(IntEnum):
    """What a scene is for. Each role has random draws of its own."""

    TRAIN = 0
    GALLERY = 1
    PROBE = 2
    MARKED = 3

    def seed(self, run_seed: int) -> int:
        return _SEEDS_PER_RUN * run_seed + self


class _Trial(NamedTuple):
    """One method's outcomes, per draw. There are no `hits` without a gallery, and no `scores` without `far`.

    Those are (N, 1 + M): of the draw's own person, and of its impostors.
    """

    row: Tensor
    offsets: Tensor
    missed: Tensor
    ms: Tensor
    hits: Tensor
    scores: Tensor

    @staticmethod
    def join(parts: Sequence["_Trial"]) -> "_Trial":
        columns = zip(*parts, strict=True)
        return _Trial(*(torch.cat(column) for column in columns))


_NO_DRAWS = _Trial(
    row=torch.empty(0, dtype=torch.long),
    offsets=NO_OUTCOMES.offsets,
    missed=torch.empty(0, dtype=torch.bool),
    ms=torch.empty(0),
    hits=NO_OUTCOMES.hits,
    scores=torch.empty(0),
)


class Cell(NamedTuple):
    """One method at one width."""

    facts: dict[str, Any]
    outcomes: CellOutcomes


def run_cells(
    setup: Setup, methods: dict[str, Method], widths: Sequence[float | None], draws: int, progress: bool
) -> Iterator[Cell]:
    """Every method at each width, enrolled at the first. A width of None is the images as they are."""
    enrolment_width = widths[0]
    running = methods
    if enrolment_width is not None:  # another tool's list holds only for the images as they are
        running = {name: method for name, method in methods.items() if not isinstance(method, Faces)}

    with progress_bar("Comparing", len(running) + len(widths), progress, "step") as shown:
        jobs = {}
        for name, job in _jobs(setup, running, enrolment_width):
            jobs[name] = job
            shown.update()
        for width in widths:
            trials = _trials_at(setup, running, jobs, width, draws) if running else {}
            for name, method in methods.items():
                yield _cell(setup, name, method, width, trials.get(name))
            shown.update()


def _jobs(setup: Setup, methods: dict[str, Method], width: float | None) -> Iterator[tuple[str, SweepJob]]:
    """The recognizer as each method fits and enrols it."""
    protocol = setup.protocol
    if not (protocol and protocol.gallery and methods):
        return
    gallery = protocol.gallery
    train = setup.train or gallery[:0]
    train_scene = _enrolment_scene(setup, train, _Role.TRAIN, width)
    gallery_scene = _enrolment_scene(setup, gallery, _Role.GALLERY, width)
    for name, method in methods.items():
        aligned_train = align_scene(train_scene, matched(method, train)).faces
        aligned_gallery = align_scene(gallery_scene, matched(method, gallery)).faces
        recognizer = setup.recognizer
        if setup.train is not None:
            recognizer = copy.deepcopy(recognizer).fit(aligned_train[aligned_train.marked])
        yield name, _enrolled(recognizer, aligned_gallery, protocol, detailed=setup.far is not None)


def _enrolment_scene(setup: Setup, faces: Faces, role: _Role, width: float | None) -> Scene:
    return make_scene(faces, width, draws=1, boxes=setup.boxes, detector=setup.detector, seed=role.seed(setup.seed))


def _enrolled(recognizer: Recognizer, gallery: Faces, protocol: Protocol, detailed: bool) -> SweepJob:
    """Enrol with one method's marks. A person whose gallery face it misses can never be named."""
    found = gallery.marked
    require(found.any(), "One of the aligners found no face in the gallery.")
    person = protocol.person[found].to(recognizer.device)
    people = Enrolled(enrol(recognizer, gallery[found]), person, protocol.people)
    no_offset = torch.zeros(1, 2, 2)
    return SweepJob(recognizer, people, no_offset, detailed)


def _trials_at(
    setup: Setup, methods: dict[str, Method], jobs: dict[str, SweepJob], width: float | None, draws: int
) -> dict[str, _Trial]:
    """Each method on the probes. Its offsets are those of the faces with marks, if those are other faces."""
    on_probes = _trials(setup, _Role.PROBE, methods, jobs, width, draws)
    if setup.probes_are_the_marked_faces:
        return on_probes
    on_marked = _trials(setup, _Role.MARKED, methods, {}, width, draws)
    return {name: trial._replace(offsets=on_marked[name].offsets) for name, trial in on_probes.items()}


def _trials(
    setup: Setup, role: _Role, methods: dict[str, Method], jobs: dict[str, SweepJob], width: float | None, draws: int
) -> dict[str, _Trial]:
    """Every method on each part of the role's scene, before the next part is made. Only probes are ranked."""
    faces = setup.probe if role is _Role.PROBE else setup.marked
    ready = {name: matched(method, faces) for name, method in methods.items()}
    parts = {name: [_NO_DRAWS] for name in methods}
    impostors = torch.empty(len(faces), 0, dtype=torch.long)
    if setup.protocol and setup.far is not None:
        impostors = setup.protocol.impostors(len(methods) * draws, setup.seed)
    for scene in scene_in_parts(faces, width, draws, setup.boxes, setup.detector, role.seed(setup.seed)):
        for name, method in ready.items():
            aligned = align_scene(scene, method)
            trial = _trial(scene, aligned)
            if setup.protocol and role is _Role.PROBE:
                trial = _ranked(trial, jobs[name], aligned.faces, setup.protocol.own[scene.row], impostors[scene.row])
            parts[name].append(trial)
    return {name: _Trial.join(parts[name]) for name in methods}


def _trial(scene: Scene, aligned: Aligned) -> _Trial:
    offsets = offsets_between(scene.faces.eyes, aligned.faces.eyes)
    ms = torch.full((len(scene.row),), aligned.ms_per_face)
    return _NO_DRAWS._replace(row=scene.row, offsets=offsets, missed=~aligned.faces.marked, ms=ms)


def _ranked(trial: _Trial, job: SweepJob, probe: Faces, own: Tensor, impostors: Tensor) -> _Trial:
    """The trial with its hits and scores. A probe without marks is a miss and a false reject, with no other trial."""
    hits = torch.zeros(len(probe), dtype=torch.bool)
    scores = torch.full((len(probe), 1 + impostors.shape[1]), torch.nan)
    found = probe.marked
    if found.any():
        measures = job.run(probe[found], own[found], impostors[found])
        hits[found] = measures["rank"][0] == 1
        if job.detailed:
            scores[found] = torch.cat([measures["genuine"][0, :, None], measures["impostor"][0]], 1)
    return trial._replace(hits=hits, scores=scores)


def _cell(setup: Setup, name: str, method: Method, width: float | None, trial: _Trial | None) -> Cell:
    """A method's cell. It has no figures without a trial."""
    scored = Cell(NO_FIGURES, NO_OUTCOMES) if trial is None else _scored(setup, method, trial)
    facts = {
        "aligner": name,
        "width": own_width(setup.probe) if width is None else width,
        **scored.facts,
        "simulated": width is not None,
        "boxes": setup.boxes,
        "gallery_size": setup.protocol.people if setup.protocol else 0,
        "recognizer": setup.recognizer.name,
        "input": setup.recognizer.describe_input(),
    }
    return Cell(facts, scored.outcomes)


def _scored(setup: Setup, method: Method, trial: _Trial) -> Cell:
    """A trial's figures and outcomes. The faces' own marks are scored only on the probes that have some."""
    counted = setup.probe_has_marks[trial.row] if method is None else torch.ones_like(trial.missed)
    hits = trial.hits[counted] if setup.protocol else trial.hits
    labels = setup.probe.labels(setup.probe.people)
    person = labels[trial.row[counted]]
    ms_per_face = None if isinstance(method, Faces) else float(trial.ms.mean())
    missed = float(trial.missed[counted].double().mean()) if counted.any() else None
    figures: dict[str, Any] = {"ms_per_face": ms_per_face, "missed": missed, "probes": len(hits)}
    accepts = NO_OUTCOMES.accepts
    if setup.far is not None and len(hits):
        scores = trial.scores[counted]
        figures |= {"far": setup.far, "threshold": _threshold(scores[:, 1:], setup.far)}
        accepts = scores[:, 0] > figures["threshold"]
    return Cell(figures, CellOutcomes(trial.offsets, hits, person, accepts))


def _threshold(impostor_scores: Tensor, far: float) -> float:
    trials = int((~impostor_scores.isnan()).sum())
    require(
        allowed_false_accepts(far, trials) >= 1, f"{trials} impostor trials cannot show a false-accept rate of {far}."
    )
    return threshold_at_far(impostor_scores, far)
