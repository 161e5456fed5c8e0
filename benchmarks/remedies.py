"""What each remedy wins back and what it costs, and the audit of real networks."""

import tempfile
from pathlib import Path

import numpy as np
import peers
import torch
from harness import race, run, seconds, table

import coma_torch as coma
from coma_torch.training.holdout import is_held_out

NAMES = [
    *("eigenface", "fisherface", "e-fisherface", "composite"),
    *(f"e-fisherface+{remedy}" for remedy in ("perturb", "recrop", "retune", "realign")),
    *("gabor", "robust", "robust+realign"),
]


def rates(faces, names, device, timed=False):
    """A row per recognizer: r0, r* and R on the paper's axes and under jitter, and the time per probe and setting."""
    axes, rows = [*coma.paper_axes(3), coma.sampled_axis(coma.Jitter(1), 20)], []
    for name in names:
        model, results = coma.load_recognizer(name, device).fit(faces.train), []
        spent = seconds(
            lambda m=model, r=results: r.append(coma.sweep(m, faces.gallery, faces.probe, axes=axes, scores=True))
        )
        summary = results[0].summary()
        cells = [f"{100 * row.r_star:.2f} ({row.R:.3f})" for row in summary.itertuples()]
        rows.append(
            [
                name,
                f"{100 * summary['r0'][0]:.1f}",
                *cells,
                *[f"{1e6 * spent / results[0].runs[0].hits().numel():.0f}"] * timed,
            ]
        )
    print(f"{len(faces.gallery):,} people enrolled, {len(faces.probe):,} probes.\n")
    table(["Recognizer", "r0", "Translation", "Rotation", "Scale", "Jitter", *["µs"] * timed], rows)


def orl(options):
    """ORL: r0 and r* in % (R), and µs per probe and setting"""
    rates(coma.load_faces(options.data / "orl/faces.csv"), NAMES, options.device, timed=True)


def lfw(options):
    """The FERET-shaped LFW set: r0 and r* in % (R)"""
    faces, seen = coma.load_faces(options.data / "lfw/feret_shaped.csv"), coma.load_faces(options.data / "lfw/eyes.csv")
    trained = set(seen[~is_held_out(seen.identities)].people)
    print("All probes:\n")
    rates(faces, ["e-fisherface", "robust"], options.device)
    unseen = torch.tensor(
        [side != "probe" or name not in trained for side, name in zip(faces.splits, faces.identities, strict=True)]
    )
    print("Probes of people whom the aligner never saw:\n")
    rates(faces[unseen], ["e-fisherface", "robust", "robust+realign"], options.device)


def naming_speed(options):
    """From decoded images and their eyes to names among 1,196 people, in µs per probe"""
    manifest = options.data / "lfw/feret_shaped.csv"
    faces, (peer, crops) = coma.load_faces(manifest), peers.cv2_face(manifest)
    gallery, images, eyes = coma.Gallery(coma.Robust().to(options.device)), faces.probe.images(), faces.probe.eyes
    gallery.add(faces.gallery)
    contenders = {
        "robust": lambda: gallery.identify(coma.Faces.from_images(images, eyes=eyes)),
        "cv2.face Fisherface, predict alone": lambda: [peer.predict(crop) for crop in crops],
    }
    table(
        ["Recognizer", "µs"],
        [[name, f"{1e6 * t / len(crops):.0f}"] for name, t in race(contenders, options.repeats)[1].items()],
    )


def network_setting(options):
    """Ten people of ORL, 15 settings, a timm ResNet-18 and one batch for it."""
    import timm

    faces = coma.load_faces(options.data / "orl/faces.csv")
    faces, axes = faces[faces.labels(faces.people) < 10], [coma.sampled_axis(coma.Jitter(1.5), 15)]
    resnet = timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=0).eval().to(options.device)
    return faces, axes, resnet, torch.rand(64, 3, 112, 112, device=options.device)


def networks(options):
    """Real networks on ten ORL people: r0 and r* in % under jitter, and drift"""
    import dlib

    faces, axes, resnet, batch = network_setting(options)
    dlib_net = dlib.face_recognition_model_v1(peers.dlib_file("dlib_face_recognition_resnet_model_v1.dat"))

    def dlib_embed(crops):
        return np.array(
            dlib_net.compute_face_descriptor(list(crops.permute(0, 2, 3, 1).round().byte().contiguous().cpu().numpy()))
        )

    with tempfile.TemporaryDirectory() as folder:
        torch.export.save(
            torch.export.export(resnet, (batch,), dynamic_shapes=[{0: torch.export.Dim.AUTO}]),
            exported := Path(folder) / "resnet18.pt2",
        )
        torch.onnx.export(resnet, (batch[:8],), portable := Path(folder) / "resnet18.onnx", verbose=False)
        models = {
            "timm ResNet-18": coma.Embedder(resnet, value_range=(-1, 1)),
            "... as torch.export": coma.load_recognizer(exported, options.device, preset="arcface"),
            "... as ONNX, batch fixed at 8": coma.load_recognizer(portable, options.device, preset="arcface"),
        }
        models["... with a linear head"] = coma.LinearHead(models["timm ResNet-18"]).fit(faces.train)
        models["dlib's face network"] = coma.Embedder(dlib_embed, "150x150:46,46,102,46", value_range=(0, 255))
        rows = []
        for name, model in models.items():
            result = coma.sweep(
                model, faces.gallery, faces.probe[:: 5 if "dlib" in name else 1], axes=axes, scores=True
            )
            row, drift = result.summary().iloc[0], result.drift()["drift"][0]
            rows.append([name, f"{100 * row['r0']:.1f}", f"{100 * row['r_star']:.1f}", f"{drift:.4f}"])
    table(["Model", "r0", "r*", "Drift"], rows)


def throughput(options, gallery=None, probe=None, settings=15):
    """The sweep's share of a network's own batched throughput"""
    faces, _, resnet, batch = network_setting(options)
    gallery, probe, axes = (
        gallery or faces.gallery,
        probe or faces.probe,
        [coma.sampled_axis(coma.Jitter(1.5), settings)],
    )
    crops = batch[torch.arange(len(gallery) + (settings + 1) * len(probe)) % len(batch)]

    @torch.no_grad()
    def alone():
        return [resnet(part) for part in crops.split(64)]

    times = race(
        {"alone": alone, "sweep": lambda: coma.sweep(coma.Embedder(resnet), gallery, probe, axes=axes)},
        options.repeats,
    )[1]
    print(f"The sweep runs at {times['alone'] / times['sweep']:.0%} of ResNet-18's own batched throughput.\n")


if __name__ == "__main__":
    run(__doc__, orl, lfw, naming_speed, networks, throughput)
