"""What all recognizers of a sweep share, and the steps from one recognizer to its `Outcomes`."""

import json
from dataclasses import dataclass, replace
from pathlib import Path

import torch
from torch import Tensor

from coma_torch.data.faces import Faces
from coma_torch.evaluation.metrics import DEFAULT_FAR, WORST_RANK, equal_error_rate, threshold_at_far
from coma_torch.evaluation.protocol import Protocol
from coma_torch.evaluation.sweeps.axes import Axis, distinct_settings
from coma_torch.evaluation.sweeps.checkpoint import Checkpoint
from coma_torch.evaluation.sweeps.engine import Measures, SweepJob, is_worth_predicting, label_at_width
from coma_torch.evaluation.sweeps.outcomes import Outcomes, SweepFacts
from coma_torch.evaluation.sweeps.pictures import border_share, crops_of, mean_faces
from coma_torch.evaluation.sweeps.predicting.interpolation import plan_interpolation
from coma_torch.evaluation.sweeps.predicting.screen import NetworkScreen
from coma_torch.evaluation.ten_fold import ten_folds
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
        far: Of verification, if that was asked for.
        folder: For checkpoints.
    """

    protocol: Protocol
    axes: list[Axis]
    settings: Tensor
    rings: Axis | None
    widths: list[float]
    far: float | None
    show_faces: bool
    seed: int
    folder: PathLike | None
    progress: bool

    def run(self, name: str, recognizer: Recognizer, scores: bool | None) -> Outcomes:
        """Sweep one recognizer. `scores` is as for `sweep`."""
        recognizer.settle_input(self.protocol.gallery or self.protocol.probe)
        verifies = self.far is not None or self.protocol.task == "pairs"
        job = SweepJob(recognizer, self._enrol(recognizer), self.settings, detailed=verifies)
        gathers_errors = verifies and self._has_worst_case  # those of the impostors' predicted scores
        notes: list[str] = []
        if not scores and not gathers_errors and self._is_worth_predicting(job):
            measures = self._predict(job, name, notes)
        else:
            wants_scores = recognizer.wraps_network if scores is None else scores  # beside a network they cost nothing
            measures = self._score(replace(job, detailed=verifies or wants_scores), name, self.protocol.probe.marked)
        measures = self._for_all_probes(measures)
        verified_far = (self.far or DEFAULT_FAR) if verifies and "drift" not in measures else None
        if self.rings and self.widths:
            rings_job = replace(job, settings=distinct_settings([self.rings]).offsets, detailed=False)
            by_width = [self._ranks_at(width, rings_job, name, notes, bool(scores)) for width in self.widths]
            measures["rank_by_width"] = torch.stack(by_width)

        probe = self.protocol.probe
        measures["person"] = _person_numbers(probe)
        measures["mean_faces"] = mean_faces(probe[probe.marked], recognizer.template)
        if self.show_faces:
            fragile = probe[_most_harmed(measures, probe.marked)]
            measures["fragile_faces"] = crops_of(fragile, recognizer.template)[:, 0]
        return Outcomes(name, self.axes, self._facts(recognizer, notes, verified_far), measures)

    @property
    def _has_worst_case(self) -> bool:
        return any(axis.rule == "worst" for axis in self.axes)

    def _enrol(self, recognizer: Recognizer) -> Enrolled | None:
        if not self.protocol.gallery:
            return None
        entries = enrol(recognizer, self.protocol.gallery, self.progress)
        return Enrolled(entries, self.protocol.person.to(recognizer.device), self.protocol.people)

    def _is_worth_predicting(self, job: SweepJob) -> bool:
        return is_worth_predicting(job, int(self.protocol.probe.marked.sum()))

    def _ranks_at(self, width: float, job: SweepJob, name: str, notes: list[str], exhaustive: bool) -> Tensor:
        label = label_at_width(name, width)
        if not exhaustive and self._is_worth_predicting(job):
            measures = self._predict(job, label, notes, width)
        else:
            measures = self._score(job, label, self.protocol.probe.marked, width)
        return self._for_all_probes(measures)["rank"]

    def _predict(self, job: SweepJob, label: str, notes: list[str], width: float | None = None) -> Measures:
        """The fast sweep of a network, which adds a note. If any chunk fails its check, no prediction is kept."""
        assert job.enrolled is not None
        probe = self.protocol.probe
        thresholds = self._thresholds(job, label) if job.detailed else []
        has_five_marks = probe.marks.shape[1] == 5 and probe.marks[probe.marked].isfinite().all()
        plan = plan_interpolation(job.settings, job.recognizer.template, 5 if has_five_marks else 2)
        ranked = self.protocol.task == "identification"
        predictor = NetworkScreen(job.recognizer, job.enrolled, plan, ranked, thresholds, self._has_worst_case)
        measures = self._score(replace(job, predictor=predictor), label, probe.marked, width)

        predicted = measures.pop("predicted")[0]
        failed = predicted.isnan()
        if not failed.any():
            share = max(0, float(predicted.mean()))
            notes.append(f"{label}: {share:.0%} of the crops were predicted, and a sample of them was checked.")
            return measures
        notes.append(f"{label} failed the check of its predictions, so every crop was computed.")
        if failed.all():
            return measures
        rest = probe.marked.clone()
        rest[probe.marked] = ~failed
        again = self._score(job, f"{label}, in full", rest, width)
        for name, values in measures.items():
            values[:, ~failed] = again[name]
        return measures

    def _thresholds(self, job: SweepJob, label: str) -> list[float]:
        """Every threshold that verification will use. They are set on the aligned faces."""
        aligned = self._score(replace(job, settings=job.settings[:1]), f"{label}, aligned", self.protocol.probe.marked)
        trials = self._for_all_probes(aligned)
        genuine = trials["genuine"][~trials["genuine"].isnan()]
        impostor = trials["impostor"][~trials["impostor"].isnan()]
        thresholds = [threshold_at_far(impostor, self.far or DEFAULT_FAR)]
        equal_error = min(max(equal_error_rate(genuine, impostor), 1 / len(impostor)), 0.5)
        thresholds.append(threshold_at_far(impostor, equal_error))
        if self.protocol.task == "pairs" and (folds := ten_folds(genuine, impostor)):
            thresholds += folds.thresholds.unique().tolist()
        return thresholds

    def _score(self, job: SweepJob, label: str, chosen: Tensor, width: float | None = None) -> Measures:
        """The job's measures of the probes of an (N,) mask."""
        probe = self.protocol.probe[chosen]
        own = self.protocol.own[chosen]
        impostors = self.protocol.impostors(len(self.settings), self.seed)[chosen]
        checkpoint = self._checkpoint(job, label, probe, own, impostors)
        return job.run(
            probe, own, impostors, width=width, seed=self.seed, checkpoint=checkpoint, progress=self.progress
        )

    def _for_all_probes(self, measures: Measures) -> Measures:
        """From those of the probes that have a face."""
        found = self.protocol.probe.marked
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
        options = [job.recognizer.recipe(), job.detailed, self.seed]
        if job.predictor:
            options.append({"predicted for the false-accept rate": self.far})
        recipe = json.dumps(options)
        return Checkpoint(Path(self.folder), label, recipe, exact, behaviour)

    def _facts(self, recognizer: Recognizer, notes: list[str], verified_far: float | None) -> SweepFacts:
        protocol = self.protocol
        found = protocol.probe[protocol.probe.marked]
        return SweepFacts(
            task=protocol.task,
            people=protocol.people,
            probe_set=_probe_set_checksum(protocol),
            face_width=own_width(found),
            border_share=border_share(found, recognizer.template, self.settings),
            notes=list(dict.fromkeys([*recognizer.notes, *protocol.notes, *notes])),
            widths=self.widths,
            gallery_faces=len(protocol.gallery or ()),
            input=recognizer.describe_input(),
            verified_far=verified_far,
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
    drift = {"drift": measures["drift"]} if "drift" in measures else {}
    return {"genuine": genuine, "impostor": impostor[..., None], **drift}


def _person_numbers(probe: Faces) -> Tensor:
    """(N,) whom each probe shows, for the bootstrap. One without an identity counts as a person of its own."""
    labels = probe.labels(probe.people)
    unused_numbers = len(probe.people) + torch.arange(len(probe))
    return torch.where(labels >= 0, labels, unused_numbers)


def _most_harmed(measures: Measures, found: Tensor) -> Tensor:
    """The rows of the probes whose misses the offsets raise most, or else of those that drift or lose most."""
    if "rank" in measures:
        missed = (measures["rank"] > 1).float()
        harm = missed.mean(0) - missed[0]
    elif "drift" in measures:
        harm = measures["drift"].mean(0)
    else:
        harm = (measures["genuine"][0] - measures["genuine"].mean(0)).nan_to_num(0)
    count = min(_FRAGILE_FACES, int(found.sum()))
    return harm.masked_fill(~found, -torch.inf).topk(count).indices


def _probe_set_checksum(protocol: Protocol) -> str:
    against = protocol.gallery.fingerprints()[:, DIGEST] if protocol.gallery else protocol.own
    probes = protocol.probe.fingerprints()[:, DIGEST]
    return checksum("", {"probes": probes, "own": protocol.own, "gallery": against})
