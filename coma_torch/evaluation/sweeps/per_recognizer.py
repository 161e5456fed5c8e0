"""What all recognizers of a sweep share, and the steps from one recognizer to its `Outcomes`."""

import json
from dataclasses import dataclass, replace
from pathlib import Path

import torch
from torch import Tensor

from coma_torch.data.faces import Faces
from coma_torch.evaluation.metrics import WORST_RANK
from coma_torch.evaluation.protocol import Protocol
from coma_torch.evaluation.sweeps.axes import Axis, distinct_settings
from coma_torch.evaluation.sweeps.checkpoint import Checkpoint
from coma_torch.evaluation.sweeps.engine import Measures, SweepJob, label_at_width
from coma_torch.evaluation.sweeps.outcomes import Outcomes, SweepFacts
from coma_torch.evaluation.sweeps.pictures import border_share, crops_of, mean_faces
from coma_torch.evaluation.widths import own_width
from coma_torch.models.fingerprints import DIGEST, EXACT_LENGTH
from coma_torch.recognition.base import Recognizer
from coma_torch.recognition.enrolment import Enrolled, enrol
from coma_torch.runtime.files import PathLike
from coma_torch.runtime.storage import checksum

_BELOW_ANY_COSINE = -2.0
_NO_FACE = {"rank": WORST_RANK, "genuine": _BELOW_ANY_COSINE, "impostor": torch.nan, "drift": torch.nan}
"""The measures of a probe in which no face was found: a miss and a false reject, with no other trial."""

_FRAGILE_FACES = 12  # a round number for the report's picture
# Checkpoints on disk depend on these two round numbers.
_BEHAVIOUR_FACES = 8  # whose features show whether a recognizer has changed
_MARK_DECIMALS = 2  # so that marks which are found again, and differ by rounding, count as the same


@dataclass(frozen=True, eq=False)
class SweepPlan:
    """The checked arguments of `sweep`.

    Attributes:
        settings: (S, K, 2) the distinct offsets of the axes.
        rings: The tolerance budget's axis, if it is among them. It alone is repeated at the `widths`.
        folder: For checkpoints.
    """

    protocol: Protocol
    axes: list[Axis]
    settings: Tensor
    rings: Axis | None
    widths: list[float]
    show_faces: bool
    seed: int
    folder: PathLike | None
    progress: bool

    def run(self, name: str, recognizer: Recognizer, detailed: bool) -> Outcomes:
        """Sweep one recognizer. `detailed` keeps exact ranks, scores and drift."""
        job = SweepJob(recognizer, self._enrol(recognizer), self.settings, detailed)
        measures = self._measure(job, name)
        if self.rings and self.widths:
            rings_job = replace(job, settings=distinct_settings([self.rings]).offsets, detailed=False)
            by_width = [self._measure(rings_job, name, width)["rank"] for width in self.widths]
            measures["rank_by_width"] = torch.stack(by_width)

        probe = self.protocol.probe
        measures["person"] = _person_numbers(probe)
        measures["mean_faces"] = mean_faces(probe[probe.marked], recognizer.template)
        if self.show_faces:
            fragile = probe[_most_harmed(measures, probe.marked)]
            measures["fragile_faces"] = crops_of(fragile, recognizer.template)[:, 0]
        return Outcomes(name, self.axes, self._facts(recognizer), measures)

    def _enrol(self, recognizer: Recognizer) -> Enrolled | None:
        if not self.protocol.gallery:
            return None
        entries = enrol(recognizer, self.protocol.gallery, self.progress)
        return Enrolled(entries, self.protocol.person.to(recognizer.device), self.protocol.people)

    def _measure(self, job: SweepJob, name: str, width: float | None = None) -> Measures:
        """Run the job on the probes that have a face, and fill in the others as misses."""
        found = self.protocol.probe.marked
        probe = self.protocol.probe[found]
        own = self.protocol.own[found]
        impostors = self.protocol.impostors(len(job.settings), self.seed)[found]
        checkpoint = self._checkpoint(job, label_at_width(name, width), probe, own, impostors)
        measures = job.run(
            probe, own, impostors, width=width, seed=self.seed, checkpoint=checkpoint, progress=self.progress
        )
        if not found.all():
            _fill_in_missing_faces(measures, found)
        if self.protocol.task == "pairs":
            return _as_pair_trials(measures, self.protocol.same)
        return measures

    def _checkpoint(self, job: SweepJob, label: str, probe: Faces, own: Tensor, impostors: Tensor) -> Checkpoint | None:
        """The job's checkpoint. Its digest is stored, so a change in what goes in makes unfinished sweeps void."""
        if self.folder is None:
            return None
        exact = {"settings": job.settings, "own": own, "impostors": impostors, "person": self.protocol.person}
        exact["probes"] = probe.fingerprints()[:, :EXACT_LENGTH]
        exact["marks"] = probe.marks.round(decimals=_MARK_DECIMALS)
        gallery = self.protocol.gallery
        if gallery:
            exact["gallery"] = gallery.fingerprints()[:, :EXACT_LENGTH]
            exact["enrolled"] = gallery.marks.round(decimals=_MARK_DECIMALS)
        behaviour = enrol(job.recognizer, probe[:_BEHAVIOUR_FACES])[0]
        recipe = json.dumps([job.recognizer.recipe(), job.detailed, self.seed])
        return Checkpoint(Path(self.folder), label, recipe, exact, behaviour)

    def _facts(self, recognizer: Recognizer) -> SweepFacts:
        protocol = self.protocol
        found = protocol.probe[protocol.probe.marked]
        return SweepFacts(
            task=protocol.task,
            people=protocol.people,
            probe_set=_probe_set_checksum(protocol),
            face_width=own_width(found),
            border_share=border_share(found, recognizer.template, self.settings),
            notes=list(dict.fromkeys(recognizer.notes + protocol.notes)),
            widths=self.widths,
        )


def _fill_in_missing_faces(measures: Measures, found: Tensor) -> None:
    """Widen the measures of the probes that the (N,) mask marks to all N. One at a time, since they can be large."""
    for name, values in measures.items():
        shape = (len(values), len(found), *values.shape[2:])
        measures[name] = values.new_full(shape, _NO_FACE[name])
        measures[name][:, found] = values


def _as_pair_trials(measures: Measures, same: Tensor) -> Measures:
    """Each pair's one score as a genuine or an impostor trial, with NaN for the other kind."""
    score = measures["genuine"]
    genuine = score.masked_fill(~same, torch.nan)
    impostor = score.masked_fill(same, torch.nan)
    return {"genuine": genuine, "impostor": impostor[..., None], "drift": measures["drift"]}


def _person_numbers(probe: Faces) -> Tensor:
    """(N,) whom each probe shows, for the bootstrap. One without an identity counts as a person of its own."""
    labels = probe.labels(probe.people)
    unused_numbers = len(probe.people) + torch.arange(len(probe))
    return torch.where(labels >= 0, labels, unused_numbers)


def _most_harmed(measures: Measures, found: Tensor) -> Tensor:
    """The rows of the probes whose misses the offsets raise most, or without ranks, of those that drift most."""
    if "rank" in measures:
        missed = (measures["rank"] > 1).float()
        harm = missed.mean(0) - missed[0]
    else:
        harm = measures["drift"].mean(0)
    count = min(_FRAGILE_FACES, int(found.sum()))
    return harm.masked_fill(~found, -torch.inf).topk(count).indices


def _probe_set_checksum(protocol: Protocol) -> str:
    against = protocol.gallery.fingerprints()[:, DIGEST] if protocol.gallery else protocol.own
    probes = protocol.probe.fingerprints()[:, DIGEST]
    return checksum("", {"probes": probes, "own": protocol.own, "gallery": against})
