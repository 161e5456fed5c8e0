"""Boosting on 60,000 x 1,634 census codes, beside LightGBM's categorical stumps."""

import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import lightgbm
import torch
from harness import run, seconds, table
from sklearn.metrics import roc_auc_score
from workloads import measured

import coma_torch as coma
from coma_torch.alignment.mct import WINDOW
from coma_torch.runtime.rng import Rng
from coma_torch.training.aligners.mct_windows import window_codes
from coma_torch.training.synthetic.base import cameras
from coma_torch.training.synthetic.poses import PoseNoise

ROUNDS = 480
RULES = {"Exact, discrete": {"rule": "discrete", "per_pass": 1}, "Exact, real": {"per_pass": 1}, "Default": {}}
WINDOWS_PER_FACE = 6  # the paper has five mis-aligned samples to each aligned one
FACES_PER_SHOT = 100
STUMPS = {
    "objective": "binary",
    "num_leaves": 2,
    "max_bin": 511,
    "max_cat_threshold": 255,
    "learning_rate": 0.5,
    "min_data_per_group": 10,
    "force_col_wise": True,
    "verbose": -1,
}


class Fit(NamedTuple):
    """The seconds that all rounds took, and a function of codes that is high for aligned ones."""

    seconds: float
    predict: Callable


def samples(camera, faces, window=WINDOW):
    """The codes and labels of one aligned and five mis-aligned windows per face."""
    rng = Rng(0)
    codes = torch.empty(faces, WINDOWS_PER_FACE, window.height - 2, window.width - 2, dtype=torch.int16)
    for shot in codes.split(FACES_PER_SHOT):
        face_width = rng.log_number(13, 50)
        frames, eyes = camera.shoot(rng, face_width, len(shot), harsh=0.3)
        mis_aligned = [PoseNoise(0.1, 0.1, 6).move(eyes, rng) for _ in range(WINDOWS_PER_FACE - 1)]
        shot[:] = window_codes(frames, torch.stack([eyes, *mis_aligned], 1), window, face_width)
    aligned = torch.arange(WINDOWS_PER_FACE * faces) % WINDOWS_PER_FACE == 0
    return codes.flatten(0, 1), aligned


def fit_ours(codes, aligned, device, settings):
    booster = coma.LutBooster(1000, ROUNDS, **settings).to(device)
    taken = seconds(lambda: booster.fit(codes, aligned))
    return Fit(taken, lambda unseen: -booster.score(unseen).cpu())


def fit_lightgbm(codes, aligned):
    settings = STUMPS | {"num_threads": torch.get_num_threads()}
    features = as_features(codes)
    every_column = list(range(features.shape[1]))
    data = lightgbm.Dataset(features, aligned.numpy(), categorical_feature=every_column, params=settings)
    del features  # LightGBM frees its own reference once it has binned them
    model = lightgbm.Booster(settings, data)  # its binning is not timed
    taken = seconds(lambda: [model.update() for _ in range(ROUNDS)])
    return Fit(taken, lambda unseen: model.predict(as_features(unseen)))


def as_features(codes):
    return codes.flatten(1).float().numpy()


def fitted(codes, aligned, device):
    """The `Fit` of each rule and of LightGBM, by name."""
    fits = {name: fit_ours(codes, aligned, device, settings) for name, settings in RULES.items()}
    fits["LightGBM"] = fit_lightgbm(codes, aligned)
    return fits


def peak_gigabytes(codes, aligned):
    """Of a fresh process that runs the exact rule."""
    fit = "import torch, coma_torch; coma_torch.LutBooster(1000, 48, 'discrete', 1).fit(*torch.load('codes.pt'))"
    with tempfile.TemporaryDirectory() as folder:
        torch.save((codes, aligned), Path(folder) / "codes.pt")
        _, peak = measured([sys.executable, "-c", fit], folder)
    return peak


def rounds(options):
    """Milliseconds per round, and the area under the ROC curve on other people after 480 rounds"""
    training, held_out = cameras(coma.load_faces(options.data / "lfw/eyes.csv"), 1)
    codes, aligned = samples(training, 10_000)
    unseen, truth = samples(held_out, 1000)
    fits = fitted(codes, aligned, options.device)
    peak = peak_gigabytes(codes, aligned)

    rows = []
    for name, fit in fits.items():
        ms_per_round = 1000 * fit.seconds / ROUNDS
        speed_up = fits["LightGBM"].seconds / fit.seconds
        auc = roc_auc_score(truth, fit.predict(unseen))
        rows.append([name, f"{ms_per_round:.1f}", f"{speed_up:.1f}x", f"{auc:.4f}"])
    table(["Rule", "ms per round", "Speed-up", "AUC"], rows)
    print(f"A fresh process that runs the exact rule, which needs the most, peaks at {peak:.2f} GB.\n")


if __name__ == "__main__":
    run(__doc__, rounds)
