"""Large and small jobs made from the benchmark's faces, and fresh processes to run them in."""

import subprocess
import sys
import tempfile
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image

import coma_torch as coma
from coma_torch.geometry.frames import resize_points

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


def repeated(faces, count, folder):
    """`count` rows that cycle through grey faces. Each repeat is a new file with its own shading, so no copy."""
    rows, images, rng = faces[[i % len(faces) for i in range(count)]], faces.images(), np.random.default_rng(0)
    sources, copies = list(rows.sources), Path(tempfile.mkdtemp(dir=folder))
    for i in range(len(faces), count):
        pixels, sources[i] = images[i % len(faces)][0].numpy(), copies / f"{i}.jpg"
        shading = Image.fromarray(rng.normal(0, 3, (12, 12)).astype(np.float32)).resize(pixels.shape[::-1])
        noisy = (pixels + np.asarray(shading)).clip(0, 255).astype(np.uint8)
        Image.fromarray(noisy).save(sources[i], quality=90)
    return replace(rows, sources=sources)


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


def resaved(faces, scale, folder, cut=0):
    """The faces as new JPEG files, enlarged by a whole factor. With pixels `cut` off a corner, they are no copies."""
    copies, paths = Path(tempfile.mkdtemp(dir=folder)), {}
    for i, source in enumerate(dict.fromkeys(faces.sources)):
        with Image.open(source) as image:
            paths[source] = copies / f"{i}.jpg"
            enlarged = image.resize((scale * image.width, scale * image.height))
            enlarged.crop((cut, cut, *enlarged.size)).save(paths[source], quality=90)
    marks = resize_points(faces.marks, scale) - cut
    return replace(faces, sources=[paths[source] for source in faces.sources], marks=marks)
