"""The sweep's inner loop: chunks of probes, each staged once and scored at every setting."""

import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from coma_torch.data.degradations.distance import at_width
from coma_torch.data.faces import Faces
from coma_torch.evaluation.metrics import WORST_RANK, ranks
from coma_torch.evaluation.sweeps.checkpoint import Checkpoint
from coma_torch.evaluation.sweeps.screening.screen import Screen
from coma_torch.geometry.frames import resize_points
from coma_torch.geometry.view import View
from coma_torch.recognition.base import Recognizer
from coma_torch.recognition.chunks import faces_per_chunk, settings_per_step
from coma_torch.recognition.classical.subspace import Subspace
from coma_torch.recognition.enrolment import Enrolled
from coma_torch.runtime.devices import download, full_precision, upload
from coma_torch.runtime.distributed import all_gather, shard
from coma_torch.runtime.progress import progress_bar
from coma_torch.runtime.rng import Rng

_WORTH_SCREENING = 4000  # crops

Measures = dict[str, Tensor]
"""Per setting and probe: "rank" (S, N), "genuine" (S, N), "impostor" (S, N, M) and "drift" (S, N)."""


@dataclass(frozen=True)
class SweepJob:
    """One recognizer at (S, K, 2) settings, of which the first is zero.

    Attributes:
        enrolled: None when only drift is measured.
        detailed: Keep exact ranks, scores and drift. Otherwise a rank says only whether it is 1.
    """

    recognizer: Recognizer
    enrolled: Enrolled | None
    settings: Tensor
    detailed: bool

    @torch.no_grad()
    def measure(self, view: View, own: Tensor, impostors: Tensor, advance: Callable[[int], Any] = int) -> Measures:
        """Score one staged chunk, with its (N,) own people and (N, M) impostors. Results stay on the device."""
        model, enrolled, faces = self.recognizer, self.enrolled, view.shape[1]
        view = view.spread(self.settings)
        length = settings_per_step(view, model.crop_bytes + (4 * len(enrolled.person) if enrolled else 0))
        parts: list[Measures] = []
        aligned = None
        for some in view.split(length):
            probes, part = model.read(some), {}
            if enrolled:
                scores = enrolled.by_person(model.compare(probes, enrolled.entries))
                part["rank"] = ranks(scores, own)
            if enrolled and self.detailed:
                trials = scores.gather(2, torch.cat([own[:, None], impostors], 1).expand(len(scores), -1, -1))
                part["genuine"], part["impostor"] = trials[..., 0], trials[..., 1:]
            if self.detailed:
                aligned = probes.features[0] if aligned is None else aligned
                part["drift"] = (probes.features - aligned).square().sum(-1) / 2  # 1 - cosine, without cancellation
            parts.append(part)
            advance(some.shape[0] * faces)
        return {name: torch.cat([part[name] for part in parts]) for name in parts[0]}

    def _screen(self, probes: int) -> Screen | None:
        """The short cut, where rank-1 of a linear recognizer is all that is asked for."""
        model, worthwhile = self.recognizer, probes * len(self.settings) >= _WORTH_SCREENING
        if self.enrolled and isinstance(model, Subspace) and model.device.type == "cpu" and not self.detailed:
            return Screen(model, self.enrolled) if worthwhile else None
        return None

    def run(
        self,
        probe: Faces,
        own: Tensor,
        impostors: Tensor,
        *,
        width: float | None = None,
        seed: int = 0,
        checkpoint: Checkpoint | None = None,
        progress: bool = False,
    ) -> Measures:
        """Score probes that all have eyes. With a `width`, they first go through the distance protocol."""
        model, device = self.recognizer, self.recognizer.device
        stage = model.stage("probe", self.settings)
        length, screen = faces_per_chunk(stage, device, len(probe)), self._screen(len(probe))
        chunks = shard(probe.chunks(checkpoint.chunk_length(length) if checkpoint else length))
        outcomes: Measures = {}

        def keep(chunk: slice, measures: Measures) -> None:
            # Into one block per measure: many small results between the large buffers would fragment the heap.
            for name, values in measures.items():
                if name not in outcomes:
                    outcomes[name] = values.new_zeros(len(values), len(probe), *values.shape[2:])
                outcomes[name][:, chunk] = values

        todo = []
        for chunk in chunks:
            if checkpoint and (saved := checkpoint.read(chunk)):
                keep(chunk, saved)
            else:
                todo.append(chunk)
        label = f"Sweeping {model.name}" + (f" at {width:g} px" if width else "")
        with (
            progress_bar(label, len(self.settings) * sum(c.stop - c.start for c in todo), progress, "crop") as shown,
            full_precision(device),
        ):
            advance = _Estimate(label, shown)
            for chunk, images in probe.stream(todo):
                marks = probe.marks[chunk]
                if width:
                    images, marks = _distant(images, marks, width, seed + chunk.start)
                view = stage.view(images, marks, device)
                if screen:
                    hits = screen.hits(view.spread(self.settings), own[chunk])
                    measured = {"rank": torch.where(hits, 1, WORST_RANK).byte()}
                    advance(hits.numel())
                else:
                    measured = self.measure(view, upload(own[chunk], device), upload(impostors[chunk], device), advance)
                    measured = dict(zip(measured, download(*measured.values()), strict=True))
                keep(chunk, measured)
                if checkpoint:
                    checkpoint.write(chunk, measured)
        for their_chunks, theirs in all_gather([(chunks, outcomes)]):
            for chunk in their_chunks if theirs is not outcomes else ():
                keep(chunk, {name: values[:, chunk] for name, values in theirs.items()})
        return outcomes


def _distant(images: list[Tensor], marks: Tensor, width: float, seed: int) -> tuple[list[Tensor], Tensor]:
    shots = [
        at_width(image, own[:2], width, Rng(seed + i)) for i, (image, own) in enumerate(zip(images, marks, strict=True))
    ]
    return [image for image, _ in shots], resize_points(
        marks, torch.tensor([scale for _, scale in shots])[:, None, None]
    )


class _Estimate:
    """Advances a bar, and says once, at the start, how long a slow sweep will take."""

    def __init__(self, label: str, shown: Any) -> None:
        self.label, self.shown, self.start, self.said = label, shown, time.monotonic(), shown.disable

    def __call__(self, count: int) -> None:
        self.shown.update(count)
        if not self.said and (elapsed := time.monotonic() - self.start) > 2:
            self.said, left = True, elapsed * (self.shown.total / self.shown.n - 1)
            if left > 20:
                self.shown.write(
                    f"{self.label} will take about {left / 60:.1f} minutes. --quick samples it.", file=sys.stderr
                )
