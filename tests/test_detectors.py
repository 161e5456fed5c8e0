"""Five marks, turned photos, and detectors by name, from files and from the user's code."""

import hashlib
import os
import subprocess
import sys
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import coma_torch as coma
from coma_torch.alignment.net import NetAligner
from coma_torch.detection.cascade import Cascade
from coma_torch.detection.proposals import _turned_back
from coma_torch.geometry.frames import boxes_from_eyes, eye_error, offsets_between, to_face, transform
from coma_torch.geometry.warp import warp
from coma_torch.models.hub import named_file
from coma_torch.models.registry import REGISTRY
from coma_torch.runtime import storage


def errors(truth, found):
    return eye_error(offsets_between(truth, found.cpu()))


def rolled(faces, angle_deg, side=200):
    """Each photo turned about its face, in the middle of a larger one, and the eyes there."""
    images = []
    eyes = []
    for image, own_eyes in zip(faces.images(), faces.eyes, strict=True):
        middle = own_eyes.mean(0).numpy() + np.array([0, 13])
        matrix = cv2.getRotationMatrix2D(middle.tolist(), angle_deg, 1)
        matrix[:, 2] += side / 2 - middle
        images.append(cv2.warpAffine(image[0].numpy(), matrix, (side, side), borderValue=50))
        eyes.append(transform(torch.tensor(matrix).float(), own_eyes))
    return images, torch.stack(eyes)


LEVEL_BOXES = torch.tensor([[65.0, 61, 70, 78]]).expand(20, 4)


def test_net_places_the_nose_and_the_mouth(labelled, device):
    found = coma.load_aligner("net", device).align(labelled.images(), boxes_from_eyes(labelled.eyes))
    nose, left, right = to_face(found.marks.cpu(), labelled.eyes)[:, 2:].unbind(1)
    assert ((nose[:, 1] > 9) & (nose[:, 1] < 23) & (nose[:, 0].abs() < 9)).all()
    assert (left[:, 0] < right[:, 0] - 15).all()
    assert (torch.minimum(left, right)[:, 1] > nose[:, 1] + 4).all()

    mirrored = [image.flip(2) for image in labelled.images()]
    expected = found.marks.cpu()[:, [1, 0, 2, 4, 3]] * torch.tensor([-1, 1]) + torch.tensor([91, 0])
    in_mirror = coma.load_aligner("net", device).align(mirrored, boxes_from_eyes(expected[:, :2]))
    assert (in_mirror.marks.cpu() - expected).norm(dim=2).mean(0).max() < 1.2  # pixels, of 35 between the eyes


@pytest.mark.parametrize("angle_deg", [-45, 30, 45])
def test_rolled_faces_are_aligned_and_detected(angle_deg, labelled, device):
    images, truth = rolled(labelled[:20], angle_deg)
    found = coma.load_aligner("net", device).align(images, LEVEL_BOXES)
    assert errors(truth, found.eyes).max() < 0.08 and found.confidence.min() > 0.5
    detected = coma.load_detector(device=device).detect(images, turns=False)
    assert detected.image.tolist() == list(range(20)) and errors(truth, detected.eyes).max() < 0.08


@pytest.mark.parametrize("angle_deg", [90, 180, 270])
def test_upended_faces_are_flagged_by_net_and_found_by_turning(angle_deg, labelled, device):
    images, truth = rolled(labelled[:20], angle_deg)
    assert coma.load_aligner("net", device).align(images, LEVEL_BOXES).confidence.max() < 0.5
    detector = coma.load_detector(device=device)
    assert not len(detector.detect(images, turns=False).image)
    found = detector.detect(images)
    assert found.image.tolist() == list(range(20)) and errors(truth, found.eyes).max() < 0.08
    corner, size = found.boxes.cpu()[:, None].split(2, 2)
    assert ((found.marks.cpu() > corner) & (found.marks.cpu() < corner + size)).all()


@given(st.integers(1, 3), st.integers(0, 6), st.integers(0, 4))
def test_points_are_turned_back(turns, x, y):
    frame = torch.zeros(5, 7)
    frame[y, x] = 1
    turned = frame.rot90(turns)
    assert _turned_back(turned.nonzero().flip(1), turns, *turned.shape).tolist() == [[x, y]]


def test_a_turned_photos_manifest_is_read_back_and_names_its_person(cli, labelled):
    Path("people").mkdir()
    Path("turned").mkdir()
    for number, image in enumerate(labelled[:4].images()):
        Image.fromarray(image[0].numpy()).save(f"people/{number}.png")
        Image.fromarray(image[0].rot90(number).numpy() // 2 + 40).save(f"turned/{number}.png")
    cli("align", "turned", "--out", "first.csv")
    cli("align", "first.csv", "--out", "second.csv")
    first, second = (coma.load_faces(name, need_identities=False) for name in ("first.csv", "second.csv"))
    assert first.marks.shape == (4, 5, 2) and errors(first.eyes, second.eyes).max() < 0.03
    cli("identify", "second.csv", "--gallery", "people", "--out", "names.csv")
    assert pd.read_csv("names.csv")["identity"].tolist() == [0, 1, 2, 3]

    mirrored_order = first.marks[:1, [1, 0, 2, 4, 3]]
    for marks in (mirrored_order, first.marks[:1].flip(2), first.eyes[2:3]):
        with pytest.raises(coma.InputError, match=r"swapped|one above the other"):
            coma.Faces.from_images(labelled[:1].images(), eyes=marks)


def test_dim_and_masked_faces_are_found(labelled, device):
    images, _ = rolled(labelled[:20], 0)
    rng = np.random.default_rng(0)
    dim = [(image / 10 + rng.normal(0, 1, image.shape)).clip(0, 255).astype(np.uint8) for image in images]
    masked = [cv2.ellipse(image.copy(), (100, 122), (36, 26), 0, 0, 360, 210, -1) for image in images]
    detector = coma.load_detector(device=device)
    for changed in (dim, masked):
        assert len(detector.detect(changed).image.unique()) >= 19


def test_nothing_is_found_in_flat_or_noisy_pictures(device):
    rng = np.random.default_rng(0)
    levels = [(grey, sigma) for grey in (0, 30, 128, 255) for sigma in (0, 2, 10, 60)]
    noise = [rng.normal(grey, sigma, (240, 320)).clip(0, 255).astype(np.uint8) for grey, sigma in levels]
    assert not len(coma.load_detector(device=device).detect(noise).image)


@given(
    st.integers(1, 70),
    st.integers(1, 70),
    st.sampled_from([1, 3]),
    st.floats(0.3, 12),
    st.floats(-3.2, 3.2),
    st.tuples(st.floats(-40, 90), st.floats(-40, 90)),
)
def test_one_quick_crop_equals_the_same_in_a_batch(height, width, channels, step, angle, shift):
    image = torch.randint(256, (channels, height, width), generator=torch.Generator().manual_seed(0)).byte()
    cos, sin = step * np.cos(angle), step * np.sin(angle)
    matrix = torch.tensor([[cos, -sin, shift[0]], [sin, cos, shift[1]]]).float()
    alone = warp([image], matrix[None], (7, 9), smooth=False)
    in_batch = warp([image] * 8, matrix.expand(8, 2, 3), (7, 9), smooth=False)
    torch.testing.assert_close(alone[0], in_batch[3], atol=1e-4, rtol=0)


def test_all_shipped_weights_stay_under_10_mb_and_have_their_checksums():
    shipped = {entry.weights for entry in REGISTRY.values() if entry.weights}
    assert sum(weights.path.stat().st_size for weights in shipped) < 10e6
    assert {file.name for file in next(iter(shipped)).path.parent.iterdir()} == {weights.file for weights in shipped}
    for weights in shipped:
        assert hashlib.sha256(weights.path.read_bytes()).hexdigest() == weights.sha256


def test_a_two_eye_net_and_a_detector_of_format_2_still_open(labelled, tmp_path, monkeypatch):
    torch.manual_seed(0)
    net = NetAligner(2, (16, 32, 48, 48), (16, 32, 32, 64, 64, 96), (32, 48, 48, 48, 80, 80)).eval()
    cascade = coma.load_detector("cascade").scanner
    net_recipe = {"kind": "net", "arguments": {"has_tiny": True}}
    parts = {"cascade": {"model": cascade.recipe()}, "aligner": {"model": net_recipe}}
    detector_recipe = {"kind": "detector", "arguments": parts | {"threshold": 0.9, "smallest": None}}
    tensors = {f"cascade.{name}": tensor for name, tensor in cascade.tensors().items()}
    tensors |= {f"aligner.{name}": tensor for name, tensor in net.tensors().items()}
    with monkeypatch.context() as patch:
        patch.setattr(storage, "FORMAT_VERSION", 2)
        storage.write_tensors(tmp_path / "net", "model", net_recipe | {"state": {}}, net.tensors())
        storage.write_tensors(tmp_path / "detector", "model", detector_recipe | {"state": {"cascade": {}}}, tensors)

    expected = net.align_from(labelled.images(), labelled.eyes)
    detector = coma.load_detector(tmp_path / "detector")
    for opened in (coma.load_aligner(tmp_path / "net"), detector.aligner):
        torch.testing.assert_close(opened.align_from(labelled.images(), labelled.eyes), expected)
    assert isinstance(detector.scanner, Cascade) and torch.equal(detector.scanner.tables, cascade.tables)
    assert expected.marks.shape == (40, 2, 2) and detector.threshold == 0.9


PLUG_IN = """
def boxes(images):
    return [[[10, 25, 72, 81, 0.9], [0, 0, 9, 9, 0.4]] if image.any() else None for image in images]
"""


@pytest.mark.parametrize("name", ["proposer", "CASCADE", "saved", "scanner", "my_detector:boxes", "yunet"])
def test_the_command_line_takes_any_detector(name, cli, labelled, request):
    if name == "yunet":
        request.getfixturevalue("named_models")
    Path("my_detector.py").write_text(PLUG_IN)
    coma.load_detector().save("saved")
    coma.load_detector().scanner.save("scanner")
    Path("photos").mkdir()
    for number, image in enumerate([*labelled[:3].images(), torch.zeros(1, 112, 92).byte()]):
        Image.fromarray(image[0].numpy()).save(f"photos/{number}.png")
    cli("align", "photos", "--detector", name, "--out", "eyes.csv")
    found = coma.load_faces("eyes.csv", need_identities=False)
    assert errors(labelled.eyes[:3], found.eyes[:3]).max() < 0.05 and found.marked.tolist() == [True] * 3 + [False]
    assert found.marks[:3].isfinite().all() and found.marks.shape[1] == 5


def test_the_cascade_option_of_a_config_still_names_a_detector(cli, photos):
    Path("config.yaml").write_text("cascade: missing")
    assert "Unknown detector 'missing'" in cli("align", photos, "--config", "config.yaml", "--out", "a.csv", status=2)


@pytest.mark.parametrize(
    ("answer", "cause"),
    [(None, "a table of boxes for each"), ([[[1, 2, 3]]], r"shape \(1, 3\)"), ([[[0.1, 0.1, 0.5, 0.5]]], "in pixels")],
)
def test_a_detecting_functions_answer_is_checked(answer, cause, labelled):
    with pytest.raises(coma.InputError, match=cause):
        coma.load_detector(lambda images: answer).detect(labelled[:1].images())


def test_what_is_no_detector_is_refused():
    with pytest.raises(coma.InputError, match="which is no detector"):
        coma.load_detector(REGISTRY["net"].weights.path)
    with pytest.raises(coma.InputError, match="takes no smallest"):
        coma.load_detector(lambda images: [], smallest=20)


def test_yunet_gives_its_own_five_marks(named_models, labelled):
    images, truth = rolled(labelled[:20], 0)
    detected = coma.load_detector("yunet").detect(images)
    aligned = coma.load_aligner("yunet").align([*images, np.zeros((200, 200))], [*LEVEL_BOXES, LEVEL_BOXES[0]])
    assert detected.image.tolist() == list(range(20)) and errors(truth, detected.eyes).mean() < 0.12
    assert errors(truth, aligned.eyes[:20]).mean() < 0.12 and aligned.marks[:20].isfinite().all()
    assert aligned.confidence[20] == 0 and aligned.marks[20, 2:].isnan().all()


def test_a_named_model_with_another_checksum_is_refused(tmp_path, monkeypatch):
    (tmp_path / "face_detection_yunet_2023mar.onnx").write_bytes(b"something else")
    monkeypatch.setenv("COMA_MODELS", str(tmp_path))
    with pytest.raises(coma.InputError, match="not the published yunet"):
        named_file("yunet")


DOWNLOAD = """
import hashlib, os
from coma_torch.models import hub, registry
checksums = registry.REGISTRY["yunet"].hub_file.checksums
checksums["face_detection_yunet_2023mar.onnx"] = hashlib.sha256(b"weights").hexdigest()
print(hub.named_file("yunet").read_text(), hub.named_file("yunet").read_text())
try:
    hub.named_file("sface")
except ValueError as error:
    print(error)
"""


def test_a_named_model_is_downloaded_once(tmp_path):
    downloads = []

    class Hub(BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.send_response(200 if "face_detection_yunet" in self.path else 404)
            for header, value in (("ETag", '"abc"'), ("X-Repo-Commit", "0" * 40), ("Content-Length", "7")):
                self.send_header(header, value)
            self.end_headers()

        def do_GET(self):
            self.do_HEAD()
            downloads.append(self.path)
            self.wfile.write(b"weights")

    server = HTTPServer(("127.0.0.1", 0), Hub)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    settings = {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}", "HF_HOME": str(tmp_path), "COMA_MODELS": ""}
    settings |= {"HF_HUB_CACHE": str(tmp_path), "NO_PROXY": "127.0.0.1", "HF_HUB_DISABLE_TELEMETRY": "1"}
    settings["HF_HUB_ETAG_TIMEOUT"] = "10"
    run = subprocess.run([sys.executable, "-c", DOWNLOAD], env=os.environ | settings, capture_output=True, text=True)
    server.shutdown()
    assert "weights weights" in run.stdout and "COMA_MODELS" in run.stdout, run.stderr
    files = [path for path in downloads if path.endswith(".onnx")]
    assert files == ["/opencv/face_detection_yunet/resolve/main/face_detection_yunet_2023mar.onnx"]


def test_comparing_takes_a_detector(few):
    few = replace(few[few.labels(few.people) < 3], check_marks=False)
    arguments = {"recognizer": coma.Robust(), "widths": None, "boxes": "detector"}
    blind = coma.compare(few, ["net"], detector=lambda images: [[[0, 0, 9, 9]]] * len(images), **arguments)
    assert blind.summary()["eye_error"][0] > 5 * coma.compare(few, ["net"], **arguments).summary()["eye_error"][0]
    with pytest.raises(coma.InputError, match="no effect"):
        coma.compare(few, ["net"], detector="cascade")
