"""`coma harden`."""

import warnings
from pathlib import Path

from coma_torch.cli.measured import measured_errors
from coma_torch.cli.session import Session
from coma_torch.exporting.drop_in import drop_in_file
from coma_torch.recognition.networks.embedder import Embedder
from coma_torch.runtime.errors import InputError
from coma_torch.runtime.files import write_csv
from coma_torch.training.hardening.run import clear_training, harden
from coma_torch.training.runner import CHECKPOINT_FILE, is_first_process


def run(session: Session) -> None:
    """Tune a network, and write it with its report. One that got worse is not written to --out."""
    session.need("faces", "recognizer", "out")
    args = session.arguments
    out = Path(args.out)
    report_file = out.with_suffix(".report.csv")
    rejected = out.with_suffix(f".rejected{out.suffix}")
    folder = out.with_suffix(".training")
    faces = session.faces()
    model = session.recognizer(args.recognizer)
    errors = measured_errors(session, faces) if args.measured else None
    if is_first_process():
        for path in (out, rejected):
            session.outputs.network(path)
        session.outputs.file(report_file, may_replace=(folder / CHECKPOINT_FILE).exists())
        if isinstance(model, Embedder):
            drop_in_file(model, model.external, out)  # what cannot be written is refused before the long work

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Hardening failed")
        tuned = harden(
            model,
            faces,
            minutes=args.minutes,
            samples=args.samples,
            widths=args.widths or (),
            errors=errors,
            seed=args.seed,
            checkpoint=folder,
            devices=args.devices,
            overwrite=args.overwrite,
            progress=args.progress,
        )
    if not is_first_process():
        return
    session.note([*tuned.notes_on_faces, *model.notes])
    write_csv(report_file, tuned.report.table)
    tuned.save(out if tuned.report.succeeded else rejected)
    clear_training(folder)
    session.say(str(tuned.report))
    if not tuned.report.succeeded:
        raise InputError(f"{out} was not written. Try more and sharper photos, or more minutes. To inspect: {rejected}")
    session.say(f"Hardened {model.name} on {tuned.samples:,} samples: {out}")
