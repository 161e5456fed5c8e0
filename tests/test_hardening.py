"""Hardening a network, the file that it gives, and the matched gallery."""

import copy
import subprocess
import sys
from dataclasses import replace

import cv2
import onnx
import onnxruntime
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from simulated import DEVICE, simulation
from torch import nn

import coma_torch as coma
from coma_torch.recognition.enrolment import enrol
from coma_torch.runtime.rng import Rng
from coma_torch.training.hardening import assessment, module
from coma_torch.training.hardening.quick_gradients import QuickGradients
from coma_torch.training.hardening.samples import Band, Canvases, bands_for
from coma_torch.training.hardening.student import Student

TEMPLATE = "40x44:10,15,29,15"
INPUT = ("--template", TEMPLATE, "--value-range", "-1", "1", "--no-check-input")


class Network(nn.Module):
    """Has the layers of a face network, and like many it flattens with `view` and also returns a norm."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.body = nn.Sequential(
            nn.Conv2d(3, 8, 3, 1, 1, bias=False),
            nn.BatchNorm2d(8),
            nn.PReLU(8),
            nn.Conv2d(8, 8, 3, 2, 1, groups=8),
            nn.Conv2d(8, 16, 3, 2, 1),
            nn.PReLU(16),
        )
        self.head = nn.Sequential(nn.Linear(16 * 11 * 10, 48), nn.BatchNorm1d(48, momentum=1))

    def forward(self, crops):
        features = self.body(crops)
        embeddings = self.head(features.view(features.shape[0], -1))
        return embeddings, embeddings.norm(dim=1, keepdim=True)


@pytest.fixture(scope="module")
def network(orl):
    """With edge filters, so that blur hurts it, and with embeddings that are centred on faces."""
    network = Network()
    with torch.no_grad():
        first = network.body[0].weight
        first -= first.mean((2, 3), keepdim=True)
        network.body[1].momentum = 1
        network(2 * coma.crop(orl.images(), orl.marks, TEMPLATE, 3) - 1)
    return network.eval()


@pytest.fixture(scope="module")
def files(network, tmp_path_factory):
    folder = tmp_path_factory.mktemp("networks")
    example = (torch.rand(2, 3, 44, 40),)
    batch = ({0: torch.export.Dim("batch")},)
    torch.onnx.export(
        network, example, folder / "network.onnx", input_names=["data"], dynamic_shapes=batch, external_data=False
    )
    torch.export.save(torch.export.export(network, example, dynamic_shapes=batch), folder / "network.pt2")
    return folder


def embedder(network, device="cpu"):
    return coma.Embedder(copy.deepcopy(network), TEMPLATE, value_range=(-1, 1), check_input=False).to(device)


@pytest.fixture(scope="module")
def tuned(network, orl, device):
    return coma.harden(embedder(network, device), orl[orl.labels(orl.people) >= 12], samples=6000)


def test_small_faces_of_other_people_come_nearer_to_their_sharp_embeddings(tuned, network, few, device):
    original = embedder(network, device)
    sharp = enrol(original, few)[0]

    def drift(model, faces):
        return 1 - float((enrol(model, faces)[0] * sharp).sum(1).mean())

    small = coma.degradations.at_width(few, 13)
    assert drift(tuned, small) < 0.9 * drift(original, small)
    assert drift(tuned, few) < 0.1
    assert tuned.report.succeeded and 6000 <= tuned.samples < 6300
    assert tuned.report.table["width"].tolist()[2:] == ["28 px"] * 2 + ["20 px"] * 2 + ["13 px"] * 2


def test_only_dense_layers_before_the_last_change(tuned, network):
    after = tuned.external.state_dict()
    changed = {name for name, weight in network.state_dict().items() if not torch.equal(weight, after[name].cpu())}
    assert changed == {"body.0.weight", "body.4.weight"}


@pytest.mark.parametrize("suffix", [".onnx", ".pt2"])
def test_a_saved_module_opens_with_no_flag_and_serves_the_originals_gallery(suffix, tuned, network, few, tmp_path):
    gallery = coma.Gallery(embedder(network))
    gallery.add(few.gallery)
    gallery.save(tmp_path / "gallery.safetensors")
    tuned.save(tmp_path / f"tuned{suffix}")
    crops = coma.crop(few.images()[:5], few.marks[:5], TEMPLATE)
    found = coma.load_recognizer(tmp_path / f"tuned{suffix}")(crops)
    torch.testing.assert_close(found, tuned(crops.to(tuned.device)).cpu(), atol=2e-3, rtol=0)
    opened = coma.load(tmp_path / "gallery.safetensors", embedder=tmp_path / f"tuned{suffix}")
    assert opened.identify(few.gallery).nearest == few.gallery.identities


@pytest.mark.parametrize("suffix", [".onnx", ".pt2"])
def test_the_command_writes_a_drop_in_file_and_a_report(suffix, cli, files, manifest, tmp_path):
    source = files / f"network{suffix}"
    printed = cli("harden", manifest, "--recognizer", source, "--out", f"t{suffix}", "--samples", 3000, *INPUT)
    assert "drift goes from" in printed
    assert sorted(path.name for path in tmp_path.iterdir()) == sorted([f"t{suffix}", "t.report.csv"])
    report = pd.read_csv("t.report.csv")
    assert report["drift_after"].iloc[-2] < report["drift_before"].iloc[-2]
    if suffix == ".onnx":
        before, after = (onnxruntime.InferenceSession(str(file)) for file in (source, "t.onnx"))
        for side in ("get_inputs", "get_outputs"):
            assert [str(each) for each in getattr(before, side)()] == [str(each) for each in getattr(after, side)()]
        assert len(onnx.load("t.onnx").graph.node) <= len(onnx.load(source).graph.node)


def test_a_change_that_moves_sharp_faces_is_scaled_down(network, orl, monkeypatch):
    def sharp_drift(harmless):
        monkeypatch.setattr(assessment, "_HARMLESS_SHARP_DRIFT", harmless)
        return coma.harden(embedder(network), orl[:100], samples=600).report.table["drift_after"][0]

    assert 0.2 < sharp_drift(1e-9) / sharp_drift(1) < 0.6  # at the least share, whose square is 0.36


def test_a_network_that_got_worse_is_not_passed_off_as_hardened(cli, files, manifest, monkeypatch, tmp_path):
    monkeypatch.setattr(module, "_LEARNING_RATE", 3.0)
    arguments = ("--recognizer", files / "network.onnx", "--out", "t.onnx", "--samples", 1500, *INPUT)
    printed = cli("harden", manifest, *arguments, status=2)
    assert "Hardening failed: sharp, aligned faces drift" in printed and "Hardened" not in printed
    assert not (tmp_path / "t.onnx").exists() and (tmp_path / "t.rejected.onnx").exists()


def test_what_cannot_be_hardened_is_refused_before_any_training(network, few, monkeypatch):
    monkeypatch.setattr(module.Hardening, "training_step", None)
    model = embedder(network)
    traced = embedder(network).with_network(torch.jit._trace.trace(network, torch.rand(2, 3, 44, 40)))
    cases = {
        "50 different faces or more, and has 20 in all": (model, few[:20]),
        "has 20 once copies are left out": (model, few.probe[list(range(20)) * 3]),
        "one person or track": (model, replace(few, identities=["Ann"] * len(few))),
        "median face is 13 px": (model, coma.degradations.at_width(few, 13)),
        "plain function": (coma.Embedder(lambda crops: crops.flatten(1)), few),
        "no convolution or linear layer": (coma.Embedder(nn.Flatten(), TEMPLATE), few),
        "TorchScript": (traced, few),
        "classical ones are fitted": (coma.Robust(), few),
    }
    for message, arguments in cases.items():
        with pytest.raises(coma.InputError, match=message):
            coma.harden(*arguments)


@pytest.mark.filterwarnings("ignore:Hardening failed")
def test_a_stopped_run_resumes_to_the_same_weights(network, few, tmp_path, monkeypatch):
    def run(folder, **options):
        return coma.harden(embedder(network), few, minutes=3, samples=480, checkpoint=tmp_path / folder, **options)

    whole = run("whole")
    steps = []
    step = module.Hardening.training_step

    def counted(self, number):
        steps.append(number)
        if len(steps) == 15:
            raise KeyboardInterrupt
        step(self, number)

    monkeypatch.setattr(module.Hardening, "training_step", counted)
    with pytest.raises(KeyboardInterrupt):
        run("stopped")
    with pytest.raises(coma.InputError, match="other faces or options"):
        run("stopped", widths=[13])
    resumed = run("stopped")
    assert len(steps) < 15 + 30
    torch.testing.assert_close(resumed.external.state_dict(), whole.external.state_dict())


@pytest.mark.filterwarnings("ignore:Hardening failed")
def test_the_minutes_end_a_run(network, few):
    tuned = coma.harden(embedder(network), few, minutes=0.03, samples=10**9, widths=[16], errors=coma.Ring(1))
    assert 0 < tuned.samples < 10**5
    assert tuned.report.table["width"].tolist()[2:] == ["16 px"] * 2


def test_two_processes_share_the_samples(files, manifest, tmp_path):
    options = ["--recognizer", files / "network.onnx", "--out", "t.onnx", "--samples", "3000", *INPUT]
    command = [sys.executable, "-m", "coma_torch", "harden", manifest, *options, "--device", "cpu", "--devices", "2"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=200)
    assert done.returncode == 0 and done.stdout.count("Hardened network on 3,0") == 1, done.stdout + done.stderr


def test_a_step_never_waits_for_the_device(network, few):
    student = Student(embedder(network))
    canvases = Canvases(few, student.original.template, 3)
    budget = module.Budget(1, 1)
    training = module.Hardening(student, canvases, bands_for([]), None, budget, minutes=1, seed=0, progress=False)
    with simulation() as waits:
        training.to(DEVICE)
        student.to(DEVICE)
        waits.clear()
        training.loss(8, 0, Rng(0, DEVICE)).backward()
        assert not waits and all(change.grad.device == DEVICE for change in training.changes)


def test_a_distant_crop_is_where_its_marks_say(few):
    canvases = Canvases(few[:8], coma.TEMPLATES["arcface"], 1)
    people = canvases.pixels / 255
    sharp = canvases.sharp_crops(people)
    aligned = canvases.distant_crops(people, Band((80, 80), 0), None, Rng(0))
    torch.testing.assert_close(aligned, sharp, atol=1e-3, rtol=0)
    small = canvases.distant_crops(people, Band((20, 20), 0), None, Rng(1))
    shifts = [(0, 0), (0, 2), (0, -2), (2, 0), (-2, 0)]
    errors = [(small.roll(shift, (2, 3)) - sharp)[..., 8:-8, 8:-8].abs().mean() for shift in shifts]
    assert errors[0] == min(errors)


@given(st.integers(3, 9), st.integers(3, 9), st.integers(1, 5))
def test_quick_gradients_equal_torchs(height, width, channels):
    rng = Rng(height * width + channels)
    inputs = rng.normal(1, 2, channels, height, width).requires_grad_()
    filters = rng.normal(1, channels, 1, 3, 3)
    slopes = rng.normal(1, channels)

    def gradient():
        halved = nn.functional.conv2d(nn.functional.prelu(inputs, slopes), filters, None, 2, 1, 1, channels)
        return halved.grad_fn.name(), torch.autograd.grad(halved.sin().sum(), inputs)

    _, expected = gradient()
    with QuickGradients():
        name, found = gradient()
    assert "Halving" in name
    torch.testing.assert_close(found, expected)


@pytest.mark.filterwarnings("ignore:Hardening failed")
def test_opencv_runs_hardened_sface_in_the_originals_place(named_models, few, tmp_path, device):
    tuned = coma.harden(coma.load_recognizer("sface", device), few.probe, samples=32, widths=[13])
    tuned.save(tmp_path / "tuned.onnx")
    crop = (255 * coma.crop(few.images()[0], few.marks[0], channels=3)).round().byte()
    bgr = crop[0].permute(1, 2, 0).contiguous().numpy()
    found = torch.tensor(cv2.FaceRecognizerSF.create(str(tmp_path / "tuned.onnx"), "").feature(bgr))
    original = coma.load_recognizer("sface")(crop)
    assert torch.cosine_similarity(found, tuned(crop.to(device)).cpu()) > 0.9999
    assert 0.9 < torch.cosine_similarity(found, original) < 1


def test_a_matched_gallery_changes_only_the_scores_of_blurred_probes(network, few, device):
    plain = embedder(network, device)
    models = {"plain": plain, "matched": coma.MatchedGallery(plain)}

    def genuine(probe):
        result = coma.sweep(models, few.gallery, probe, torch.zeros(1, 2, 2), scores=True)
        return [run.measures["genuine"] for run in result.runs]

    torch.testing.assert_close(*genuine(few.probe))
    before, after = genuine(coma.degradations.at_width(few.probe, 12))
    assert after.mean() > before.mean() + 0.05


def test_a_network_is_matched_by_default_and_a_classical_recognizer_is_not(network, few):
    galleries = [coma.Gallery(embedder(network)), coma.Gallery(embedder(network), matched=False), coma.Gallery()]
    for gallery in galleries:
        gallery.add(few.gallery[:3])
        gallery.add(few.gallery[3:6])
    assert [gallery.recognizer.name for gallery in galleries] == ["Network+matched", "Network", "robust"]
    with pytest.raises(coma.InputError, match=r"Put \+matched last"):
        coma.load_recognizer("gabor+matched+recrop")
