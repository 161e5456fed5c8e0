"""The frames of videos and animated images, upright and with square pixels, as a player shows them.

A list names one frame as the path VIDEO/#NUMBER.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property, partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from coma_torch.data.pixels.decode import ANIMATED, from_pillow
from coma_torch.data.pixels.filetypes import VIDEO_SUFFIXES, head, starts_as_image, starts_as_video
from coma_torch.runtime.errors import InputError, missing_extra, require
from coma_torch.runtime.limits import MAX_PIXELS

_FRAME_NAME = re.compile(r"#(\d{1,9})")
_USUAL_FRAME_MS = 100  # of an animation that gives none, as in browsers
_USUAL_FRAME_S = 1 / 25  # likewise for a video, as in FFmpeg
_MISSING_S = 0.25  # of the stated duration, from which a file counts as cut short. A round number


class BrokenVideoError(InputError):
    """Raised after the last good frame of a file that is cut short or damaged."""


@dataclass
class Frame:
    """One picture of a stream.

    Attributes:
        number: From 0.
        time: In seconds from the first frame.
        decode: Gives its pixels. Most frames with no face never need it.
    """

    number: int
    time: float
    decode: Callable[[], np.ndarray]

    @cached_property
    def pixels(self) -> np.ndarray:
        """(C, H, W) uint8."""
        return self.decode()


def frame_path(video: Path, number: int) -> Path:
    """How a list of faces names that frame."""
    return video / f"#{number}"


def split_frame_path(path: Path) -> tuple[Path, int | None]:
    """The file, and the number of the frame if the path names one."""
    match = _FRAME_NAME.fullmatch(path.name)
    if match and path.parent.is_file():
        return path.parent, int(match[1])
    return path, None


def is_footage(path: Path) -> bool:
    """Whether a file is a video, by its first bytes or its name, or an image with several frames."""
    start = head(path)
    if not starts_as_image(start):
        return starts_as_video(start) or (path.suffix.lower() in VIDEO_SUFFIXES and path.is_file())
    try:
        with Image.open(path) as image:
            return image.format in ANIMATED and getattr(image, "is_animated", False)
    except Exception:  # whoever reads it as an image says what is wrong
        return False


def read_footage(path: Path) -> Iterator[Frame]:
    """Every frame in order."""
    return _animation_frames(path) if starts_as_image(head(path)) else _video_frames(path)


def read_frames(path: Path, numbers: Sequence[int]) -> Iterator[tuple[int, np.ndarray | InputError]]:
    """The pixels of those frames, or why there are none, in one pass and in ascending order."""
    wanted = sorted(numbers, reverse=True)
    cause = "the file has no such frame"
    try:
        with closing(read_footage(path)) as frames:  # type: ignore[type-var]
            for frame in frames:
                if frame.number == wanted[-1]:
                    yield wanted.pop(), frame.pixels
                if not wanted:
                    return
    except InputError as error:
        cause = str(error).rstrip(".")
    for number in reversed(wanted):
        yield number, InputError(f"Frame {number} of {path} cannot be read: {cause}.")


def _broken(path: Path, frames: int, time: float, cause: object) -> InputError:
    if not frames:
        return InputError(f"{path} cannot be read as a video: {cause}.")
    return BrokenVideoError(f"{path} breaks off after frame {frames - 1}, at {time:.2f} s: {cause}.")


def _animation_frames(path: Path) -> Iterator[Frame]:
    number = 0
    time = 0.0
    with Image.open(path) as image:
        require(image.width * image.height <= MAX_PIXELS, f"{path} is past the limit of {MAX_PIXELS:,} pixels.")
        while True:
            try:
                image.seek(number)
                image.load()
            except EOFError:
                return
            except Exception as error:  # Pillow's decoders raise every kind of error on damaged files
                raise _broken(path, number, time, error) from None
            yield Frame(number, time, partial(from_pillow, image.copy(), "it"))
            number += 1
            time += (image.info.get("duration") or _USUAL_FRAME_MS) / 1000


def _video_frames(path: Path) -> Iterator[Frame]:
    require(path.stat().st_size, f"{path} cannot be read as a video: it is empty.")
    if not find_spec("av"):
        raise missing_extra(f"The video {path}", "video")
    import av

    number = 0
    time = 0.0
    try:
        # Given a name, FFmpeg would follow a playlist to other files and hosts.
        with path.open("rb") as file, av.open(file, "r", options={"protocol_whitelist": "none"}) as container:
            require(container.streams.video, f"{path} has no pictures.")
            stream: Any = container.streams.best("video")
            for time, picture in _timed(_pictures(container, stream)):
                yield Frame(number, time, partial(_as_shown, picture, stream.sample_aspect_ratio))
                number += 1
    except (av.FFmpegError, EOFError) as error:
        raise _broken(path, number, time, getattr(error, "strerror", None) or error) from None
    require(number, f"{path} has no pictures.")


def _pictures(container: Any, stream: Any) -> Iterator[Any]:
    """The stream's decoded frames, and then EOFError if the file ends before it says that it does."""
    end = 0.0
    packets = 0
    is_damaged = False
    for packet in container.demux():
        if packet.is_corrupt and packet.stream is stream:
            is_damaged = True
            yield from stream.decode(None)
            break
        if packet.pts is not None:
            end = max(end, float((packet.pts + (packet.duration or 0)) * packet.time_base))
        if packet.stream is stream:
            packets += bool(packet.size)
            yield from packet.decode()
    stated_end = (container.duration or 0) / 1e6
    lacks_packets = "avi" in container.format.name and packets < stream.frames and stated_end < _declared_s(stream)
    if is_damaged or lacks_packets or (end and end < stated_end - _MISSING_S):
        raise EOFError("the file is cut short or damaged")


def _declared_s(stream: Any) -> float:
    """By an AVI file's header. FFmpeg's own duration shrinks with the file."""
    return float((stream.frames - 1) * stream.time_base)


def _timed(pictures: Iterator[Any]) -> Iterator[tuple[float, Any]]:
    first_time = None
    for number, picture in enumerate(pictures):
        time = number * _USUAL_FRAME_S if picture.time is None else picture.time
        if first_time is None:
            first_time = time
        yield time - first_time, picture


def _as_shown(picture: Any, pixel_aspect: Any) -> np.ndarray:
    width = round(picture.width * (pixel_aspect or 1))
    require(width * picture.height <= MAX_PIXELS, f"A frame is past the limit of {MAX_PIXELS:,} pixels.")
    # Starting threads for each frame takes longer than converting it.
    pixels = picture.to_ndarray(format="rgb24", width=width, height=picture.height, threads=1)
    upright = np.rot90(pixels, round(picture.rotation / 90))
    return np.ascontiguousarray(upright).transpose(2, 0, 1)
