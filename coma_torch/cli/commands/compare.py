"""`coma compare`."""

from importlib.util import find_spec
from pathlib import Path

from coma_torch.cli.runs import publish
from coma_torch.cli.session import Session
from coma_torch.data.faces import Faces
from coma_torch.evaluation.aligners.run import DEFAULT_ALIGNERS, can_rank, compare
from coma_torch.evaluation.sweeps.result import distinct_names
from coma_torch.recognition.fitting import needs_fit
from coma_torch.recognition.loader import is_built_in


def run(session: Session) -> None:
    """Compare aligners, and write the run."""
    args = session.arguments
    faces = session.faces()
    aligners = _aligners(session)
    folder = session.output_folder()
    model = session.recognizer(args.recognizer)
    split = faces.split if can_rank(faces) else None
    refit = split is not None and needs_fit(model, split, is_built_in(args.recognizer))
    result = compare(
        faces,
        aligners,
        model,
        refit=refit,
        widths=None if args.as_they_are else args.widths,
        boxes=args.boxes,
        detector=args.detector if args.boxes == "detector" else None,
        far=args.far,
        draws=args.draws,
        seed=args.seed,
        progress=args.progress,
    )
    publish(session, result, folder, split)


def _aligners(session: Session) -> dict[str, str | Faces]:
    """By label: an aligner's name, or another tool's list of marks."""
    names = list(dict.fromkeys(session.arguments.aligner or DEFAULT_ALIGNERS))
    if not session.arguments.aligner and not find_spec("cv2"):
        names.remove("haar")
        session.note(['haar is left out, since it needs the "haar" extra.'])
    labels = distinct_names([Path(name).name for name in names])
    aligners: dict[str, str | Faces] = {}
    for label, name in zip(labels, names, strict=True):
        aligners[label] = session.other_faces(name) if name.lower().endswith(".csv") else name
    return aligners
