"""`coma sheet`."""

from pathlib import Path

from coma_torch.cli.session import Session
from coma_torch.report.sheet import contact_sheet
from coma_torch.runtime.distributed import is_rank_zero
from coma_torch.runtime.errors import require
from coma_torch.runtime.files import atomic

_SUFFIXES = (".png", ".jpg", ".jpeg", ".pdf")


def run(session: Session) -> None:
    """Write a contact sheet."""
    session.need("faces", "out")
    args = session.arguments
    faces = session.faces()
    out = session.outputs.picture(Path(args.out))
    require(out.suffix.lower() in _SUFFIXES, f"{out} must end in .png, .jpg or .pdf.")
    if is_rank_zero():
        with atomic(out) as scratch:
            contact_sheet(faces, args.count).save(scratch)
    session.say(f"The image-left eye is blue, and the other orange: {out}")
