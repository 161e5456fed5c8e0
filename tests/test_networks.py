"""Networks from files: their input is found, and each form gives the same features."""

import warnings
from pathlib import Path

import cv2
import numpy as np
import onnx
import pandas as pd
import pytest
import torch
import torch.nn.functional as F
from onnx import TensorProto, helper, numpy_helper
from torch import nn

import coma_torch as coma
from coma_torch.models.hub import named_file
from coma_torch.recognition.networks.low_precision import _InBfloat16

ZERO = torch.zeros(1, 2, 2)
node = helper.make_node


def save_onnx(path, nodes, inputs, outputs, **constants):
    """`inputs` and `outputs` give each name's shape, or its type and shape."""

    def port(name, spec):
        return helper.make_tensor_value_info(name, *(spec if isinstance(spec, tuple) else (TensorProto.FLOAT, spec)))

    weights = [numpy_helper.from_array(np.asarray(value), name) for name, value in constants.items()]
    ports = [[port(*item) for item in side.items()] for side in (inputs, outputs)]
    graph = helper.make_graph(nodes, "face", *ports, weights)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8), path)
    return path


def random(*shape):
    return np.random.default_rng(sum(shape)).normal(0, 0.3, shape).astype(np.float32)


POOL = [node("AveragePool", ["x"], ["p"], kernel_shape=[16, 16], strides=[16, 16]), node("Flatten", ["p"], ["y"])]
FROM_LAST = [node("Cast", ["in"], ["f"], to=TensorProto.FLOAT), node("Transpose", ["f"], ["x"], perm=[0, 3, 1, 2])]
NORM = [node("ReduceL2", ["y"], ["norm"], axes=[1]), node("Neg", ["y"], ["logits"]), node("Identity", ["y"], ["embed"])]
FORMS = {
    "plain": (POOL, {"x": ["N", 3, 112, 112]}, {"y": ["N", 147]}),
    "any size": (POOL, {"x": ["N", 3, "H", "W"]}, {"y": ["N", "D"]}),
    "a fixed batch": (POOL, {"x": [3, 3, 112, 112]}, {"y": [3, 147]}),
    "unused inputs": (POOL, {"spare": [4], "x": [1, 3, 112, 112]}, {"y": [1, 147]}),
    "channels last": (FROM_LAST + POOL, {"in": ["N", 112, 112, 3]}, {"y": ["N", 147]}),
    "bytes": (FROM_LAST + POOL, {"in": (TensorProto.UINT8, ["N", 112, 112, 3])}, {"y": ["N", 147]}),
    "outputs": (POOL + NORM, {"x": ["N", 3, 112, 112]}, {"norm": ["N", 1], "logits": ["N", 147], "embed": ["N", 147]}),
}


@pytest.fixture(scope="module")
def crops(few):
    grey = coma.crop(few.gallery[:5].images(), few.gallery[:5].marks)
    return grey * torch.tensor([1, 0.8, 0.5])[:, None, None]


def pooled(crops):
    return F.normalize(F.avg_pool2d(crops, 16).flatten(1))


@pytest.mark.parametrize("form", FORMS)
def test_any_onnx_form_opens_with_no_option(form, crops, device, tmp_path):
    model = coma.load_recognizer(save_onnx(tmp_path / "face.onnx", *FORMS[form]), device)
    torch.testing.assert_close(model(crops.to(device)).cpu(), pooled(crops), atol=2e-4, rtol=0)
    assert any("'embed' was taken" in note for note in model.notes) == (form == "outputs")


@pytest.mark.parametrize(
    ("shape", "colour", "left_eye"), [((3, 112, 96), "rgb", (30.29, 51.7)), ((1, 224, 224), "grey", (77.09, 103.89))]
)
def test_size_and_channels_come_from_the_file(shape, colour, left_eye, tmp_path):
    model = coma.load_recognizer(save_onnx(tmp_path / "face.onnx", POOL, {"x": ["N", *shape]}, {"y": ["N", "D"]}))
    assert (model.template.size, model.colour) == (shape[1:], colour)
    assert model.template.marks[0] == pytest.approx(left_eye, abs=0.01)


def test_onnx_files_that_cannot_serve_are_refused(tmp_path):
    two_inputs = [node("Add", ["a", "b"], ["x"]), *POOL]
    save_onnx(tmp_path / "two.onnx", two_inputs, {"a": [1, 3, 112, 112], "b": [1]}, {"y": [1, 147]})
    (tmp_path / "text.onnx").write_text("not a model")
    for name, cause in (("two.onnx", r"needs 2 inputs \(a, b\)"), ("text.onnx", "cannot be opened")):
        with pytest.raises(coma.InputError, match=f"{name} {cause}"):
            coma.load_recognizer(tmp_path / name)


def many_operators(path):
    nodes = [
        node("Conv", ["x", "w1"], ["a"], strides=[4, 4], auto_pad="SAME_UPPER"),
        node("PRelu", ["a", "slope"], ["b"]),
        node("BatchNormalization", ["b", "one", "shift", "shift", "one"], ["c"]),
        node("MaxPool", ["c"], ["d"], kernel_shape=[3, 3], strides=[2, 2], pads=[0, 0, 1, 1]),
        node("Conv", ["d", "w2"], ["e"], group=8, pads=[1, 1, 1, 1]),
        node("GlobalAveragePool", ["e"], ["f"]),
        node("HardSigmoid", ["f"], ["g"]),
        node("Mul", ["e", "g"], ["h"]),
        node("Concat", ["h", "d"], ["i"], axis=1),
        node("Slice", ["i", "starts", "ends", "axes"], ["j"]),
        node("AveragePool", ["j"], ["k"], kernel_shape=[7, 7], strides=[7, 7]),
        node("Reshape", ["k", "flat"], ["l"]),
        node("Gemm", ["l", "w3", "bias"], ["m"], transB=1, alpha=0.5),
        node("LayerNormalization", ["m", "bias"], ["y"]),
    ]
    weights = {"w1": random(8, 3, 5, 5), "w2": random(8, 1, 3, 3), "w3": random(20, 40), "bias": random(20)}
    weights |= {"slope": random(8, 1, 1), "one": 1 + random(8) ** 2, "shift": random(8)}
    integers = {"starts": [2], "ends": [12], "axes": [1], "flat": [1, -1]}
    return save_onnx(path, nodes, {"x": [1, 3, 112, 112]}, {"y": [1, 20]}, **weights, **integers)


def test_an_onnx_file_has_a_twin_in_torch_with_gradients_and_low_precision(crops, tmp_path):
    model = coma.load_recognizer(many_operators(tmp_path / "face.onnx"))
    expected = model(crops)
    leaf = crops.clone().requires_grad_()
    features = model(leaf)
    torch.testing.assert_close(features, expected, atol=1e-5, rtol=0)
    features[:, 0].sum().backward()
    assert leaf.grad.abs().amax((1, 2, 3)).min() > 0
    rounded = F.normalize(_InBfloat16(model.external.twin)(crops).float())
    assert 0 < (rounded - expected).abs().max() < 0.05


@pytest.mark.parametrize("batch", [1, 2, 3, 8])
@pytest.mark.parametrize("has_token", [False, True])
def test_a_file_with_its_batch_in_its_constants_has_a_twin_for_any_batch(batch, has_token, crops, tmp_path):
    nodes = [
        POOL[0],
        node("Reshape", ["p", "flat"], ["f"]),
        node("Concat", ["f", "token"][: 1 + has_token], ["y"], axis=1),
    ]
    constants = {"flat": [batch, -1], "token": np.zeros((batch, 1), np.float32)}  # as a transformer's class token
    file = save_onnx(tmp_path / "a.onnx", nodes, {"x": [batch, 3, 112, 112]}, {"y": [batch, "D"]}, **constants)
    twin = coma.load_recognizer(file).external.twin
    torch.testing.assert_close(F.normalize(twin(crops))[:, :147], pooled(crops))
    assert twin.batch == (batch if has_token else None)


def test_a_head_on_an_onnx_file_is_exported_with_it(few, crops, tmp_path):
    model = coma.LinearHead(coma.load_recognizer(many_operators(tmp_path / "face.onnx"))).fit(few.train)
    exported = coma.load_recognizer(coma.export(model, tmp_path / "with_head.onnx"))
    torch.testing.assert_close(exported(crops), model(crops), atol=3e-3, rtol=0)


def test_a_file_that_cannot_run_on_the_device_says_why(tmp_path):
    nodes = [node("Softsign", ["in"], ["x"]), *POOL]
    network = coma.load_recognizer(
        save_onnx(tmp_path / "a.onnx", nodes, {"in": [1, 3, 112, 112]}, {"y": [1, 147]})
    ).external
    assert not network.notes("a", torch.device("cpu"))
    (note,) = network.notes("a", torch.device("mps"))
    assert "ran on the CPU" in note and "Softsign" in note


class Pooling(nn.Module):
    def __init__(self, side=112, channels_last=False):
        super().__init__()
        self.channels_last = channels_last
        self.weights = nn.Parameter(torch.eye(3 * (side // 16) ** 2))

    def forward(self, crops):
        if self.channels_last:
            crops = crops.permute(0, 3, 1, 2)
        embeddings = F.avg_pool2d(crops, 16).flatten(1) @ self.weights
        return embeddings, embeddings.norm(dim=1, keepdim=True)


@pytest.mark.parametrize(("side", "channels_last"), [(112, False), (160, False), (112, True)])
@pytest.mark.parametrize("name", ["exported.pt2", "exported.pt", "traced.pt"])
def test_torch_files_open_with_no_option(name, side, channels_last, crops, device, tmp_path):
    module = Pooling(side, channels_last).eval()
    example = torch.rand(2, side, side, 3) if channels_last else torch.rand(2, 3, side, side)
    with warnings.catch_warnings(action="ignore"), (tmp_path / name).open("wb") as file:
        if name == "traced.pt":
            torch.jit._serialization.save(torch.jit._trace.trace(module, example), file)
        else:
            torch.export.save(torch.export.export(module, (example,)), file)
    crops = F.interpolate(crops, side)
    features = coma.load_recognizer(tmp_path / name, device)(crops.to(device))
    torch.testing.assert_close(features.cpu(), pooled(crops), atol=2e-4, rtol=0)


def test_a_pickle_of_weights_is_refused(tmp_path):
    torch.save(Pooling().state_dict(), tmp_path / "weights.pth")
    with pytest.raises(coma.InputError, match="is a pickle"):
        coma.load_recognizer(tmp_path / "weights.pth")


def test_the_embedding_is_picked_from_several_results(crops):
    answers = (
        lambda x: (pooled(x), torch.ones(len(x), 1)),
        lambda x: [torch.ones(len(x)), pooled(x)],
        lambda x: {"logits": x[:, 0, 0], "embedding": pooled(x)},
    )
    for answer in answers:
        torch.testing.assert_close(coma.Embedder(answer)(crops), pooled(crops))
    with pytest.raises(coma.InputError, match="Return only the embedding"):
        coma.Embedder(lambda x: (x[:, 0, 0], pooled(x)))(crops)


def test_insightfaces_border_is_that_of_opencv(few):
    image = few.images()[0]
    marks = torch.tensor(coma.TEMPLATES["arcface"].marks) * 0.9 + torch.tensor([-9.3, 14.6])
    matrix = np.array([[0.9, 0, -9.3], [0, 0.9, 14.6]])
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    expected = torch.from_numpy(cv2.warpAffine(image[0].numpy() / 255, matrix, (112, 112), flags=flags)).float()
    torch.testing.assert_close(coma.crop(image, marks, "insightface")[0, 0], expected, atol=0.02, rtol=0)
    assert (coma.crop(image, marks, "arcface")[0, 0] - expected).abs().max() > 0.1
    model = coma.Embedder(pooled, "insightface")
    view = model.stage("probe", coma.star_offsets(1)).view([image], marks[None])
    assert (view.crop(model.template, 1)[0, 0, 0] - expected).abs().mean() < 0.01


def in_bytes(crops):
    """A stand-in for a face network that takes 0..255. In other ranges it sees only the light."""
    light = crops.mean((1, 2, 3))[:, None]
    symmetric = F.avg_pool2d(crops + crops.flip(3), 28).flatten(1) / light - 2
    return torch.cat([symmetric * (light > 20), light.sin(), light.cos()], 1) * torch.tensor([1.0] * 48 + [0.01] * 2)


def test_the_value_range_is_found_and_a_wrong_one_stops_unless_the_user_insists(few):
    model = coma.Embedder(in_bytes)
    result = coma.sweep(model, few.gallery, few.probe, ZERO)
    assert model.value_range == (0, 255) and "0..255" in result.notes[0]
    steps = (
        lambda model: coma.sweep(model, few.gallery, few.probe, ZERO),
        lambda model: coma.sweep(model, None, few.probe, ZERO),
        lambda model: coma.compare(few, ["marked"], model, widths=None, draws=1),
        lambda model: coma.Gallery(coma.PerturbedGallery(model)).add(few.gallery),
        lambda model: coma.LinearHead(model).fit(few.train),
    )
    for step in steps:
        with pytest.raises(coma.InputError, match=r"in -1\.\.1, and does far better in 0\.\.255"):
            step(coma.Embedder(in_bytes, value_range=(-1, 1)))
    insisted = coma.Embedder(in_bytes, value_range=(-1, 1), check_input=False)
    assert coma.sweep(insisted, few.gallery, few.probe, ZERO).rank1 < result.rank1 - 0.2


@pytest.mark.parametrize("value_range", [None, (0, 1), (-1, 1), (0, 255)])
def test_generic_networks_keep_their_range(value_range, few):
    torch.manual_seed(0)
    untrained = nn.Sequential(nn.Conv2d(3, 16, 8, 4), nn.ReLU(), nn.AdaptiveAvgPool2d(2), nn.Flatten())
    for network in (untrained, pooled, lambda crops: crops.flatten(1)):
        model = coma.Embedder(network, value_range=value_range)
        model.settle_input(few.gallery)
        assert model.value_range == (value_range or (0, 1))


def test_sfaces_own_file_needs_no_flag_and_its_gallery_no_embedder(named_models, cli, manifest, few):
    file = named_file("sface")
    quick = ("--no-paper-axes", "--jitter", 1, "--draws", 1, "--sample", 20)
    assert "0..255" in cli("sweep", manifest, "--recognizer", file, "--out", "run", *quick)
    assert pd.read_csv("run/summary.csv")["r0"][0] == 1
    assert "far better in 0..255" in cli("sweep", manifest, "--recognizer", file, "--preset", "arcface", status=2)

    cli("enrol", manifest, "--recognizer", "sface", "--out", "people")
    assert coma.load("people").identify(few.probe[::6]).identities == few.probe[::6].identities
    assert Path("people").stat().st_size < 100_000


@pytest.mark.parametrize("value_range", [(0, 1), (-1, 1), (0, 255)])
def test_each_range_is_found_for_a_real_network_from_one_face(value_range, sface, few):
    black, white = value_range
    model = coma.Embedder(lambda crops: sface((crops - black) * (255 / (white - black))))
    coma.Gallery(model).add(few.gallery[:1])
    assert model.value_range == value_range
