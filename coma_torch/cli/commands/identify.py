"""`coma identify`."""

from pathlib import Path

from coma_torch.cli.galleries import new_gallery, open_gallery
from coma_torch.cli.session import Session
from coma_torch.cli.videos import is_video, run_on_video
from coma_torch.detection.loader import load_detector
from coma_torch.identification.gallery import Gallery
from coma_torch.runtime.distributed import is_rank_zero
from coma_torch.runtime.errors import require
from coma_torch.runtime.storage import looks_stored


def run(session: Session) -> None:
    """Write a name, or nothing, for each face."""
    session.need("faces", "gallery", "out")
    args = session.arguments
    require(0 < args.far < 1, f"--far is {args.far}. It must lie between 0 and 1.")
    faces = None if is_video(session) else session.faces()
    people = None if looks_stored(Path(args.gallery)) else session.other_faces(args.gallery)

    def make_gallery() -> Gallery:
        return open_gallery(session, args.gallery) if people is None else new_gallery(session, people)

    if faces is None:
        run_on_video(session, make_gallery, far=args.far, threshold=args.threshold)
        return
    out = session.output_file()
    detector = load_detector(args.detector, session.device, args.smallest)
    faces.inspect()  # an unreadable photo stops us before the long enrolment

    gallery = make_gallery()
    result = gallery.identify(
        faces,
        far=args.far,
        threshold=args.threshold,
        every_face=args.every_face,
        detector=detector,
        progress=args.progress,
    )
    session.note(result.faces.notes)
    if is_rank_zero():
        result.save(out)

    named = sum(map(bool, result.identities))
    found = int(result.faces.marked.sum())
    faceless = len(result.faces) - found
    session.say(
        f"Named {named} faces among {len(gallery.people)} people; "
        f"{found - named} are unknown, and {faceless} rows have no face: {out}"
    )
