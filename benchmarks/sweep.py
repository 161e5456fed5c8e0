"""The sweep and E-Fisherface's fit, from files to results, beside OpenCV with NumPy and scikit-learn."""

import kornia
import numpy as np
import peers
import torch
from harness import race, run, seconds, table

import coma_torch as coma
from coma_torch.evaluation.sweeps.axes import distinct_settings
from coma_torch.geometry.frames import invert, move_marks
from coma_torch.ops.normalise import standardise_

SETTINGS = {
    "1,000 random": coma.Jitter(1.0).sample(1000, torch.Generator().manual_seed(0)),
    "the paper's 97": distinct_settings(coma.paper_axes()).offsets,
}


def our_hits(manifest, model, offsets, **options):
    faces = coma.load_faces(manifest)
    return coma.sweep(model, faces.gallery, faces.probe, offsets, **options).hits.numpy()


def kornia_loop(manifest, model, offsets):
    """What a torch user would write: one batched warp of all probes per setting."""
    faces, template = coma.load_faces(manifest), model.template
    mask = template.mask.to(model.device)

    def features(images, eyes):
        crops = kornia.geometry.warp_affine(
            images, invert(template.image_from_crop(eyes)), template.size, padding_mode="border"
        )
        return torch.nn.functional.normalize(standardise_(crops[:, 0, mask]) @ model.directions.T + model.bias)

    (enrolled, enrolled_eyes), (images, eyes) = (
        (torch.stack(side.images()).to(model.device) / 255, side.eyes.to(model.device))
        for side in (faces.gallery, faces.probe)
    )
    gallery, own = features(enrolled, enrolled_eyes), faces.probe.labels(faces.gallery.identities).to(model.device)
    moves = offsets.to(model.device)
    return (
        torch.stack([(features(images, move_marks(eyes, o)) @ gallery.T).argmax(1) == own for o in moves]).cpu().numpy()
    )


def sweeps(options):
    """Sweeps of E-Fisherface from files to rates, in µs per probe and setting"""
    rows = []
    for name, labels in (("lfw/feret_shaped.csv", SETTINGS), ("orl/faces.csv", ["1,000 random"])):
        manifest = options.data / name
        model = coma.EFisherface().to(options.device).fit(coma.load_faces(manifest).train)
        directions, bias = model.directions.cpu().numpy(), model.bias.cpu().numpy()
        for label in labels:
            offsets = SETTINGS[label]
            contenders = {
                "ours": lambda m=manifest, r=model, o=offsets: our_hits(m, r, o),
                "peer": lambda m=manifest, d=directions, b=bias, o=offsets: peers.opencv_sweep(m, d, b, o.numpy()),
            }
            slow = len(offsets) > 100 and "lfw" in name
            hits, times = race(contenders, 1 if slow else options.repeats)
            exact = {}
            times["full"] = seconds(
                lambda m=manifest, r=model, o=offsets, e=exact: e.update(hits=our_hits(m, r, o, scores=True))
            )
            if not np.array_equal(exact["hits"], hits["ours"]):
                raise SystemExit("Screening changed a decision.")
            times["kornia"] = (
                seconds(lambda m=manifest, r=model, o=offsets: kornia_loop(m, r, o[:97])) * len(offsets) / 97
            )
            cells = [f"{1e6 * times[key] / hits['ours'].size:.1f}" for key in ("ours", "peer", "full", "kornia")]
            agreement = f"{100 * (hits['ours'] == hits['peer']).mean():.1f}%"
            rows.append([name, label, *cells[:2], f"**{times['peer'] / times['ours']:.1f}x**", agreement, *cells[2:]])
    model, crops = peers.cv2_face(options.data / "lfw/feret_shaped.csv")
    predict = 1e6 * race({"": lambda: [model.predict(crop) for crop in crops]}, 1)[1][""] / len(crops)
    rows = [[*row, f"{predict:.0f}" if "lfw" in row[0] else ""] for row in rows]
    table(
        [
            "Faces",
            "Settings",
            "Ours",
            "OpenCV and NumPy",
            "Speed-up",
            "Same decisions",
            "Ours with scores",
            "kornia loop",
            "cv2.face",
        ],
        rows,
    )


def fit(options):
    """E-Fisherface's fit from files, in seconds"""
    rows = []
    for name, components in (("lfw/feret_shaped.csv", 400), ("orl/faces.csv", 120)):
        manifest = options.data / name
        contenders = {
            "ours": lambda m=manifest: coma.EFisherface().to(options.device).fit(coma.load_faces(m).train),
            "peer": lambda m=manifest, c=components: peers.opencv_fit(m, c),
        }
        fitted, times = race(contenders, options.repeats)
        folded = {
            "ours": (fitted["ours"].directions.cpu().numpy(), fitted["ours"].bias.cpu().numpy()),
            "peer": fitted["peer"],
        }
        r0 = " / ".join(
            f"{100 * peers.opencv_sweep(manifest, *folded[key], np.zeros((1, 2, 2))).mean():.1f}" for key in folded
        )
        rows.append(
            [name, f"{times['ours']:.2f}", f"{times['peer']:.2f}", f"**{times['peer'] / times['ours']:.1f}x**", r0]
        )
    table(["Faces", "Ours", "OpenCV and scikit-learn", "Speed-up", "r0 (%), ours / theirs"], rows)


if __name__ == "__main__":
    run(__doc__, sweeps, fit)
