"""`coma enrol`."""

from pathlib import Path

from coma_torch.cli.galleries import add_faces, new_gallery, open_gallery
from coma_torch.cli.session import Session
from coma_torch.identification.gallery import Gallery
from coma_torch.runtime.distributed import is_rank_zero
from coma_torch.runtime.errors import require


def run(session: Session) -> None:
    """Make a gallery file, or change one."""
    args = session.arguments
    require(args.out or args.update, "enrol needs --out for a new gallery, or --update to change one.")
    require(args.faces or (args.update and args.remove), "enrol needs FACES, or --update with --remove.")
    require(args.update or not args.remove, "--remove needs --update.")
    if args.update:
        _update(session)
    else:
        faces = session.faces()
        out = session.output_file()
        _save(session, new_gallery(session, faces), out)


def _update(session: Session) -> None:
    args = session.arguments
    faces = session.faces() if args.faces else None
    out = session.output_file() if args.out else _locked(session, Path(args.update))
    gallery = open_gallery(session, args.update)
    if args.remove:
        gallery.remove(*args.remove)
    if faces is not None:
        add_faces(session, gallery, faces)
    _save(session, gallery, out)


def _locked(session: Session, path: Path) -> Path:
    """The path, locked from before it is read until it is written back."""
    session.outputs.wait_for(path, lambda: session.note([f"Waiting for another command that is changing {path}."]))
    if path.stat().st_nlink > 1:
        session.note([f"{path} has hard links, which will keep the gallery as it is now. Symbolic links follow it."])
    return path


def _save(session: Session, gallery: Gallery, out: Path) -> None:
    session.note(gallery.notes)
    if is_rank_zero():
        gallery.save(out)
    session.say(f"{len(gallery.people)} people are enrolled, from {len(gallery.names)} faces: {out}")
