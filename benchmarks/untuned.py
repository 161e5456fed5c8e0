"""Every speed ratio again, on other image sizes and gallery sizes than the main benchmarks use."""

from dataclasses import replace
from functools import partial

import boosting
import numpy as np
import peers
import remedies
import torch
from aligners import compiled_scan, marked_sets, ours, shots
from harness import race, run, table
from network_peers import yunet
from scenes import frames_with
from sweep import SETTINGS, our_hits
from workloads import manifest_of, resaved, workspace

import coma_torch as coma
from coma_torch.alignment.mct import SMALL_WINDOW, WINDOW
from coma_torch.data.copies.search import find_copies
from coma_torch.models.fingerprints import DIGEST
from coma_torch.training.synthetic.base import cameras


def figure(value):
    """Three significant digits."""
    return f"{float(f'{value:.3g}'):,g}"


def ratios(options, cases):
    """Race each case's (our call, the peer's call, units of work per unit of time shown)."""
    rows = []
    for name, (mine, theirs, units) in cases.items():
        times = race({"ours": mine, "peer": theirs}, options.repeats)[1]
        rows.append([name, *(figure(t / units) for t in times.values()), f"{times['peer'] / times['ours']:.1f}x"])
    table(["Case", "Ours", "Peer", "Speed-up"], rows)


def galleries(options, lfw):
    """Gallery rows and 400 probes or fewer, by name."""
    others = coma.load_faces(options.data.resolve() / "lfw/eyes.csv")
    others = others[(others.labels(lfw.people) < 0) & (find_copies(others.fingerprints(), lfw.fingerprints()) < 0)]
    digests = others.fingerprints()[:, DIGEST].tolist()
    row_of_photo = {digest: row for row, digest in enumerate(digests)}
    others = others[list(row_of_photo.values())]  # LFW has twins
    return {
        "LFW, 200 enrolled": [lfw.gallery[:200], lfw.probe[lfw.probe.labels(lfw.gallery[:200].people) >= 0]],
        f"LFW, {len(others) + len(lfw.gallery):,} enrolled": [
            *(lfw.gallery, replace(others, splits=["gallery"] * len(others)), lfw.probe[:400])
        ],
    }


def sweeps(options):
    """The sweep from files, in µs per probe and setting, beside OpenCV and NumPy"""
    with workspace(options) as (folder, lfw):
        large = resaved(coma.load_faces(options.data / "orl/faces.csv"), 4, folder)
        copies = replace(resaved(lfw.gallery[:400], 1, folder, cut=16), splits=["probe"] * 400)
        model, cases = coma.load(f"{folder}/model.safetensors", options.device), {}
        sets = {name: (parts, model) for name, parts in galleries(options, lfw).items()} | {
            "LFW, 1,196 enrolled, nearly all hits": ([lfw.gallery, copies], model),
            "ORL at 368x448, 40 enrolled": ([large], coma.EFisherface().to(options.device).fit(large.train)),
        }
        for name, (parts, each) in sets.items():
            path, folded = manifest_of(folder, *parts), (each.directions.cpu().numpy(), each.bias.cpu().numpy())
            for label, offsets in SETTINGS.items():
                cases[f"{name}; {label} settings"] = (
                    partial(our_hits, path, each, offsets),
                    partial(peers.opencv_sweep, path, *folded, offsets.numpy()),
                    len(coma.load_faces(path).probe) * len(offsets) / 1e6,
                )
        ratios(options, cases)


def fits(options):
    """E-Fisherface's fit from files, in seconds, beside OpenCV and scikit-learn"""
    with workspace(options) as (folder, lfw):
        pairs = [replace(side, splits=["train"] * len(side)) for side in (lfw.gallery, lfw.probe)]
        sets = {
            "ORL at 368x448": ([resaved(coma.load_faces(options.data / "orl/faces.csv").train, 4, folder)], 120),
            "400 of LFW": ([lfw.train[:400]], 240),
            "2,391 of LFW": (pairs, 400),
        }
        cases = {}
        for name, (parts, components) in sets.items():
            path = manifest_of(folder, *parts)
            cases[name] = (
                lambda p=path: coma.EFisherface().to(options.device).fit(coma.load_faces(p).train),
                partial(peers.opencv_fit, path, components),
                1,
            )
        ratios(options, cases)


def naming(options):
    """`robust` from decoded images and their eyes to names, in µs per probe, beside cv2.face's predict alone"""
    with workspace(options) as (folder, lfw):
        cases = {}
        for name, parts in galleries(options, lfw).items():
            faces = coma.load_faces(path := manifest_of(folder, lfw.train, *parts))
            gallery, (peer, crops) = coma.Gallery(coma.Robust().to(options.device)), peers.cv2_face(path)
            gallery.add(faces.gallery)
            images, eyes = faces.probe.images(), faces.probe.eyes
            cases[name] = (
                lambda g=gallery, i=images, e=eyes: g.identify(coma.Faces.from_images(i, eyes=e)),
                lambda p=peer, c=crops: list(map(p.predict, c)),
                len(crops) / 1e6,
            )
        ratios(options, cases)


def aligners(options):
    """From images and boxes to eyes, in ms per face: net beside dlib, and mct beside a Numba scan"""
    london, cases = marked_sets(options.data)["London"][0], {}
    scan = compiled_scan(coma.load_aligner("mct").tables.numpy())
    for name, peer, draws in (("net", peers.dlib_eyes, 10), ("mct", scan, 1)):
        for width in (20, 90, 280, 560):
            images, boxes, _ = shots(london, width if width < 140 else None, draws)
            if (zoom := width // 140) > 1:
                images = [image.repeat(zoom, 0).repeat(zoom, 1) for image in images[: len(images) // draws * 3]]
                boxes = boxes[: len(images)] * zoom
            calls = (partial(method, images, boxes) for method in (ours(name, options.device), peer))
            cases[f"{name}, faces of {width} px"] = (*calls, len(images) / 1000)
    ratios(options, cases)


def detection(options):
    """Cluttered frames, in ms each, beside YuNet"""
    detector, cases = coma.load_detector(device=options.device), {}
    frames = frames_with(marked_sets(options.data)["London"][0][:96], 20, 1)[0]
    tiled = frames.view(-1, 2, 2, 240, 320).permute(0, 1, 3, 2, 4).reshape(-1, 1, 480, 640)
    for each in (frames[..., 60:180, 80:240].contiguous(), tiled, torch.cat(tiled.chunk(2), 3).repeat(1, 1, 2, 1)[:6]):
        bgr = list(each.expand(-1, 3, -1, -1).permute(0, 2, 3, 1).contiguous().numpy())
        cases[f"{each.shape[3]}x{each.shape[2]}"] = (
            partial(detector.detect, each),
            lambda bgr=bgr: list(map(yunet(bgr[0].shape[1::-1]).detect, bgr)),
            len(each) / 1000,
        )
    ratios(options, cases)


def rounds(options):
    """Boosting, in ms per round, beside LightGBM"""
    camera, rows = cameras(coma.load_faces(options.data / "lfw/eyes.csv"), 1)[0], []
    for faces, window in ((3000, WINDOW), (15_000, SMALL_WINDOW)):
        codes, aligned = boosting.samples(camera, faces, window)
        times = {name: time for name, (time, _) in boosting.fitted(codes, aligned, options.device).items()}
        rows += [
            [
                f"{len(codes):,} x {np.prod(codes.shape[1:]):,}; {name.lower()}",
                *(figure(1000 * t / boosting.ROUNDS) for t in (time, times["LightGBM"])),
                f"{times['LightGBM'] / time:.1f}x",
            ]
            for name, time in times.items()
            if name != "LightGBM"
        ]
    table(["Case", "Ours", "Peer", "Speed-up"], rows)


def network(options):
    """The sweep of ResNet-18 on ten people's colour photos of 450x450"""
    london = coma.load_faces(options.data / "london/faces.csv")
    probes = coma.find_eyes(london.probe[:10]).faces
    remedies.throughput(options, london.gallery[:10], probes, settings=79)


if __name__ == "__main__":
    run(__doc__, sweeps, fits, naming, aligners, detection, rounds, network)
