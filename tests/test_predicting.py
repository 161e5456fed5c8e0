"""The fast sweep of networks, LFW's ten folds, and the advice on aligners."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import ConstantKernel, Matern
from sklearn.model_selection import KFold

import coma_torch as coma
from coma_torch.evaluation.sweeps.axes import distinct_settings
from coma_torch.evaluation.sweeps.predicting.interpolation import MOST_KNOTS, Interpolator, plan_interpolation
from coma_torch.evaluation.sweeps.predicting.screen import NetworkScreen
from coma_torch.evaluation.ten_fold import mean_and_error, ten_folds
from coma_torch.geometry.frames import move_marks, transform
from coma_torch.report.text import comparison_finding, sweep_finding

SMALL = coma.Template(28, 28, ((9.5, 13), (18.5, 13)))
RATES = ["eer0", "eer_star", "tar0", "tar_star", "far_star"]


class Smooth(torch.nn.Module):
    """Blurred pixels, which are right for about three probes in four, so that many calls are close."""

    def __init__(self):
        super().__init__()
        self.blur = torch.nn.Conv2d(1, 1, 8, 2, bias=False)
        self.blur.weight.data = torch.outer(torch.hann_window(8), torch.hann_window(8))[None, None]
        self.crops = 0

    def forward(self, crops):
        self.crops += len(crops)
        features = self.blur(crops - crops.mean((2, 3), keepdim=True))
        return features.flatten(1)


def embedder(network, device="cpu"):
    return coma.Embedder(network, SMALL, "grey", name="mine", check_input=False).to(device)


@pytest.fixture(params=[False, True], ids=["float32", "bfloat16"])
def precision(request, monkeypatch):
    monkeypatch.setattr("coma_torch.recognition.networks.low_precision.has_fast_bfloat16", lambda _: request.param)
    return request.param


@pytest.mark.parametrize("axes", [coma.paper_axes(), [coma.sampled_axis(coma.Jitter(1.5))]], ids=["paper", "jitter"])
def test_the_fast_sweep_decides_as_the_exhaustive_one(axes, precision, orl, device):
    network = Smooth()
    model = embedder(network, device)
    fast = coma.sweep(model, orl.gallery, orl.probe, axes=axes, far=0.05)
    computed = network.crops
    exact = coma.sweep(model, orl.gallery, orl.probe, axes=axes, far=0.05, scores=True)
    assert 0.3 < exact.hits.float().mean() < 0.9 and "were predicted" in fast.notes[-1]
    assert computed < (0.2 if precision else 0.7) * (network.crops - computed)
    assert (fast.hits == exact.hits).float().mean() >= 0.998
    assert (fast.verification()[RATES] - exact.verification()[RATES]).abs().max().max() < 0.003
    threshold = exact.verification()["threshold"][0]
    accepted = [each.runs[0].measures["impostor"] > threshold for each in (fast, exact)]
    assert (accepted[0] == accepted[1]).float().mean() >= 0.997
    assert torch.equal(fast.runs[0].hits()[0], exact.runs[0].hits()[0])


def test_a_fast_sweep_refuses_figures_that_it_did_not_check(few, tmp_path):
    coma.save_run(coma.sweep(embedder(Smooth()), few.gallery, few.probe, far=0.05), tmp_path)
    result = coma.load_run(tmp_path)
    assert len(result.verification()) == 3
    for unchecked in (result.drift, lambda: result.verification(far=0.1), lambda: result.summary(rank=2)):
        with pytest.raises(coma.InputError, match="--scores"):
            unchecked()


def noisy_everywhere(crops):
    return Smooth()(crops) + 2 * (1000 * crops[:, 0, 3:14, 3:14]).sin().flatten(1)


def wrong_now_and_then(crops):
    is_hit = (1000 * crops[:, 0, 14, 14]) % 1 < 0.03
    return torch.where(is_hit[:, None], -Smooth()(crops), Smooth()(crops))


@pytest.mark.parametrize("network", [noisy_everywhere, wrong_now_and_then])
def test_a_rough_network_is_not_mis_scored(network, orl):
    fast = coma.sweep(embedder(network), orl.gallery, orl.probe)
    exact = coma.sweep(embedder(network), orl.gallery, orl.probe, scores=True)
    assert (fast.hits == exact.hits).float().mean() >= 0.998
    assert network is noisy_everywhere or "failed the check" in fast.notes[-1]


def test_a_late_failure_voids_the_earlier_predictions(orl, monkeypatch):
    verdicts = iter([True, True, False])
    passes = NetworkScreen._passes
    monkeypatch.setattr(NetworkScreen, "_passes", lambda *arguments: passes(*arguments) and next(verdicts))
    fast = coma.sweep(embedder(Smooth()), orl.gallery, orl.probe, far=0.05).runs[0].measures
    exact = coma.sweep(embedder(Smooth()), orl.gallery, orl.probe, far=0.05, scores=True).runs[0].measures
    torch.testing.assert_close(fast["impostor"], exact["impostor"])


def test_a_stopped_fast_sweep_resumes(orl, tmp_path):
    network = Smooth()
    whole = coma.sweep(embedder(network.forward), orl.gallery, orl.probe)
    limit = network.crops * 1.6

    def stopping(crops):
        if network.crops > limit:
            raise KeyboardInterrupt
        return network(crops)

    with pytest.raises(KeyboardInterrupt):
        coma.sweep(embedder(stopping), orl.gallery, orl.probe, checkpoint=tmp_path)
    rest = Smooth()
    resumed = coma.sweep(embedder(rest.forward), orl.gallery, orl.probe, checkpoint=tmp_path)
    assert torch.equal(resumed.hits, whole.hits) and rest.crops < 0.75 * limit / 1.6


@given(st.integers(0, 100), st.floats(1.5, 3), st.sampled_from([2, 5]))
def test_interpolation_follows_what_is_linear_in_the_pose(seed, sigma, mark_count):
    settings = distinct_settings([coma.sampled_axis(coma.Jitter(sigma), 60, seed)]).offsets
    template = coma.TEMPLATES["arcface"]
    plan = plan_interpolation(settings, template, mark_count)
    marks = move_marks(torch.tensor(template.marks[:mark_count])[None], settings)
    middle = transform(template.image_from_crop(marks), torch.tensor([[56.0, 66]]))[:, 0]
    moves = middle - middle[0]
    assert plan.anchors[0] == 0 and len(plan.anchors.unique()) == len(plan.anchors) <= 10
    features = F.normalize(F.pad(moves, (0, 1), value=100), dim=1)
    interpolator = Interpolator(plan.poses, 1, 3, torch.device("cpu"))
    interpolator.add(torch.isin(torch.arange(len(settings)), plan.anchors)[:, None], features[plan.anchors])
    predicted, _ = interpolator.predict(torch.arange(len(settings)), torch.tensor([0]))
    assert (predicted[:, 0] - features).norm() < 0.5 * (features - features[0]).norm()


@given(st.integers(0, 100))
def test_each_face_has_a_process_of_its_own_through_its_first_knots(seed):
    generator = torch.Generator().manual_seed(seed)
    poses = 4 * torch.randn(80, 8, generator=generator)
    features = F.normalize(torch.randn(80, 3, 5, generator=generator), dim=2)
    chance = torch.rand(80, 3, generator=generator) / torch.tensor([0.1, 0.4, 0.9])
    chance[0] = 0
    interpolator = Interpolator(poses, 3, 5, torch.device("cpu"))
    steps = [chance < 0.5, (chance >= 0.5) & (chance < 1)]
    for step in steps:
        interpolator.add(step, features[step])
    predicted, deviation = interpolator.predict(torch.arange(80), torch.tensor([2, 0]))
    for column, face in enumerate([2, 0]):
        knots = torch.cat([step[:, face].nonzero()[:, 0] for step in steps])[:MOST_KNOTS]
        kernel = Matern(10, "fixed") + ConstantKernel(1, "fixed")
        oracle = GaussianProcessRegressor(kernel, alpha=0.005).fit(poses[knots], features[knots, face])
        mean, spread = (torch.tensor(each).float() for each in oracle.predict(poses, return_std=True))
        torch.testing.assert_close(predicted[:, column], F.normalize(mean, dim=1), atol=2e-3, rtol=0)
        torch.testing.assert_close(deviation[:, column] ** 2, spread[:, 0] ** 2 + 0.005, atol=1e-4, rtol=0)


@given(st.integers(0, 1000), st.floats(0, 4))
def test_ten_folds_equal_a_plain_search(seed, gap):
    rng = np.random.default_rng(seed)
    same = np.tile(np.repeat([True, False], 30), 10)  # as LFW lists its pairs
    scores = rng.normal(gap * same)
    genuine, impostor = torch.tensor(scores[same]), torch.tensor(scores[~same])
    folds = ten_folds(genuine, impostor)
    accuracies = folds.accuracies(
        genuine > folds.thresholds[folds.genuine], impostor > folds.thresholds[folds.impostor]
    )
    for fold, (others, own) in enumerate(KFold(10).split(scores)):
        best = ((scores[others] > np.append(scores, -99)[:, None]) == same[others]).mean(1).max()
        right = (scores > float(folds.thresholds[fold])) == same
        assert right[others].mean() == pytest.approx(best) and right[own].mean() == pytest.approx(accuracies[fold])
    assert mean_and_error(accuracies) == pytest.approx(
        (float(accuracies.mean()), np.std(accuracies.numpy(), ddof=1) / 10**0.5)
    )


def test_pairs_get_their_ten_fold_accuracy_also_from_the_fast_sweep(precision, orl, tmp_path):
    own = orl.probe.labels(orl.gallery.people)
    first = orl.gallery[torch.cat([own, (own + 7) % 40])]
    pairs = coma.Pairs(first, orl.probe.followed_by(orl.probe), torch.arange(2 * len(own)) < len(own))
    fast = coma.sweep(embedder(Smooth()), pairs)
    exact = coma.sweep(embedder(Smooth()), pairs, scores=True).summary()
    coma.save_run(fast, tmp_path)
    summary = pd.read_csv(tmp_path / "summary.csv")
    columns = ["accuracy", "accuracy_star", "accuracy_se", *RATES]
    assert (summary[columns] - exact[columns]).abs().max().max() < 0.003 and "were predicted" in fast.notes[-1]
    assert 0.65 < summary["accuracy"][0] < 0.99 and "ten-fold accuracy" in sweep_finding(fast)


def test_the_report_has_the_setup_and_only_the_axes_that_ran(orl, tmp_path):
    rotation = [axis for axis in coma.paper_axes() if axis.name == "rotation"]
    page = coma.save_run(coma.sweep(embedder(Smooth()), orl.gallery, orl.probe, axes=rotation, far=0.01), tmp_path)
    text = page.read_text()
    assert all(
        part in text
        for part in ("28x28 GREY crops with values in 0..1", f"<td>{len(orl.probe)}</td>", "Threshold (cosine)")
    )
    assert "The mean face under rotation" in text and "under translation" not in text and "under scale" not in text


def shaky(images, boxes):
    eyes = coma.load_aligner("none").align(images, boxes).eyes
    return eyes + 0.03 * boxes[:, 2:3, None] * F.normalize(torch.randn_like(eyes), dim=2)


def test_compare_says_what_an_aligner_costs_and_whether_to_switch(few, tmp_path):
    torch.manual_seed(0)
    aligners = {"marked": "marked", "mine": shaky, "net": "net"}
    result = coma.compare(few, aligners, coma.Fisherface(), widths=[53, 20], draws=2, far=0.01)
    summary = result.summary().set_index(["aligner", "width"])
    differences = result.differences().set_index(["aligner", "width"])
    for column in ("rank1", "tar"):
        expected = summary.loc[("net", 20), column] - summary.loc[("mine", 20), column]
        assert differences.loc[("net", 20), column] == pytest.approx(expected) and expected > 0.1
    cost = 100 * differences.loc[("marked", 20), "rank1"]
    finding = comparison_finding(result)
    assert f"{cost:.1f} at 20 px" in finding and "beaten by net" in finding and "so switch." in finding

    coma.save_run(result, tmp_path)
    pd.testing.assert_frame_equal(coma.Comparison.read(tmp_path).differences(), result.differences())
    assert Path(tmp_path / "differences.csv").exists() and not len(
        coma.Comparison.read(tmp_path, tmp_path).differences()
    )
    assert "so keep it" in comparison_finding(
        coma.compare(few, ["net", "none"], coma.Fisherface(), widths=[53], draws=1)
    )
