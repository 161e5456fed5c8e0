"""Naming people with no marks given: the share of strangers named at the default 1%, also beside an odd gallery entry.

SFace's file comes from the folder in COMA_MODELS.
"""

import copy
import zlib
from dataclasses import replace
from functools import cache

import numpy as np
import torch
from coverings import COVERINGS, draw_covering, wearing
from harness import run, table

import coma_torch as coma
from coma_torch.alignment.base import CONFIDENT
from coma_torch.data.degradations.distance import WIDTHS
from coma_torch.evaluation.aligners.scenes import make_scene
from coma_torch.geometry.frames import eye_distance
from coma_torch.geometry.pixels import as_float, gaussian_blur

GALLERIES = {4: 100, 20: 20, 50: 40, 300: 6, 1000: 4}  # people, and random galleries of that size
STRANGERS = {4: 150, 20: 300, 50: 500, 300: 1000, 1000: 1000}  # at most, per gallery


def sface():
    """It remembers each crop, since the random galleries share their faces."""
    network = coma.load_recognizer("sface").external

    @cache
    def embed_one(pixels):
        crop = np.frombuffer(pixels, np.uint8).reshape(1, 3, 112, 112)
        return network(torch.tensor(crop).float()).numpy()

    def embed(crops):
        return np.concatenate([embed_one(crop.tobytes()) for crop in crops.round().byte().cpu().numpy()])

    return coma.Embedder(embed, value_range=(0, 255), name="SFace")


@cache
def recognizers(device):
    return {"robust": coma.Robust().to(device), "SFace": sface().to(device)}


def with_found_eyes(faces, device):
    """The faces that the detector finds, at the eyes that it finds."""
    blank = replace(faces, marks=torch.full_like(faces.eyes, torch.nan), boxes=torch.full_like(faces.boxes, torch.nan))
    found = coma.find_eyes(blank, coma.load_aligner("net", device))
    return replace(found.faces[found.confidence >= CONFIDENT], check_marks=False)


@cache
def sets(data, device):
    """Per set, a photo of each person to enrol, and probes: other photos, or the same one of who has no other."""
    lfw = coma.load_faces(data / "lfw_colour/faces.csv")
    rows = {}
    for row, name in enumerate(lfw.identities):
        if zlib.crc32(name.encode()) % 2:  # the other half of the people chose the calibration's constants
            rows.setdefault(name, []).append(row)
    london, orl = (coma.load_faces(data / name / "faces.csv") for name in ("london", "orl"))
    sides = {
        "LFW": (lfw[[own[0] for own in rows.values()]], lfw[[own[:2][-1] for own in rows.values()]]),
        "London": (london.gallery, london.probe),
        "ORL": (orl.gallery, orl.probe),
    }
    return {name: [with_found_eyes(side, device) for side in both] for name, both in sides.items()}


def some(faces, count, rng):
    return faces[rng.permutation(len(faces))[:count].tolist()]


def trial(gallery, enrolled, probes, most_strangers, rng):
    """Whether each other photo of the enrolled people is named rightly, and whether each stranger is named."""
    photos = set(enrolled.origins)
    is_known = probes.labels(gallery.people) >= 0
    known = probes[is_known & torch.tensor([origin not in photos for origin in probes.origins])]
    strangers = some(probes[~is_known], most_strangers, rng)
    names = gallery.identify(known).identities if len(known) else []
    right = [name == truth for name, truth in zip(names, known.identities, strict=True)]
    return right, [name != "" for name in gallery.identify(strangers).identities]


def open_set(recognizer, enrolled, probes, people, others=None):
    """Named rightly / strangers named, over random galleries. `others` fill a gallery beyond 50 of the set's people."""
    rng = np.random.default_rng(people)
    right, fooled = [], []
    filled = coma.Gallery(recognizer)
    if others:
        filled.add(some(others, people - 50, rng))
    for _ in range(GALLERIES[50 if others else people]):
        gallery = copy.deepcopy(filled)
        chosen = gallery.add(some(enrolled, 50 if others else people, rng))
        outcomes = trial(gallery, chosen, probes, STRANGERS[people], rng)
        right += outcomes[0]
        fooled += outcomes[1]
    return f"{np.mean(right):.1%} / {np.mean(fooled):.2%}"


def gallery_sizes(options):
    """Enrolled people named rightly / strangers named, by the number enrolled"""
    faces = sets(options.data, options.device)
    rows = []
    for name, recognizer in recognizers(options.device).items():
        rows.append([name, "LFW", *(open_set(recognizer, *faces["LFW"], n) for n in (4, 50, 300, 1000))])
        alone = [open_set(recognizer, *faces["London"], n) for n in (4, 50)]
        among_lfw = [open_set(recognizer, *faces["London"], n, others=faces["LFW"][0]) for n in (300, 1000)]
        rows.append([name, "London", *alone, *among_lfw])
    table(["Recognizer", "Set", "4 enrolled", "50", "300", "1,000"], rows)


def face_widths(options):
    """The same for smaller probes, against a full-size gallery"""
    rows = []
    for name, recognizer in recognizers(options.device).items():
        for label, many in (("London", 50), ("ORL", 20)):
            enrolled, probes = sets(options.data, options.device)[label]
            for width in WIDTHS:
                small = with_found_eyes(make_scene(probes, width, 1, "simulated", None, seed=1).faces, options.device)
                rates = [open_set(recognizer, enrolled, small, people) for people in (4, many)]
                rows.append([name, label, f"{width} px", rates[0], f"{rates[1]} ({many})"])
    table(["Recognizer", "Set", "Probes", "4 enrolled", "More enrolled"], rows)


def blurred(image, eyes):
    sigma = 0.12 * eye_distance(eyes)[None]
    return (gaussian_blur(as_float(image, 3)[None], sigma, int(3 * sigma) + 1)[0] * 255).round().byte()


def changed(faces, kind, seed, device):
    """The faces, all in the very same covering or else blurred, at the eyes that `net` then finds."""
    covering = draw_covering(kind, seed) if kind in COVERINGS else None
    pairs = zip(faces.images(), faces.eyes, strict=True)
    images = [wearing(image, eyes, covering) if covering else blurred(image, eyes) for image, eyes in pairs]
    found = coma.find_eyes(replace(faces, sources=images), coma.load_aligner("net", device), keep_all=True)
    return found.faces


def odd_entries(options):
    """One odd photo enrolled: strangers who share its oddity and are named / its own person, bare, named rightly"""
    rows = []
    for kind in (*COVERINGS, "blurred"):
        cells = []
        for label in ("LFW", "London"):
            enrolled, probes = sets(options.data, options.device)[label]
            rng = np.random.default_rng(0)
            fooled = {name: [] for name in recognizers(options.device)}
            right = {name: [] for name in fooled}
            photos = set(enrolled.origins)
            with_two_photos = probes[[origin not in photos for origin in probes.origins]]
            for seed in range(3):
                strangers = changed(some(probes, 50, rng), kind, seed, options.device)
                candidates = enrolled[enrolled.labels(strangers.people) < 0]
                for people in (4, 4, 50):
                    odd = some(candidates[candidates.labels(with_two_photos.people) >= 0], 1, rng)
                    rest = some(candidates[candidates.labels(odd.people) < 0], people - 1, rng)
                    for name, recognizer in recognizers(options.device).items():
                        gallery = coma.Gallery(recognizer)
                        gallery.add(rest)
                        gallery.add(changed(odd, kind, seed, options.device))
                        fooled[name] += [found != "" for found in gallery.identify(strangers).identities]
                        own = probes[probes.labels(odd.people) >= 0]
                        right[name].append(gallery.identify(own).identities == own.identities)
            cells += [f"{np.mean(fooled[name]):.1%} / {np.mean(right[name]):.0%}" for name in fooled]
        rows.append([kind, *cells])
    table(["Oddity", "LFW, robust", "LFW, SFace", "London, robust", "London, SFace"], rows)


if __name__ == "__main__":
    run(__doc__, gallery_sizes, face_widths, odd_entries)
