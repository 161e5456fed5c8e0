"""What `align` and `identify` do with a video."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from coma_torch.cli.session import Session
from coma_torch.data.pixels.video import is_footage
from coma_torch.detection.loader import load_detector
from coma_torch.identification.gallery import Gallery
from coma_torch.runtime.errors import require
from coma_torch.runtime.files import is_stream, write_csv
from coma_torch.video.drawing import require_drawable
from coma_torch.video.footage import Footage
from coma_torch.video.tracks import Tracks, track

_MOST_PRINTED_TRACKS = 20


def is_video(session: Session) -> bool:
    """Whether FACES is to be taken as a stream of frames."""
    args = session.arguments
    if args.frames is not None:
        require(Path(args.faces).is_dir(), f"--frames is for a folder of frames, and {args.faces} is no folder.")
        return True
    if is_footage(Path(args.faces)):
        return True
    require(not args.draw and not args.summary, f"--draw and --summary are for videos, and {args.faces} is none.")
    return False


def run_on_video(session: Session, gallery: Callable[[], Gallery | None], **options: Any) -> None:
    """Track, and write the rows, the summary and the drawn copy. What was read before a stop is written too.

    Args:
        gallery: Makes the gallery, once the outputs are known to be writable.
        options: More of those of `track`.
    """
    args = session.arguments
    require(args.devices == 1, "A video is followed frame by frame, on one device. Leave out --devices.")
    require(not args.eyes, "--eyes has no effect on a video. Leave it out.")
    fps = 25 if args.frames is None else args.frames
    session.inputs.add(Footage(args.faces, fps).files)
    out = session.output_file()
    summary_file = _summary_file(session, out)
    if args.draw:
        require_drawable(Path(args.draw))
        session.outputs.picture(Path(args.draw))
    detector = load_detector(args.detector, session.device, args.smallest)

    tracks = track(
        args.faces,
        gallery(),
        fps=fps,
        detector=detector,
        device=session.device,
        keep_partial=True,
        progress=args.progress,
        **options,
    )
    tracks.save(out)
    if summary_file:
        write_csv(summary_file, tracks.summary())
    _say(session, tracks, out)
    if args.draw and not isinstance(tracks.stopped, KeyboardInterrupt):
        tracks.draw(args.draw)
    if tracks.stopped:
        session.note([f"{out} holds the first {tracks.frames:,} frames. Another run needs --overwrite."])
        raise tracks.stopped


def _summary_file(session: Session, out: Path) -> Path | None:
    if session.arguments.summary:
        summary = Path(session.arguments.summary)
        require(summary.resolve() != out.resolve(), f"--summary and --out are both {out}.")
        return session.outputs.file(summary)
    return None if is_stream(out) else session.outputs.file(out.with_suffix(".tracks.csv"))


def _say(session: Session, tracks: Tracks, out: Path) -> None:
    from coma_torch.report.text import as_text  # photos need none of the tables that it imports

    summary = tracks.summary()
    if len(summary):
        longest = summary.nlargest(_MOST_PRINTED_TRACKS, "frames").sort_index()
        session.say(as_text({"Tracks" if len(longest) == len(summary) else "The longest tracks": longest}))
    named = sum(bool(name.identity) for name in tracks.names.values())
    naming = f", and named {named}" if tracks.names else ""
    session.say(f"Followed {len(summary):,} tracks through {tracks.frames:,} frames{naming}: {out}")
