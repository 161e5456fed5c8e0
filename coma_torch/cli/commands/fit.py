"""`coma fit`."""

from coma_torch.cli.session import Session
from coma_torch.recognition.fitting import training_rows
from coma_torch.runtime.distributed import is_rank_zero
from coma_torch.runtime.errors import require
from coma_torch.training.recognizers import fit_with_lightning


def run(session: Session) -> None:
    """Fit a recognizer, and save it."""
    session.need("faces", "out")
    args = session.arguments
    faces = session.faces()
    model = session.recognizer(args.recognizer)
    out = session.output_file()
    hint = f"To learn a linear head on it, give {args.recognizer}+head."
    require(model.fit_passes, f"{args.recognizer} has nothing to fit. {hint}")
    fit_with_lightning(model, training_rows(faces), args.progress)
    session.note(model.notes)
    if is_rank_zero():
        model.save(out)
    session.say(f"Fitted {model.name} on {len(model.trained_on):,} faces: {out}")
