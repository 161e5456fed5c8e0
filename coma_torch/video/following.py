"""Tracks: the detector looks now and then, `net` follows in between, and each face's look guards its track."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace

import numpy as np
import torch
from torch import Tensor

from coma_torch.alignment.base import Alignment
from coma_torch.alignment.net import NetAligner
from coma_torch.detection.base import Detector
from coma_torch.detection.detector import TwoStageDetector
from coma_torch.geometry.frames import host_eye_distance
from coma_torch.geometry.warp import resident, select
from coma_torch.models.named import build
from coma_torch.recognition.base import Recognizer
from coma_torch.video.frame_faces import FrameFaces, head_change, look_at, middles, nobody, separations

# Round numbers. Distances are in eye distances.
FRAMES_PER_DETECTION = 6  # at most
_SECONDS_PER_DETECTION = 0.6
_FRAMES_HIDDEN = 45  # for which a track waits for its face
_FOLLOWED = 0.7  # the confidence from which `net` still has the face
SAME_PLACE = 0.7  # two fits that are nearer than this are one face
_REACH = 1.5  # from where a face was expected
_REACH_PER_HIDDEN_FRAME = 0.5
_MOST_LOG_GROWTH = 0.45
_VELOCITY_RATE = 0.5
_LOOK_RATE = 0.2
_STEADINESS_RATE = 0.4
_SETTLING_VIEWS = 6  # until which every frame is a new view
_PLACE_WEIGHT = 0.1  # of distance, beside the cosine, in choosing among tracks

# Cosines between a face's look and its track's. Two people's are about 0.05 in the wild, and 0.3 in one studio.
_SAME_LOOK = 0.5
_FAINTLY_SAME_LOOK = 0.3  # enough with the same head: a real 13 px face's look varies this much
_SAME_HEAD = 0.08  # the root mean square change
_SURELY_SAME_LOOK = 0.85  # from which a face keeps its track wherever it turns up, as after a cut
_HEADS_OVERLAP = 3.0  # eye distances between two faces, within which one head shows in the other's picture
# A smile changes the look but not the head, and a passer-by the head but not the look. So this bounds the product of
# the drop in the cosine below the track's usual one, and the root mean square change of the head. It was chosen by
# trial, on London's photos and on the benchmark's clips.
_ABRUPT = 0.03


@dataclass
class Track:
    """One face, as it was last seen."""

    number: int
    marks: np.ndarray
    look: np.ndarray
    head: np.ndarray
    seen_in: int
    views: int = 1  # that it has learnt
    steadiness: float = 0.85  # the usual cosine of a frame's look with the track's; at first, a 13 px face's
    velocity: np.ndarray = field(default_factory=lambda: np.zeros(2, np.float32))

    def expected(self, frame: int) -> np.ndarray:
        """(K, 2) its marks in that frame, if it kept its pace."""
        return self.marks + self.velocity * (frame - self.seen_in)

    def move(self, marks: np.ndarray, frame: int) -> None:
        """Take a new place."""
        step = (middles(marks[None]) - middles(self.marks[None]))[0] / (frame - self.seen_in)
        is_jump = np.hypot(*(step - self.velocity)) > _REACH * host_eye_distance(marks[None])[0]
        self.velocity = np.zeros_like(step) if is_jump else self.velocity + _VELOCITY_RATE * (step - self.velocity)
        self.marks = marks
        self.seen_in = frame

    def learn(self, look: np.ndarray, head: np.ndarray) -> None:
        """Take a view that no other face is a part of."""
        self.steadiness += _STEADINESS_RATE * (float(look @ self.look) - self.steadiness)
        mixed = self.look + _LOOK_RATE * (look - self.look)
        self.look = mixed / np.linalg.norm(mixed)
        self.head = head
        self.views += 1


class Follower:
    """Gives each face in a stream of frames the number of its track, from 0.

    Attributes:
        tracks: Those that are in view, or were a moment ago.
        frame: The number of frames so far.
    """

    def __init__(self, detector: Detector) -> None:
        self.detector = detector
        own_net = detector.aligner
        if not isinstance(own_net, NetAligner) or own_net.mark_count != 5:
            own_net = build("net", NetAligner).to(detector.device)
        self.net: NetAligner = own_net
        self.describer = build("gabor", Recognizer).to(detector.device)
        self.tracks: list[Track] = []
        self.frame = 0
        self._started = 0
        self._detected_in = -FRAMES_PER_DETECTION
        self._detected_at = 0.0
        self._no_faces = look_at(torch.zeros(1, 2, 2), nobody(), self.describer)

    def needs_pixels(self, time: float) -> bool:
        """Whether the next frame, at that time, will be looked at."""
        return bool(self._in_view()) or self._is_detection_due(time)

    def _in_view(self) -> list[Track]:
        return [track for track in self.tracks if track.seen_in == self.frame - 1]

    def _is_detection_due(self, time: float) -> bool:
        by_frames = self.frame - self._detected_in >= FRAMES_PER_DETECTION
        return by_frames or time - self._detected_at >= _SECONDS_PER_DETECTION

    def step(self, image: Tensor | None, time: float) -> tuple[np.ndarray, FrameFaces]:
        """The (M,) ascending track numbers of a frame's faces, and those faces. With no image, the frame is skipped."""
        self.tracks = [track for track in self.tracks if self.frame - track.seen_in <= _FRAMES_HIDDEN]
        faces = self._no_faces
        owners: list[Track | None] = []
        if image is not None:
            faces, owners = self._find(resident(image[None], self.net.device, float("inf"))[0], time)

        numbers = []
        for row, (track, is_overlapped) in enumerate(zip(owners, faces.overlapping(), strict=True)):
            if track is None:
                track = Track(self._started, faces.marks[row], faces.look[row], faces.head[row], self.frame)
                self.tracks.append(track)
                self._started += 1
            else:
                track.move(faces.marks[row], self.frame)
                if faces.is_new_view[row] and not is_overlapped:
                    track.learn(faces.look[row], faces.head[row])
            numbers.append(track.number)
        self.frame += 1
        order = np.argsort(numbers)
        return np.array(numbers, dtype=np.int64)[order], faces.take(order)

    def _find(self, image: Tensor, time: float) -> tuple[FrameFaces, list[Track | None]]:
        """The frame's faces, and each one's track. Only a face that the detector has seen may have none yet."""
        in_view = self._in_view()
        faces = self._follow(image, in_view)
        owners = self._owners(faces)
        lost_one = sum(owner is not None for owner in owners) < len(in_view)
        if not lost_one and not self._is_detection_due(time):
            return faces, owners

        self._detected_in = self.frame
        self._detected_at = time
        faces = faces.take(np.flatnonzero([owner is not None for owner in owners]))
        detected = self._detect(image, faces)
        is_new = torch.from_numpy(separations(detected.marks.numpy(), faces.marks) >= SAME_PLACE).all(1)
        followed = len(faces.marks)
        if is_new.any():
            new = Alignment(detected.marks[is_new], detected.confidence[is_new])
            faces = faces.followed_by(look_at(image, new, self.describer))
        owners = self._owners(faces)
        kept = [row for row, owner in enumerate(owners) if owner is not None or row >= followed]
        return faces.take(np.array(kept, dtype=np.int64)), [owners[row] for row in kept]

    def _follow(self, image: Tensor, tracks: list[Track]) -> FrameFaces:
        """Where `net` finds those tracks' faces, each once."""
        if not tracks:
            return self._no_faces
        eyes = torch.from_numpy(np.stack([track.expected(self.frame)[:2] for track in tracks]))
        found = self.net.finish(select(image[None], np.zeros(len(tracks), int)), eyes)
        marks = found.marks.numpy()
        inside = ((middles(marks) >= 0) & (middles(marks) < image.shape[:0:-1])).all(1)
        rows = np.flatnonzero((found.confidence.numpy() >= _FOLLOWED) & inside)
        repeats_earlier = np.tril(separations(marks[rows], marks[rows]) < SAME_PLACE, -1).any(1)
        rows = rows[~repeats_earlier]
        if not len(rows):
            return self._no_faces
        is_settled = all(track.views >= _SETTLING_VIEWS for track in tracks)
        earlier = [tracks[row] for row in rows] if is_settled else []
        kept = torch.from_numpy(rows)
        return look_at(image, Alignment(found.marks[kept], found.confidence[kept]), self.describer, earlier)

    def trace_back(self, number: int, images: Iterable[Tensor]) -> Iterator[FrameFaces]:
        """A new track's face in the frames before, the latest first, for as long as it is there."""
        track = next(track for track in self.tracks if track.number == number)
        for image in images:
            face = self._follow(image, [track])
            if not len(face.marks) or face.look[0] @ track.look < _SAME_LOOK:
                return
            yield face
            track = replace(track, marks=face.marks[0])

    def _detect(self, image: Tensor, followed: FrameFaces) -> Alignment:
        """The detector's faces. Our own leaves out those that are followed."""
        if isinstance(self.detector, TwoStageDetector) and self.detector.aligner is self.net:
            others = self.detector.other_faces(image, followed.marks[:, :2])
            return Alignment(others.marks, others.confidence)
        found = self.detector.detect([image], turns=False)
        if not len(found.marks):
            return nobody()
        return self.net.align_from([image] * len(found.marks), found.eyes.cpu())

    def _owners(self, faces: FrameFaces) -> list[Track | None]:
        """For each face, the track that it looks like and is near to. The best pairs choose first."""
        owners: list[Track | None] = [None] * len(faces.marks)
        if not owners or not self.tracks:
            return owners
        expected = np.stack([track.expected(self.frame) for track in self.tracks])
        last_seen = np.stack([track.marks for track in self.tracks])
        hidden = np.array([self.frame - 1 - track.seen_in for track in self.tracks])
        cosines = faces.look @ np.stack([track.look for track in self.tracks]).T
        distance = np.minimum(separations(faces.marks, expected), separations(faces.marks, last_seen))
        growth = np.log(host_eye_distance(faces.marks)[:, None] / host_eye_distance(last_seen))

        is_near = (distance < _REACH + _REACH_PER_HIDDEN_FRAME * hidden) & (abs(growth) < _MOST_LOG_GROWTH)
        is_allowed = (is_near & self._is_alike(faces, cosines)) | (cosines >= _SURELY_SAME_LOOK)
        merit = np.where(is_allowed, cosines - _PLACE_WEIGHT * np.minimum(distance, _REACH), -np.inf)
        while np.isfinite(merit).any():
            face, track = np.unravel_index(merit.argmax(), merit.shape)
            owners[face] = self.tracks[track]
            merit[face] = -np.inf
            merit[:, track] = -np.inf
        return owners

    def _is_alike(self, faces: FrameFaces, cosines: np.ndarray) -> np.ndarray:
        """(M, T) whether a face looks like a track. Not if both its look and its head have changed abruptly."""
        steadiness = np.array([track.steadiness for track in self.tracks])
        change = head_change(faces.head[:, None], np.stack([track.head for track in self.tracks]))
        is_abrupt = (steadiness - cosines) * change > _ABRUPT
        is_replaced = is_abrupt & ~faces.overlapping(_HEADS_OVERLAP)[:, None]
        return (cosines >= np.where(change < _SAME_HEAD, _FAINTLY_SAME_LOOK, _SAME_LOOK)) & ~is_replaced
