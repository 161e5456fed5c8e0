"""`Tracker`: follow and name the faces of a live stream."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from coma_torch.alignment.base import Aligner
from coma_torch.alignment.loader import load_aligner
from coma_torch.data.pixels.arrays import ImageLike, as_images
from coma_torch.data.pixels.video import Frame
from coma_torch.detection.loader import DetectorLike, load_detector
from coma_torch.geometry.frames import boxes_from_eyes
from coma_torch.identification.gallery import Gallery
from coma_torch.runtime.devices import full_precision
from coma_torch.runtime.errors import require
from coma_torch.runtime.files import PathLike
from coma_torch.video.following import Follower
from coma_torch.video.frame_faces import FrameFaces
from coma_torch.video.naming import Name, NamingRule, TrackNamer

_USUAL_FPS = 25
_OVERLAPPED_QUALITY = 0.05  # the share that is left of a view's, where another face may cover a part


class Tracked(NamedTuple):
    """The M faces of one frame, in the order of their tracks. The tensors are on the CPU.

    Attributes:
        tracks: (M,) numbers, from 0.
        marks: (M, K, 2) in the frame's pixels.
        confidence: (M,) in 0..1.
        identities: Each track's name so far. Empty for an unknown person, and without a gallery.
    """

    tracks: Tensor
    marks: Tensor
    confidence: Tensor
    identities: list[str]

    @property
    def boxes(self) -> Tensor:
        """(M, 4) the level boxes (x, y, w, h) that the eyes imply."""
        return boxes_from_eyes(self.marks[:, :2])


class Tracker:
    """Follows faces from frame to frame, and names each track from all its frames so far.

    Args:
        gallery: The people to name, as they are enrolled now. Without one, faces are only followed.
        far: The share of strangers' tracks that may be given a name, however long they are.
        threshold: The least cosine similarity to name, in place of `far`.
        detector: Anything that `load_detector` takes. It looks at one frame in six, and when a face is lost.
        aligner: For the marks that are returned, in place of those of `net`, which does the following.
        device: Where faces are followed. By default the gallery's.

    Example:
        >>> import coma_torch as coma
        >>> faces = coma.load_orl()
        >>> gallery = coma.Gallery()
        >>> _ = gallery.add(faces.gallery[:8])
        >>> tracker = coma.Tracker(gallery)
        >>> for frame in faces.probe[25].images() * 3:
        ...     seen = tracker.update(frame)
        >>> seen.tracks.tolist(), seen.identities
        ([0], ['s6'])
    """

    def __init__(
        self,
        gallery: Gallery | None = None,
        *,
        far: float = 0.01,
        threshold: float | None = None,
        detector: DetectorLike | None = None,
        aligner: Aligner | PathLike | Callable[..., Any] | None = None,
        device: torch.device | str | None = None,
    ) -> None:
        require(gallery is None or isinstance(gallery, Gallery), "Tracker takes a coma.Gallery, or none.")
        if device is None and gallery is not None:
            device = gallery.device
        self._follower = Follower(load_detector(detector, device))
        self._aligner = None if aligner is None else load_aligner(aligner, device)
        self._rule = None if gallery is None else NamingRule(gallery, far, threshold)
        self._namers: dict[int, TrackNamer] = {}
        self._ended: dict[int, Name] = {}

    def update(self, frame: ImageLike | Frame, time: float | None = None) -> Tracked:
        """Take the next frame.

        Args:
            frame: A (C, H, W) tensor, an (H, W, C) RGB array, a Pillow image or a path. OpenCV's frames are BGR, so
                give `frame[..., ::-1]`. It is not kept.
            time: In seconds. By default frames are 1/25 s apart.

        Returns:
            Its faces. A new face may take up to five frames to be noticed.
        """
        follower = self._follower
        if time is None:
            time = frame.time if isinstance(frame, Frame) else follower.frame / _USUAL_FPS
        image = _as_image(frame) if follower.needs_pixels(time) else None
        with torch.inference_mode(), full_precision(follower.net.device):
            numbers, faces = follower.step(image, time)
            if self._rule and image is not None:
                quality = faces.quality() * np.where(faces.overlapping(), _OVERLAPPED_QUALITY, 1)
                for number, marks, weight in zip(numbers.tolist(), faces.marks, quality.tolist(), strict=True):
                    if number not in self._namers:
                        self._namers[number] = TrackNamer(self._rule)
                    self._namers[number].add(image, marks, weight)
            self._end_tracks()
        return self._tracked(image, numbers, faces)

    def trace_back(self, track: int, frames: Sequence[ImageLike | Frame]) -> list[Tracked]:
        """Find a face in the frames that passed before the detector noticed it.

        Args:
            track: One that the last `update` started.
            frames: Those before that update's, the latest first.

        Returns:
            The face in each of the first few frames, up to one that lacks it.
        """
        with torch.inference_mode(), full_precision(self._follower.net.device):
            found = list(self._follower.trace_back(track, map(_as_image, frames)))
        pairs = zip(frames, found, strict=False)
        return [self._tracked(_as_image(frame), np.array([track]), face) for frame, face in pairs]

    def _tracked(self, image: Tensor | None, numbers: np.ndarray, faces: FrameFaces) -> Tracked:
        marks = torch.tensor(faces.marks)
        confidence = torch.tensor(faces.confidence, dtype=torch.float32)
        if self._aligner and image is not None and len(numbers):
            marks, confidence = self._aligner.align_from([image] * len(numbers), marks)
        identities = [self._namers[number].name.identity if self._rule else "" for number in numbers.tolist()]
        return Tracked(torch.from_numpy(numbers), marks, confidence, identities)

    def _end_tracks(self) -> None:
        """Keep only the name of each track that is over."""
        for number in self._namers.keys() - {track.number for track in self._follower.tracks}:
            namer = self._namers.pop(number)
            namer.catch_up()
            self._ended[number] = namer.name

    def names(self) -> dict[int, Name]:
        """Decide on all frames so far.

        Returns:
            By track, also for those that are over: its `identity`, `nearest`, `score` and `similarity`, as in
            `Identified`. Empty without a gallery.
        """
        with torch.inference_mode():
            for namer in self._namers.values():
                namer.catch_up()
        return dict(sorted((self._ended | {number: namer.name for number, namer in self._namers.items()}).items()))


def _as_image(frame: ImageLike | Frame) -> Tensor:
    if isinstance(frame, Frame):
        return torch.from_numpy(frame.pixels)
    images = as_images(frame)
    require(len(images) == 1, f"update takes one frame, and was given {len(images)}.")
    return images[0]
