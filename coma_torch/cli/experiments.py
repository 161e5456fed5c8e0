"""The commands that write a run folder: demo, sweep, compare and report."""

from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from coma_torch.alignment.marking import with_eyes
from coma_torch.cli.config import resolved
from coma_torch.cli.session import Session
from coma_torch.data.faces import Faces
from coma_torch.data.manifest import write_manifest
from coma_torch.data.orl import load_orl
from coma_torch.data.pairs import load_pairs
from coma_torch.distributed import gather, is_first
from coma_torch.errors import InputError, require
from coma_torch.evaluation import axes as axis
from coma_torch.evaluation import checkpoint
from coma_torch.evaluation.compare import DEFAULT_ALIGNERS, can_rank
from coma_torch.evaluation.compare import compare as run_comparison
from coma_torch.evaluation.comparison import COMPARISON_FILE, Comparison
from coma_torch.evaluation.result import SweepResult, distinct_names, load_run
from coma_torch.evaluation.scenes import matching_eyes
from coma_torch.evaluation.sweep import sweep as run_sweep
from coma_torch.geometry.offsets import Jitter, Measured
from coma_torch.recognition.base import Recognizer
from coma_torch.recognition.catalogue import load_recognizer, training_faces
from coma_torch.report.folder import claim_folder, draw_run, save_run


def demo(session: Session) -> None:
    """Fisherface, E-Fisherface and robust on the ORL faces, whose eyes the aligner finds."""
    folder = claim_folder(session.output_folder(), session.arguments.overwrite, session.inputs)
    faces = with_eyes(load_orl(), "ORL", session.device, session.arguments.progress)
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
    folder = claim_folder(session.output_folder(), a.overwrite, session.inputs)
    names = a.recognizer = a.recognizer or ["fisherface", "e-fisherface"]
    models = [session.recognizer(name) for name in names]
    pairs = load_pairs(a.pairs, faces) if a.pairs else None
    axes = _axes(session, faces, max(len(model.template.marks) for model in models))
    if not pairs:
        faces.inspect()
    ranked = not pairs and any(faces.identities)
    if ranked:
        faces = faces.split
        require(len(faces.gallery), f"{a.faces} has no gallery rows.")
        require(len(faces.probe), f"{a.faces} has no probes. Mark some rows as probe, or give each person two images.")
    session.note(faces.notes)
    _fit_all(session, names, models, faces, ranked)
    if a.overwrite and is_first():
        checkpoint.clear(folder / "unfinished")
    gather([None])  # nobody reads the chunks while they are being cleared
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
        checkpoint=folder / "unfinished",
    )
    _publish(session, result, folder, faces if ranked else None)


def _label(name: str, model: Recognizer) -> str:
    return Path(name).stem if Path(name).suffix == ".safetensors" else model.name


def _fit_all(session: Session, names: list[str], models: list[Recognizer], faces: Faces, ranked: bool) -> None:
    with_found_eyes = None
    for name, model in zip(names, models, strict=True):
        if not ranked and "train" not in faces.splits:
            require(
                model.fitted,
                f"{name} needs named faces to train on. Try --recognizer robust.",
            )
        elif training := training_faces(model, name, faces):
            with_found_eyes = with_found_eyes or with_eyes(
                training, "train", session.device, session.arguments.progress
            )
            session.note(model.fit(with_found_eyes, session.arguments.progress).notes)


def _axes(session: Session, faces: Faces, marks: int) -> list[axis.Axis]:
    a = session.arguments
    axes = axis.paper_axes((3 if a.quick else 4) if a.range is None else a.range, a.step) if a.paper_axes else []
    if a.jitter is not None:
        axes.append(axis.sampled_axis(Jitter(a.jitter), a.draws, a.seed, min(marks, faces.marks.shape[1])))
    if a.worst is not None:
        axes.append(axis.worst_axis(a.worst))
    if a.measured:
        marked = faces[faces.marked]
        other = matching_eyes(marked, session.other_faces(a.measured))
        both = ~other.isnan().any(2).any(1)
        require(both.any(), f"No image has eyes in both {a.faces} and {a.measured}.")
        session.note(
            [f"The measured errors are those of the {int(both.sum())} of {len(marked)} rows that have both marks."]
        )
        axes.append(axis.sampled_axis(Measured.between(marked.eyes[both], other[both]), a.draws, a.seed))
    if a.offsets:
        try:
            axes.append(axis.given_axis(np.load(a.offsets)))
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
    folder = claim_folder(session.output_folder(), a.overwrite, session.inputs)
    model = session.recognizer(a.recognizer)
    ranked = can_rank(faces)
    result = run_comparison(
        faces,
        dict(zip(distinct_names([Path(name).name for name in aligners]), aligners.values(), strict=True)),
        model,
        refit=ranked and training_faces(model, a.recognizer, faces) is not None,
        widths=None if a.as_they_are else a.widths,
        **{key: getattr(a, key) for key in ("boxes", "draws", "seed", "progress")},
    )
    _publish(session, result, folder, faces.split if ranked else None)


def report(session: Session) -> None:
    """Redraw one run, or overlay several."""
    a = session.arguments
    require(a.runs, "report needs the folder of a run.")
    changes: dict[str, Any] = {key: getattr(a, key) for key in ("sigma", "rank", "far") if getattr(a, key) is not None}
    result: SweepResult | Comparison
    if all((Path(run) / COMPARISON_FILE).exists() for run in a.runs):
        require(not changes, "--sigma, --rank and --far apply to sweeps, not to comparisons.")
        result = Comparison.read(*(Path(run) / COMPARISON_FILE for run in a.runs))
    else:
        result = replace(load_run(*a.runs), **changes)
        if a.far is not None:
            result.verification()
    result.summary()  # a refused sigma must stop us before anything is written
    first = Path(a.runs[0])
    in_place = len(a.runs) == 1 and first.is_dir() and Path(a.out or first).resolve() == first.resolve()
    if in_place and (a.overwrite or not changes):
        if is_first():
            _show(session, result, draw_run(result, first, a.figures or ()))
    else:
        folder = session.output_folder()
        require(
            all(folder.resolve() != Path(run).resolve() for run in a.runs) or in_place,
            f"{folder} is one of the inputs.",
        )
        _publish(session, result, claim_folder(folder, a.overwrite, session.inputs))


def _publish(session: Session, result: SweepResult | Comparison, folder: Path, split: Faces | None = None) -> None:
    if is_first():
        a = session.arguments
        page = save_run(result, folder, figures=a.figures or (), config=resolved(a), overwrite=a.overwrite)
        if split:
            write_manifest(folder / "split.csv", split)
        checkpoint.clear(folder / "unfinished")
        _show(session, result, page)


def _show(session: Session, result: SweepResult | Comparison, page: Path) -> None:
    from coma_torch.report import text

    if isinstance(result, SweepResult):
        session.note(text.sweep_notes(result))
        session.say(text.as_text(text.sweep_tables(result)), "", text.sweep_finding(result), *result.budget())
    else:
        session.note(result.notes)
        session.say(text.as_text(text.comparison_tables(result)), "", text.comparison_finding(result))
    session.say(f"Report: {page}")
