"""`track`: every face of a video, and a name for each track."""

from array import array
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from coma_torch.alignment.base import Aligner
from coma_torch.data.faces import Faces
from coma_torch.data.pixels.video import BrokenVideoError, Frame, frame_path
from coma_torch.data.readers.manifest import manifest_table
from coma_torch.detection.loader import DetectorLike
from coma_torch.geometry.frames import boxes_from_eyes, eye_distance, pad_marks
from coma_torch.identification.gallery import Gallery
from coma_torch.runtime.files import PathLike, as_path, write_csv
from coma_torch.runtime.progress import progress_bar
from coma_torch.video.drawing import draw_tracks
from coma_torch.video.following import FRAMES_PER_DETECTION, SAME_PLACE
from coma_torch.video.footage import Footage
from coma_torch.video.frame_faces import separations
from coma_torch.video.naming import Name
from coma_torch.video.tracker import Tracked, Tracker

if TYPE_CHECKING:
    from pandas import DataFrame

_COLUMNS = 14  # of a row as it is gathered: frame, time, track, confidence and five marks


@dataclass(frozen=True)
class Tracks:
    """A row per face and frame of a video, in order of frame and then of track.

    Attributes:
        footage: What was read.
        faces: The rows, with their marks, their track's name, and their track as the group.
        frame: (M,) from 0.
        time: (M,) in seconds from the first frame.
        track: (M,) from 0.
        confidence: (M,) in 0..1.
        names: By track, as `Tracker.names` gives them.
        frames: How many were read.
        stopped: What ended the reading early, if anything did: a damaged file's error, or a `KeyboardInterrupt`.
    """

    footage: Footage
    faces: Faces
    frame: Tensor
    time: Tensor
    track: Tensor
    confidence: Tensor
    names: dict[int, Name]
    frames: int
    stopped: BaseException | None

    def table(self, folder: PathLike = ".") -> "DataFrame":
        """The rows as a manifest that `load_faces` reads.

        Args:
            folder: Where the table will lie.

        Returns:
            A manifest's columns, then frame, time, track and confidence, and with a gallery those of `Identified`.
        """
        table = manifest_table(self.faces, folder).drop(columns="split")
        table = table.assign(frame=self.frame.numpy(), time=self.time.numpy().round(4), track=self.track.numpy())
        table = table.assign(confidence=self.confidence.numpy().round(4))
        return table.join(self._name_table().drop(columns="identity"), on="track") if self.names else table

    def summary(self) -> "DataFrame":
        """Each track in brief.

        Returns:
            A row per track: its first and last frame and time, its number of frames, its median face width in pixels,
            and with a gallery its identity, nearest, score and similarity.
        """
        import pandas as pd

        width = 2 * eye_distance(self.faces.eyes).double()
        columns = {"track": self.track, "frame": self.frame, "time": self.time, "width": width}
        rows = pd.DataFrame({name: values.numpy() for name, values in columns.items()})
        summary = rows.groupby("track").agg(
            first_frame=("frame", "min"),
            last_frame=("frame", "max"),
            start=("time", "min"),
            end=("time", "max"),
            frames=("frame", "size"),
            width=("width", "median"),
        )
        summary = summary.round({"start": 4, "end": 4, "width": 1})
        return (summary.join(self._name_table()) if self.names else summary).reset_index()

    def _name_table(self) -> "DataFrame":
        import pandas as pd

        return pd.DataFrame(list(self.names.values()), index=list(self.names)).round(4)

    def save(self, path: PathLike) -> None:
        """Write `table` as the CSV file that `coma align` and `coma identify` write.

        Args:
            path: The file. One that exists is replaced.
        """
        write_csv(path, self.table(as_path(path).parent))

    def draw(self, path: PathLike) -> None:
        """Write a copy of the video, without sound, with each face's box and its track's name. It needs PyAV.

        Args:
            path: Ends in .mp4, .mov or .mkv. One that exists is replaced.
        """
        labels = [name or f"#{number}" for name, number in zip(self.faces.identities, self.track.tolist(), strict=True)]
        draw_tracks(self.footage, self.frames, self.frame, self.faces.boxes, labels, as_path(path))


def track(
    video: PathLike,
    gallery: Gallery | None = None,
    *,
    fps: float = 25,
    far: float = 0.01,
    threshold: float | None = None,
    detector: DetectorLike | None = None,
    aligner: Aligner | PathLike | Callable[..., Any] | None = None,
    device: torch.device | str | None = None,
    keep_partial: bool = False,
    progress: bool = False,
) -> Tracks:
    """Follow the faces of a video, and name each track from all its frames.

    Args:
        video: A video file, which needs the "video" extra; an animated image; or a folder of numbered frames.
        gallery: As for `Tracker`, and so are `far`, `threshold`, `detector`, `aligner` and `device`.
        fps: Of a folder's frames.
        keep_partial: If the file breaks off, or on Ctrl-C, return the rows so far, with the cause in `stopped`.
        progress: Show a progress bar.

    Returns:
        A row per face and frame, with a `summary` by track.

    Raises:
        InputError: If the file cannot be read to its end. The message says where it broke.
    """
    footage = Footage(video, fps)
    tracker = Tracker(gallery, far=far, threshold=threshold, detector=detector, aligner=aligner, device=device)
    rows = array("d")
    frames = 0
    stopped = None
    try:
        with progress_bar("Tracking", len(footage.files), progress, "frame") as bar:
            for frame_rows in _rows_by_frame(footage, tracker):
                rows.frombytes(frame_rows)
                frames += 1
                bar.update()
    except (BrokenVideoError, KeyboardInterrupt) as cause:
        if not keep_partial:
            raise
        stopped = cause

    gathered = np.array(rows).reshape(-1, _COLUMNS)
    table = torch.from_numpy(gathered[np.lexsort([gathered[:, 2], gathered[:, 0]])])  # the last key counts most
    frame_of_row = table[:, 0].long()
    track_of_row = table[:, 2].long()
    names = tracker.names()
    faces = _as_faces(footage, frame_of_row.tolist(), track_of_row.tolist(), table[:, 4:].float(), names)
    return Tracks(footage, faces, frame_of_row, table[:, 1], track_of_row, table[:, 3], names, frames, stopped)


def _rows_by_frame(footage: Footage, tracker: Tracker) -> Iterator[bytes]:
    """Each frame's rows, and those of its new faces in the frames since the detector last looked."""
    recent: deque[tuple[Frame, Tracked]] = deque(maxlen=FRAMES_PER_DETECTION)  # the latest first
    newest = -1
    for frame in footage:
        seen = tracker.update(frame)
        rows = [_as_rows(frame, seen)]
        for number in seen.tracks[seen.tracks > newest].tolist():
            newest = number
            traced = tracker.trace_back(number, [earlier for earlier, _ in recent])
            for (earlier, others), face in zip(recent, traced, strict=False):
                if (separations(face.marks.numpy(), others.marks.numpy()) < SAME_PLACE).any():
                    break
                rows.append(_as_rows(earlier, face))
        recent.appendleft((frame, seen))
        yield b"".join(rows)


def _as_rows(frame: Frame, seen: Tracked) -> bytes:
    rows = np.empty((len(seen.tracks), _COLUMNS))
    rows[:, :2] = frame.number, frame.time
    rows[:, 2] = seen.tracks.numpy()
    rows[:, 3] = seen.confidence.numpy()
    rows[:, 4:] = pad_marks(seen.marks, 5).flatten(1).numpy()
    return rows.tobytes()


def _as_faces(footage: Footage, frames: list[int], tracks: list[int], marks: Tensor, names: dict[int, Name]) -> Faces:
    video = footage.path.absolute()
    path_of: dict[int, Path] = {}
    for frame in set(frames):
        path_of[frame] = footage.files[frame].absolute() if footage.files else frame_path(video, frame)
    group_of = {number: f"{video.stem}-{number}" for number in set(tracks)}
    marks = marks.view(-1, 5, 2)
    return Faces(
        sources=[path_of[frame] for frame in frames],
        identities=[names.get(number, Name()).identity for number in tracks],
        marks=marks,
        boxes=boxes_from_eyes(marks[:, :2]),
        splits=[""] * len(frames),
        groups=[group_of[number] for number in tracks],
        origins=[f"{footage.path}, frame {frame}" for frame in frames],
    )
