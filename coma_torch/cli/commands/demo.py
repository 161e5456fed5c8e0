"""`coma demo`."""

from coma_torch.cli.runs import publish
from coma_torch.cli.session import Session
from coma_torch.data.readers.orl import load_orl
from coma_torch.detection.roles import with_marks
from coma_torch.evaluation.sweeps.run import sweep
from coma_torch.recognition.loader import load_recognizer

_RECOGNIZERS = ("fisherface", "e-fisherface", "robust")


def run(session: Session) -> None:
    """Sweep three recognizers on the ORL faces, whose eyes the aligner finds."""
    args = session.arguments
    folder = session.output_folder()
    faces = with_marks(load_orl(), "ORL", session.device, args.progress)
    models = [load_recognizer(name, session.device).fit(faces.train) for name in _RECOGNIZERS]
    result = sweep(models, faces.gallery, faces.probe, seed=args.seed, progress=args.progress)
    publish(session, result, folder)
