"""SFace hardened on web faces, and scored through ONNX Runtime on other people's. It comes from COMA_MODELS.

The hardened files are kept in runs/hardened/, and those that are there are not made again. A stopped run resumes.
"""

import copy
import time
from contextlib import nullcontext
from dataclasses import replace
from functools import cache
from pathlib import Path

import cv2
import numpy as np
import onnxruntime
import timm
import torch
import torch.nn.functional as F
from harness import race, run, table
from networks import to_onnx

import coma_torch as coma
from coma_torch.geometry.frames import move_marks, resize_points
from coma_torch.recognition.enrolment import enrol, read_probes
from coma_torch.runtime.batching import HARDENED_CROPS
from coma_torch.runtime.devices import mixed_precision
from coma_torch.runtime.rng import Rng
from coma_torch.training.hardening.module import Budget, Hardening
from coma_torch.training.hardening.samples import Canvases, bands_for
from coma_torch.training.hardening.student import Student

FOLDER = Path("runs/hardened")


def web(options):
    return coma.load_faces(options.data / "web/faces.csv", need_identities=False)


def hardened_file(options, minutes):
    file = FOLDER / f"sface-{minutes:g}.onnx"
    if not file.exists():
        start = time.perf_counter()
        original = coma.load_recognizer("sface", options.device)
        tuned = coma.harden(original, web(options), minutes=minutes, checkpoint=file.with_suffix(".training"))
        tuned.save(file)
        print(f"{tuned.samples:,} samples in {time.perf_counter() - start:.0f} s\n{tuned.report}\n", flush=True)
    return file


def in_onnx_runtime(file):
    session = onnxruntime.InferenceSession(file)
    name = session.get_inputs()[0].name

    def embed(crops):
        return np.concatenate([session.run(None, {name: crop[None].numpy()})[0] for crop in crops])

    return coma.Embedder(embed, value_range=(0, 255), check_input=False)


def another_camera(faces, width):
    """Nothing that training makes: a disc of defocus, Lanczos shrinking, sharpening, and WebP at quality 70."""
    scales = width / (2 * (faces.eyes[:, 1] - faces.eyes[:, 0]).norm(dim=1))
    images = []
    for image, scale in zip(faces.images(), scales.tolist(), strict=True):
        disc = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * round(0.9 / scale) + 1,) * 2).astype(np.float32)
        pixels = cv2.filter2D(image.permute(1, 2, 0).numpy(), -1, disc / disc.sum())
        pixels = cv2.resize(pixels, None, fx=scale, fy=scale, interpolation=cv2.INTER_LANCZOS4)
        pixels = cv2.addWeighted(pixels, 1.3, cv2.GaussianBlur(pixels, (0, 0), 1), -0.3, 0)
        images.append(cv2.imdecode(cv2.imencode(".webp", pixels, [cv2.IMWRITE_WEBP_QUALITY, 70])[1], cv2.IMREAD_COLOR))
    return coma.Faces.from_images(images, faces.identities, resize_points(faces.marks, scales[:, None, None]))


@cache
def conditions(manifest):
    faces = coma.load_faces(manifest)
    gallery, probe = (
        side if side.marked.all() else coma.find_eyes(side).faces for side in (faces.gallery, faces.probe)
    )
    at_28 = coma.degradations.at_width(probe, 28)
    errors = coma.Jitter(2).sample(len(probe), torch.Generator().manual_seed(0))
    return gallery, {
        "Full size": probe,
        "28 px, sigma 2": replace(at_28, marks=move_marks(at_28.marks, errors)),
        "13 px": coma.degradations.at_width(probe, 13),
        "13 px, another camera": another_camera(probe, 13),
    }


@torch.no_grad()
def rates(model, manifest, galleries):
    """For each condition, rank-1 against each set of entries, as they are and as a matched gallery."""
    gallery, probes = conditions(manifest)
    matched = coma.MatchedGallery(model)
    cells = [[] for _ in galleries]
    for probe in probes.values():
        chunks = list(read_probes(model, probe, len(gallery)))
        own = probe.labels(gallery.identities)
        for row, entries in zip(cells, galleries, strict=True):
            plain = torch.cat([model.compare(chunk, entries[:1])[0] for chunk in chunks])
            by_blur = torch.cat([matched.compare(chunk, entries)[0] for chunk in chunks])
            row.append(" / ".join(f"{100 * (s.argmax(1) == own).double().mean():.1f}" for s in (plain, by_blur)))
    return cells


def train(options):
    """Harden for each of --minutes"""
    for minutes in options.minutes:
        hardened_file(options, minutes)


def gains(options):
    """Rank-1 in %, with a plain / a matched gallery"""
    FOLDER.mkdir(parents=True, exist_ok=True)
    (FOLDER / "sface.onnx").write_bytes(coma.load_recognizer("sface").external.simplified().SerializeToString())
    files = {f"{minutes:g} minutes": hardened_file(options, minutes) for minutes in options.minutes}
    rows = []
    for label, name in (("LFW", "lfw_colour/thousand.csv"), ("London", "london/faces.csv")):
        manifest = options.data / name
        gallery, probes = conditions(manifest)
        original = in_onnx_runtime(FOLDER / "sface.onnx")
        old_entries = enrol(coma.MatchedGallery(original), gallery)
        rows.append([label, "As published", *rates(original, manifest, [old_entries])[0]])
        for minutes, file in files.items():
            model = in_onnx_runtime(file)
            own, old = rates(model, manifest, [enrol(coma.MatchedGallery(model), gallery), old_entries])
            rows += [[label, minutes, *own], [label, "... on the original's gallery", *old]]
    table(["Faces", "SFace", *probes], rows)


def ten_fold(options):
    """Ten-fold accuracy on LFW after the longest of --minutes"""
    model = in_onnx_runtime(hardened_file(options, max(options.minutes)))
    pairs = coma.load_pairs(
        options.data.parent / "formats/pairs.txt", coma.load_faces(options.data / "lfw_colour/faces.csv")
    )
    row = coma.sweep(model, pairs, offsets=torch.zeros(1, 2, 2)).summary().iloc[0]
    print(f"{row['accuracy']:.2%} ± {row['accuracy_se']:.2%}\n")


def speed(options):
    """Samples a second. The plain loops train the whole network with Adam, on crops and targets that are ready"""
    device = options.device
    original = coma.load_recognizer("sface", device)
    batch = HARDENED_CROPS.on(device)
    canvases = Canvases(web(options)[:500], original.template, 3)
    student = Student(original)
    ours = Hardening(student, canvases, bands_for([]), None, Budget(1, 1), 1, seed=0, progress=False).to(device)
    our_optimizer = ours.configure_optimizers()
    network = copy.deepcopy(original.torch_network("trained")).to(device).requires_grad_(True)
    plain_optimizer = torch.optim.Adam(network.parameters(), 1e-5)
    crops = 255 * torch.rand(batch, 3, 112, 112, device=device)
    targets = torch.randn(batch, 128, device=device)

    def plain_loss(tuned):
        with mixed_precision(device) if tuned else nullcontext():
            inputs = crops.contiguous(memory_format=torch.channels_last) if tuned else crops
            return 1 - F.cosine_similarity(network(inputs).float(), targets).mean()

    def steps(loss, optimizer):
        for turn in range(4):
            optimizer.zero_grad()
            loss(turn).backward()
            optimizer.step()

    contenders = {
        "Ours, with its samples and teacher": lambda: steps(
            lambda t: ours.loss(batch, t, Rng(t, device)), our_optimizer
        ),
        "Plain, float32": lambda: steps(lambda _: plain_loss(False), plain_optimizer),
        "Plain, channels last, in bfloat16 where that is fast": lambda: steps(
            lambda _: plain_loss(True), plain_optimizer
        ),
    }
    _, times = race(contenders, options.repeats)
    our_time = next(iter(times.values()))
    table(
        ["Loop", "Samples", "Ours is"], [[n, f"{4 * batch / t:,.0f}", f"{t / our_time:.1f}x"] for n, t in times.items()]
    )


def resnet(options):
    """timm's ImageNet ResNet-18 through ONNX, for one minute"""
    network = timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=0).eval()
    model = coma.load_recognizer(to_onnx(network, torch.rand(4, 3, 112, 112), "resnet"), options.device)
    tuned = coma.harden(model, web(options)[:2000], minutes=1)
    tuned.save(FOLDER / "resnet.onnx")
    print(f"{tuned.samples:,} samples\n{tuned.report}\n")


if __name__ == "__main__":
    run(__doc__, train, gains, ten_fold, speed, resnet)
