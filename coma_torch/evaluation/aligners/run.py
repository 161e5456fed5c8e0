"""Aligners compared at each face width (Ban et al., Tables 1 and 2 and Figure 7)."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from coma_torch.alignment.base import Aligner
from coma_torch.alignment.loader import load_aligner
from coma_torch.data.degradations.distance import WIDTHS
from coma_torch.data.faces import Faces
from coma_torch.detection.locate import find_eyes
from coma_torch.evaluation.aligners.result import Comparison, listed_note
from coma_torch.evaluation.aligners.setup import set_up
from coma_torch.evaluation.aligners.trials import Cell, Method, run_cells
from coma_torch.evaluation.sweeps.result import distinct_names
from coma_torch.evaluation.widths import checked_widths, reachable_widths
from coma_torch.recognition.base import Recognizer
from coma_torch.recognition.classical.composite import Composite
from coma_torch.runtime.errors import require
from coma_torch.runtime.limits import MAX_DRAWS, MAX_TRIALS, require_count

DEFAULT_ALIGNERS = ("marked", "none", "edge", "haar", "mct", "net")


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
            eyes for the same files. That tool saw the images as they are, so all are compared on those too, and
            it has no figure at `widths`.
        recognizer: By default `Composite`. It is copied before it is fitted.
        refit: Fit it for each aligner, on the train rows or else the gallery. By default, if it is not fitted.
        widths: For the distance protocol. One above the faces' own median is cut to that. None takes the images
            as they are.
        boxes: "simulated" round the eyes, "detector", or "given" in the faces' box columns.
        draws: Of noise and of simulated boxes, per probe.
    """
    require(boxes in ("simulated", "detector", "given"), f"boxes is {boxes!r}. Give simulated, detector or given.")
    require(len(aligners), "Give one aligner or more.")
    require_count("draws", draws, MAX_DRAWS)
    widths = sorted(checked_widths(widths), reverse=True)
    trials = len(faces) * draws * max(1, len(widths)) * len(aligners)
    require(
        trials <= MAX_TRIALS,
        f"Faces times draws, widths and aligners are {trials:,}, past the limit of {MAX_TRIALS:,}. Give fewer draws.",
    )
    recognizer = recognizer or Composite()
    if device:
        recognizer = recognizer.to(device)
    if refit is None:
        refit = not recognizer.fitted
    methods = _methods(aligners, recognizer.device)
    if boxes == "given":
        faces = _with_checked_boxes(faces, recognizer.device)
    setup, notes = set_up(faces, can_rank(faces), recognizer, refit, boxes, seed, progress)
    widths, width_notes = reachable_widths(widths, setup.probe)
    notes += width_notes

    listed = [name for name, method in methods.items() if isinstance(method, Faces)]
    results: list[Cell] = []
    if listed or not widths:
        results += run_cells(setup, methods, [None], draws if boxes == "simulated" else 1, progress)
    if widths:
        results += run_cells(setup, methods, widths, draws, progress)
        notes += map(listed_note, listed)
    tensors = {f"{i}/{name}": tensor for i, cell in enumerate(results) for name, tensor in cell.outcomes.items()}
    return Comparison([cell.facts for cell in results], tensors, list(dict.fromkeys(notes)), seed)


def can_rank(faces: Faces) -> bool:
    """Whether the faces have a gallery and probes, or can be split into them."""
    return any(faces.splits) or 2 <= len(faces.people) < len(faces)


def _with_checked_boxes(faces: Faces, device: torch.device) -> Faces:
    """The faces with their boxes as `find_eyes` reads them. It refuses boxes in another convention."""
    boxed = ~faces.boxes.isnan().any(1)
    boxes = faces.boxes.clone()
    boxes[boxed] = find_eyes(faces[boxed], load_aligner("net", device)).faces.boxes
    return replace(faces, boxes=boxes)


def _methods(aligners: Sequence[Any] | Mapping[str, Any], device: torch.device) -> dict[str, Method]:
    given = list(aligners.values() if isinstance(aligners, Mapping) else aligners)
    methods = [a if isinstance(a, Faces) else None if a == "marked" else load_aligner(a, device) for a in given]
    names = [_label(each, method) for each, method in zip(given, methods, strict=True)]
    return dict(zip(aligners if isinstance(aligners, Mapping) else distinct_names(names), methods, strict=True))


def _label(given: Any, method: Method) -> str:
    if isinstance(given, str | Path):
        return Path(given).name
    return method.name if isinstance(method, Aligner) else "listed"
