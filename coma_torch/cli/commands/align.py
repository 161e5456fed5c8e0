"""`coma align`."""

from pathlib import Path

from coma_torch.alignment.base import CONFIDENT
from coma_torch.alignment.loader import load_aligner
from coma_torch.cli.outputs import on_rank_zero
from coma_torch.cli.session import Session
from coma_torch.cli.videos import is_video, run_on_video
from coma_torch.data.faces import Faces
from coma_torch.data.readers.manifest import write_manifest, written_paths
from coma_torch.detection.loader import load_detector
from coma_torch.detection.locate import Found, find_eyes
from coma_torch.geometry.templates import Template, as_template
from coma_torch.report.crop_folder import CropFolder
from coma_torch.runtime.distributed import is_rank_zero
from coma_torch.runtime.errors import require


def run(session: Session) -> None:
    """Write every row's marks and confidence, and its crop on request."""
    session.need("faces", "out")
    args = session.arguments
    if is_video(session):
        require(not args.crops, "For the crops of a video, run coma align --crops on the list that this writes.")
        run_on_video(session, lambda: None, aligner=None if args.aligner == "net" else args.aligner)
        return
    faces = session.faces()
    out = Path(args.out)
    template = as_template(args.template)
    crops = _crop_folder(session, faces) if args.crops else None
    session.outputs.file(out, may_replace=crops is not None and crops.manifest_is_unfinished)

    aligner = load_aligner(args.aligner, session.device)
    detector = load_detector(args.detector, session.device, args.smallest)
    found = find_eyes(faces, aligner, detector=detector, every_face=args.every_face, progress=args.progress)
    session.note(found.faces.notes)
    unboxed = int(faces.rough_boxes().isnan().any(1).sum())
    if unboxed:
        session.note([f"{unboxed} images had no box and no eyes, so the detector looked for their faces."])

    if is_rank_zero():
        columns: dict[str, object] = {"confidence": found.confidence.double().numpy().round(4)}
        if crops:
            _write_with_crops(session, found.faces, crops, template, columns)
        else:
            write_manifest(out, found.faces, **columns)
    session.say(f"{_counts(found)}: {out}")


def _counts(found: Found) -> str:
    has_face = found.faces.marked
    aligned = int(has_face.sum())
    doubtful = int((found.confidence[has_face] < CONFIDENT).sum())
    return f"Aligned {aligned} faces, {doubtful} doubtfully; {len(has_face) - aligned} have no face"


def _crop_folder(session: Session, faces: Faces) -> CropFolder:
    """--crops, once it is known that writing there loses nothing."""
    args = session.arguments
    folder = Path(args.crops)
    out = Path(args.out)
    session.outputs.hold_folder(folder)
    session.outputs.expect([out], may_replace=True)
    session.outputs.require_apart(folder)

    def look() -> CropFolder:
        with session.inputs.paused():
            crops = CropFolder(folder, out, args.overwrite)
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
    others = crops.count() - int(faces.marked.sum())
    if others:
        session.note([f"{crops.folder} also holds {others} crops that {out} never listed. They were left as they are."])
