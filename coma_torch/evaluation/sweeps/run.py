"""The sweep: a recognizer's outcomes when the probes' eyes are moved (Shan et al., section 2.1)."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from numbers import Integral

from numpy.typing import ArrayLike
from torch import Tensor

from coma_torch.data.faces import Faces
from coma_torch.data.readers.pairs import Pairs
from coma_torch.evaluation.metrics import allowed_false_accepts, require_far, require_rank
from coma_torch.evaluation.protocol import Protocol, prepare
from coma_torch.evaluation.sweeps.axes import Axis, distinct_settings, given_axis, paper_axes, ring_axis
from coma_torch.evaluation.sweeps.per_recognizer import SweepPlan
from coma_torch.evaluation.sweeps.result import SweepResult, distinct_names
from coma_torch.evaluation.widths import checked_widths, reachable_widths
from coma_torch.recognition.base import Recognizer
from coma_torch.runtime.errors import require
from coma_torch.runtime.files import PathLike
from coma_torch.runtime.limits import MAX_OUTCOMES


def sweep(
    model: Recognizer | Sequence[Recognizer] | Mapping[str, Recognizer],
    gallery: Faces | Pairs | None,
    probe: Faces | None = None,
    offsets: Tensor | ArrayLike | None = None,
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
    """Score the probes with their marks moved by each of many offsets, on each recognizer's own device.

    Missing eyes are found. Probes that are copies of gallery or training faces, or show people who are not
    enrolled, are left out, and the result's `notes` say so.

    Args:
        model: A fitted recognizer, or several to compare on the same probes. A mapping gives their names.
        gallery: The faces to enrol; or `Pairs`, for verification; or None, to measure drift alone.
        probe: The faces whose marks are moved. `Pairs` bring their own.
        offsets: (S, 2, 2) or (S, 5, 2), indexed [setting, mark, xy], in 1/28 of the eye distance.
        axes: From `paper_axes`, `given_axis`, `sampled_axis` and `worst_axis`. With neither these nor `offsets`,
            the paper's three.
        sigma: Of the Gaussian that weights the paper's axes.
        rank: Report rank-k.
        far: Report verification at this false-accept rate.
        scores: Compute every crop, and keep exact ranks, scores and drift. Without this, networks and linear
            recognizers skip the crops whose decision is clear, and keep only what `rank` and `far` need. By default
            a network keeps its scores in a sweep that is too small to skip any.
        budget: Also sweep eye errors of growing size, for the tolerance budget.
        widths: Repeat that with the probes shrunk to these face widths, by the distance protocol. A width above the
            probes' own median is cut to that.
        sample: Score only this many probes, drawn with the seed.
        show_faces: Keep crops of the probes that suffer most, for the report.
        seed: Of everything drawn: the sample, the impostors, the budget's errors and noise, and the intervals.
        checkpoint: A folder for finished chunks. A second call with the same inputs goes on from them.
        progress: Show progress bars.

    Returns:
        Every probe's outcome at every setting, from which its methods make tables and plots.

    Example:
        >>> import coma_torch as coma
        >>> orl = coma.load_orl()
        >>> faces = orl[orl.labels(orl.people) < 3]
        >>> model = coma.Eigenface().fit(faces.train)
        >>> result = coma.sweep(model, faces.gallery, faces.probe, axes=coma.paper_axes(reach=3, step=3))
        >>> result.summary()["axis"].tolist()
        ['translation', 'rotation', 'scale']
        >>> tuple(result.hits.shape)  # 9 + 3 + 3 settings, and 15 probes
        (15, 15)
    """
    recognizers = _named_recognizers(model)
    widths = checked_widths(widths)
    axes = _chosen_axes(offsets, axes)
    rings = None
    if budget or widths:
        rings = ring_axis(seed=seed)
        axes.append(rings)
    _require_reportable(axes, sigma, rank, far)
    settings = distinct_settings(axes).offsets
    settings_per_width = len(rings.offsets) if rings else 0
    _require_within_limit(_probe_count(gallery, probe, sample), len(settings) + len(widths) * settings_per_width)

    device = next(iter(recognizers.values())).device
    trained_on = [recognizer.trained_on for recognizer in recognizers.values()]
    protocol = prepare(gallery, probe, trained_on, device, sample=sample, seed=seed, progress=progress)
    if rings:
        require(protocol.task == "identification", "The tolerance budget needs a gallery and probes.")
    if far is not None:
        _require_enough_impostors(protocol, len(settings), far, seed)
    widths, width_notes = reachable_widths(widths, protocol.probe)
    protocol = replace(protocol, probe=protocol.probe.noting(*width_notes))

    plan = SweepPlan(
        protocol, axes, settings, rings, widths, far, show_faces, seed=seed, folder=checkpoint, progress=progress
    )
    if rank > 1 or protocol.task == "drift":
        scores = True
    runs = [plan.run(name, recognizer, scores) for name, recognizer in recognizers.items()]
    return SweepResult(runs, sigma, rank, far, seed)


def _named_recognizers(model: Recognizer | Sequence[Recognizer] | Mapping[str, Recognizer]) -> dict[str, Recognizer]:
    """The recognizers, checked, each under a name of its own."""
    if isinstance(model, Mapping):
        _require_fitted_recognizers(list(model.values()))
        return dict(model)
    recognizers = list(model) if isinstance(model, Sequence) else [model]
    _require_fitted_recognizers(recognizers)
    names = distinct_names([recognizer.name for recognizer in recognizers])
    return dict(zip(names, recognizers, strict=True))


def _require_fitted_recognizers(models: Sequence[Recognizer]) -> None:
    require(
        models and all(isinstance(model, Recognizer) for model in models),
        "sweep takes recognizers. Wrap your own network or function in coma.Embedder.",
    )
    for model in models:
        model.require_fitted()


def _chosen_axes(offsets: Tensor | ArrayLike | None, axes: Sequence[Axis] | None) -> list[Axis]:
    chosen = []
    if offsets is not None:
        chosen.append(given_axis(offsets))
    if axes:
        chosen.extend(axes)
    if not chosen:
        return paper_axes()
    return chosen


def _require_reportable(axes: Sequence[Axis], sigma: float, rank: int, far: float | None) -> None:
    """Refuse before the sweep what its tables would refuse after it."""
    for axis in axes:
        axis.weights(sigma)
    require_rank(rank)
    if far is not None:
        require_far(far)


def _probe_count(gallery: Faces | Pairs | None, probe: Faces | None, sample: int | None) -> int:
    """The most probes that will be scored. No image is read."""
    count = 0
    if isinstance(gallery, Pairs):
        count = len(gallery.same)
    elif probe is not None:
        count = len(probe)
    if sample is None:
        return count
    require(isinstance(sample, Integral) and sample >= 1, f"The sample is {sample}. Give one probe or more.")
    return min(count, sample)


def _require_within_limit(probes: int, settings: int) -> None:
    size = probes * settings
    require(size <= MAX_OUTCOMES, f"{size:,} probe-settings are past the limit of {MAX_OUTCOMES:,}. Sample the probes.")


def _require_enough_impostors(protocol: Protocol, settings: int, far: float, seed: int) -> None:
    impostor_pairs = int((~protocol.same).sum())
    trials = protocol.impostors(settings, seed).numel() + impostor_pairs
    require(
        allowed_false_accepts(far, trials) >= 1, f"{trials} impostor trials cannot show a false-accept rate of {far}."
    )
