"""Two processes on loopback give one process's answers."""

import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest
import torch

import coma_torch as coma

WORKER = """
import sys, torch, torch.distributed as dist, coma_torch as coma
from coma_torch.alignment import look_ahead
look_ahead.pays_off = lambda *sizes: True  # so that the exact rule looks ahead
dist.init_process_group("gloo")
faces, (codes, aligned) = coma.load_faces(sys.argv[1]), torch.load("codes.pt")
with coma.across_processes():
    models = {
        "booster": coma.LutBooster(10, 40).fit(codes, aligned),
        "exact": coma.LutBooster(10, 20, per_pass=1).fit(codes, aligned),
        "subspace": coma.EFisherface("24x24:6,8,17,8").fit(faces[list(range(len(faces))) * 5]),
        "composite": coma.Composite().fit(faces.train),
    }
if dist.get_rank() == 1:
    for name, model in models.items():
        model.save(name)
dist.destroy_process_group()
"""


def launch(folder, *arguments, torchrun=False):
    runner = [
        "-m",
        "torch.distributed.run",
        "--standalone",
        "--local-addr",
        "127.0.0.1",
        "--nproc-per-node",
        "2",
    ] * torchrun
    environment = (
        os.environ | {"OMP_NUM_THREADS": "1"} | ({"GLOO_SOCKET_IFNAME": "lo"} if sys.platform == "linux" else {})
    )
    done = subprocess.run(
        [sys.executable, *runner, *map(str, arguments)],
        cwd=folder,
        env=environment,
        capture_output=True,
        text=True,
        timeout=240,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_fits_and_boosting_all_reduce(manifest, tmp_path):
    generator = torch.Generator().manual_seed(0)
    aligned = torch.rand(999, generator=generator) < 0.4
    codes = torch.randint(9, (999, 5, 6), generator=generator) + aligned[:, None, None] * torch.randint(
        2, (999, 5, 6), generator=generator
    )
    torch.save((codes, aligned), tmp_path / "codes.pt")
    (tmp_path / "worker.py").write_text(WORKER)
    launch(tmp_path, "worker.py", manifest, torchrun=True)
    faces = coma.load_faces(manifest)
    for name, model in (
        ("booster", coma.LutBooster(10, 40).fit(codes, aligned)),
        ("exact", coma.LutBooster(10, 20, per_pass=1).fit(codes, aligned)),
        ("subspace", coma.EFisherface("24x24:6,8,17,8").fit(faces[list(range(len(faces))) * 5])),
        ("composite", coma.Composite().fit(faces.train)),
    ):
        shared, alone = coma.load(tmp_path / name).state_dict(), model.state_dict()
        keys = ["weights"] if name == "composite" else alone  # its whitening is fixed only up to a rotation
        torch.testing.assert_close({k: shared[k] for k in keys}, {k: alone[k] for k in keys}, atol=5e-3, rtol=1e-3)


@pytest.mark.parametrize("torchrun", [False, True])
def test_a_sweep_shards(torchrun, orl, manifest, cli, tmp_path):
    options = [
        "sweep",
        manifest,
        "--recognizer",
        "fisherface",
        "--recognizer",
        "robust",
        "--template",
        "csu",
        "--range",
        3,
        "--step",
        3,
    ]
    cli(*options, "--out", "alone")
    printed = launch(tmp_path, "-m", "coma_torch", *options, "--device", "cpu", "--devices", 2, torchrun=torchrun)
    assert printed.count("Report:") == 1 and not Path("coma-sweep-2").exists()
    for shared, alone in zip(coma.load_run("coma-sweep").runs, coma.load_run("alone").runs, strict=True):
        assert torch.equal(shared.hits(), alone.hits())


def test_alignment_shards_and_net_trains_under_ddp(manifest, cli, tmp_path):
    faces = coma.load_faces(manifest)
    many = faces[list(range(len(faces))) * 3]
    apart = torch.linspace(0, 1, len(many))[:, None, None]  # equal rows would be aligned once, and fill one chunk
    coma.write_manifest("many.csv", replace(many, marks=many.marks + apart))
    cli("align", "many.csv", "--out", "alone.csv")
    launch(tmp_path, "-m", "coma_torch", "align", "many.csv", "--out", "shared.csv", "--device", "cpu", "--devices", 2)
    pd.testing.assert_frame_equal(pd.read_csv("shared.csv"), pd.read_csv("alone.csv"), atol=0.02)
    options = [
        "--set",
        "epochs=1",
        "--set",
        "steps=3",
        "--set",
        "batch=16",
        "--clutter",
        20,
        "--device",
        "cpu",
        "--devices",
        2,
    ]
    launch(tmp_path, "-m", "coma_torch", "train", manifest, "--model", "net", "--out", "net", *options)
    assert (
        coma.load_aligner("net/model.safetensors")
        .align(faces.images()[:1], faces.rough_boxes()[:1])
        .eyes.isfinite()
        .all()
    )
