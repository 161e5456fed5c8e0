"""The aligners beside dlib's 5-point predictor and YuNet, under the distance protocol.

SFace's and YuNet's files come from the folder in COMA_MODELS.
"""

from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import peers
import torch
from harness import race, run, table

import coma_torch as coma
from coma_torch.alignment.mct import EXHAUSTIVE
from coma_torch.data.degradations.distance import WIDTHS
from coma_torch.evaluation.aligners.result import debiased_errors
from coma_torch.evaluation.aligners.scenes import make_scene
from coma_torch.geometry.frames import eye_error, eyes_from_boxes, offsets_between, transform
from coma_torch.recognition.enrolment import enrol
from coma_torch.runtime.rng import Rng
from coma_torch.training.holdout import is_held_out

PAPER_MODEL = Path("runs/mct-paper/model.safetensors")


def marked_sets(data):
    london, orl, lfw = (coma.load_faces(data / name) for name in ("london/faces.csv", "orl/faces.csv", "lfw/eyes.csv"))
    orl = orl[[i for i, split in enumerate(orl.splits) if split != "gallery"]]
    return {"London": (london.gallery, 10), "ORL": (orl, 3), "LFW, held out": (lfw[is_held_out(lfw.identities)], 3)}


def shots(faces, width, draws):
    """Grey arrays, rough boxes and true eyes."""
    scene = make_scene(faces, width, draws, "simulated", None, seed=1).faces
    return peers.grey_arrays(scene.images()), scene.boxes, scene.eyes


def ours(name, device):
    aligner = coma.load_aligner(name, device)
    return lambda images, boxes: aligner.align(images, boxes).eyes.cpu()


def dlib(images, boxes):
    return torch.from_numpy(peers.dlib_eyes(images, boxes))


def error(truth, found):
    return 100 * float(debiased_errors(offsets_between(truth, found))[0].mean())


def accuracy(options):
    """Eye error in % of the eye distance: without the median offset (raw, and the offset of mid-eyes in x and y)"""
    methods = {"dlib": dlib} | {name: ours(name, options.device) for name in ("yunet", "net", "mct", "none")}
    if PAPER_MODEL.exists():
        methods["mct, the paper's recipe"] = ours(PAPER_MODEL, options.device)
    rows = []
    for label, (faces, draws) in marked_sets(options.data).items():
        cells = {name: [] for name in methods}
        for width in WIDTHS:
            images, boxes, truth = shots(faces, width, draws)
            for name, method in methods.items():
                offsets = offsets_between(truth, found := method(images, boxes))
                x, y = (100 * debiased_errors(offsets)[1].mean(0) / 28).tolist()
                cells[name].append(
                    f"**{error(truth, found):.2f}** ({100 * eye_error(offsets).mean():.2f}; {x:+.1f}, {y:+.1f})"
                )
        rows += [[label, name, *found] for name, found in cells.items()]
    table(["Set", "Aligner", *(f"{width} px" for width in WIDTHS)], rows)


def recognition(options):
    """SFace's rank-1 in % among 1,000 sharp LFW faces, by the marks on the probe"""
    model = coma.load_recognizer("sface", options.device)
    faces = coma.load_faces(options.data / "lfw_colour/thousand.csv")
    entries = enrol(model, faces.gallery)[0]
    own = faces.probe.labels(faces.gallery.people)
    aligners = {name: coma.load_aligner(name, options.device) for name in ("net", "yunet")}
    widths = (53, 28, 20, 13)
    cells = {}
    for width in widths:
        scene = make_scene(faces.probe, width, 1, "simulated", None, seed=1).faces
        found = {name: aligner.align(scene.images(), scene.boxes).marks.cpu() for name, aligner in aligners.items()}
        marks = {"Five, given": scene.marks, "net's five": found["net"], "YuNet's five": found["yunet"]}
        for name, each in marks.items():
            nearest = (enrol(model, replace(scene, marks=each))[0] @ entries.T).argmax(1).cpu()
            cells.setdefault(name, []).append(f"{100 * (nearest == own).float().mean():.1f}")
    table(["Marks", *(f"{width} px" for width in widths)], [[name, *row] for name, row in cells.items()])


def rough_starts(options):
    """Eye error in % on London at 53 px, by where the box comes from"""
    faces, rng = marked_sets(options.data)["London"][0], Rng(2)
    images, boxes, truth = shots(faces, 53, 10)
    seen = [peers.haar_faces().detectMultiScale(image, 1.1, 3, minSize=(40, 40)) for image in images]
    hit = [i for i, found in enumerate(seen) if len(found)]
    haar = torch.tensor(np.array([max(seen[i], key=lambda box: box[2]) for i in hit])).float()

    turned = []
    for image, eyes, angle in zip(
        faces.images() * 10, faces.eyes.repeat(10, 1, 1), rng.uniform(-45, 45, 10 * len(faces)), strict=True
    ):
        matrix = cv2.getRotationMatrix2D(eyes.mean(0).tolist(), float(angle), 1)
        picture = cv2.warpAffine(peers.grey_arrays([image])[0], matrix, (450, 450), borderMode=cv2.BORDER_REPLICATE)
        turned.append((picture, transform(torch.tensor(matrix).float(), eyes)))
    rolled = shots(coma.Faces.from_images([p for p, _ in turned], eyes=torch.stack([e for _, e in turned])), 53, 1)

    distance = (truth[:, 1] - truth[:, 0]).norm(dim=1, keepdim=True)
    size = rng.log_uniform(0.7, 1.6, len(truth), 1) * distance * torch.tensor([2, 2.25])
    middle = truth.mean(1) + rng.uniform(-0.3, 0.3, len(truth), 2) * distance
    cases = {
        "The protocol's boxes": (images, boxes, truth),
        "OpenCV's Haar boxes": ([images[i] for i in hit], haar, truth[hit]),
        "Rolled by up to 45°": rolled,
        "Off by up to 0.3, sized 0.7-1.6": (
            images,
            torch.cat([middle - size * torch.tensor([1 / 2, 1 / 3]), size], 1),
            truth,
        ),
    }
    methods = {"net": ours("net", options.device), "mct": ours("mct", options.device), "dlib": dlib}
    table(
        ["Start", *methods],
        [[case, *(f"{error(t, m(i, b)):.2f}" for m in methods.values())] for case, (i, b, t) in cases.items()],
    )


def speed(options):
    """From images and boxes to eyes, in µs per face"""
    faces, net, rows = marked_sets(options.data)["London"][0], ours("net", options.device), []
    for width, count in ((13, 1020), (53, 1020), (None, 1020), (53, 1)):
        images, boxes, _ = shots(faces, width, 10)
        calls = [(images, boxes)] if count > 1 else [(images[i : i + 1], boxes[i : i + 1]) for i in range(200)]
        methods = {"net": net, "loop": peers.dlib_loop, "all cores": peers.dlib_eyes}
        contenders = {name: lambda m=m, calls=calls: [m(*call) for call in calls] for name, m in methods.items()}
        times = {name: 1e6 * t / (count * len(calls)) for name, t in race(contenders, options.repeats)[1].items()}
        theirs = [f"{times[name]:.0f} ({times[name] / times['net']:.1f}x)" for name in ("loop", "all cores")]
        rows.append([f"{width or 140} px, {count:,} per call", f"{times['net']:.0f}", *theirs])
    table(["Faces", "net", "dlib loop", "dlib on all cores"], rows)


def compiled_scan(tables):
    """The paper's search as OpenCV warps and a Numba loop on all cores."""
    import numba

    @numba.njit(parallel=True, fastmath=True)
    def scan(crops, tables):
        poses, height, width = crops.shape
        scores = np.zeros((poses, height - 2 - tables.shape[0] + 1, width - 2 - tables.shape[1] + 1), np.float32)
        for pose in numba.prange(poses):
            codes = np.zeros((height - 2, width - 2), np.uint16)
            for y in range(height - 2):
                for x in range(width - 2):
                    total, code = 0, 0
                    for k in range(9):
                        total += crops[pose, y + k // 3, x + k % 3]
                    for k in range(9):
                        code = 2 * code + (9 * crops[pose, y + k // 3, x + k % 3] > total)
                    codes[y, x] = code
            for row in range(tables.shape[0]):
                for column in range(tables.shape[1]):
                    entries = tables[row, column]  # one table at a time stays in the first-level cache
                    for y in range(scores.shape[1]):
                        line, out = codes[y + row, column:], scores[pose, y]
                        for x in range(scores.shape[2]):
                            out[x] += entries[line[x]]
        return scores

    region, offsets = EXHAUSTIVE.region, EXHAUSTIVE.offsets.numpy()

    def search(images, boxes):
        found = []
        for image, eyes in zip(images, torch.view_as_complex(eyes_from_boxes(boxes)).numpy(), strict=True):
            matrices, flags = peers.crop_matrices(eyes, offsets, region.marks), cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
            crops = np.stack(
                [cv2.warpAffine(image, m, region.size[::-1], None, flags, cv2.BORDER_REPLICATE) for m in matrices]
            )
            scores = scan(crops, tables)
            pose, y, x = np.unravel_index(scores.argmin(), scores.shape)
            found.append(
                (np.array(EXHAUSTIVE.window.marks) + np.array([x, y])) @ matrices[pose, :, :2].T + matrices[pose, :, 2]
            )
        return torch.tensor(np.array(found)).float()

    return search


def search(options):
    """mct's searches on London: eye error in %, and ms per face"""
    methods = {
        "Coarse to fine (default)": ours("mct", options.device),
        "Exhaustive, mean of windows": ours("mct-exhaustive", options.device),
        "Exhaustive, best window, compiled": compiled_scan(coma.load_aligner("mct").tables.numpy()),
    }
    cells = {name: [] for name in methods}
    for width in WIDTHS:
        images, boxes, truth = shots(marked_sets(options.data)["London"][0], width, 2)
        found, times = race({name: lambda m=m, i=images, b=boxes: m(i, b) for name, m in methods.items()}, 1)
        for name in methods:
            speed_up = times["Exhaustive, best window, compiled"] / times[name]
            cells[name].append(
                f"{error(truth, found[name]):.2f}; {1000 * times[name] / len(images):.2f} ms ({speed_up:.1f}x)"
            )
    table(["Search", *(f"{width} px" for width in WIDTHS)], [[name, *found] for name, found in cells.items()])


if __name__ == "__main__":
    run(__doc__, accuracy, recognition, rough_starts, speed, search)
