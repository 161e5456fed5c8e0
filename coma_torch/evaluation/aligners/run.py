"""Aligners compared at each face width (Ban et al., Tables 1 and 2 and Figure 7)."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from coma_torch.alignment.loader import load_aligner
from coma_torch.data.degradations.distance import WIDTHS
from coma_torch.data.faces import Faces
from coma_torch.detection.loader import DetectorLike, load_detector
from coma_torch.detection.locate import find_eyes
from coma_torch.evaluation.aligners.methods import MethodLike, load_methods
from coma_torch.evaluation.aligners.result import Comparison, listed_note
from coma_torch.evaluation.aligners.scenes import BOX_SOURCES
from coma_torch.evaluation.aligners.setup import set_up
from coma_torch.evaluation.aligners.trials import Cell, run_cells
from coma_torch.evaluation.metrics import require_far
from coma_torch.evaluation.widths import checked_widths, reachable_widths
from coma_torch.recognition.base import Recognizer
from coma_torch.recognition.classical.composite import Composite
from coma_torch.runtime.errors import require
from coma_torch.runtime.limits import MAX_DRAWS, MAX_TRIALS, require_count

DEFAULT_ALIGNERS = ("marked", "none", "edge", "haar", "mct", "net")


def compare(
    faces: Faces,
    aligners: Sequence[MethodLike] | Mapping[str, MethodLike] = DEFAULT_ALIGNERS,
    recognizer: Recognizer | None = None,
    *,
    refit: bool | None = None,
    widths: Sequence[float] | None = WIDTHS,
    boxes: str = "simulated",
    detector: DetectorLike | None = None,
    far: float | None = None,
    draws: int = 3,
    seed: int = 0,
    device: torch.device | str | None = None,
    progress: bool = False,
) -> Comparison:
    """Train and enrol with each aligner at the largest width, then probe at every width.

    All aligners get the same images and rough boxes. One that gives five marks has its faces cropped by all five,
    if the recognizer's template has five. Eye errors are always the eyes' alone.

    Args:
        faces: With a split, or with people to make one from. If nobody has two images, only eye errors are compared.
        aligners: A list, or a dict by the names to show. Put the one that you use first, after any "marked": the
            others are set against it. Each is what `load_aligner` takes; "marked" for the given
            marks; or `Faces` that hold another tool's marks for the same files. That tool saw the images as they
            are, so all are compared on those too, and it has no figure at `widths`.
        recognizer: By default `Composite`. It is copied before it is fitted.
        refit: Fit it for each aligner, on the train rows or else the gallery. By default, if it is not fitted.
        widths: Face widths in pixels, for the distance protocol. One above the faces' own median is cut to that.
            None takes the images as they are.
        boxes: "simulated" round the eyes, "detector", or "given" in the faces' box columns.
        detector: Whose boxes "detector" takes: anything that `load_detector` does.
        far: Also give the true-accept rate at this false-accept rate.
        draws: Of noise and of simulated boxes, per probe.
        seed: Of those draws, and of the intervals.
        device: Where the recognizer and the aligners run. By default, where the recognizer is.
        progress: Show progress bars.

    Returns:
        The outcomes of every aligner at every width, from the largest width down.

    Example:
        >>> import coma_torch as coma
        >>> faces = coma.load_orl()
        >>> faces = faces[faces.labels(faces.people) < 3]
        >>> comparison = coma.compare(faces, ["none", "net"], coma.Eigenface(), widths=[28], draws=1)
        >>> rank1 = comparison.summary().set_index("aligner")["rank1"]
        >>> bool(rank1["net"] > rank1["none"])
        True
    """
    require(boxes in BOX_SOURCES, f"boxes is {boxes!r}. Give simulated, detector or given.")
    require(detector is None or boxes == "detector", 'A detector has no effect unless boxes is "detector".')
    require(len(aligners), "Give one aligner or more.")
    if far is not None:
        require_far(far)
    require_count("draws", draws, MAX_DRAWS)
    widths = sorted(checked_widths(widths), reverse=True)
    _require_within_limit(trials=len(faces) * draws * max(1, len(widths)) * len(aligners))

    if recognizer is None:
        recognizer = Composite()
    if device:
        recognizer = recognizer.to(device)
    if refit is None:
        refit = not recognizer.fitted
    methods = load_methods(aligners, recognizer.device)
    if boxes == "given":
        faces = _with_checked_boxes(faces, recognizer.device)
    opened = load_detector(detector, recognizer.device) if boxes == "detector" else None
    setup, notes = set_up(faces, can_rank(faces), recognizer, refit, boxes, opened, far, seed, progress)
    widths, width_notes = reachable_widths(widths, setup.probe)
    notes += width_notes

    listed = [name for name, method in methods.items() if isinstance(method, Faces)]
    cells: list[Cell] = []
    if listed or not widths:
        distinct_draws = draws if boxes == "simulated" else 1  # on images as they are, nothing else is random
        cells += run_cells(setup, methods, [None], distinct_draws, progress)
    if widths:
        cells += run_cells(setup, methods, widths, draws, progress)
        notes += [listed_note(name) for name in listed]
    return _as_comparison(cells, notes, seed)


def can_rank(faces: Faces) -> bool:
    """Whether the faces have a gallery and probes, or can be split into them."""
    return any(faces.splits) or 2 <= len(faces.people) < len(faces)


def _require_within_limit(trials: int) -> None:
    require(
        trials <= MAX_TRIALS,
        f"Faces times draws, widths and aligners are {trials:,}, past the limit of {MAX_TRIALS:,}. Give fewer draws.",
    )


def _with_checked_boxes(faces: Faces, device: torch.device) -> Faces:
    """The faces with their boxes as `find_eyes` reads them. It refuses boxes in another convention."""
    boxed = ~faces.boxes.isnan().any(1)
    found = find_eyes(faces[boxed], load_aligner("net", device))
    boxes = faces.boxes.clone()
    boxes[boxed] = found.faces.boxes
    return replace(faces, boxes=boxes)


def _as_comparison(cells: list[Cell], notes: list[str], seed: int) -> Comparison:
    tensors: dict[str, Tensor] = {}
    for position, cell in enumerate(cells):
        tensors |= cell.outcomes.by_key(position)
    facts = [cell.facts for cell in cells]
    return Comparison(facts, tensors, list(dict.fromkeys(notes)), seed)
