"""What a GPU is for: large sweeps, batches of faces and frames, and boosting, from decoded images.

SFace's file comes from the folder in COMA_MODELS.
"""

import runpy
from pathlib import Path
from unittest import mock

import kornia
import torch
from harness import race, run, seconds, table

import coma_torch as coma
from coma_torch.evaluation.sweeps.axes import distinct_settings
from coma_torch.geometry.frames import invert, move_marks
from coma_torch.ops.normalise import standardise_

ALIGNED_FACES = 32_768
DETECTED_FRAMES = 256


def kornia_sweep(model, gallery, probe, offsets):
    """(S, N) hits, as a torch user would get them: one batched warp of all probes per setting."""
    template = model.template
    device = model.device
    inside = template.mask.flatten().nonzero()[:, 0].to(device)

    def features(images, eyes):
        crop_from_image = invert(template.image_from_crop(eyes))
        crops = kornia.geometry.warp_affine(images, crop_from_image, template.size, padding_mode="border")
        return torch.nn.functional.normalize(
            standardise_(crops.flatten(1)[:, inside]) @ model.directions.T + model.bias
        )

    entries = features(torch.stack(gallery.images()).to(device) / 255, gallery.eyes.to(device))
    images = torch.stack(probe.images()).to(device) / 255
    eyes = probe.eyes.to(device)
    own = probe.labels(gallery.identities).to(device)
    hits = [(features(images, move_marks(eyes, offset)) @ entries.T).argmax(1) == own for offset in offsets.to(device)]
    return torch.stack(hits).cpu()


def linear_sweep(options):
    """E-Fisherface on the FERET-shaped set, in millions of probe-settings a second"""
    faces = coma.load_faces(options.data / "lfw/feret_shaped.csv")
    model = coma.EFisherface().to(options.device).fit(faces.train)
    gallery = faces.gallery
    probe = faces.probe
    settings = {
        "1,000 random": coma.Jitter(1.0).sample(1000, torch.Generator().manual_seed(0)),
        "The paper's 97": distinct_settings(coma.paper_axes()).offsets,
    }
    rows = []
    for label, offsets in settings.items():
        contenders = {
            "ours": lambda offsets=offsets: coma.sweep(model, gallery, probe, offsets).hits,
            "peer": lambda offsets=offsets: kornia_sweep(model, gallery, probe, offsets),
        }
        hits, times = race(contenders, options.repeats)
        rates = [f"{hits['ours'].numel() / times[name] / 1e6:.2f}" for name in contenders]
        equal = (hits["ours"] == hits["peer"]).float().mean()
        rows.append([label, *rates, f"{times['peer'] / times['ours']:.1f}x", f"{equal:.1%}"])
    table(["Settings", "Ours", "kornia loop", "Speed-up", "Same decisions"], rows)


def network_sweep(options):
    """SFace at the paper's 97 settings among 1,000 people, in thousands of crops a second"""
    faces = coma.load_faces(options.data / "lfw_colour/thousand.csv")
    gallery = faces.gallery
    probe = faces.probe
    model = coma.load_recognizer("sface", options.device)
    network = model.external.twin.to(options.device)
    crops = 255 * torch.rand(16, 1024, 3, 112, 112, device=options.device)
    swept = len(probe) * len(distinct_settings(coma.paper_axes()).offsets)

    @torch.inference_mode()
    def forward_passes():
        return [network(batch) for batch in crops]

    contenders = {
        "ours": lambda: coma.sweep(model, gallery, probe).hits,
        "scores": lambda: coma.sweep(model, gallery, probe, scores=True).hits,
        "network": forward_passes,
    }
    hits, times = race(contenders, options.repeats)
    ours = swept / times["ours"]
    own = crops.shape[:2].numel() / times["network"]
    rates = [f"{rate / 1000:.0f}" for rate in (ours, swept / times["scores"], own)]
    equal = (hits["ours"] == hits["scores"]).float().mean()
    header = ["Default sweep", "With scores", "The network alone, batched", "Speed-up", "Same decisions"]
    table(header, [[*rates, f"{ours / own:.1f}x", f"{equal:.2%}"]])


def aligner(options):
    """`net` from 150x150 images and rough boxes to marks, in thousands of faces a second"""
    faces = coma.load_faces(options.data / "lfw/feret_shaped.csv").probe
    rows = torch.arange(ALIGNED_FACES) % len(faces)
    batch = torch.stack(faces.images())[rows]
    boxes = coma.degradations.rough_boxes(faces.eyes[rows], coma.degradations.Rng(0))
    net = coma.load_aligner("net", options.device)
    forms = {"A batch on the GPU": batch.to(options.device), "A batch on the host": batch, "A list": list(batch)}
    contenders = {label: lambda images=images: net.align(images, boxes).marks for label, images in forms.items()}
    marks, times = race(contenders, options.repeats)
    on_cpu = coma.load_aligner("net").align(batch[:1000], boxes[:1000]).marks
    cells = []
    for label in forms:
        gap_px = (marks[label][:1000].cpu() - on_cpu).norm(dim=-1).median()
        cells.append([label, f"{ALIGNED_FACES / times[label] / 1000:.0f}", f"{gap_px:.4f}"])
    table(["Images", "Faces", "Median px from the CPU's marks"], cells)


def host_time(options):
    """The host's µs per face for `net`, on the tests' simulated device with a GPU's memory. It needs no GPU"""
    simulated = runpy.run_path(str(Path(__file__).parents[1] / "tests/simulated.py"))
    faces = coma.load_faces(options.data / "lfw/feret_shaped.csv").probe

    def on_the_host(count):
        """Its seconds, and its launches."""
        rows = torch.arange(count) % len(faces)
        batch = torch.stack(faces.images())[rows]
        boxes = coma.degradations.rough_boxes(faces.eyes[rows], coma.degradations.Rng(0))
        gpus_budget = mock.patch("coma_torch.runtime.batching._step_bytes", return_value=2**31)
        with gpus_budget, simulated["simulation"]() as device:
            net = coma.load_aligner("net", simulated["DEVICE"])
            uploaded = batch.to(net.device)
            device.seconds = device.launches = simulated["Remote"].seconds_freeing = 0
            taken = seconds(lambda: net.align(uploaded, boxes))
            return taken - device.seconds - simulated["Remote"].seconds_freeing, device.launches

    few, many = (min(on_the_host(count) for _ in range(options.repeats)) for count in (1024, 8192))
    rows = [
        ["1,024", f"{1e6 * few[0] / 1024:.1f}", few[1]],
        ["8,192", f"{1e6 * many[0] / 8192:.1f}", many[1]],
        ["Each face beyond 1,024", f"{1e6 * (many[0] - few[0]) / (8192 - 1024):.1f}", ""],
    ]
    table(["Faces per call", "µs per face, beyond the upload and the launches", "Launches"], rows)


def detector(options):
    """The default detector on frames with three faces, in frames a second"""
    images = coma.load_faces(options.data / "lfw_colour/thousand.csv").probe[: 3 * DETECTED_FRAMES].images()
    faces = torch.stack([image.expand(3, -1, -1) for image in images]).unflatten(0, (-1, 3))
    strips = torch.cat(faces.unbind(1), -1)
    model = coma.load_detector(device=options.device)
    rows = []
    for width, height in ((480, 270), (1280, 720)):
        frames = torch.nn.functional.pad(strips, (0, width - strips.shape[3], 0, height - strips.shape[2]))
        contenders = {
            "batch": lambda frames=frames: model.detect(frames),
            "single": lambda frames=frames: [model.detect(frame) for frame in frames[:32]],
        }
        found, times = race(contenders, options.repeats)
        per_frame = len(found["batch"].marks) / len(frames)
        rates = [f"{len(frames) / times['batch']:,.0f}", f"{32 / times['single']:,.0f}"]
        rows.append([f"{width}x{height}", *rates, f"{per_frame:.2f}"])
    table(["Frames", "In batches", "One at a time", "Faces per frame"], rows)


def boosting(options):
    """1,500 rounds on 60,000 x 1,634 census codes, in seconds"""
    faces = coma.load_faces(options.data / "lfw/feret_shaped.csv").train
    rows = torch.arange(60_000) % len(faces)
    aligned = torch.arange(len(rows)) % 6 == 0
    errors = (
        coma.Jitter(2).sample(len(rows), torch.Generator().manual_seed(0)) * torch.where(aligned, 0.1, 1)[:, None, None]
    )
    images = torch.stack(faces.images()).to(options.device)[rows]
    codes = coma.census(coma.crop(images, move_marks(faces.eyes[rows], errors), "ban")[:, 0])
    rules = {"Default": {}, "Exact, real": {"per_pass": 1}}
    contenders = {
        name: lambda rule=rule: coma.LutBooster(1000, 1500, **rule).to(options.device).fit(codes, aligned)
        for name, rule in rules.items()
    }
    _, times = race(contenders, options.repeats)
    table(["Rule", "Seconds"], [[name, f"{taken:.2f}"] for name, taken in times.items()])


if __name__ == "__main__":
    run(__doc__, linear_sweep, network_sweep, aligner, host_time, detector, boosting)
