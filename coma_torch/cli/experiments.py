"""The commands that write a run folder: demo, sweep, compare and report."""

from collections.abc import Sequence
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from coma_torch.cli.config import resolved
from coma_torch.cli.session import Session
from coma_torch.cli.unused_options import SWEPT_BY_DEFAULT
from coma_torch.data.faces import Faces
from coma_torch.data.matching import match_marks
from coma_torch.data.readers.orl import load_orl
from coma_torch.data.readers.pairs import load_pairs
from coma_torch.detection.roles import with_marks
from coma_torch.evaluation.aligners.result import COMPARISON_FILE, Comparison
from coma_torch.evaluation.aligners.run import DEFAULT_ALIGNERS, can_rank
from coma_torch.evaluation.aligners.run import compare as run_comparison
from coma_torch.evaluation.sweeps import axes as axis
from coma_torch.evaluation.sweeps import checkpoint
from coma_torch.evaluation.sweeps.result import SweepResult, distinct_names, load_run
from coma_torch.evaluation.sweeps.run import sweep as run_sweep
from coma_torch.geometry.offsets import Jitter, Measured
from coma_torch.recognition.base import Recognizer
from coma_torch.recognition.fitting import needs_fit, training_rows
from coma_torch.recognition.loader import is_built_in, load_recognizer
from coma_torch.report.folder import CHECKPOINT_FOLDER, RUN_FILES, redraw_run, writing_run
from coma_torch.runtime.distributed import all_gather, is_rank_zero
from coma_torch.runtime.errors import InputError, require


def demo(session: Session) -> None:
    """Fisherface, E-Fisherface and robust on the ORL faces, whose eyes the aligner finds."""
    folder = session.output_folder()
    faces = with_marks(load_orl(), "ORL", session.device, session.arguments.progress)
    models = [
        load_recognizer(name, session.device).fit(faces.train) for name in ("fisherface", "e-fisherface", "robust")
    ]
    result = run_sweep(
        models, faces.gallery, faces.probe, seed=session.arguments.seed, progress=session.arguments.progress
    )
    _publish(session, result, folder)


def sweep(session: Session) -> None:
    """Fit where needed, sweep, and write the run."""
    a, faces = session.arguments, session.faces()
    names = a.recognizer = a.recognizer or list(SWEPT_BY_DEFAULT)
    folder = session.output_folder()
    models = [session.recognizer(name) for name in names]
    pairs = load_pairs(a.pairs, faces) if a.pairs else None
    axes = _axes(session, faces)
    if not pairs:
        faces.inspect()
    ranked = not pairs and any(faces.identities)
    if ranked:
        faces = faces.split
        require(len(faces.gallery), f"{a.faces} has no gallery rows.")
        require(len(faces.probe), f"{a.faces} has no probes. Mark some rows as probe, or give each person two images.")
    session.note(faces.notes)
    _fit_all(session, names, models, faces, ranked)
    if a.overwrite and is_rank_zero():
        checkpoint.clear(folder / CHECKPOINT_FOLDER)
    all_gather([None])  # nobody reads the chunks while they are being cleared
    result = run_sweep(
        dict(
            zip(
                distinct_names([_label(name, model) for name, model in zip(names, models, strict=True)]),
                models,
                strict=True,
            )
        ),
        pairs or (faces.gallery if ranked else None),
        None if pairs else faces.probe if ranked else faces,
        axes=axes,
        **{
            key: getattr(a, key)
            for key in ("sigma", "rank", "far", "scores", "budget", "show_faces", "seed", "progress")
        },
        widths=a.widths or (),
        sample=100 if a.quick and a.sample is None else a.sample,
        checkpoint=folder / CHECKPOINT_FOLDER,
    )
    _publish(session, result, folder, faces if ranked else None)


def _label(name: str, model: Recognizer) -> str:
    return Path(name).stem if Path(name).suffix == ".safetensors" else model.name


def _fit_all(session: Session, names: list[str], models: list[Recognizer], faces: Faces, ranked: bool) -> None:
    for name, model in zip(names, models, strict=True):
        if needs_fit(model, faces, is_built_in(name)):
            require(
                ranked or "train" in faces.splits, f"{name} needs named faces to train on. Try --recognizer robust."
            )
            session.note(model.fit(training_rows(faces), session.arguments.progress).notes)


def _axes(session: Session, faces: Faces) -> list[axis.Axis]:
    a = session.arguments
    axes = axis.paper_axes((3 if a.quick else 4) if a.range is None else a.range, a.step) if a.paper_axes else []
    if a.jitter is not None:
        axes.append(axis.sampled_axis(Jitter(a.jitter), a.draws, a.seed))
    if a.worst is not None:
        axes.append(axis.worst_axis(a.worst))
    if a.measured:
        marked = faces[faces.marked]
        other = match_marks(marked, session.other_faces(a.measured))
        both = ~other.isnan().any(2).any(1)
        require(both.any(), f"No image has eyes in both {a.faces} and {a.measured}.")
        session.note(
            [f"The measured errors are those of the {int(both.sum())} of {len(marked)} rows that have both marks."]
        )
        axes.append(axis.sampled_axis(Measured.between(marked.eyes, other), a.draws, a.seed))
    if a.offsets:
        try:
            axes.append(axis.given_axis(np.load(a.offsets, mmap_mode="c")))
        except (ValueError, EOFError) as error:
            cause = error if isinstance(error, InputError) else "it is not a .npy file of numbers."
            raise InputError(f"{a.offsets}: {cause}") from None
    require(axes, "Without the paper's axes, give --jitter, --worst, --measured or --offsets.")
    for each in axes:
        each.weights(a.sigma)
    return axes


def compare(session: Session) -> None:
    """Compare aligners, and write the run."""
    a, faces = session.arguments, session.faces()
    names = a.aligner or list(DEFAULT_ALIGNERS)
    if not a.aligner and not find_spec("cv2"):
        names.remove("haar")
        session.note(['haar is left out, since it needs the "haar" extra.'])
    aligners = {name: session.other_faces(name) if name.lower().endswith(".csv") else name for name in names}
    folder = session.output_folder()
    model = session.recognizer(a.recognizer)
    ranked = can_rank(faces)
    result = run_comparison(
        faces,
        dict(zip(distinct_names([Path(name).name for name in aligners]), aligners.values(), strict=True)),
        model,
        refit=ranked and needs_fit(model, faces.split, is_built_in(a.recognizer)),
        widths=None if a.as_they_are else a.widths,
        **{key: getattr(a, key) for key in ("boxes", "draws", "seed", "progress")},
    )
    _publish(session, result, folder, faces.split if ranked else None)


def report(session: Session) -> None:
    """Redraw one run, or overlay several."""
    a = session.arguments
    require(a.runs, "report needs the folder of a run.")
    changes: dict[str, Any] = {key: getattr(a, key) for key in ("sigma", "rank", "far") if getattr(a, key) is not None}
    first = Path(a.runs[0])
    is_own_folder = len(a.runs) == 1 and first.is_dir() and Path(a.out or first).resolve() == first.resolve()
    in_place = is_own_folder and (a.overwrite or not changes)
    if in_place:
        session.outputs.hold_folder(first)  # before reading, so that no other run replaces what we draw
    result: SweepResult | Comparison
    if all((Path(run) / COMPARISON_FILE).exists() for run in a.runs):
        require(not changes, "--sigma, --rank and --far apply to sweeps, not to comparisons.")
        result = Comparison.read(*(Path(run) / COMPARISON_FILE for run in a.runs))
    else:
        result = replace(load_run(*a.runs), **changes)
        if a.far is not None:
            result.verification()
    result.summary()  # a refused sigma must stop us before anything is written
    if in_place:
        if is_rank_zero():
            _show(session, _findings(result), redraw_run(result, first, a.figures or ()))
        return
    if a.out and not is_own_folder:
        require(all(Path(a.out).resolve() != Path(run).resolve() for run in a.runs), f"{a.out} is one of the inputs.")
    _publish(session, result, session.output_folder())


class _Findings(NamedTuple):
    notes: Sequence[str]
    lines: Sequence[str]


def _publish(session: Session, result: SweepResult | Comparison, folder: Path, split: Faces | None = None) -> None:
    if is_rank_zero():
        a = session.arguments
        for name in RUN_FILES:  # also those that will be removed and not written
            session.outputs.check(folder / name)
        with writing_run(result, folder, a.figures or (), resolved(a), a.overwrite, split) as page:
            findings = _findings(result)  # slow enough for a Ctrl-C, after which the command must run again
        _show(session, findings, page)


def _findings(result: SweepResult | Comparison) -> _Findings:
    from coma_torch.report import text

    if isinstance(result, SweepResult):
        tables = text.as_text(text.sweep_tables(result))
        return _Findings(text.sweep_notes(result), [tables, "", text.sweep_finding(result), *result.budget()])
    tables = text.as_text(text.comparison_tables(result))
    return _Findings(result.notes, [tables, "", text.comparison_finding(result)])


def _show(session: Session, findings: _Findings, page: Path) -> None:
    session.note(findings.notes)
    session.say(*findings.lines, f"Report: {page}")
