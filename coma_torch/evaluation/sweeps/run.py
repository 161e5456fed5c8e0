"""The sweep: a recognizer's outcomes when the probes' eyes are moved (Shan et al., section 2.1)."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from numbers import Integral
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from coma_torch.data.faces import Faces
from coma_torch.data.readers.pairs import Pairs
from coma_torch.evaluation.metrics import WORST_RANK
from coma_torch.evaluation.protocol import Protocol, prepare
from coma_torch.evaluation.sweeps.axes import Axis, distinct_settings, given_axis, paper_axes, ring_axis
from coma_torch.evaluation.sweeps.checkpoint import Checkpoint
from coma_torch.evaluation.sweeps.engine import Measures, SweepJob
from coma_torch.evaluation.sweeps.outcomes import Outcomes
from coma_torch.evaluation.sweeps.pictures import border_share, crops_of, mean_faces
from coma_torch.evaluation.sweeps.result import SweepResult, distinct_names
from coma_torch.evaluation.widths import checked_widths, own_width, reachable_widths
from coma_torch.models.fingerprints import EXACT_LENGTH
from coma_torch.recognition.base import Recognizer
from coma_torch.recognition.enrolment import Enrolled, enrol
from coma_torch.runtime.errors import require
from coma_torch.runtime.files import PathLike
from coma_torch.runtime.limits import MAX_OUTCOMES
from coma_torch.runtime.storage import checksum

_NO_FACE = {"rank": WORST_RANK, "genuine": -2.0, "impostor": torch.nan, "drift": torch.nan}


def sweep(
    model: Recognizer | Sequence[Recognizer] | Mapping[str, Recognizer],
    gallery: Faces | Pairs | None,
    probe: Faces | None = None,
    offsets: Any = None,
    *,
    axes: Sequence[Axis] | None = None,
    sigma: float = 1.0,
    rank: int = 1,
    far: float | None = None,
    scores: bool | None = None,
    budget: bool = False,
    widths: Sequence[float] = (),
    sample: int | None = None,
    show_faces: bool = False,
    seed: int = 0,
    checkpoint: PathLike | None = None,
    progress: bool = False,
) -> SweepResult:
    """Score the probes at every setting, on each recognizer's own device.

    Args:
        model: A fitted recognizer, or several to compare on the same probes.
        gallery: The faces to enrol; or `Pairs`, for verification; or None, to measure drift alone.
        probe: The faces whose eyes are moved.
        offsets: (S, 2, 2), indexed [setting, eye, xy], in 1/28 of the eye distance.
        axes: From `paper_axes`, `sampled_axis` and `worst_axis`. With neither argument, the paper's three.
        sigma: Of the Gaussian that weights the paper's axes.
        rank: Report rank-k.
        far: Report verification at this false-accept rate.
        scores: Keep exact ranks, scores and drift. By default they are kept for an `Embedder`, and where
            another argument needs them. Without them a linear recognizer sweeps faster.
        budget: Also sweep eye errors of growing size, for the tolerance budget.
        widths: Repeat that with the probes shrunk to these face widths, by the distance protocol. A width above the
            probes' own median is cut to that.
        sample: Score only this many probes, drawn with the seed.
        show_faces: Keep crops of the probes that suffer most, for the report.
        checkpoint: A folder for finished chunks. A second call with the same inputs goes on from them.
    """
    models = _named(model)
    widths = checked_widths(widths)
    chosen = ([] if offsets is None else [given_axis(offsets)]) + list(axes or [])
    chosen = chosen or paper_axes()
    if budget or len(widths):
        chosen.append(ring_axis(seed=seed))
    for axis in chosen:
        axis.weights(sigma)
    require(1 <= rank < WORST_RANK, f"The rank is {rank}. It must lie in 1..{WORST_RANK - 1}.")
    require(far is None or 0 < far < 1, f"The false-accept rate is {far}. It must lie between 0 and 1.")
    settings = distinct_settings(chosen)[0]
    probes = len(gallery.same) if isinstance(gallery, Pairs) else len(probe or ())
    if sample is not None:
        require(isinstance(sample, Integral) and sample >= 1, f"The sample is {sample}. Give one probe or more.")
        probes = min(probes, sample)
    size = probes * (len(settings) + len(widths) * len(chosen[-1].offsets))  # with widths, the last axis is the rings
    require(size <= MAX_OUTCOMES, f"{size:,} probe-settings are past the limit of {MAX_OUTCOMES:,}. Sample the probes.")

    first = next(iter(models.values()))
    trained_on = [each.trained_on for each in models.values()]
    protocol = prepare(gallery, probe, trained_on, first.device, sample=sample, seed=seed, progress=progress)
    require(
        protocol.task == "identification" or not (budget or len(widths)),
        "The tolerance budget needs a gallery and probes.",
    )
    widths, width_notes = reachable_widths(widths, protocol.probe)
    protocol = replace(protocol, probe=protocol.probe.noting(*width_notes))
    needed = rank > 1 or far is not None or protocol.task != "identification"
    trials = protocol.impostors(len(settings), seed).numel() + int((~protocol.same).sum())
    require(
        far is None or far * trials >= 1 - 1e-9, f"{trials} impostor trials cannot show a false-accept rate of {far}."
    )
    runs = []
    for name, each in models.items():
        enrolled = None
        if protocol.gallery:
            enrolled = Enrolled(
                enrol(each, protocol.gallery, progress), protocol.person.to(each.device), protocol.people
            )
        job = SweepJob(each, enrolled, settings, detailed=needed or (each.wraps_network if scores is None else scores))
        measures = _measure(job, protocol, name, None, seed, checkpoint, progress)
        if len(widths):
            rings = replace(job, settings=distinct_settings(chosen[-1:])[0], detailed=False)
            by_width = [_measure(rings, protocol, name, width, seed, checkpoint, progress)["rank"] for width in widths]
            measures["rank_by_width"] = torch.stack(by_width)
        facts = _facts(job, protocol) | {"widths": widths}
        runs.append(Outcomes(name, chosen, facts, measures | _extras(job, protocol, measures, show_faces)))
    return SweepResult(runs, sigma, rank, far, seed)


def _named(model: Any) -> dict[str, Recognizer]:
    models = (
        list(model.values()) if isinstance(model, Mapping) else list(model) if isinstance(model, Sequence) else [model]
    )
    require(
        models and all(isinstance(each, Recognizer) for each in models),
        "sweep takes recognizers. Wrap your own network or function in coma.Embedder.",
    )
    for each in models:
        each.require_fitted()
    return dict(
        zip(model if isinstance(model, Mapping) else distinct_names([m.name for m in models]), models, strict=True)
    )


def _measure(
    job: SweepJob,
    protocol: Protocol,
    name: str,
    width: float | None,
    seed: int,
    folder: PathLike | None,
    progress: bool,
) -> Measures:
    """Run the job on the probes that have a face, and fill in the others as misses."""
    found = protocol.probe.marked
    probe, own = protocol.probe[found], protocol.own[found]
    impostors = protocol.impostors(len(job.settings), seed)[found]
    checkpoint = None
    if folder is not None:
        exact = {
            "settings": job.settings,
            "probes": probe.fingerprints()[:, :EXACT_LENGTH],
            "own": own,
            "impostors": impostors,
        }
        exact |= {"marks": probe.marks.round(decimals=2), "person": protocol.person}
        if protocol.gallery:
            exact |= {
                "gallery": protocol.gallery.fingerprints()[:, :EXACT_LENGTH],
                "enrolled": protocol.gallery.marks.round(decimals=2),
            }
        behaviour = enrol(job.recognizer, probe[:8])[0]
        recipe = json.dumps([job.recognizer.recipe(), job.detailed, seed])
        checkpoint = Checkpoint(Path(folder), name + (f" at {width:g} px" if width else ""), recipe, exact, behaviour)
    measures = job.run(probe, own, impostors, width=width, seed=seed, checkpoint=checkpoint, progress=progress)
    if not found.all():
        for key, values in measures.items():
            measures[key] = values.new_full((len(values), len(found), *values.shape[2:]), _NO_FACE[key])
            measures[key][:, found] = values
    if protocol.task == "pairs":
        score = measures["genuine"]
        genuine, impostor = score.masked_fill(~protocol.same, torch.nan), score.masked_fill(protocol.same, torch.nan)
        return {"genuine": genuine, "impostor": impostor[..., None], "drift": measures["drift"]}
    return measures


def _facts(job: SweepJob, protocol: Protocol) -> dict[str, Any]:
    probe = protocol.probe[protocol.probe.marked]
    against = protocol.gallery.fingerprints()[:, 0] if protocol.gallery else protocol.own
    return {
        "task": protocol.task,
        "people": protocol.people,
        "probe_set": checksum(
            "", {"probes": protocol.probe.fingerprints()[:, 0], "own": protocol.own, "gallery": against}
        ),
        "face_width": own_width(probe),
        "border_share": border_share(probe, job.recognizer.template, job.settings),
        "notes": list(dict.fromkeys(job.recognizer.notes + protocol.notes)),
    }


def _extras(job: SweepJob, protocol: Protocol, measures: Measures, show_faces: bool) -> dict[str, Tensor]:
    probe, template = protocol.probe, job.recognizer.template
    person = probe.labels(probe.people)
    extras = {
        "person": torch.where(person >= 0, person, len(probe.people) + torch.arange(len(probe))),
        "mean_faces": mean_faces(probe[probe.marked], template),
    }
    if show_faces:
        if "rank" in measures:
            harm = (measures["rank"] > 1).float().mean(0) - (measures["rank"][0] > 1).float()
        else:
            harm = measures["drift"].mean(0)
        rows = harm.masked_fill(~probe.marked, -2).topk(min(12, int(probe.marked.sum()))).indices
        extras["fragile_faces"] = crops_of(probe[rows], template)[:, 0]
    return extras
