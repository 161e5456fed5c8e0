"""`coma sweep`."""

from argparse import Namespace
from pathlib import Path

import numpy as np

from coma_torch.cli.measured import measured_errors
from coma_torch.cli.parser import SWEPT_BY_DEFAULT
from coma_torch.cli.runs import publish
from coma_torch.cli.session import Session
from coma_torch.data.faces import Faces
from coma_torch.data.readers.pairs import Pairs, load_pairs
from coma_torch.evaluation.sweeps import checkpoint
from coma_torch.evaluation.sweeps.axes import Axis, given_axis, paper_axes, sampled_axis, worst_axis
from coma_torch.evaluation.sweeps.result import SweepResult, distinct_names
from coma_torch.evaluation.sweeps.run import sweep
from coma_torch.geometry.error_models import Jitter
from coma_torch.recognition.base import Recognizer
from coma_torch.recognition.fitting import needs_fit, training_rows
from coma_torch.recognition.loader import is_built_in
from coma_torch.report.folder import CHECKPOINT_FOLDER
from coma_torch.runtime.distributed import barrier, is_rank_zero
from coma_torch.runtime.errors import InputError, require

_RANGE = 4
_QUICK_RANGE = 3  # the least that holds the default sigma
_QUICK_PROBES = 100


def run(session: Session) -> None:
    """Fit where needed, sweep, and write the run."""
    args = session.arguments
    faces = session.faces()
    if not args.recognizer:
        args.recognizer = list(SWEPT_BY_DEFAULT)
    folder = session.output_folder()
    models = [session.recognizer(name) for name in args.recognizer]
    pairs = load_pairs(args.pairs, faces) if args.pairs else None
    axes = _axes(session, faces)

    if pairs is None:
        faces.inspect()
    ranked = pairs is None and any(faces.identities)
    if ranked:
        faces = faces.split
        require(len(faces.gallery), f"{args.faces} has no gallery rows.")
        hint = "Mark some rows as probe, or give each person two images."
        require(len(faces.probe), f"{args.faces} has no probes. {hint}")
    session.note(faces.notes)
    for name, model in zip(args.recognizer, models, strict=True):
        _fit(session, name, model, faces, ranked)

    if pairs is not None:
        publish(session, _sweep(args, models, pairs, None, axes, folder), folder)
    elif ranked:
        publish(session, _sweep(args, models, faces.gallery, faces.probe, axes, folder), folder, split=faces)
    else:
        publish(session, _sweep(args, models, None, faces, axes, folder), folder)


def _fit(session: Session, name: str, model: Recognizer, faces: Faces, ranked: bool) -> None:
    if not needs_fit(model, faces, is_built_in(name)):
        return
    require(ranked or "train" in faces.splits, f"{name} needs named faces to train on. Try --recognizer robust.")
    model.fit(training_rows(faces), session.arguments.progress)
    session.note(model.notes)


def _sweep(
    args: Namespace,
    models: list[Recognizer],
    gallery: Faces | Pairs | None,
    probe: Faces | None,
    axes: list[Axis],
    folder: Path,
) -> SweepResult:
    if args.overwrite and is_rank_zero():
        checkpoint.clear(folder / CHECKPOINT_FOLDER)
    barrier()  # nobody reads the chunks while they are being cleared
    labels = distinct_names(list(map(_label, args.recognizer, models)))
    sample = _QUICK_PROBES if args.quick and args.sample is None else args.sample
    return sweep(
        dict(zip(labels, models, strict=True)),
        gallery,
        probe,
        axes=axes,
        sigma=args.sigma,
        rank=args.rank,
        far=args.far,
        scores=args.scores,
        budget=args.budget,
        widths=args.widths or (),
        sample=sample,
        show_faces=args.show_faces,
        seed=args.seed,
        checkpoint=folder / CHECKPOINT_FOLDER,
        progress=args.progress,
    )


def _label(name: str, model: Recognizer) -> str:
    path = Path(name)
    return path.stem if path.suffix == ".safetensors" else model.name


def _axes(session: Session, faces: Faces) -> list[Axis]:
    args = session.arguments
    axes = []
    if args.paper_axes:
        usual_range = _QUICK_RANGE if args.quick else _RANGE
        axes += paper_axes(usual_range if args.range is None else args.range, args.step)
    if args.jitter is not None:
        axes.append(sampled_axis(Jitter(args.jitter), args.draws, args.seed))
    if args.worst is not None:
        axes.append(worst_axis(args.worst))
    if args.measured:
        axes.append(sampled_axis(measured_errors(session, faces), args.draws, args.seed))
    if args.offsets:
        axes.append(_axis_from_file(args.offsets))
    require(axes, "Without the paper's axes, give --jitter, --worst, --measured or --offsets.")
    for axis in axes:
        axis.weights(args.sigma)  # refuses a sigma that the range would truncate, before any fit
    return axes


def _axis_from_file(path: str) -> Axis:
    try:
        return given_axis(np.load(path, mmap_mode="c"))
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    except (ValueError, EOFError):
        raise InputError(f"{path}: it is not a .npy file of numbers.") from None
