"""Auditing real networks: any file, LFW's protocol, and the fast sweep beside a plain ONNX Runtime loop.

SFace's file comes from the folder in COMA_MODELS, and timm's ImageNet ResNet-18 from the Hugging Face hub.
"""

import copy
import tempfile
import time
import warnings
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

import cv2
import network_peers as peers
import numpy as np
import onnx
import timm
import torch
from harness import run, table

import coma_torch as coma
from coma_torch.evaluation.sweeps.axes import distinct_settings
from coma_torch.geometry.frames import move_marks
from coma_torch.geometry.templates import arcface_at_size
from coma_torch.models.hub import named_file
from coma_torch.recognition.networks.value_range import sample_crops, separation

PROBES = 200
RANGES = ((0, 1), (-1, 1), (0, 255))
FOLDER = tempfile.TemporaryDirectory()


@cache
def resnet():
    return timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=0).eval()


def to_onnx(module, example, name, dynamic=True):
    path = Path(FOLDER.name) / f"{name}.onnx"
    shapes = ({0: torch.export.Dim("batch")},) if dynamic else None
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(module.eval(), (example,), path, dynamic_shapes=shapes, external_data=False, verbose=False)
    return path


class Form(torch.nn.Module):
    """SFace behind another input, or with another output."""

    def __init__(self, before=None, after=None):
        super().__init__()
        self.sface = coma.load_recognizer("sface").external.twin
        self.before = before or (lambda crops: crops)
        self.after = after or (lambda embeddings: embeddings)

    def forward(self, crops):
        return self.after(self.sface(self.before(crops)))


def with_norm(embeddings):
    norms = embeddings.norm(dim=1, keepdim=True)
    return embeddings / norms, norms


def forms(options):
    """SFace's weights in each form, on London with no flag: r0, and the input that was found"""
    crops = torch.rand(4, 3, 112, 112)
    exported = Path(FOLDER.name) / "exported.pt2"
    torch.export.save(torch.export.export(Form(), (crops,), dynamic_shapes=({0: torch.export.Dim("n")},)), exported)
    traced = Path(FOLDER.name) / "traced.pt"
    with warnings.catch_warnings(action="ignore"):
        torch.jit._trace.trace(Form(), crops).save(traced)
    as_bytes = Form(lambda x: x.permute(0, 3, 1, 2).float())
    files = {
        "The official file: a batch of 1, unused inputs": named_file("sface"),
        "ONNX, channels last, uint8": to_onnx(as_bytes, crops.permute(0, 2, 3, 1).byte().contiguous(), "bytes"),
        "ONNX in -1..1, a batch of 4": to_onnx(Form(lambda x: 127.5 * x + 127.5), crops, "fixed", dynamic=False),
        "ONNX in 0..1, two outputs": to_onnx(Form(lambda x: 255 * x, lambda e: with_norm(e)[::-1]), crops, "two"),
        "torch.export": exported,
        "TorchScript": traced,
    }
    models = {label: coma.load_recognizer(file, options.device) for label, file in files.items()}
    models["A module that returns (embedding, norm)"] = coma.Embedder(Form(after=with_norm)).to(options.device)
    faces = coma.load_faces(options.data / "london/faces.csv")
    result = coma.sweep(models, faces.gallery, faces.probe, torch.zeros(1, 2, 2))
    rates = result.summary()["r0"]
    rows = [[run.name, f"{r0:.1%}", run.facts["input"]] for run, r0 in zip(result.runs, rates, strict=True)]
    table(["Form", "r0", "Input"], rows)


def value_ranges(options):
    """The input check on London: other faces' distance over that of a face's own changed copy"""
    models = {
        "SFace": coma.Embedder(coma.load_recognizer("sface").external),
        "ImageNet ResNet-18": coma.Embedder(resnet()),
        "dlib's network, from 0..255": coma.Embedder(peers.dlib_embeddings, arcface_at_size(150, 150), "rgb", (0, 255)),
        "Raw pixels": coma.Embedder(lambda crops: crops.flatten(1)),
    }
    faces = coma.load_faces(options.data / "london/faces.csv").gallery
    rows = []
    for name, model in models.items():
        ratios = [f"{separation(model, each, sample_crops(model, faces)).ratio:.1f}" for each in RANGES]
        model.settle_input(faces)
        rows.append([name, *ratios, "{:g}..{:g}".format(*model.value_range)])
    table(["Network", *(f"{black}..{white}" for black, white in RANGES), "Kept"], rows)


def lfw(options):
    """SFace's ten-fold accuracy on LFW's 6,000 pairs, as aligned"""
    model = coma.load_recognizer("sface", options.device)
    rows = []
    for label, source in (("The published marks", "faces.csv"), ("The bare folder", "images")):
        faces = coma.load_faces(options.data / "lfw_colour" / source)
        pairs = coma.load_pairs(options.data.parent / "formats/pairs.txt", faces)
        row = coma.sweep(model, pairs, offsets=torch.zeros(1, 2, 2)).summary().iloc[0]
        count = row["genuine_trials"] + row["impostor_trials"]
        rows.append([label, f"{count:,}", f"{row['accuracy']:.2%} ± {row['accuracy_se']:.2%}"])
    table(["Marks", "Pairs", "Accuracy"], rows)


def as_files(faces, name):
    """Faces in memory as PNG files."""
    paths = [Path(FOLDER.name) / f"{name}-{row}.png" for row in range(len(faces))]
    for path, image in zip(paths, faces.images(), strict=True):
        cv2.imwrite(str(path), image.permute(1, 2, 0).numpy()[..., ::-1])
    return replace(faces, sources=paths)


def timed(function):
    start = time.perf_counter()
    return function(), time.perf_counter() - start


def decisions(result, far):
    """All that a result decides: rank-1, and then the genuine and the impostor trials at its threshold."""
    measures = result.runs[0].measures
    if far is None:
        return [measures["rank"] == 1]
    threshold = result.verification(far)["threshold"][0]
    return [measures["rank"] == 1, measures["genuine"] > threshold, measures["impostor"] > threshold]


def printed_rates(result, far):
    rates = [result.summary()[["r0", "r_star"]].to_numpy().ravel()]
    if far is not None:
        rates.append(result.verification(far)[["eer0", "eer_star", "tar0", "tar_star", "far_star"]].to_numpy().ravel())
    return np.concatenate(rates)


def sweep_cases(options, count):
    """For that many probes: a label, our sweep, the peer's, and the false-accept rates to try."""
    thousand = coma.load_faces(options.data / "lfw_colour/thousand.csv")
    gallery = thousand.gallery
    probe = thousand.probe[:count]
    small = as_files(coma.degradations.at_width(probe, 16), "small")
    sface = Path(FOLDER.name) / "sface.onnx"  # in float32, with any batch size
    onnx.save(peers.with_any_batch(coma.load_recognizer("sface").external.simplified()), sface)
    second = to_onnx(copy.deepcopy(resnet()), torch.rand(4, 3, 112, 112), "resnet")
    jitter = [coma.sampled_axis(coma.Jitter(2), 96)]

    def ours(file, probes, axes, **more):
        fresh = [replace(each, store=type(each.store)()) for each in (gallery, probes)]  # nothing is decoded yet
        return coma.sweep(coma.load_recognizer(file, options.device), *fresh, axes=axes, **more)

    for label, file, peer_file, white, probes, axes, rates in (
        ("ResNet-18", second, second, 1, probe, coma.paper_axes(), (None,)),
        ("SFace, --jitter 2", named_file("sface"), sface, 255, probe, jitter, (None,)),
        ("SFace", named_file("sface"), sface, 255, probe, coma.paper_axes(), (None, 0.01)),
        ("SFace, 16 px", named_file("sface"), sface, 255, small, coma.paper_axes(), (None, 0.01)),
    ):
        moved = move_marks(probes.marks[:, None], distinct_settings(axes).offsets).numpy()
        peer = partial(peers.onnx_sweep, peer_file, white, gallery, probes, moved)
        yield label, partial(ours, file, probes, axes), peer, rates


def fast_sweep(options):
    """From files to rates: the default sweep beside OpenCV and ONNX Runtime in float32, and against --scores"""

    def rows():
        for label, sweep, peer, rates in sweep_cases(options, PROBES):
            peer_rate, peer_time = timed(peer)
            exhaustive = sweep(scores=True)
            assert abs(peer_rate - (exhaustive.runs[0].measures["rank"] == 1).float().mean()) < 0.03
            for far in rates:
                fast, our_time = timed(partial(sweep, far=far))
                pairs = zip(decisions(fast, far), decisions(exhaustive, far), strict=True)
                equal = " / ".join(f"{(ours == exact).double().mean():.2%}" for ours, exact in pairs)
                gap = 100 * np.abs(printed_rates(fast, far) - printed_rates(exhaustive, far)).max()
                name = label if far is None else f"{label}, --far {far}"
                yield [name, f"{our_time:.1f}", f"{peer_time:.1f}", f"{peer_time / our_time:.1f}x", equal, f"{gap:.2f}"]

    table(["Sweep", "Ours, s", "Peer, s", "Speed-up", "Equal decisions", "Largest gap in a rate, points"], rows())


if __name__ == "__main__":
    run(__doc__, forms, value_ranges, lfw, fast_sweep)
