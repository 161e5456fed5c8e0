"""The commands that work photo by photo: align, enrol, identify and sheet."""

from pathlib import Path

from coma_torch.alignment.base import CONFIDENT
from coma_torch.alignment.loader import load_aligner
from coma_torch.cli.outputs import on_rank_zero
from coma_torch.cli.session import Session
from coma_torch.data.faces import Faces
from coma_torch.data.readers.manifest import write_manifest, written_paths
from coma_torch.detection.loader import load_detector
from coma_torch.detection.locate import find_eyes
from coma_torch.geometry.templates import Template, as_template
from coma_torch.identification.gallery import Gallery
from coma_torch.models.reading import read_model
from coma_torch.recognition.fitting import needs_fit, training_rows
from coma_torch.recognition.loader import is_built_in, network_source
from coma_torch.report.crops import CropFolder
from coma_torch.runtime.distributed import is_rank_zero
from coma_torch.runtime.errors import require
from coma_torch.runtime.files import atomic, write_csv


def align(session: Session) -> None:
    """Write every row's eyes and confidence, and its crop on request."""
    session.need("faces", "out")
    a, faces = session.arguments, session.faces()
    out = Path(a.out)
    template = as_template(a.template)
    crops = _crop_folder(session, faces) if a.crops else None
    session.outputs.file(out, may_replace=crops is not None and crops.manifest_is_unfinished)
    aligner, detector = load_aligner(a.aligner, session.device), load_detector(a.cascade, session.device, a.smallest)
    found = find_eyes(faces, aligner, detector=detector, every_face=a.every_face, progress=a.progress)
    session.note(found.faces.notes)
    if unboxed := int(faces.rough_boxes()[:, 0].isnan().sum()):
        session.note([f"{unboxed} images had no box and no eyes, so the detector looked for their faces."])
    if is_rank_zero():
        columns: dict[str, object] = {"confidence": found.confidence.double().numpy().round(4)}
        if crops:
            _write_with_crops(session, found.faces, crops, template, columns)
        else:
            write_manifest(out, found.faces, **columns)
    marked = found.faces.marked
    doubtful = int((marked & (found.confidence < CONFIDENT)).sum())
    session.say(f"Aligned {int(marked.sum())} faces, {doubtful} doubtfully; {int((~marked).sum())} have no face: {out}")


def _crop_folder(session: Session, faces: Faces) -> CropFolder:
    """--crops, once it is known that writing there loses nothing."""
    a = session.arguments
    folder = Path(a.crops)
    out = Path(a.out)
    session.outputs.hold_folder(folder)
    session.outputs.expect([out], may_replace=True)
    session.outputs.require_apart(folder)

    def look() -> CropFolder:
        with session.inputs.paused():
            crops = CropFolder(folder, out, a.overwrite)
        _expect_crops(session, crops, faces)
        return crops

    return on_rank_zero(look)


def _expect_crops(session: Session, crops: CropFolder, faces: Faces) -> None:
    session.outputs.expect((crops.folder / name for name in crops.earlier), may_replace=True)
    new = (path for path in crops.paths(faces) if path.name not in crops.unfinished)
    session.outputs.expect(new, session.arguments.overwrite)


def _write_with_crops(
    session: Session, faces: Faces, crops: CropFolder, template: Template, columns: dict[str, object]
) -> None:
    out = Path(session.arguments.out)
    session.outputs.check(out)
    _expect_crops(session, crops, faces)  # with --every-face, the rows are known only now
    with crops.writing(faces, template) as paths:
        write_manifest(out, faces, **columns, crop=written_paths(paths, out.parent))
    if others := crops.count() - int(faces.marked.sum()):
        session.note([f"{crops.folder} also holds {others} crops that {out} never listed. They were left as they are."])


def _saved_gallery(session: Session, path: str) -> Gallery:
    a = session.arguments
    require(a.recognizer is None, f"{path} holds its own recognizer, so --recognizer cannot be given.")
    return read_model(path, Gallery, network_source(a.embedder, session.device, batch_size=a.batch_size)).to(
        session.device
    )


def _enrolled(session: Session, gallery: Gallery | None, faces: Faces) -> Gallery:
    """Add the gallery rows, or all rows if there is no split."""
    name, progress = session.arguments.recognizer, session.arguments.progress
    train = None
    if gallery is None:
        gallery = Gallery(session.recognizer(name or "robust"))
        if name and "train" in faces.splits and needs_fit(gallery.recognizer, faces, is_built_in(name)):
            train = training_rows(faces)
    session.note(gallery.add(faces.gallery if any(faces.splits) else faces, train=train, progress=progress).notes)
    return gallery


def _updated_file(session: Session) -> Path:
    """--update, locked from before it is read until it is written back."""
    path = Path(session.arguments.update)
    session.outputs.wait_for(path, lambda: session.note([f"Waiting for another command that is changing {path}."]))
    if path.stat().st_nlink > 1:
        session.note([f"{path} has hard links, which will keep the gallery as it is now. Symbolic links follow it."])
    return path


def enrol(session: Session) -> None:
    """Make a gallery file, or change one."""
    a = session.arguments
    require(a.out or a.update, "enrol needs --out for a new gallery, or --update to change one.")
    require(a.faces or (a.update and a.remove), "enrol needs FACES, or --update with --remove.")
    faces = session.faces() if a.faces else None
    out = session.output_file() if a.out else _updated_file(session)
    gallery = _saved_gallery(session, a.update) if a.update else None
    require(gallery is not None or not a.remove, "--remove needs --update.")
    if gallery is not None and a.remove:
        gallery.remove(*a.remove)
    gallery = _enrolled(session, gallery, faces) if faces else gallery
    assert gallery is not None
    session.note(gallery.notes)
    if is_rank_zero():
        gallery.save(out)
    session.say(f"{len(gallery.people)} people are enrolled, from {len(gallery.names)} faces: {out}")


def identify(session: Session) -> None:
    """Write a name, or nothing, for each face."""
    session.need("faces", "gallery", "out")
    a, faces = session.arguments, session.faces()
    require(0 < a.far < 1, f"--far is {a.far}. It must lie between 0 and 1.")
    saved = _is_saved(Path(a.gallery))
    people = None if saved else session.other_faces(a.gallery)
    out, detector = session.output_file(), load_detector(a.cascade, session.device, a.smallest)
    faces.inspect()
    gallery = _enrolled(session, None, people) if people else _saved_gallery(session, a.gallery)
    named = gallery.identify(
        faces, far=a.far, threshold=a.threshold, every_face=a.every_face, detector=detector, progress=a.progress
    )
    session.note(named.faces.notes)
    if is_rank_zero():
        write_csv(out, named.table(out.parent))
    count, found = sum(map(bool, named.identities)), int(named.faces.marked.sum())
    session.say(
        f"Named {count} faces among {len(gallery.people)} people; "
        f"{found - count} are unknown, and {len(named.faces) - found} rows have no face: {out}"
    )


def _is_saved(path: Path) -> bool:
    """Whether a file starts as safetensors do: eight bytes of length, then JSON."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return path.suffix == ".safetensors" or file.read(9)[5:] == b"\0\0\0{"


def sheet(session: Session) -> None:
    """Write a contact sheet."""
    from coma_torch.report.sheet import contact_sheet

    session.need("faces", "out")
    faces = session.faces()
    out = session.outputs.picture(Path(session.arguments.out))
    require(out.suffix.lower() in (".png", ".jpg", ".jpeg", ".pdf"), f"{out} must end in .png, .jpg or .pdf.")
    if is_rank_zero():
        with atomic(out) as scratch:
            contact_sheet(faces, session.arguments.count).save(scratch)
    session.say(f"The image-left eye is blue, and the other orange: {out}")
