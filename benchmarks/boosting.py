"""Boosting on 60,000 x 1,634 census codes, beside LightGBM's categorical stumps."""

import sys
import tempfile
from pathlib import Path

import lightgbm
import torch
from harness import run, seconds, table
from sklearn.metrics import roc_auc_score
from workloads import measured

import coma_torch as coma
from coma_torch.alignment.mct import WINDOW
from coma_torch.runtime.rng import Rng
from coma_torch.training.aligners.mct import window_codes
from coma_torch.training.recipes import cameras
from coma_torch.training.synthetic.camera import random_poses

ROUNDS = 480
RULES = {"Exact, discrete": {"rule": "discrete", "per_pass": 1}, "Exact, real": {"per_pass": 1}, "Default": {}}


def samples(camera, faces, window=WINDOW):
    """One aligned and five mis-aligned windows per face."""
    rng, codes = Rng(0), torch.empty(faces, 6, window.height - 2, window.width - 2, dtype=torch.int16)
    for part in codes.split(100):
        frames, eyes = camera.shoot(rng, width := rng.log_number(13, 50), len(part), harsh=0.3)
        part[:] = window_codes(
            frames, torch.stack([eyes, *(random_poses(eyes, rng, 0.1, 0.1, 6) for _ in range(5))], 1), window, width
        )
    return codes.flatten(0, 1), torch.arange(6 * faces) % 6 == 0


def fitted(codes, aligned, device):
    """By rule: the seconds that its rounds take, and a function that is high for aligned codes."""
    found = {}
    for name, settings in RULES.items():
        booster = coma.LutBooster(1000, ROUNDS, **settings).to(device)
        found[name] = seconds(lambda b=booster: b.fit(codes, aligned)), lambda x, b=booster: -b.score(x).cpu()
    stumps = {"objective": "binary", "num_leaves": 2, "max_bin": 511, "max_cat_threshold": 255, "learning_rate": 0.5}
    stumps |= {"min_data_per_group": 10, "force_col_wise": True, "verbose": -1, "num_threads": torch.get_num_threads()}
    data = lightgbm.Dataset(
        codes.flatten(1).float().numpy(),
        aligned.numpy(),
        categorical_feature=list(range(codes[0].numel())),
        params=stumps,
    )
    model = lightgbm.Booster(stumps, data)  # its binning is not timed
    peer = seconds(lambda: [model.update() for _ in range(ROUNDS)])
    return found | {"LightGBM": (peer, lambda x: model.predict(x.flatten(1).float().numpy()))}


def rounds(options):
    """Milliseconds per round, and the area under the ROC curve on other people after 480 rounds"""
    (codes, aligned), (unseen, truth) = map(
        samples, cameras(coma.load_faces(options.data / "lfw/eyes.csv"), 1), (10_000, 1000)
    )
    found = fitted(codes, aligned, options.device)
    with tempfile.TemporaryDirectory() as folder:
        torch.save((codes, aligned), Path(folder) / "codes.pt")
        fit = "import torch, coma_torch; coma_torch.LutBooster(1000, 48, 'discrete', 1).fit(*torch.load('codes.pt'))"
        _, peak = measured([sys.executable, "-c", fit], folder)

    rows = [
        [name, f"{1000 * t / ROUNDS:.1f}", f"{found['LightGBM'][0] / t:.1f}x", f"{roc_auc_score(truth, s(unseen)):.4f}"]
        for name, (t, s) in found.items()
    ]
    table(["Rule", "ms per round", "Speed-up", "AUC"], rows)
    print(f"A fresh process that runs the exact rule, which needs the most, peaks at {peak:.2f} GB.\n")


if __name__ == "__main__":
    run(__doc__, rounds)
