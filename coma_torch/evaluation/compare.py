"""Aligners compared at each face width (Ban et al., Tables 1 and 2 and Figure 7)."""

import copy
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from coma_torch.alignment.base import Aligner
from coma_torch.alignment.catalogue import load_aligner, load_detector
from coma_torch.alignment.finding import find_eyes
from coma_torch.alignment.marking import with_eyes
from coma_torch.data.distance import WIDTHS
from coma_torch.data.faces import Faces
from coma_torch.errors import require
from coma_torch.evaluation.comparison import Comparison
from coma_torch.evaluation.engine import Job
from coma_torch.evaluation.protocol import Protocol, prepare
from coma_torch.evaluation.result import distinct_names
from coma_torch.evaluation.scenes import Scene, make_scene, make_scenes, matching_eyes
from coma_torch.geometry.frames import eye_distance, offsets_between
from coma_torch.progress import bar
from coma_torch.recognition.base import Recognizer
from coma_torch.recognition.composite import Composite
from coma_torch.recognition.gallery import Enrolled, enrol

DEFAULT_ALIGNERS = ("marked", "none", "edge", "haar", "mct", "net")

Method = Aligner | Faces | None
"""An aligner, another tool's eyes, or None for the marks."""


def compare(
    faces: Faces,
    aligners: Sequence[Any] | Mapping[str, Any] = DEFAULT_ALIGNERS,
    recognizer: Recognizer | None = None,
    *,
    refit: bool | None = None,
    widths: Sequence[float] | None = WIDTHS,
    boxes: str = "simulated",
    draws: int = 3,
    seed: int = 0,
    device: torch.device | str | None = None,
    progress: bool = False,
) -> Comparison:
    """Train and enrol with each aligner at the largest width, then probe at every width.

    Args:
        aligners: What `load_aligner` takes; "marked" for the given eyes; or `Faces` that hold another tool's
            eyes for the same files.
        recognizer: By default `Composite`. It is copied before it is fitted.
        refit: Fit it for each aligner, on the train rows or else the gallery. By default, if it is not fitted.
        widths: For the distance protocol. None takes the images as they are.
        boxes: "simulated" round the eyes, "detector", or "given" in the faces' box columns.
        draws: Of noise and of simulated boxes, per probe.
    """
    require(boxes in ("simulated", "detector", "given"), f"boxes is {boxes!r}. Give simulated, detector or given.")
    require(draws >= 1 and len(aligners), "Give one draw and one aligner or more.")
    require(all(4 <= width <= 10_000 for width in widths or ()), "Face widths are in pixels, from 4 up.")
    recognizer = recognizer or Composite()
    recognizer = recognizer.to(device) if device else recognizer
    refit, device = not recognizer.fitted if refit is None else refit, recognizer.device
    methods = _methods(aligners, device)
    faces.inspect()
    protocol, train, notes = _recognition(faces, recognizer, refit, progress)
    marked = faces.probe if protocol and faces.probe.marked.any() else faces
    marked = with_eyes(marked[marked.marked], "probe", device)
    require(protocol or len(marked), "There is nothing to compare: give marked eyes, or two images of some people.")
    sizes: list[float | None] = [*sorted(set(widths), reverse=True)] if widths else [None]
    draws = draws if widths or boxes == "simulated" else 1
    detector = load_detector(device=device) if boxes == "detector" else None
    probe = protocol.probe if protocol else marked
    same = list(map(id, marked.sources)) == list(map(id, probe.sources))

    cells: list[dict[str, Any]] = []
    tensors: dict[str, Tensor] = {}
    with bar("Comparing", len(methods) + len(sizes), progress, "step") as shown:
        jobs = {}
        if protocol and protocol.gallery:
            parts = train, protocol.gallery
            near = [make_scene(part, sizes[0], 1, boxes, detector, 16 * seed + i) for i, part in enumerate(parts)]
            for name, method in methods.items():
                learnt, enrolled = (
                    _aligned(scene, _on(part, method))[0] for scene, part in zip(near, parts, strict=True)
                )
                jobs[name] = _enrolled(recognizer, learnt if refit else None, enrolled, protocol)
                shown.update()
        for width in sizes:
            scenes = partial(make_scenes, width=width, draws=draws, boxes=boxes, detector=detector)
            trials = _trials(probe, scenes(probe, seed=16 * seed + 2), methods, jobs, protocol)
            # Eye errors come from the probes if they all have marks, and else from the faces that do.
            errors = trials if same else _trials(marked, scenes(marked, seed=16 * seed + 3), methods, {}, None)
            for name, trial in trials.items():
                person = probe.labels(probe.people).repeat_interleave(draws)
                outcomes = {"offsets": errors[name].offsets, "hits": trial.hits, "person": person}
                tensors |= {f"{len(cells)}/{key}": value for key, value in outcomes.items()}
                cells.append(
                    {
                        "aligner": name,
                        "width": width or round(2 * float(eye_distance(probe.eyes).nanmedian()), 1),
                        "ms_per_face": float(trial.ms.mean()),
                        "missed": float(trial.missed.double().mean()),
                        "probes": len(trial.hits),
                        "boxes": boxes,
                        "gallery_size": protocol.people if protocol else 0,
                        "recognizer": recognizer.name,
                    }
                )
            shown.update()
    return Comparison(cells, tensors, list(dict.fromkeys(notes)), seed)


def can_rank(faces: Faces) -> bool:
    """Whether the faces have a gallery and probes, or can be split into them."""
    return any(faces.splits) or 2 <= len(faces.people) < len(faces)


def _recognition(
    faces: Faces, recognizer: Recognizer, refit: bool, progress: bool
) -> tuple[Protocol | None, Faces, list[str]]:
    """The checked gallery and probes if there are any, the faces to fit on, and notes."""
    if not can_rank(faces):
        return None, faces[:0], ["Nobody has two images, so only eye errors are compared."]
    train = with_eyes((faces.train or faces.gallery) if refit else faces[:0], "train", recognizer.device, progress)
    known = train.fingerprints() if refit else recognizer.trained_on
    protocol = prepare(faces.gallery, faces.probe, [known], recognizer.device, progress=progress)
    unmarked = ['Where an image has no marks, its width and its "marked" eyes are net\'s, at full size.']
    return protocol, train, [*train.notes, *protocol.notes, *unmarked * (not faces.probe.marked.all())]


def _enrolled(recognizer: Recognizer, train: Faces | None, gallery: Faces, protocol: Protocol) -> Job:
    """Fit and enrol with one method's eyes. A person whose gallery face it misses can never be named."""
    if train is not None:
        recognizer = copy.deepcopy(recognizer).fit(train[train.marked])
    require(gallery.marked.any(), "One of the aligners found no face in the gallery.")
    person = protocol.person[gallery.marked].to(recognizer.device)
    people = Enrolled(enrol(recognizer, gallery[gallery.marked]), person, protocol.people)
    return Job(recognizer, people, torch.zeros(1, 2, 2), detailed=False)


def _methods(aligners: Sequence[Any] | Mapping[str, Any], device: torch.device) -> dict[str, Method]:
    given = list(aligners.values() if isinstance(aligners, Mapping) else aligners)
    methods = [a if isinstance(a, Faces) else None if a == "marked" else load_aligner(a, device) for a in given]
    names = [
        a if isinstance(a, str) else m.name if isinstance(m, Aligner) else "listed"
        for a, m in zip(given, methods, strict=True)
    ]
    return dict(zip(aligners if isinstance(aligners, Mapping) else distinct_names(names), methods, strict=True))


def _on(faces: Faces, method: Method) -> Aligner | Tensor | None:
    """The method, with another tool's list turned into its eyes for these faces."""
    return matching_eyes(faces, method) if isinstance(method, Faces) else method


def _aligned(scene: Scene, method: Aligner | Tensor | None) -> tuple[Faces, float]:
    """The scene's faces with the method's eyes, and its milliseconds per face, detection included."""
    faces, boxed = scene.faces, ~scene.faces.boxes[:, 0].isnan()
    if method is None or not len(faces):
        return faces, 0.0
    if isinstance(method, Tensor):
        return replace(faces, marks=scene.placed(method)), 0.0
    eyes, start = torch.full_like(faces.eyes, torch.nan), time.perf_counter()
    eyes[boxed] = find_eyes(faces[boxed], method, keep_all=True).faces.eyes
    return replace(faces, marks=eyes), 1000 * (time.perf_counter() - start) / len(faces) + scene.detection_ms


class _Trial(NamedTuple):
    """One method's outcomes, per draw. There are no `hits` without a gallery."""

    offsets: Tensor
    missed: Tensor
    ms: Tensor
    hits: Tensor


def _trials(
    faces: Faces, scenes: Iterable[Scene], methods: dict[str, Method], jobs: dict[str, Job], protocol: Protocol | None
) -> dict[str, _Trial]:
    """Every method on each scene of the faces, before the next scene is made."""
    ready = {name: _on(faces, method) for name, method in methods.items()}
    empty = torch.empty(0, dtype=torch.bool)
    parts = {name: [_Trial(torch.empty(0, 2, 2), empty, torch.empty(0), empty)] for name in methods}
    for scene in scenes:
        for name, method in ready.items():
            found, ms = _aligned(scene, method)
            hits = _hits(jobs[name], found, protocol.own[scene.row]) if protocol else empty
            offsets = offsets_between(scene.faces.eyes, found.eyes)
            parts[name].append(_Trial(offsets, ~found.marked, torch.full((len(found),), ms), hits))
    return {name: _Trial(*map(torch.cat, zip(*each, strict=True))) for name, each in parts.items()}


def _hits(job: Job, probe: Faces, own: Tensor) -> Tensor:
    hits, found = torch.zeros(len(probe), dtype=torch.bool), probe.marked
    if found.any():
        hits[found] = job.run(probe[found], own[found], own.new_empty(int(found.sum()), 0))["rank"][0] == 1
    return hits
