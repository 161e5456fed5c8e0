import json
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import coma_torch as coma
from coma_torch.evaluation.aligners.scenes import make_scene
from coma_torch.geometry.frames import eye_error, offsets_between
from coma_torch.runtime.rng import Rng
from coma_torch.training.aligners.net import NetTraining
from coma_torch.training.recipes import MODULES, checked_options
from coma_torch.training.synthetic.poses import PoseNoise

SMALL = {
    "net": {"epochs": 2, "steps": 4, "batch": 16},
    "net-tiny": {"epochs": 2, "mining_shots": 1},
    "net-fine": {"epochs": 2, "steps": 3, "batch": 16},
    "proposer": {"epochs": 2, "steps": 40, "batch": 1, "learning_rate": 0.03},
    "mct": {"positives": 500, "negatives": 1500, "rounds": 64, "tuning_epochs": 1, "steps": 12, "learning_rate": 0.1},
    "cascade": {"stages": 2, "positives": 600, "negatives": 1500, "rounds": 48, "mining_shots": 6},
}
ENOUGH_TO_LEARN = {"steps": 25, "batch": 32, "learning_rate": 0.015}


def train(cli, manifest, model, out, *more, status=0, **options):
    settings = [word for name, value in (SMALL[model] | options).items() for word in ("--set", f"{name}={value}")]
    return cli("train", manifest, "--model", model, "--out", out, "--clutter", 40, *settings, *more, status=status)


def trained(cli, manifest, model, **options):
    """The path of a model from a run that has kept its logs and its checkpoint, and is not run twice."""
    train(cli, manifest, model, "run", **options)
    logs = pd.read_csv(next(Path("run").rglob("metrics.csv")))
    assert Path("run/last.ckpt").exists() and logs["epoch"].max() == 1
    assert "exists" in train(cli, manifest, model, "run", status=2)
    return "run/model.safetensors"


def error(truth, found):
    return float(eye_error(offsets_between(truth, found.cpu())).mean())


@pytest.fixture(scope="module")
def unseen(labelled, few):
    """Labelled people whom no training here has seen."""
    return labelled[labelled.labels(few.people) < 0]


@torch.no_grad()
def error_left(refine, faces, width, spread):
    """The share of the eye error that `refine` leaves of a start with that spread. An untrained model leaves all."""
    scene = make_scene(faces, width, 3, "simulated", None, 0).faces
    start = PoseNoise(spread, spread, 40 * spread).move(scene.eyes, Rng(0))
    return error(scene.eyes, refine(scene.images(), start).eyes) / error(scene.eyes, start)


def test_both_regressors_of_net_learn(cli, manifest, unseen):
    net = coma.load_aligner(trained(cli, manifest, "net", **ENOUGH_TO_LEARN))
    assert error_left(net.coarse.refine, unseen, 53, 0.2) < 0.75
    assert error_left(net.fine.refine, unseen, 53, 0.08) < 0.75
    assert error_left(net.align_from, unseen, 53, 0.1) < 0.6


def test_the_tiny_regressor_learns(cli, manifest, unseen):
    net = coma.load_aligner(trained(cli, manifest, "net-tiny", **ENOUGH_TO_LEARN))
    assert error_left(net.tiny.refine, unseen, 13, 0.08) < 0.75  # alone, since the shipped coarse one would hide it


def test_the_last_stage_changes_only_the_fine_regressor(cli, manifest, unseen):
    before = coma.load_aligner("net").state_dict()
    net = coma.load_aligner(trained(cli, manifest, "net-fine"))
    changed = {name.split(".")[0] for name, tensor in net.state_dict().items() if not torch.equal(tensor, before[name])}
    assert changed == {"fine"} and error_left(net.fine.refine, unseen, 53, 0.08) < 0.4


def test_mct_learns_by_boosting_and_more_by_tuning(cli, manifest, unseen):
    train(cli, manifest, "mct", "boosted", tuning_epochs=0)
    boosted = error_left(coma.load_aligner("boosted/model.safetensors").align_from, unseen, 28, 0.1)
    tuned = error_left(coma.load_aligner(trained(cli, manifest, "mct")).align_from, unseen, 28, 0.1)
    assert boosted < 0.75 and tuned < 0.85 * boosted


def test_the_cascade_learns_where_faces_are(cli, manifest, unseen):
    proposed = coma.load_detector(trained(cli, manifest, "cascade")).propose(unseen.images())
    errors = eye_error(offsets_between(unseen.eyes[proposed.frame], proposed.eyes))
    surest = [errors[proposed.frame == i][proposed.certainty[proposed.frame == i].argmax()] for i in range(len(unseen))]
    assert (torch.stack(surest) < 0.3).float().mean() > 0.8
    passing = pd.read_csv(next(Path("run").rglob("metrics.csv")))["others_passing"].dropna().tolist()
    assert passing[1] < passing[0] < 0.1


def test_the_proposer_learns_where_faces_are(cli, manifest, unseen):
    proposer = coma.load_detector(trained(cli, manifest, "proposer")).scanner
    frames = torch.full((len(unseen), 1, 96, 96), 0.3)
    frames[..., 50:78, 20:43] = torch.nn.functional.avg_pool2d(torch.stack(unseen.images()) / 255, 4)
    row, column = torch.unravel_index(proposer(frames).logits.flatten(1).argmax(1), (12, 12))
    assert ((abs(row - 7.7) < 1.5) & (abs(column - 3.5) < 1.5)).float().mean() > 0.7


def test_lists_with_two_and_five_marks_train_together(cli, manifest, unseen):
    faces = coma.load_faces(manifest)
    coma.write_manifest("eyes.csv", replace(faces, marks=faces.eyes))
    train(cli, "eyes.csv", "net", "eyes", epochs=1)
    train(cli, "eyes.csv", "net", "both", "--more-faces", manifest)
    for run, count in (("eyes", 2), ("both", 5)):
        marks = coma.load_aligner(f"{run}/model.safetensors").align_from(unseen.images(), unseen.eyes).marks
        assert marks.shape[1] == count and marks.isfinite().all()


def test_a_stopped_training_resumes_to_the_same_weights(cli, manifest, monkeypatch, device):
    train(cli, manifest, "net", "whole")
    losses = NetTraining.losses

    def stop_in_the_second_epoch(self, rng):
        if self.current_epoch:
            raise KeyboardInterrupt
        return losses(self, rng)

    with monkeypatch.context() as patch:
        patch.setattr(NetTraining, "losses", stop_in_the_second_epoch)
        assert "resumes" in train(cli, manifest, "net", "parts", status=130)
    assert "other faces or options" in train(cli, manifest, "net", "parts", "--seed", 1, status=2)
    train(cli, manifest, "net", "parts")
    whole, parts = (coma.load(f"{run}/model.safetensors").state_dict() for run in ("whole", "parts"))
    torch.testing.assert_close(parts, whole, atol=1e-4 if device.type == "cpu" else 1e-2, rtol=0)


def test_the_shipped_recognizers_recipe(cli, manifest, orl):
    cli("train", manifest, "--model", "gabor", "--out", "run")
    assert (
        coma.sweep(coma.load("run/model.safetensors"), orl.gallery[-9:], orl.probe[-45:], torch.zeros(1, 2, 2)).rank1
        > 0.7
    )


def test_python_trains_what_the_command_does(cli, manifest):
    options = {"epochs": 1, "steps": 2, "batch": 16}
    train(cli, manifest, "net", "command", **options)
    path = coma.train("net", str(manifest), "python", options, clutter=40)
    assert path == Path("python/model.safetensors")
    record = Path("python/training.json").read_text()
    assert record == Path("command/training.json").read_text()
    assert list(json.loads(record))[:6] == ["model", "seed", "clutter", "faces", "epochs", "steps"]
    expected = coma.load("command/model.safetensors").state_dict()
    torch.testing.assert_close(coma.load(path).state_dict(), expected, atol=1e-2, rtol=0)

    with pytest.raises(coma.InputError, match="one of the inputs"):
        coma.train("net-tiny", manifest, "python", {"start": path}, overwrite=True)


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        ("nets", {}, "Unknown model 'nets'.*gabor"),
        ("gabor", {"epochs": 1}, "no options"),
        ("net", {"epoch": 3}, "no option 'epoch'. It has epochs, steps"),
        ("net", {"seed": 3}, "no option 'seed'"),
        ("net", {"epochs": 0}, "epochs is 0. It must be a whole number from 1"),
        ("net", {"epochs": "2.5"}, "epochs is '2.5'"),
        ("net", {"epochs": True}, "epochs is True"),
        ("net", {"epochs": None}, "epochs is None"),
        ("net", {"batch": 20_000}, "limit of 16,384"),
        ("net", {"learning_rate": "nan"}, "learning_rate is 'nan'. It must be a positive number"),
        ("net", {"distillation": 1.5}, "from 0 to 1"),
        ("net-tiny", {"start": 7}, "start is 7. It must be text or a path"),
        ("cascade", {"recall": 97}, "recall is 97"),
        ("mct", {"rule": "gentle"}, "one of real, discrete"),
        ("mct", {"degraded": "maybe"}, "true or false"),
    ],
)
def test_a_bad_option_is_named_before_anything_is_read_or_written(model, options, message, tmp_path):
    with pytest.raises(coma.InputError, match=message):
        coma.train(model, tmp_path / "missing.csv", tmp_path / "run", options)
    assert not list(tmp_path.iterdir())


@given(st.integers(0, 10_000_000), st.floats(1e-12, 100), st.booleans())
def test_an_option_means_the_same_as_text(epochs, rate, degraded):
    values = {"tuning_epochs": epochs, "learning_rate": rate, "degraded": degraded, "rule": "discrete"}
    for given_options in (values, {name: str(value) for name, value in values.items()}):
        checked = checked_options("mct", given_options)
        assert all(checked[name] == value and type(checked[name]) is type(value) for name, value in values.items())


@pytest.mark.parametrize("model", MODULES)
def test_each_option_is_documented_and_takes_its_own_default(model):
    defaults = checked_options(model, {})
    assert checked_options(model, defaults) == defaults
    assert [name for name in defaults if f" {name}: " not in MODULES[model].__doc__] == []
