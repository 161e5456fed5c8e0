"""Aligners compared at each face width (Ban et al., Tables 1 and 2 and Figure 7)."""

import copy
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from coma_torch.alignment.base import Aligner
from coma_torch.alignment.catalogue import load_aligner, load_detector
from coma_torch.alignment.finding import find_eyes, with_eyes
from coma_torch.data.distance import WIDTHS
from coma_torch.data.faces import Faces
from coma_torch.errors import require
from coma_torch.evaluation.engine import Job
from coma_torch.evaluation.metrics import resampled_means
from coma_torch.evaluation.protocol import prepare
from coma_torch.evaluation.result import data_frame, distinct_names
from coma_torch.evaluation.scenes import Scene, make_scene
from coma_torch.evaluation.tables import Row, bounded
from coma_torch.files import PathLike
from coma_torch.geometry.frames import eye_error, offsets_between
from coma_torch.progress import bar
from coma_torch.recognition.base import Recognizer
from coma_torch.recognition.composite import Composite
from coma_torch.recognition.gallery import Enrolled, enrol
from coma_torch.storage import read_tensors, write_tensors

if TYPE_CHECKING:
    from pandas import DataFrame

DEFAULT_ALIGNERS = ("marked", "none", "edge", "haar", "mct", "net")
COMPARISON_FILE = "comparison.safetensors"


def debiased_errors(offsets: Tensor) -> tuple[Tensor, Tensor]:
    """(N,) eye errors of (N, 2, 2) offsets once their (2, 2) median is removed, and that median.

    A missed face has NaN offsets. It counts as an error of one eye distance, which is also the most for any face.
    """
    median = offsets.nanmedian(0).values.nan_to_num(0)
    return eye_error(offsets - median).nan_to_num(1).clamp(max=1), median


@dataclass(frozen=True, eq=False, repr=False)
class Comparison:
    """Per-face outcomes: for each cell (an aligner at a width), its facts and its tensors."""

    cells: list[dict[str, Any]]
    tensors: dict[str, Tensor]
    notes: list[str]
    seed: int = 0

    def errors(self, cell: int) -> Tensor:
        """(N,) a cell's eye errors without the aligner's median offset. Empty if no face had marks."""
        offsets = self.tensors[f"{cell}/offsets"]
        return debiased_errors(offsets)[0] if len(offsets) else torch.empty(0)

    def summary(self) -> "DataFrame":
        """Eye error, rank-1 and time per face, by aligner and width. Errors and rates are fractions."""
        return data_frame(self._rows())

    def _rows(self) -> Iterator[Row]:
        for i, cell in enumerate(self.cells):
            offsets, hits, person = (self.tensors[f"{i}/{name}"] for name in ("offsets", "hits", "person"))
            row = {"aligner": cell["aligner"], "width": cell["width"], "eye_error": None, "rank1": None, **cell}
            if len(hits):
                row |= bounded("rank1", hits.double().mean(), resampled_means(hits[:, None], person, self.seed)[:, 0])
            if len(offsets):
                errors, median = debiased_errors(offsets)
                row |= {
                    "eye_error": float(errors.mean()),
                    "raw_eye_error": float(eye_error(offsets).nan_to_num(1).clamp(max=1).mean()),
                }
                row |= dict(
                    zip(("left_dx", "left_dy", "right_dx", "right_dy"), (median / 28).flatten().tolist(), strict=True)
                )
            yield row

    def plot(self, ax: Any = None) -> Any:
        """Figure 7: rank-1 against face width, with intervals. Returns the figure."""
        from coma_torch.report.aligners import plot_rates

        return plot_rates(self, ax)

    def store(self, path: PathLike) -> None:
        """Write the outcomes as one file. `coma.save_run` writes a whole folder with tables and a report."""
        write_tensors(path, "comparison", {"cells": self.cells, "notes": self.notes, "seed": self.seed}, self.tensors)

    @staticmethod
    def read(*paths: PathLike) -> "Comparison":
        """Stored comparisons, side by side."""
        cells, tensors, notes, seeds = [], {}, [], []  # type: list[dict[str, Any]], dict[str, Tensor], list[str], list[int]
        for number, path in enumerate(paths, 1):
            header, stored = read_tensors(path, "comparison")
            tensors |= {f"{int(key.split('/')[0]) + len(cells)}/{key.split('/')[1]}": t for key, t in stored.items()}
            cells += [
                cell | {"aligner": cell["aligner"] + f" (run {number})" * (len(paths) > 1)} for cell in header["cells"]
            ]
            notes, seeds = notes + header["notes"], [*seeds, header["seed"]]
        return Comparison(cells, tensors, list(dict.fromkeys(notes)), seeds[0])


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
    recognizer = (recognizer or Composite()).to(device) if device else recognizer or Composite()
    refit, device = not recognizer.fitted if refit is None else refit, recognizer.device
    methods = _methods(aligners, device)
    faces.inspect()
    ranked = any(faces.splits) or len(faces.people) in range(2, len(faces))
    if ranked:
        train = faces.train if len(faces.train) else faces.gallery
        protocol = prepare(
            faces.gallery,
            faces.probe,
            [train.fingerprints() if refit else recognizer.trained_on],
            device,
            progress=progress,
        )
        assert protocol.gallery
        train = with_eyes(train, "train", device, progress) if refit else train[:0]
        notes = [*train.notes, *protocol.notes]
    else:
        notes = ["Nobody has two images, so only eye errors are compared."]
    marked = faces.split.probe if ranked and faces.split.probe.marked.any() else faces
    marked = with_eyes(marked[marked.marked], "probe", device)
    require(ranked or len(marked), "There is nothing to compare: give marked eyes, or two images of some people.")
    if ranked and not faces.probe.marked.all():
        notes.append('Where an image has no marks, its width and its "marked" eyes are net\'s, at full size.')
    detector = load_detector(device=device) if boxes == "detector" else None
    sizes: list[float | None] = [*sorted(widths, reverse=True)] if widths else [None]
    draws = draws if widths or boxes == "simulated" else 1

    def scene(chosen: Faces, width: float | None, count: int, stream: int) -> Scene:
        return make_scene(chosen, width, count, boxes, detector, seed * 16 + stream)

    cells, tensors = [], {}  # type: list[dict[str, Any]], dict[str, Tensor]
    with bar("Comparing", len(methods) * (len(sizes) + 1), progress, "step") as shown:
        jobs = {}
        if ranked and protocol.gallery:
            near_train, near_gallery = scene(train, sizes[0], 1, 0), scene(protocol.gallery, sizes[0], 1, 1)
            for name, method in methods.items():
                model = recognizer
                if refit:
                    learnt = _aligned(near_train, method)[0]
                    model = copy.deepcopy(recognizer).fit(learnt[learnt.marked])
                enrolled = _aligned(near_gallery, method)[0]
                require(enrolled.marked.any(), f"{name} found no face in the gallery.")
                entries = enrol(model, enrolled[enrolled.marked])
                people = Enrolled(entries, protocol.person[enrolled.marked].to(device), protocol.people)
                jobs[name] = Job(model, people, torch.zeros(1, 2, 2), detailed=False)
                shown.update()
        for width in sizes:
            probes = scene(protocol.probe, width, draws, 2) if ranked else None
            reused = probes is not None and marked.sources == protocol.probe.sources
            truth = probes if probes and reused else scene(marked, width, draws, 3)
            for name, method in methods.items():
                found, ms = _aligned(probes or truth, method)
                eyes = found.eyes if reused or not probes else _aligned(truth, method)[0].eyes
                hits = (
                    _hits(jobs[name], found, protocol.own[probes.row]) if probes else torch.empty(0, dtype=torch.bool)
                )
                cell = {
                    "offsets": offsets_between(truth.faces.eyes, eyes),
                    "hits": hits,
                    "person": found.labels(found.people),
                }
                tensors |= {f"{len(cells)}/{key}": value for key, value in cell.items()}
                cells.append(
                    {"aligner": name, "width": width or (probes or truth).width, "ms_per_face": ms}
                    | {
                        "missed": 1 - float(found.marked.double().mean()),
                        "gallery_size": protocol.people if ranked else 0,
                    }
                    | {"probes": len(hits), "recognizer": recognizer.name, "boxes": boxes}
                )
                shown.update()
    return Comparison(cells, tensors, list(dict.fromkeys(notes)), seed)


Method = Aligner | Faces | None


def _methods(aligners: Sequence[Any] | Mapping[str, Any], device: torch.device) -> dict[str, Method]:
    given = list(aligners.values() if isinstance(aligners, Mapping) else aligners)
    methods = [a if isinstance(a, Faces) else None if a == "marked" else load_aligner(a, device) for a in given]
    names = [
        a if isinstance(a, str) else m.name if isinstance(m, Aligner) else "listed"
        for a, m in zip(given, methods, strict=True)
    ]
    return dict(zip(aligners if isinstance(aligners, Mapping) else distinct_names(names), methods, strict=True))


def _aligned(scene: Scene, method: Method) -> tuple[Faces, float]:
    """The scene's faces with the method's eyes, and its milliseconds per face, detection included."""
    faces, boxed = scene.faces, ~scene.faces.boxes[:, 0].isnan()
    if method is None or not len(faces):
        return faces, 0.0
    if isinstance(method, Faces):
        return replace(faces, marks=scene.listed_eyes(method)), 0.0
    eyes, start = torch.full_like(faces.eyes, torch.nan), time.perf_counter()
    eyes[boxed] = find_eyes(faces[boxed], method, keep_all=True).faces.eyes
    return replace(faces, marks=eyes), 1000 * (time.perf_counter() - start) / len(faces) + scene.detection_ms


def _hits(job: Job, probe: Faces, own: Tensor) -> Tensor:
    hits, found = torch.zeros(len(probe), dtype=torch.bool), probe.marked
    if found.any():
        hits[found] = job.run(probe[found], own[found], own.new_empty(int(found.sum()), 0))["rank"][0] == 1
    return hits
