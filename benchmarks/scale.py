"""Time and memory as the job grows, and every command and entry point at three sizes."""

import subprocess
import sys
import tempfile
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
import peers
import torch
from harness import race, run, seconds, table
from PIL import Image
from sweep import SETTINGS, our_hits

import coma_torch as coma

COMA = [sys.executable, "-m", "coma_torch"]


# A process inherits its parent's peak memory, so a small one stands in between.
MEASURE = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], stdout=sys.stderr, check=True)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 2**20)
"""


def measured(command, folder):
    """Wall seconds and peak GB of a fresh process."""
    words = [sys.executable, "-c", MEASURE, *map(str, command)]
    done = subprocess.run(words, cwd=folder, capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(done.stderr)
    return [float(figure) for figure in done.stdout.split()]


def repeated(faces, count, folder, new_people=False):
    """`count` rows that cycle through the faces, each under a path of its own so that nothing is cached."""
    rows = faces[[i % len(faces) for i in range(count)]]
    links = Path(tempfile.mkdtemp(dir=folder))
    paths = [links / f"{i}{source.suffix}" for i, source in enumerate(rows.sources)]
    for path, source in zip(paths, rows.sources, strict=True):
        path.symlink_to(source)
    names = [
        f"{name} {i // len(faces)}" if new_people and i >= len(faces) else name
        for i, name in enumerate(rows.identities)
    ]
    return replace(rows, sources=paths, identities=names)


def manifest_of(folder, *parts):
    """One manifest of several sets of faces."""
    path = Path(tempfile.mkdtemp(dir=folder)) / "faces.csv"
    lines = []
    for part in parts:
        coma.write_manifest(path, part)
        lines += path.read_text().splitlines(keepends=True)[bool(lines) :]
    path.write_text("".join(lines))
    return path


@contextmanager
def workspace(options):
    """A scratch folder, the FERET-shaped faces, and E-Fisherface saved in the folder."""
    with tempfile.TemporaryDirectory() as folder:
        faces = coma.load_faces(options.data.resolve() / "lfw/feret_shaped.csv")
        coma.EFisherface().to(options.device).fit(faces.train).save(Path(folder) / "model.safetensors")
        yield folder, faces


def growth(options):
    """`coma sweep` of a saved E-Fisherface in a fresh process, and `coma fit`: seconds and peak GB"""
    with workspace(options) as (folder, faces):
        gallery, probe, rows = faces.gallery, faces.probe, []
        for count in (1, 970):
            np.save(Path(folder) / f"{count}.npy", SETTINGS["1,000 random"][:count].numpy())
        only = ["--no-paper-axes", "--offsets"]
        cases = {
            "1,196 enrolled, 1,195 probes, 97 settings": ([gallery, probe], []),
            "Ten times the probes": ([gallery, repeated(probe, 11_950, folder)], []),
            "Ten times the settings": ([gallery, probe], [*only, "970.npy"]),
            "100,000 enrolled, 1 offset": (
                [repeated(gallery, 100_000, folder, new_people=True), probe],
                [*only, "1.npy"],
            ),
            "100,000 probes, 1 offset": ([gallery, repeated(probe, 100_000, folder)], [*only, "1.npy"]),
        }
        device = ["--device", options.device]
        for name, (parts, flags) in cases.items():
            command = [
                *COMA,
                "sweep",
                manifest_of(folder, *parts),
                "--recognizer",
                "model.safetensors",
                *flags,
                *device,
            ]
            rows.append([name, *(f"{figure:.2f}" for figure in measured(command, folder))])
        for name, command in {
            "The default sweep of that set, with both fits": ["sweep", options.data.resolve() / "lfw/feret_shaped.csv"],
            "Fisherface's fit on 10,000 faces of 3,228 pixels": [
                *("fit", manifest_of(folder, repeated(faces.train, 10_000, folder))),
                *("--recognizer", "fisherface", "--out", "large.safetensors"),
            ],
        }.items():
            rows.append([name, *(f"{figure:.2f}" for figure in measured([*COMA, *command, *device], folder))])
    table(["Job", "Seconds", "Peak GB"], rows)


def untuned(options):
    """The sweep at 1,000 random settings on other image and gallery sizes, in µs per probe and setting"""
    with workspace(options) as (folder, lfw):
        orl, paths = coma.load_faces(options.data / "orl/faces.csv"), []
        for i, source in enumerate(orl.sources):
            Image.open(source).resize((368, 448)).save(path := Path(folder) / f"{i}.jpg", quality=95)
            paths.append(path)
        large, model = (
            replace(orl, sources=paths, marks=orl.marks * 4 + 1.5),
            coma.load(Path(folder) / "model.safetensors", options.device),
        )
        others = coma.load_faces(options.data.resolve() / "lfw/eyes.csv")
        others = others[others.labels(lfw.people) < 0]
        cases = {
            "ORL at 368x448, 40 enrolled": (
                [large.gallery, large.probe],
                coma.EFisherface().to(options.device).fit(large.train),
            ),
            "LFW, 200 enrolled": (
                [lfw.gallery[:200], lfw.probe[lfw.probe.labels(lfw.gallery[:200].people) >= 0]],
                model,
            ),
            f"LFW, {len(others) + 1196:,} enrolled": (
                [lfw.gallery, replace(others, splits=["gallery"] * len(others)), lfw.probe[:400]],
                model,
            ),
        }
        rows, offsets = [], SETTINGS["1,000 random"]
        for name, (parts, each) in cases.items():
            path, folded = manifest_of(folder, *parts), (each.directions.cpu().numpy(), each.bias.cpu().numpy())
            contenders = {
                "ours": lambda p=path, m=each: our_hits(p, m, offsets),
                "peer": lambda p=path, f=folded: peers.opencv_sweep(p, *f, offsets.numpy()),
            }
            hits, times = race(contenders, 1)
            rows.append(
                [
                    name,
                    *(f"{1e6 * t / hits['ours'].size:.1f}" for t in times.values()),
                    f"{times['peer'] / times['ours']:.1f}x",
                ]
            )
    table(["Faces", "Ours", "OpenCV and NumPy", "Speed-up"], rows)


def sized_sets(options, folder, faces):
    """Probes at each size, by column."""
    london = coma.load_faces(options.data.resolve() / "london/faces.csv").gallery
    Image.open(london.sources[0]).resize((3600, 3600)).save(path := Path(folder) / "large.jpg")
    huge = replace(london[0], sources=[path], marks=london.marks[:1] * 8 + 3.5)
    sets = {f"{count:,} of 150x150": repeated(faces.probe, count, folder) for count in (1, 100, 10_000)}
    known = {"identities": faces.probe.identities[:100], "splits": ["probe"] * 100}
    return sets | {
        "100 of 450x450": replace(london[:100], **known),
        "1 of 13 MP": replace(huge, **{k: v[:1] for k, v in known.items()}),
    }


def without_marks(faces):
    return replace(faces, marks=torch.full_like(faces.marks, torch.nan))


def commands(options):
    """Each command in a fresh process, in seconds"""
    with workspace(options) as (folder, faces):
        sets, device = sized_sets(options, folder, faces), ["--device", options.device]
        measured([*COMA, "enrol", manifest_of(folder, faces.gallery), "--out", "people.safetensors", *device], folder)
        cases = {
            "align, from rough eyes": lambda f: ["align", manifest_of(folder, f), "--out", "out.csv"],
            "align, by detection": lambda f: ["align", manifest_of(folder, without_marks(f)), "--out", "out.csv"],
            "enrol": lambda f: [
                "enrol",
                manifest_of(folder, replace(f, splits=[""] * len(f))),
                "--out",
                "out.safetensors",
            ],
            "identify among 1,196": lambda f: [
                "identify",
                manifest_of(folder, f),
                "--gallery",
                "people.safetensors",
                "--out",
                "out.csv",
            ],
            "sweep among 1,196": lambda f: [
                "sweep",
                manifest_of(folder, faces.gallery, f),
                "--recognizer",
                "model.safetensors",
                "--out",
                "run",
            ],
        }
        rows = [
            [
                name,
                *(f"{measured([*COMA, *make(each), '--overwrite', *device], folder)[0]:.1f}" for each in sets.values()),
            ]
            for name, make in cases.items()
        ]
        table(["Command", *sets], rows)
        orl = options.data.resolve() / "orl/faces.csv"
        single = {
            "--help": ["--help"],
            "demo": ["demo", *device],
            "report": ["report", "run"],
            "sheet (ORL)": ["sheet", orl, "--out", "sheet.png"],
            "fit (ORL)": ["fit", orl, "--out", "orl.safetensors", *device],
            "compare (ORL)": ["compare", orl, *device],
        }
        table(list(single), [[f"{measured([*COMA, *command], folder)[0]:.2f}" for command in single.values()]])


def entry_points(options):
    """Each Python entry point once it is warm, in milliseconds"""
    with workspace(options) as (folder, faces):
        device, gallery = options.device, coma.Gallery(coma.Robust().to(options.device))
        net, mct, detector = (
            coma.load_aligner("net", device),
            coma.load_aligner("mct", device),
            coma.load_detector(device=device),
        )
        booster, augment = (
            coma.LutBooster(rounds=8).fit(torch.randint(511, (9, 43, 38)), torch.arange(9) < 4),
            coma.RandomMisalignment(),
        )
        gallery.add(faces.gallery)
        columns = {}
        for label, each in sized_sets(options, folder, faces).items():
            path, images, boxes = manifest_of(folder, each), each.images(), each.rough_boxes()
            crops, codes = (
                torch.rand(len(each), 1, 45, 40, device=device),
                torch.randint(511, (len(each), 43, 38)).short(),
            )
            calls = {
                "load_faces, decoding all": lambda p=path: coma.load_faces(p).inspect(),
                "net.align": lambda i=images, b=boxes: net.align(i, b),
                "mct.align": lambda i=images, b=boxes: mct.align(i, b),
                "detector.detect": lambda i=images: detector.detect(i),
                "Gallery.identify, from boxes": lambda i=images, b=boxes: gallery.identify(i, b),
                "census of 40x45 crops": lambda c=crops: coma.census(c),
                "LutBooster.score": lambda c=codes: booster.score(c),
                "RandomMisalignment of 40x45 crops": lambda c=crops: augment(c),
            }
            columns[label] = (
                race(calls, 1)[1] if len(each) <= 100 else {name: seconds(call) for name, call in calls.items()}
            )
    table(
        ["Call", *columns], [[name, *(f"{1000 * column[name]:,.1f}" for column in columns.values())] for name in calls]
    )


if __name__ == "__main__":
    run(__doc__, growth, untuned, commands, entry_points)
