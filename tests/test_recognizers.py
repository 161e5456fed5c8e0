"""One contract for every recognizer, and what is particular to the user's own networks."""

import copy

import onnx
import pytest
import pytorch_lightning as pl
import torch
from onnx import TensorProto, helper
from torch import nn

import coma_torch as coma
from coma_torch.geometry.view import Stage
from coma_torch.recognition.enrolment import enrol
from coma_torch.training.recognizers import fit_with_lightning
from coma_torch.training.runner import make_trainer
from coma_torch.training.seeded import step_numbers

ZERO = torch.zeros(1, 2, 2)
MAKERS = {
    "eigenface": coma.Eigenface,
    "fisherface": lambda: coma.Fisherface(template="ban", equalise=True),
    "e-fisherface": lambda: coma.EFisherface(offsets=coma.star_offsets(1)),
    "gabor": coma.Gabor,
    "composite": coma.Composite,
    "robust": coma.Robust,
    "perturb": lambda: coma.PerturbedGallery(coma.Fisherface(), widths=[20]),
    "recrop": lambda: coma.Recrop(coma.Fisherface()),
    "retune": lambda: coma.Retune(coma.Fisherface()),
    "realign": lambda: coma.Realign(coma.Recrop(coma.Fisherface())),
}
FORWARD_MAKERS = MAKERS | {
    "mirrored gabor": lambda: coma.Gabor(symmetric=True),
    "gabor+head": lambda: coma.LinearHead(coma.load_recognizer("gabor")),
    "network": lambda: coma.Embedder(network(), colour="bgr", value_range=(-1, 1), batch_size=2, fixed_batch=True),
    "network+head": lambda: coma.LinearHead(coma.Embedder(network())),
    "masked, in place": lambda: coma.Embedder(lambda x: x.sub_(0.5).flatten(1)[:, ::7], "shan", "grey"),
    "in place": lambda: coma.Embedder(lambda x: x.sub_(0.5).flatten(1)[:, ::7], "ban", "grey"),
}


def scores(model, faces, probe=None):
    return (
        coma.sweep(model, faces.gallery, probe or faces.probe, coma.star_offsets(1.3)[:2], scores=True)
        .runs[0]
        .measures["genuine"]
    )


@pytest.mark.parametrize("name", MAKERS)
def test_the_contract(name, few, orl, device, tmp_path):
    model = MAKERS[name]().to(device)
    if name != "robust":
        with pytest.raises(coma.InputError, match="not fitted"):
            coma.sweep(model, few.gallery, few.probe)
    expected = scores(model.fit(few.train), few)
    assert coma.sweep(model, few.gallery, few.probe, ZERO).rank1 > 0.7
    torch.testing.assert_close(scores(model, few, few.probe[7:10]), expected[:, 7:10], atol=2e-3, rtol=0)
    model.save(tmp_path / "model")
    restored = coma.load(tmp_path / "model", device)
    assert type(restored) is type(model) and torch.equal(restored.trained_on, few.train.fingerprints())
    torch.testing.assert_close(scores(restored, few), expected)
    assert not torch.allclose(scores(restored.fit(orl.train[-30:]), few), expected, atol=1e-2)
    fit_with_lightning(restored, few.train)
    torch.testing.assert_close(scores(restored, few), expected, atol=1e-4, rtol=0)


@pytest.fixture(scope="module", params=FORWARD_MAKERS)
def fitted(request, few, device):
    return FORWARD_MAKERS[request.param]().to(device).fit(few.train)


def view_for(model, faces):
    """The faces on a canvas that is exactly the model's crop."""
    stage = Stage(model.template, model.template.corners(), model.channels)
    return stage.view(faces.images(), faces.marks, model.device)


def crops_for(model, faces):
    return view_for(model, faces).crop(model.template)[0]


def test_forward_equals_embed_whatever_the_batch(fitted, few):
    crops = crops_for(fitted, few.gallery[:5])
    before = crops.clone()
    features = fitted(crops)
    assert torch.equal(crops, before)
    torch.testing.assert_close(features.norm(dim=1), features.new_ones(5))
    torch.testing.assert_close(features, fitted.embed(view_for(fitted, few.gallery[:5]))[0], atol=1e-3, rtol=0)
    torch.testing.assert_close(fitted(crops[2:3]), features[2:3], atol=1e-4, rtol=0)
    assert fitted(crops[:0]).shape == features[:0].shape
    torch.testing.assert_close(fitted(crops.requires_grad_()), features, atol=1e-4, rtol=0)


def test_forward_takes_bytes_or_floats_in_grey_or_colour(fitted, few):
    grey = (crops_for(fitted, few.gallery[:3])[:, :1] * 255).round().byte()
    expected = fitted(grey / 255)
    for crops in (grey, grey.repeat(1, 3, 1, 1), grey.double() / 255):
        torch.testing.assert_close(fitted(crops), expected, atol=1e-3, rtol=0)


def test_forward_refuses_other_crops(fitted):
    height, width = fitted.template.size
    for shape in [(2, 1, height + 1, width), (2, 2, height, width), (1, height, width), (2, height, width, 3)]:
        with pytest.raises(coma.InputError, match=rf"crops of shape \(B, 1 or 3, {height}, {width}\)"):
            fitted(torch.rand(shape))
    with pytest.raises(coma.InputError, match=r"not as torch\.int64"):
        fitted(torch.ones(2, 1, height, width, dtype=torch.long))
    with pytest.raises(coma.InputError, match="not as a ndarray"):
        fitted(torch.rand(2, 1, height, width).numpy())


def test_gradients_are_finite_also_on_flat_areas(fitted, few):
    crops = crops_for(fitted, few.gallery[:4])
    crops[1, :, :30] = 1
    crops[2] = 0.25
    crops[3] = 0
    fitted(crops.requires_grad_())[:, ::2].sum().backward()
    assert crops.grad.isfinite().all() and crops.grad[0].any() and crops.grad[1].any()


@pytest.mark.parametrize("name", ["eigenface", "gabor", "mirrored gabor", "composite", "network+head"])
def test_gradients_equal_finite_differences(name, few):
    model = FORWARD_MAKERS[name]().fit(few.train)
    crops, others = crops_for(model, few.gallery[:4]).split(2)
    target, direction = model(others).detach(), others - crops

    def similarity(step):
        return (model(crops + step * direction) * target).sum()

    step = torch.zeros((), requires_grad=True)
    (slope,) = torch.autograd.grad(similarity(0.3 + step), step)
    with torch.no_grad():
        assert float(slope) == pytest.approx(float(similarity(0.305) - similarity(0.295)) / 0.01, rel=0.02)


def test_gradients_reach_the_weights_of_the_users_network(few):
    module = network()
    model = coma.Recrop(coma.LinearHead(coma.Embedder(module))).fit(few.train)
    model(crops_for(model, few.gallery[:3]))[:, 0].sum().backward()
    assert all(weight.grad.any() and weight.grad.isfinite().all() for weight in module.parameters())
    assert model.wraps_network and not coma.Recrop(coma.LinearHead(coma.Robust())).wraps_network


@pytest.mark.parametrize("name", ["fisherface", "robust", "composite", "network+head"])
def test_an_exported_recognizer_takes_any_number_of_crops(name, few):
    model = FORWARD_MAKERS[name]().fit(few.train)
    crops = crops_for(model, few.gallery[:7])
    program = torch.export.export(model, (crops[:3].clone(),), dynamic_shapes=[{0: torch.export.Dim("batch")}])
    torch.testing.assert_close(program.module()(crops), model(crops), atol=1e-5, rtol=0)


def test_forward_needs_a_fit():
    with pytest.raises(coma.InputError, match="not fitted"):
        coma.Recrop(coma.Composite())(torch.rand(2, 1, 45, 40))


def test_realign_corrects_within_its_crops(few, fisher):
    view = fisher.stage("probe", coma.star_offsets(3)).view(few.gallery.images(), few.gallery.marks, fisher.device)
    aligned, shifted = (each.crop(fisher.template)[0] for each in (view, view.moved(coma.star_offsets(3)[1])))
    plain, realigned = ((model(aligned) * model(shifted)).sum(1).mean() for model in (fisher, coma.Realign(fisher)))
    assert realigned > plain + 0.1


@pytest.mark.parametrize("remedy", [coma.Recrop, coma.Retune, coma.Realign, coma.PerturbedGallery])
def test_remedies_win_part_of_the_loss_back(remedy, orl, fisher):
    axes = [coma.sampled_axis(coma.Ring(2.5), 6)]
    plain, remedied = coma.sweep([fisher, remedy(fisher)], orl.gallery, orl.probe, axes=axes).summary()["r_star"]
    assert remedied > plain + 0.01


def test_without_train_rows_shipped_weights_stay_and_the_rest_fit_on_the_gallery(few):
    faces = few[[i for i, split in enumerate(few.splits) if split != "train"]]
    assert not len(faces.train) and coma.Robust().fit(faces.train).shipped
    model = coma.EFisherface().fit(faces.train)
    assert torch.equal(model.trained_on, faces.gallery.fingerprints()) and "no train rows" in model.notes[-1]


def network():
    torch.manual_seed(0)
    layers = [
        nn.Conv2d(3, 4, 8, 8),
        nn.BatchNorm2d(4),
        nn.Dropout(),
        nn.Flatten(),
        nn.Linear(784, 32),
        nn.BatchNorm1d(32),
    ]
    return nn.Sequential(*layers)


def test_the_users_model_comes_back_unchanged(few, device):
    module = network().to(device)
    module[5].eval()
    before = copy.deepcopy(module.state_dict())
    embedder = coma.Embedder(module)
    first = scores(embedder, few)
    coma.LinearHead(embedder).eval().fit(few.train)
    assert torch.equal(scores(coma.Embedder(lambda crops: module(crops)).to(device), few), first)
    assert [part.training for part in module] == [True] * 5 + [False] and module.training
    assert all(torch.equal(tensor, before[name]) for name, tensor in module.state_dict().items())


def test_colour_order_value_range_and_fixed_batches():
    seen, red = [], torch.tensor([1.0, 0.5, 0])[:, None, None].expand(3, 3, 90, 90)
    embedder = coma.Embedder(
        lambda x: seen.append(x) or x.mean((2, 3)), "ban", "bgr", (-1, 1), batch_size=5, fixed_batch=True
    )
    assert enrol(embedder, coma.Faces.from_images(red, eyes=[[30, 30], [55, 30]])).shape == (1, 3, 3)
    assert seen[0].shape == (5, 3, 45, 40) and seen[0][0, :, 9, 9].tolist() == pytest.approx([-1, 0, 1], abs=1e-5)


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (nn.Sequential(nn.Flatten(), nn.Linear(99, 4)), r"failed on a batch of shape \(\d+, 3, 112, 112\)"),
        (lambda x: x, r"returned the shape \(\d+, 3, 112, 112\)"),
        (lambda x: x.flatten(1)[:1], r"returned the shape \(1, "),
        (lambda x: x.flatten(1) * torch.nan, "NaN"),
        (lambda x: {"embedding": "text"}, "returned a str"),
        (lambda x: [[0.0, 1.0]], "returned a list"),
    ],
)
def test_a_broken_model_fails_clearly_at_the_first_batch(function, cause, few):
    with pytest.raises(coma.InputError, match=cause):
        coma.sweep(coma.Embedder(function), few.gallery, few.probe)


def test_a_constant_model_scores_nothing(few):
    table = coma.sweep(coma.Embedder(lambda x: torch.ones(len(x), 4), "ban"), few.gallery, few.probe).summary()
    assert not table[["r0", "r_star", "R"]].any().any()


@pytest.mark.parametrize("batch", [1, 7, "N"])
def test_an_arcface_style_onnx_file_needs_only_its_preset(batch, few, device, tmp_path):
    nodes = [
        helper.make_node("AveragePool", ["data"], ["small"], kernel_shape=[8, 8], strides=[8, 8]),
        helper.make_node("Flatten", ["small"], ["fc1"]),
    ]
    ports = [
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)]
        for name, shape in (("data", [batch, 3, 112, 112]), ("fc1", [1, 588]))
    ]
    graph = helper.make_graph(nodes, "face", *ports)
    onnx.save(
        helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=8), tmp_path / "face.onnx"
    )
    direct = coma.Embedder(lambda x: nn.functional.avg_pool2d(2 * x - 1, 8).flatten(1))
    torch.testing.assert_close(
        scores(coma.load_recognizer(tmp_path / "face.onnx", device, preset="arcface"), few), scores(direct, few)
    )
    with pytest.raises(coma.InputError, match=r"takes crops of shape \(3, 112, 112\)"):
        coma.load_recognizer(tmp_path / "face.onnx", template="shan")


@pytest.mark.parametrize("dynamic", [None, [{0: torch.export.Dim("batch")}]])
def test_an_exported_program_equals_its_module(dynamic, few, device, tmp_path):
    module, example = network(), (torch.rand(5, 3, 112, 112),)
    torch.export.save(torch.export.export(copy.deepcopy(module), example), tmp_path / "training.pt2")
    torch.export.save(torch.export.export(module.eval(), example, dynamic_shapes=dynamic), tmp_path / "face.pt2")
    torch.testing.assert_close(
        scores(coma.load_recognizer(tmp_path / "face.pt2", device), few),
        scores(coma.Embedder(module), few),
        atol=2e-3,
        rtol=0,
    )
    with pytest.raises(coma.InputError, match="training mode"):
        coma.load_recognizer(tmp_path / "training.pt2")


def test_a_head_helps_and_is_saved_without_the_network(few, tmp_path):
    embedder = coma.Embedder(network())
    head = coma.LinearHead(embedder).fit(few.train)
    plain, headed = coma.sweep([embedder, head], few.gallery, few.probe, coma.star_offsets(2)).summary()["r_star"]
    assert headed > plain + 0.05
    head.save(tmp_path / "head")
    assert (tmp_path / "head").stat().st_size < 25_000
    with pytest.raises(coma.InputError, match="embedder="):
        coma.load(tmp_path / "head")
    torch.testing.assert_close(scores(coma.load(tmp_path / "head", embedder=embedder), few), scores(head, few))


def test_random_misalignment(device):
    crops = torch.rand(6, 3, 64, 64, device=device)
    shift = coma.Measured(torch.tensor([[[2.0, 0], [2, 0]]]))
    torch.testing.assert_close(
        coma.RandomMisalignment(shift, "shan")(crops)[..., :-2], crops[..., 2:], atol=1e-4, rtol=0
    )
    first, second = (coma.RandomMisalignment(1.0, seed=3) for _ in range(2))
    assert torch.equal(moved := first(crops), second(crops)) and not torch.equal(moved, first(crops))
    assert torch.equal(first.eval()(crops), crops) and torch.equal(coma.RandomMisalignment(p=0)(crops), crops)
    assert second((crops[0] * 255).byte()).dtype == torch.uint8


def test_the_monitor_logs_what_a_sweep_gives(few, device):
    class Learner(pl.LightningModule):
        def __init__(self):
            super().__init__()
            self.backbone = network()

        def training_step(self, _):
            return self.backbone(torch.rand(4, 3, 112, 112, device=self.device)).square().mean()

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.01)

    learner, axes = Learner(), coma.paper_axes(3, 1.5)
    monitor = coma.MisalignmentMonitor(few.gallery, few.probe, lambda module: module.backbone, axes)
    trainer = make_trainer(
        device,
        1,
        max_epochs=1,
        callbacks=[monitor],
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
    )
    trainer.fit(learner, step_numbers(2))
    for row in (
        coma.sweep(coma.Embedder(learner.backbone.to(device)), few.gallery, few.probe, axes=axes).summary().itertuples()
    ):
        assert float(trainer.callback_metrics[f"coma/r_star/{row.axis}"]) == pytest.approx(row.r_star, abs=1e-5)
        assert float(trainer.callback_metrics[f"coma/R/{row.axis}"]) == pytest.approx(row.R, abs=1e-5)
    assert learner.backbone.training
