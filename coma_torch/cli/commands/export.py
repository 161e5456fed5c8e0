"""`coma export`."""

from pathlib import Path

from coma_torch.alignment.base import Aligner
from coma_torch.alignment.loader import load_aligner
from coma_torch.cli.session import Session
from coma_torch.exporting.run import export
from coma_torch.models import registry
from coma_torch.recognition.base import Recognizer
from coma_torch.recognition.remedies import Remedy
from coma_torch.runtime.distributed import is_rank_zero
from coma_torch.runtime.errors import require
from coma_torch.runtime.storage import looks_stored, read_tensors


def run(session: Session) -> None:
    """Write a recognizer or `net` as ONNX."""
    args = session.arguments
    require(args.recognizer, "export needs NAME: a recognizer, or the aligner net.")
    out = session.output_network()
    model = _model(session, args.recognizer)
    if is_rank_zero():
        export(model, out)
    if isinstance(model, Aligner):
        session.say(f"Exported {model.name}, from an (H, W, 3) uint8 RGB image and (N, 4) boxes to marks: {out}")
        return
    if isinstance(model, Remedy):
        session.note([f"The file gives the features of {model.name}. Its extra gallery entries are not part of it."])
    shape = f"(B, {model.channels}, {model.template.height}, {model.template.width})"
    session.say(f"Exported {model.name}, from {shape} crops in 0..1 to features of unit length: {out}")


def _model(session: Session, name: str) -> Recognizer | Aligner:
    kind = name
    if Path(name).is_file() and looks_stored(Path(name)):
        kind = read_tensors(name, "model").header["kind"]
    if registry.find(kind, "aligner"):
        return load_aligner(name)
    recognizer = session.recognizer(name)
    require(recognizer.fitted, f"{name} is not fitted. Run coma fit FACES --recognizer {name}, and export its file.")
    return recognizer
