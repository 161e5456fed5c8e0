"""Files that run without torch."""

import numpy as np
import onnxruntime
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import coma_torch as coma
from coma_torch.exporting import recognizers
from coma_torch.exporting.net import _quick_crops, _SummedImage
from coma_torch.geometry.warp import warp
from coma_torch.runtime.rng import Rng


def with_head():
    torch.manual_seed(0)
    network = torch.nn.Sequential(torch.nn.Conv2d(3, 4, 5, 5), torch.nn.Flatten())
    return coma.LinearHead(coma.Embedder(network, "ban", "bgr", (-1, 1), check_input=False))


@pytest.mark.parametrize("make", [lambda: coma.Fisherface(equalise=True), coma.Composite, coma.Robust, with_head])
def test_a_recognizers_file_gives_its_features_and_opens_with_no_flag(make, few, tmp_path, device):
    model = make().to(device).fit(few.train)
    file = coma.export(model, tmp_path / "model.onnx")
    crops = coma.crop(few.images()[:7], few.marks[:7], model.template, model.channels)
    expected = model(crops.to(device)).detach().cpu()
    (found,) = onnxruntime.InferenceSession(file).run(["features"], {"crops": crops.numpy()})
    np.testing.assert_allclose(found, expected, atol=3e-3)
    np.testing.assert_allclose(coma.load_recognizer(file)(crops), expected, atol=3e-3)
    assert b"coma_torch/" not in file.read_bytes(), "it holds the paths of this machine"


def test_nets_file_gives_its_marks_at_every_size(cli, few):
    cli("export", "net", "--out", "net.onnx")
    session = onnxruntime.InferenceSession("net.onnx")
    for width in (13, 30, 200):
        faces = coma.degradations.at_width(few.probe[:3], width)
        for image, eyes in zip(faces.images(), faces.eyes, strict=True):
            boxes = coma.degradations.rough_boxes(eyes.expand(3, 2, 2), Rng(width))
            rgb = image.expand(3, -1, -1).permute(1, 2, 0).contiguous().numpy()
            marks, confidence = session.run(None, {"image": rgb, "boxes": boxes.numpy()})
            expected = coma.load_aligner("net").align([image] * 3, boxes)
            np.testing.assert_allclose(marks, expected.marks, atol=0.02)
            np.testing.assert_allclose(confidence, expected.confidence, atol=0.01)


@given(st.floats(0.2, 12), st.floats(-3, 3), st.integers(5, 90), st.integers(5, 90))
def test_the_graphs_crops_equal_the_quick_warp(step, angle, height, width):
    image = Rng(0).uniform(0, 1, 1, height, width)
    cos, sin = step * np.cos(angle), step * np.sin(angle)
    matrix = torch.tensor([[[cos, -sin, width / 3], [sin, cos, height / 4]]], dtype=torch.float32)
    expected = warp([image], matrix, (8, 8), smooth=False)
    torch.testing.assert_close(_quick_crops(_SummedImage.of(image[0]), matrix, 8), expected, atol=1e-4, rtol=0)


def test_a_file_that_disagrees_with_torch_is_not_written(fisher, tmp_path, monkeypatch):
    run_onnx = recognizers.run_onnx
    monkeypatch.setattr(recognizers, "run_onnx", lambda *given: [run_onnx(*given)[0] + 0.01])
    with pytest.raises(coma.InputError, match="was not written"):
        coma.export(fisher, tmp_path / "model.onnx")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("name", "out", "cause"),
    [
        ("fisherface", "a.onnx", "not fitted"),
        ("gabor+recrop", "a.onnx", "no function of one crop"),
        ("mct", "a.onnx", "Recognizers and net can"),
        ("gabor", "a.csv", "must end in .onnx"),
    ],
)
def test_what_cannot_be_exported_is_refused(name, out, cause, cli, tmp_path):
    assert cause in cli("export", name, "--out", out, status=2)
    assert not list(tmp_path.iterdir())
