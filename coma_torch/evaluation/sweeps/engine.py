"""The sweep's inner loop: chunks of probes, each staged once and scored at every setting."""

import math
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from tqdm import tqdm

from coma_torch.data.degradations import at_width
from coma_torch.data.faces import Faces
from coma_torch.evaluation.metrics import WORST_RANK, claimed_scores, ranks
from coma_torch.evaluation.sweeps.checkpoint import Checkpoint
from coma_torch.evaluation.sweeps.predicting.screen import NetworkScreen
from coma_torch.evaluation.sweeps.screening.screen import Screen
from coma_torch.geometry.view import View
from coma_torch.recognition.base import Probes, Recognizer
from coma_torch.recognition.chunks import faces_per_chunk, settings_per_step
from coma_torch.recognition.classical.subspace import Subspace
from coma_torch.recognition.enrolment import Enrolled
from coma_torch.recognition.remedies import Remedy
from coma_torch.runtime.devices import download, full_precision, upload
from coma_torch.runtime.distributed import all_gather, shard
from coma_torch.runtime.progress import progress_bar

_WORTH_SCREENING = 4000  # crops, from which the screen repays its set-up; chosen by trial
_WORTH_PREDICTING = 1000  # the same for a network's predictions
_FEWEST_SETTINGS_TO_PREDICT = 30
_FORECAST_AFTER_S = 2  # a round number: long enough to show the pace
_WORTH_FORECASTING_S = 20  # a round number: a shorter wait needs no warning

Measures = dict[str, Tensor]
"""Per setting and probe: "rank" (S, N), "genuine" (S, N), "impostor" (S, N, M) and "drift" (S, N)."""

Advance = Callable[[int], None]
"""Is told how many more crops have been scored."""


@dataclass(frozen=True)
class SweepJob:
    """One recognizer at (S, K, 2) settings, of which the first is zero.

    Attributes:
        enrolled: None when only drift is measured.
        detailed: Keep exact ranks, scores and drift. Otherwise a rank says only whether it is 1.
        predictor: For a network's fast sweep. Its measures also have "predicted" (1, N): the share of each probe's
            crops that were not computed, or NaN where the check failed and all were.
    """

    recognizer: Recognizer
    enrolled: Enrolled | None
    settings: Tensor
    detailed: bool
    predictor: NetworkScreen | None = None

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
        device = self.recognizer.device
        stage = self.recognizer.stage("probe", self.settings)
        length = faces_per_chunk(stage, device, len(probe))
        screen = self._screen(len(probe))
        if checkpoint:
            length = checkpoint.chunk_length(length)
        collector = _Collector(len(probe), chunks=shard(probe.chunks(length)))
        unfinished = collector.resume(checkpoint)

        label = label_at_width(f"Sweeping {self.recognizer.name}", width)
        crops = len(self.settings) * sum(chunk.stop - chunk.start for chunk in unfinished)
        with progress_bar(label, crops, progress, "crop") as bar, full_precision(device):
            advance = _Forecast(label, bar, crops).advance
            for chunk, images, marks in _probe_chunks(probe, unfinished, width, seed):
                view = stage.view(images, marks, device).spread(self.settings)
                if screen:
                    measures = _screened(screen, view, own[chunk], advance)
                elif self.predictor:
                    measures = self._predict(view, own[chunk], impostors[chunk], seed + chunk.start, collector, advance)
                else:
                    measures = self.measure(view, own[chunk], impostors[chunk], advance)
                collector.add(chunk, measures)
                if checkpoint:
                    checkpoint.write(chunk, measures)
        return collector.gather()

    def _predict(
        self, view: View, own: Tensor, impostors: Tensor, seed: int, collector: "_Collector", advance: Advance
    ) -> Measures:
        """One chunk by the predictor, unless its check fails here or has failed before."""
        assert self.predictor is not None
        screened = None if collector.has_nan("predicted") else self.predictor.measure(view, own, impostors, seed)
        if screened is None or screened.measures is None:
            measures = self.measure(view, own, impostors, advance)
            measures.pop("drift", None)
            return measures | {"predicted": torch.full((1, len(own)), torch.nan)}
        crops = math.prod(view.shape)
        advance(crops)
        return screened.measures | {"predicted": torch.full((1, len(own)), 1 - screened.computed / crops)}

    @torch.no_grad()
    def measure(self, view: View, own: Tensor, impostors: Tensor, advance: Advance) -> Measures:
        """Score one chunk at every setting of its view, with its (N,) own people and (N, M) impostors.

        The results come to the host together at the end, so that it waits for the device once.
        """
        own = upload(own, self.recognizer.device)
        impostors = upload(impostors, self.recognizer.device)
        score_bytes = 4 * len(self.enrolled.person) if self.enrolled else 0
        length = settings_per_step(view, self.recognizer.crop_bytes + score_bytes)

        steps: list[Measures] = []
        aligned = None
        for some in view.split(length):
            probes = self.recognizer.read(some)
            step = self._match(probes, own, impostors)
            if self.detailed:
                if aligned is None:
                    aligned = probes.features[0]
                step["drift"] = (probes.features - aligned).square().sum(-1) / 2  # 1 - cosine, without cancellation
            steps.append(step)
            advance(math.prod(some.shape))

        names = list(steps[0])
        joined = [torch.cat([step[name] for step in steps]) for name in names]
        return dict(zip(names, download(*joined), strict=True))

    def _match(self, probes: Probes, own: Tensor, impostors: Tensor) -> Measures:
        """The measures that need a gallery."""
        if not self.enrolled:
            return {}
        scores = self.enrolled.by_person(self.recognizer.compare(probes, self.enrolled.entries))
        measures = {"rank": ranks(scores, own)}
        if self.detailed:
            trials = claimed_scores(scores, own, impostors)
            measures["genuine"] = trials[..., 0]
            measures["impostor"] = trials[..., 1:]
        return measures

    def _screen(self, probes: int) -> Screen | None:
        """The short cut, where rank-1 of a linear recognizer on the CPU is all that is asked for."""
        if self.detailed or not self.enrolled:
            return None
        if not isinstance(self.recognizer, Subspace) or self.recognizer.device.type != "cpu":
            return None
        if not type(self.recognizer).__module__.startswith("coma_torch."):  # a subclass may no longer be linear
            return None
        if probes * len(self.settings) < _WORTH_SCREENING:
            return None
        return Screen(self.recognizer, self.enrolled)


def is_worth_predicting(job: SweepJob, probes: int) -> bool:
    """Whether the job is large enough, and its recognizer a network whose scores are those of its embeddings."""
    parts = list(job.recognizer.modules())
    if not job.enrolled or not job.recognizer.wraps_network or not all(map(_scores_by_embedding, parts)):
        return False
    return len(job.settings) >= _FEWEST_SETTINGS_TO_PREDICT and probes * len(job.settings) >= _WORTH_PREDICTING


def _scores_by_embedding(part: object) -> bool:
    own_class = type(part)
    if not issubclass(own_class, Recognizer):
        return True
    return own_class.read in (Recognizer.read, Remedy.read) and own_class.compare in (
        Recognizer.compare,
        Remedy.compare,
    )


def label_at_width(label: str, width: float | None) -> str:
    """The label, with the simulated face width if there is one."""
    return f"{label} at {width:g} px" if width else label


def _screened(screen: Screen, view: View, own: Tensor, advance: Advance) -> Measures:
    """One chunk's ranks, which say only whether they are 1."""
    hits = screen.hits(view, own)
    advance(hits.numel())
    return {"rank": torch.where(hits, 1, WORST_RANK).byte()}


def _probe_chunks(
    probe: Faces, chunks: Sequence[slice], width: float | None, seed: int
) -> Iterator[tuple[slice, list[Tensor], Tensor]]:
    """Each chunk with its images and marks, which the distance protocol has shrunk if there is a width."""
    if not width:
        for chunk, images in probe.stream(chunks):
            yield chunk, images, probe.marks[chunk]
        return
    for chunk in chunks:
        distant = at_width(probe[chunk], width, seed=seed + chunk.start)
        yield chunk, distant.images(), distant.marks


class _Collector:
    """Joins the measures of chunks, of which `chunks` are this process's.

    Each measure goes into one block: many small results between the large buffers would fragment the heap.
    """

    def __init__(self, probes: int, chunks: Sequence[slice]) -> None:
        self._probes = probes
        self._chunks = chunks
        self._blocks: Measures = {}

    def add(self, chunk: slice, measures: Measures) -> None:
        for name, values in measures.items():
            if name not in self._blocks:
                self._blocks[name] = values.new_zeros(len(values), self._probes, *values.shape[2:])
            self._blocks[name][:, chunk] = values

    def has_nan(self, name: str) -> bool:
        return name in self._blocks and bool(self._blocks[name].isnan().any())

    def resume(self, checkpoint: Checkpoint | None) -> list[slice]:
        """Add the chunks that the checkpoint holds, and return the others."""
        unfinished = []
        for chunk in self._chunks:
            saved = checkpoint.read(chunk) if checkpoint else None
            if saved:
                self.add(chunk, saved)
            else:
                unfinished.append(chunk)
        return unfinished

    def gather(self) -> Measures:
        """The measures of all probes, with those that other processes scored."""
        for chunks, blocks in all_gather([(self._chunks, self._blocks)]):
            if blocks is self._blocks:
                continue
            for chunk in chunks:
                self.add(chunk, {name: values[:, chunk] for name, values in blocks.items()})
        return self._blocks


class _Forecast:
    """Advances a bar, and says once, at the start, how long a slow sweep will take."""

    def __init__(self, label: str, bar: "tqdm[Any]", crops: int) -> None:
        self._label = label
        self._bar = bar
        self._crops = crops
        self._start = time.monotonic()
        self._pending = not bar.disable

    def advance(self, crops: int) -> None:
        self._bar.update(crops)
        elapsed = time.monotonic() - self._start
        if not self._pending or elapsed <= _FORECAST_AFTER_S:
            return
        self._pending = False
        left = elapsed * (self._crops / self._bar.n - 1)
        if left > _WORTH_FORECASTING_S:
            forecast = f"{self._label} will take about {left / 60:.1f} minutes. --quick samples it."
            self._bar.write(forecast, file=sys.stderr)
