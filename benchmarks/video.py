"""Tracks and their names, beside YuNet and SFace on every frame with a majority vote. Both come from COMA_MODELS."""

import copy
import itertools
import sys
import tempfile
from collections import Counter
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import torch
import video_peer
from harness import run, table
from made_videos import Sprite, crossing, wall_of_faces, write_h264
from workloads import COMA, measured

import coma_torch as coma
from coma_torch.data.pixels.video import read_footage
from coma_torch.models.hub import named_file

SCRATCH = tempfile.TemporaryDirectory()
FOLDER = Path(SCRATCH.name)
FACES_PER_WALL = 40


@cache
def thousand(data, device):
    """The faces, and SFace's gallery of them."""
    faces = coma.load_faces(data / "lfw_colour/thousand.csv")
    gallery = coma.Gallery(coma.load_recognizer("sface", device))
    gallery.add(faces.gallery)
    return faces, gallery


@cache
def sface_in_float32():
    """OpenCV 5 cannot run the quantised file."""
    network = coma.load_recognizer("sface").external
    (FOLDER / "sface.onnx").write_bytes(network.with_weights_of(network.twin).SerializeToString())
    return FOLDER / "sface.onnx"


def rgb_frames(path):
    return [np.ascontiguousarray(frame.pixels.transpose(1, 2, 0)) for frame in read_footage(path)]


def sprites(faces, width):
    return [Sprite(image, marks, width) for image, marks in zip(faces.images(), faces.marks, strict=True)]


def tracked_walls(sprites_by_frame, width, gallery, crf=18):
    """For each face, a table of the rows on it."""
    rng = np.random.default_rng(0)
    for start in range(0, len(sprites_by_frame[0]), FACES_PER_WALL):
        frames, middles = wall_of_faces([each[start : start + FACES_PER_WALL] for each in sprites_by_frame], width, rng)
        tracks = coma.track(write_h264(FOLDER / "wall.mp4", frames, crf), gallery)
        rows = tracks.table()
        for middle in middles:
            yield tracks, ((tracks.faces.eyes.mean(1) - middle).norm(dim=1) < width / 2).numpy(), rows


def longest(rows):
    """The last row of the longest track among them, or None."""
    return rows[rows["track"] == rows["track"].mode()[0]].iloc[-1] if len(rows) else None


def clips(options):
    """Tracks in the clips, and the first frame in which each person of walking.gif is named among 1,000 others"""
    folder = options.data.parent / "clips"
    rows = []
    for name in ("walking", "pausing", "tilting"):
        tracks = coma.track(folder / f"{name}.gif", device=options.device)
        spans = [f"{row.first_frame}-{row.last_frame} ({row.frames})" for row in tracks.summary().itertuples()]
        rows.append([name, tracks.frames, ", ".join(spans)])
    table(["Clip", "Frames", "Tracks: frames (seen in)"], rows)

    faces, gallery = thousand(options.data, options.device)
    frames = rgb_frames(folder / "walking.gif")
    last = coma.load_detector().detect(frames[-1])
    names = ["left", "right"]
    gallery = copy.deepcopy(gallery)
    gallery.add(coma.Faces.from_images([frames[-1]] * 2, names, last.marks[last.boxes[:, 0].argsort()]))
    trackers = {
        "Ours, at the default 1%": coma.Tracker(gallery),
        "Ours, at the peer's threshold": coma.Tracker(gallery, threshold=video_peer.SAME_PERSON),
    }
    ours = {label: [tracker.update(frame).identities for frame in frames] for label, tracker in trackers.items()}

    peer = video_peer.Peer(named_file("yunet"), sface_in_float32())
    peer.enrol_files(faces.gallery.sources, faces.gallery.identities)
    peer.enrol_frame(frames[-1][..., ::-1], names)
    theirs = [peer.update(frame[..., ::-1]) for frame in frames]
    rows = []
    for label, named in (ours | {"Peer": theirs}).items():
        firsts = [next((number for number, seen in enumerate(named) if name in seen), "never") for name in names]
        rows.append([label, *firsts, sum(name not in ("", *names) for seen in named for name in seen)])
    table(["", "Left", "Right", "Wrong names, in all frames"], rows)
    nearest_other = (peer.entries @ peer.entries.T - 2 * np.eye(len(peer.entries))).max(1)
    print(f"The peer's threshold names {np.mean(nearest_other >= video_peer.SAME_PERSON):.0%} of strangers here.\n")


def sharpest_frames(walls):
    """For each face that was seen, the row of its sharpest frame, by the energy of its crop's Laplacian."""
    chosen = []
    for tracks, on_face, rows in walls:
        faces = tracks.faces[torch.from_numpy(on_face)]
        if len(faces):
            images = faces.images()
            crops = coma.crop(images, faces.marks, "ban", 1)
            row = int(
                (crops.diff(n=2, dim=2)[..., 1:-1] + crops.diff(n=2, dim=3)[..., 1:-1, :]).var((1, 2, 3)).argmax()
            )
            chosen.append((images[row], faces.marks[row], longest(rows[on_face])))
        else:
            chosen.append(None)
    return chosen


def pooled_and_single(walls, identities, gallery):
    """Rank-1 of the tracks and of their sharpest frames, and the share of tracks that are named rightly and wrongly."""
    seen = [(name, *found) for name, found in zip(identities, sharpest_frames(walls), strict=True) if found]
    names, images, marks, ends = zip(*seen, strict=True)
    single = gallery.identify(replace(coma.Faces.from_images(images, eyes=torch.stack(marks)), check_marks=False))
    counts = [
        sum(end["nearest"] == name for end, name in zip(ends, names, strict=True)),
        sum(nearest == name for nearest, name in zip(single.nearest, names, strict=True)),
        sum(end["identity"] == name for end, name in zip(ends, names, strict=True)),
        sum(end["identity"] not in ("", name) for end, name in zip(ends, names, strict=True)),
    ]
    return [f"{count / len(identities):.1%}" for count in counts]


def pooling(options):
    """16-frame tracks through H.264, among 1,000 people: rank-1, and names at the default 1%"""
    faces, gallery = thousand(options.data, options.device)
    walls = tracked_walls([sprites(faces.probe, 13)] * 16, 13, gallery)
    rows = [["LFW, 13 px", *pooled_and_single(walls, faces.probe.identities, gallery)]]

    london = coma.load_faces(options.data / "london/faces.csv")
    neutral = london.gallery
    smiling = coma.find_eyes(london.probe).faces
    smiling = smiling[smiling.labels(neutral.identities).argsort()]
    gallery = copy.deepcopy(gallery)
    gallery.add(neutral)
    for width in (13, 28):
        order = [sprites(smiling, width)] * 6 + [sprites(neutral, width)] * 4 + [sprites(smiling, width)] * 6
        walls = tracked_walls(order, width, gallery)
        rows.append(
            [f"London, smiling and neutral, {width} px", *pooled_and_single(walls, neutral.identities, gallery)]
        )
    for width in (16, 40):
        pairs = list(itertools.pairwise(sprites(smiling[:41], width)))
        walls = crossed(pairs, width, gallery)
        rows.append([f"London, crossing, {width} px", *pooled_and_single(walls, smiling.identities[1:41], gallery)])
    table(["Tracks", "Pooled", "The sharpest frame", "Named rightly", "Named wrongly"], rows)


def crossed(pairs, width, gallery):
    """As `tracked_walls`, for the person who passes behind the other."""
    rng = np.random.default_rng(0)
    for front, back in pairs:
        frames, front_x = crossing(front, back, width, rng)
        tracks = coma.track(write_h264(FOLDER / "crossing.mp4", frames), gallery)
        x = tracks.faces.eyes.mean(1)[:, 0]
        is_back = (x - front_x.flip(0)[tracks.frame]).abs() < width / 3
        is_front = (x - front_x[tracks.frame]).abs() < width / 3
        yield tracks, (is_back & ~is_front).numpy(), tracks.table()


def cuts(options):
    """Of 100 London faces, how many keep their track when the photo changes in place from one frame to the next"""
    london = coma.load_faces(options.data / "london/faces.csv")
    smiling = coma.find_eyes(london.probe).faces
    smiling = smiling[smiling.labels(london.gallery.identities).argsort()]
    rows = []
    for width in (13, 20, 40):
        neutral = sprites(london.gallery[:100], width)
        cells = []
        for after in (sprites(smiling[:100], width), neutral[50:] + neutral[:50]):
            walls = tracked_walls([neutral] * 6 + [after] * 2, width, None)
            spans = [rows[on_face].groupby("track")["frame"].agg(["min", "max"]) for _, on_face, rows in walls]
            cells.append(sum(((span["min"] < 6) & (span["max"] >= 6)).any() for span in spans))
        rows.append([f"{width} px", *cells])
    table(["Faces", "The same person, smiling", "Another person"], rows)


def strangers(options):
    """Strangers' tracks that are named at the default 1%, among 1,000 people"""
    faces, gallery = thousand(options.data, options.device)
    everyone = coma.load_faces(options.data / "lfw_colour/faces.csv")
    row_of = {name: row for row, name in enumerate(everyone.identities)}
    others = everyone[[row for name, row in row_of.items() if name not in set(faces.people)]]
    rows = []
    for width, frames, count in ((13, 16, 400), (28, 16, 400), (13, 500, 120)):
        walls = tracked_walls([sprites(others[:count], width)] * frames, width, gallery)
        named = Counter(bool(rows[on_face]["identity"].any()) for _, on_face, rows in walls if on_face.any())
        rows.append([f"{width} px", frames, f"{named[True]} of {named.total()}"])
    table(["Faces", "Frames", "Named"], rows)


def speed(options):
    """Frames a second from a fresh process, with 96 enrolled; and the peak memory"""
    faces = coma.load_faces(options.data / "lfw_colour/thousand.csv").gallery[:96]
    clips = options.data.resolve().parent / "clips"
    there_and_back = [*(frames := rgb_frames(clips / "pausing.gif")), *frames[::-1]]
    four = [*np.array(rgb_frames(clips / "tilting.gif"))]
    four = [np.pad(np.tile(frame, (1, 2, 1)), ((225, 225), (160, 160), (0, 0))) for frame in [*four, *four[::-1]]]
    videos = {
        "A minute, 480x270, three faces": write_h264(
            FOLDER / "minute.mp4", itertools.islice(itertools.cycle(there_and_back), 1800), 23
        ),
        "backs.mp4": clips / "backs.mp4",
        "20 s, 1280x720, four faces": write_h264(FOLDER / "four.mp4", itertools.islice(itertools.cycle(four), 600), 23),
    }
    gallery = coma.Gallery(coma.load_recognizer("sface"))
    gallery.add(faces)
    gallery.save(FOLDER / "people.safetensors")
    peer = video_peer.Peer(named_file("yunet"), sface_in_float32())
    peer.enrol_files(faces.sources, faces.identities)
    np.save(FOLDER / "people.npy", peer.entries)

    def ours(video):
        options_ = ["--gallery", "people.safetensors", "--out", "rows.csv", "--overwrite", "--device", options.device]
        return measured([*COMA, "identify", video, *options_], FOLDER)

    rows = []
    for label, video in videos.items():
        count = sum(1 for _ in read_footage(video))
        our_time, peak = ours(video)
        command = [sys.executable, video_peer.__file__, video, "people.npy", named_file("yunet"), sface_in_float32()]
        peer_time, _ = measured(command, FOLDER)
        rows.append(
            [
                label,
                f"{count / our_time:.0f}",
                f"{count / peer_time:.1f}",
                f"{peer_time / our_time:.1f}x",
                f"{peak:.2f}",
            ]
        )
    table(["Video", "Ours", "Peer", "Speed-up", "Our peak, GB"], rows)

    rows = []
    for count in (600, 6000):
        video = write_h264(FOLDER / "long.mp4", itertools.islice(itertools.cycle(there_and_back), count), 23)
        rows.append([f"{count:,}", *(f"{figure:.2f}" for figure in ours(video))])
    table(["Frames", "Seconds", "Peak GB"], rows)


if __name__ == "__main__":
    run(__doc__, clips, pooling, cuts, strangers, speed)
