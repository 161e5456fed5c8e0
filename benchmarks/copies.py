"""How many copies of a photo are caught, how many different photos are taken for copies, and what that costs."""

import io
import itertools
import time

import numpy as np
import torch
from harness import run, table
from PIL import Image

import coma_torch as coma
from coma_torch.data.copies.search import photo_numbers
from coma_torch.data.copies.sketch import sketch
from coma_torch.data.pixels.arrays import read_pixels

SETS = {"ORL": "orl/faces.csv", "London": "london/faces.csv", "LFW": "lfw_colour/faces.csv"}


def saved(image, kind="JPEG"):
    file = io.BytesIO()
    image.save(file, kind, quality=60)
    return Image.open(file)


def scaled(image, scale, resample=Image.Resampling.BICUBIC):
    return image.resize((int(scale * image.width), int(scale * image.height)), resample)


CHANGES = {
    "JPEG at quality 60": saved,
    "WebP at quality 60": lambda image: saved(image, "WEBP"),
    "Halved": lambda image: scaled(image, 0.5),
    "Halved, nearest neighbour": lambda image: scaled(image, 0.5, Image.Resampling.NEAREST),
    "Halved, grey, JPEG at 60": lambda image: saved(scaled(image, 0.5).convert("L")),
    "A third, JPEG at 60": lambda image: saved(scaled(image, 1 / 3)),
}


def photos_of(options, name):
    """A set's faces, one row a file."""
    faces = coma.load_faces(options.data / SETS[name])
    return faces[list({source: row for row, source in enumerate(faces.sources)}.values())]


def fingerprints_of(images):
    """Of any number of images, with few in memory at a time."""
    images = iter(images)
    parts = []
    while batch := list(itertools.islice(images, 500)):
        parts.append(coma.Faces.from_images(batch).fingerprints())
    return torch.cat(parts)


def changed(faces, change):
    return fingerprints_of(change(Image.open(path)) for path in faces.sources)


def caught_share(originals, copies):
    """The share of copies that are linked to their own original, when all are searched together."""
    of_originals, of_copies = photo_numbers(torch.cat([originals, copies])).split(len(originals))
    return float((of_originals == of_copies).float().mean())


def caught(options):
    """Copies that are caught, with a copy of every photo added to its set"""
    columns = {}
    for name in SETS:
        faces = photos_of(options, name)
        originals = faces.fingerprints()
        shares = [caught_share(originals, changed(faces, change)) for change in CHANGES.values()]
        columns[f"{name} ({len(faces):,})"] = [f"{share:.2%}" for share in shares]
    table(["Copy", *columns], zip(CHANGES, *columns.values(), strict=True))


def mistaken(options):
    """Pairs of files of one person that are taken for copies"""
    rows = []
    for name in SETS:
        faces = photos_of(options, name)
        originals = faces.fingerprints()
        halves = changed(faces, CHANGES["Halved"])
        person = faces.labels(faces.people)
        pairs = (person[:, None] == person).triu(1).nonzero()
        alone = photo_numbers(originals)[pairs]
        among_halves = photo_numbers(torch.cat([originals, halves]))[pairs]
        one_halved = torch.stack([photo_numbers(torch.stack([originals[a], halves[b]])) for a, b in pairs.tolist()])
        counts = [int((numbers[:, 0] == numbers[:, 1]).sum()) for numbers in (alone, among_halves, one_halved)]
        rows.append([name, f"{len(pairs):,}", *counts])
        for a, b in pairs[alone[:, 0] == alone[:, 1]].tolist():
            print(f"Taken for copies: {faces.sources[a].name} and {faces.sources[b].name}\n")
    table(["Set", "Pairs", "As they are", "With a halved copy of each added", "One of the two halved"], rows)


def look_alikes(faces, count):
    """Aligned faces that differ less than real ones do: each is the mean of four."""
    pixels = torch.stack(faces.images())[:, 0].numpy()
    rng = np.random.default_rng(0)
    for _ in range(count):
        yield Image.fromarray((pixels[rng.integers(len(pixels), size=4)].sum(0) // 4).astype(np.uint8))


def noisy_repeats(faces, count):
    """One photo, each time under other noise."""
    pixels = faces[0].images()[0][0].numpy()
    rng = np.random.default_rng(0)
    for _ in range(count):
        yield Image.fromarray((pixels + rng.integers(-1, 2, pixels.shape)).clip(0, 255).astype(np.uint8))


def cpu_seconds(function, *arguments):
    start = time.process_time()
    result = function(*arguments)
    return result, time.process_time() - start


def growth(options):
    """CPU seconds to search a set, of which one image in ten is a halved JPEG copy"""
    faces = photos_of(options, "ORL")
    rows = []
    for name, images in {"Look-alike faces": look_alikes, "One photo under noise": noisy_repeats}.items():
        originals = fingerprints_of(images(faces, 90_000))
        copies = fingerprints_of(map(CHANGES["Halved, grey, JPEG at 60"], images(faces, 10_000)))
        for count in (1_000, 10_000, 100_000):
            kept = originals[: count * 9 // 10]
            numbers, seconds = cpu_seconds(photo_numbers, torch.cat([kept, copies[: count // 10]]))
            share = (numbers[: count // 10] == numbers[len(kept) :]).float().mean()
            rows.append([name, f"{count:,}", f"{seconds:.3f}", f"{share:.2%}", f"{len(numbers.unique()):,}"])
    table(["Images", "Count", "Seconds", "Copies caught", "Distinct photos found"], rows)


def cost(options):
    """CPU microseconds an image"""
    rows = []
    for name in SETS:
        paths = photos_of(options, name).sources[:200]
        images, decoding = cpu_seconds(list, map(read_pixels, paths))
        _, sketching = cpu_seconds(list, map(sketch, images))
        rows.append([name, round(1e6 * decoding / len(paths)), round(1e6 * sketching / len(paths))])
    table(["Set", "Decoding", "Sketch"], rows)


if __name__ == "__main__":
    run(__doc__, caught, mistaken, growth, cost)
