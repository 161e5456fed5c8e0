"""Every command and entry point on few and many faces, in small and large images, beside its peer.

YuNet's and SFace's files come from the folder in COMA_MODELS.
"""

import itertools
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path

import cv2
import kornia
import numpy as np
import peers
import torch
import video_peer
from aligners import compiled_scan
from harness import race, run, seconds, table
from made_videos import write_h264
from scenes import gif_frames
from sweep import SETTINGS, our_hits
from video import sface_in_float32
from workloads import COMA, manifest_of, measured, repeated, resaved, workspace

import coma_torch as coma
from coma_torch.models.hub import named_file

PEER = [sys.executable, Path(__file__).resolve().with_name("peer_commands.py")]
SAMPLED = 500  # faces; a peer that loops over them is timed on no more, and its time is scaled up
PAPER = SETTINGS["the paper's 97"]


def sized_sets(options, folder, faces):
    """Probes at each size, by column."""
    london = coma.load_faces(options.data.resolve() / "london/faces.csv").gallery[:100]
    london = replace(london, identities=faces.probe.identities[:100], splits=["probe"] * 100)
    sets = {f"{count:,} of 150x150": repeated(faces.probe, count, folder) for count in (1, 100, 10_000)}
    return sets | {"100 of 450x450": london, "1 of 13 MP": resaved(london[0], 8, folder)}


def cell(ours, theirs=None):
    """Our time, and the peer's in brackets."""
    shown = [f"{time:,.0f}" if time >= 100 else f"{time:.1f}" for time in (ours, theirs) if time is not None]
    return f"{shown[0]} ({shown[1]})" if len(shown) == 2 else shown[0] if shown else "-"


def our_command(device, folder, *words):
    return measured([*COMA, *words, "--overwrite", "--device", device], folder)[0]


def commands(options):
    """Each command in a fresh process, in seconds, with the peer's in brackets"""
    with workspace(options) as (folder, faces):
        listed, model = partial(manifest_of, folder), coma.load(Path(folder) / "model.safetensors")

        ours = partial(our_command, options.device, folder)

        def theirs(*words):
            return measured([*PEER, *words], folder)[0]

        ours("enrol", listed(faces.gallery), "--out", "people")
        peers.cv2_face(listed(faces))[0].write(str(Path(folder) / "fisherface.yml"))
        np.savez(Path(folder) / "sweep.npz", directions=model.directions, bias=model.bias, offsets=PAPER)
        columns = {}
        for label, each in sized_sets(options, folder, faces).items():
            marked, swept = listed(each), listed(faces.gallery, each)
            unmarked = listed(replace(each, marks=torch.full_like(each.marks, torch.nan)))
            unsplit = listed(replace(each, splits=[""] * len(each)))
            columns[label] = {
                "align, from rough eyes (dlib)": cell(
                    ours("align", marked, "--out", "out.csv"), theirs("align", marked)
                ),
                "align, by detection (YuNet)": cell(
                    ours("align", unmarked, "--out", "out.csv"), theirs("detect", unmarked, named_file("yunet"))
                ),
                "enrol": cell(ours("enrol", unsplit, "--out", "out")),
                "identify among 1,196 (cv2.face)": cell(
                    ours("identify", marked, "--gallery", "people", "--out", "out.csv"), theirs("identify", marked)
                ),
                "sweep among 1,196 (OpenCV and NumPy, with no report)": cell(
                    ours("sweep", swept, "--recognizer", "model.safetensors", "--out", "run"), theirs("sweep", swept)
                ),
                "report": cell(ours("report", "run")),
                "sheet": cell(ours("sheet", marked, "--out", "sheet.png")),
                "fit": cell(ours("fit", unsplit, "--out", "out") if len(each) > 1 else None),
                "compare, of net": cell(ours("compare", swept, "--aligner", "net", "--draws", 1, "--out", "compared")),
            }
        by_rows("Command", columns)
        print(f"--help takes {ours('--help'):.2f} s, and demo {ours('demo'):.1f} s.\n")


def network_jobs(options):
    """SFace's commands in a fresh process and its calls once warm, in seconds, with the peer's in brackets"""
    thousand = coma.load_faces(options.data.resolve() / "lfw_colour/thousand.csv")
    clip = gif_frames(options.data.resolve().parent / "clips/walking.gif")
    with workspace(options) as (folder, _):
        ours = partial(our_command, options.device, folder)
        listed = partial(manifest_of, folder)
        sface = coma.load_recognizer("sface", options.device)
        models = named_file("yunet"), sface_in_float32()
        enrolled = thousand.gallery[:150]
        ours("enrol", listed(enrolled), "--recognizer", "sface", "--out", "people")
        gallery = coma.Gallery(sface)
        gallery.add(enrolled)
        peer = video_peer.Peer(*models)
        peer.enrol_files(enrolled.sources, enrolled.identities)
        np.save(Path(folder) / "people.npy", peer.entries)

        columns = {}
        for count in (15, 600):
            photos = replace(thousand.probe[:count], splits=[""] * count)
            unmarked = listed(replace(photos, marks=torch.full_like(photos.marks, torch.nan)))
            frames = list(itertools.islice(itertools.cycle([*clip, *clip[::-1]]), count))
            video = write_h264(Path(folder) / f"{count}.mp4", frames, 23)
            tracked = {
                "ours": lambda frames=frames: list(map(coma.Tracker(gallery).update, frames)),
                "theirs": lambda frames=frames: [peer.update(frame[..., ::-1]) for frame in frames],
            }
            columns[f"{count} photos or frames"] = {
                "enrol": cell(ours("enrol", listed(photos), "--recognizer", "sface", "--out", "out")),
                "identify photos (YuNet and SFace)": cell(
                    ours("identify", unmarked, "--gallery", "people", "--out", "out.csv"),
                    measured([*PEER, "name_by_sface", unmarked, "people.npy", *models], folder)[0],
                ),
                "align a video": cell(ours("align", video, "--out", "out.csv")),
                "identify in a video (YuNet and SFace)": cell(
                    ours("identify", video, "--gallery", "people", "--out", "out.csv"),
                    measured([sys.executable, video_peer.__file__, video, "people.npy", *models], folder)[0],
                ),
                "Tracker.update (YuNet and SFace)": cell(*race(tracked, 1)[1].values()),
            }
        by_rows("Job", columns)

        swept = listed(enrolled, thousand.probe[:15])
        unnamed = listed(replace(thousand.probe[:600], splits=[""] * 600))
        jobs = {
            "sweep of 15 probes among 150": ("sweep", swept, "--recognizer", "sface", "--out", "run"),
            "harden on 600 photos, for 160 samples": (
                *("harden", unnamed, "--recognizer", "sface", "--samples", 160, "--out", "hard.onnx"),
            ),
            **{f"export {name}": ("export", name, "--out", "out.onnx") for name in ("sface", "robust", "net")},
        }
        table(["Command", "Seconds"], [[name, cell(ours(*words))] for name, words in jobs.items()])


def entry_points(options):
    """Each Python entry point once it is warm, in milliseconds, with the peer's in brackets"""
    with workspace(options) as (folder, faces):
        calls, columns = Calls(options.device, folder, faces), {}
        for label, each in sized_sets(options, folder, faces).items():
            columns[label] = {}
            for name, (ours, theirs, share) in calls.on(each).items():
                pair = {side: call for side, call in (("ours", ours), ("theirs", theirs)) if call}
                times = race(pair, 3)[1] if len(each) <= 100 else {side: seconds(call) for side, call in pair.items()}
                columns[label][name] = cell(ours and 1000 * times["ours"], theirs and 1000 * times["theirs"] / share)
    by_rows("Call", columns)


class Calls:
    """The models of both sides, loaded once."""

    def __init__(self, device, folder, faces):
        self.device, self.folder, self.faces = device, folder, faces
        self.net, self.mct = coma.load_aligner("net", device), coma.load_aligner("mct", device)
        self.detector, self.scan = coma.load_detector(device=device), compiled_scan(self.mct.tables.cpu().numpy())
        self.model, self.robust = coma.load(Path(folder) / "model.safetensors", device), coma.Robust().to(device)
        self.gallery, self.cv2_face = coma.Gallery(self.robust), peers.cv2_face(manifest_of(folder, faces))[0]
        self.gallery.add(faces.gallery)
        self.yunet = cv2.FaceDetectorYN.create(str(named_file("yunet")), "", (320, 320), 0.6)
        self.booster = coma.LutBooster(rounds=8).to(device).fit(torch.randint(511, (9, 43, 38)), torch.arange(9) < 4)

    def on(self, each):
        """By name: our call, the peer's, and the share of the faces that the peer takes."""
        path, swept = manifest_of(self.folder, each), manifest_of(self.folder, self.faces.gallery, each)
        images, boxes, share = each.images(), each.rough_boxes(), min(1, SAMPLED / len(each))
        greys, some_boxes = peers.grey_arrays(images[:SAMPLED]), boxes[:SAMPLED]
        bgr = [image.expand(3, -1, -1).flip(0).permute(1, 2, 0).contiguous().numpy() for image in images[:SAMPLED]]
        held, several = coma.Faces.from_images(images, each.identities, each.eyes), len(each) > 1
        folded = self.model.directions.cpu().numpy(), self.model.bias.cpu().numpy()
        result = coma.sweep(self.model, self.faces.gallery, each)
        crops = torch.rand(len(each), 1, 45, 40, device=self.device)
        codes, labels = coma.census(crops[:, 0]), torch.arange(len(each)) % 2 == 0
        shake = kornia.augmentation.RandomAffine(3, (0.02, 0.02), (0.95, 1.05), padding_mode="border", p=1)

        def dlib_and_cv2_face():
            return peers.opencv_names(self.cv2_face, greys, peers.dlib_eyes(greys, some_boxes) @ [1, 1j])

        with_peers = {
            "load_faces, decoding all (cv2.imread)": (
                lambda: coma.load_faces(path).inspect(),
                lambda: peers.read_split(path, channels=cv2.IMREAD_UNCHANGED),
                1,
            ),
            "net.align (dlib)": (
                lambda: self.net.align(images, boxes),
                lambda: peers.dlib_eyes(greys, some_boxes),
                share,
            ),
            "mct.align (Numba scan)": (
                lambda: self.mct.align(images, boxes),
                lambda: self.scan(greys, some_boxes),
                share,
            ),
            "detect (YuNet)": (
                lambda: self.detector.detect(images),
                lambda: [peers.yunet_faces(self.yunet, image) for image in bgr],
                share,
            ),
            "Gallery.identify from boxes (dlib and cv2.face)": (
                lambda: self.gallery.identify(images, boxes),
                dlib_and_cv2_face,
                share,
            ),
            "sweep among 1,196, from files (OpenCV and NumPy)": (
                lambda: our_hits(swept, self.model, PAPER),
                lambda: peers.opencv_sweep(swept, *folded, PAPER.numpy()),
                1,
            ),
            "RandomMisalignment (kornia's RandomAffine)": (
                lambda: coma.RandomMisalignment()(crops),
                lambda: shake(crops),
                1,
            ),
        }
        alone = {
            "crop": lambda: coma.crop(images, each.marks),
            "census": lambda: coma.census(crops),
            "LutBooster.fit, 100 rounds": (lambda: coma.LutBooster(rounds=100).fit(codes, labels)) if several else None,
            "LutBooster.score": lambda: self.booster.score(codes),
            "find_eyes": lambda: coma.find_eyes(held, self.net),
            "Gallery.add": lambda: coma.Gallery(self.robust).add(held),
            "Robust.fit": (lambda: coma.Robust().to(self.device).fit(held)) if several else None,
            "SweepResult.summary": result.summary,
        }
        return with_peers | {name: (call, None, 1) for name, call in alone.items()}


def by_rows(title, columns):
    names = next(iter(columns.values()))
    table([title, *columns], [[name, *(column[name] for column in columns.values())] for name in names])


if __name__ == "__main__":
    run(__doc__, commands, network_jobs, entry_points)
