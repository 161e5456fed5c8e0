from pathlib import Path

import pandas as pd
import pytest
import torch

import coma_torch as coma
from coma_torch.training.net import NetTraining

SMALL = {
    "net": "epochs=2 steps=4 batch=16",
    "net-tiny": "epochs=2 steps=3 batch=16 mining_shots=1",
    "mct": "positives=500 negatives=1500 rounds=64 tuning_epochs=1 steps=2",
    "cascade": "stages=2 positives=600 negatives=1500 rounds=48 mining_shots=6",
}


def train(cli, manifest, model, out, *more, **expected):
    options = [word for pair in SMALL[model].split() for word in ("--set", pair)]
    return cli("train", manifest, "--model", model, "--out", out, "--clutter", 40, *options, *more, **expected)


@pytest.mark.parametrize("model", SMALL)
def test_training_gives_a_model_that_works(model, cli, manifest, few):
    train(cli, manifest, model, "run")
    logs = pd.read_csv(next(Path("run").rglob("metrics.csv")))
    assert Path("run/last.ckpt").exists() and logs["epoch"].max() == 1
    if model == "cascade":
        assert logs["others_passing"].dropna().is_monotonic_decreasing and logs["others_passing"].min() < 0.1
        assert len(coma.load_detector("run/model.safetensors").propose(few.images()[:9]).frame.unique()) == 9
    else:
        assert logs["eye_error_53px"].min() < (0.12 if model == "mct" else 0.25)
        assert (
            coma.load_aligner("run/model.safetensors")
            .align(few.images()[:2], few.rough_boxes()[:2])
            .eyes.isfinite()
            .all()
        )
    assert "exists" in train(cli, manifest, model, "run", status=2)


def test_a_stopped_training_resumes_to_the_same_weights(cli, manifest, monkeypatch, device):
    train(cli, manifest, "net", "whole")
    losses = NetTraining.losses

    def stop_in_the_second_epoch(self, dice):
        if self.current_epoch:
            raise KeyboardInterrupt
        return losses(self, dice)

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
