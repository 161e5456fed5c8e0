"""What commands write: never over an input, never against another writer, and finished by a rerun after any stop."""

import itertools
import os
import shutil
import subprocess
import sys
import threading
from contextlib import contextmanager
from pathlib import Path

import pandas as pd
import pytest
import safetensors.torch
import torch

import coma_torch as coma
from coma_torch.cli.commands import align as align_command
from coma_torch.cli.main import main
from coma_torch.cli.session import Session
from coma_torch.report import html
from coma_torch.runtime.journal import locked_folder
from coma_torch.runtime.locks import locked

SWEEP = ("--recognizer", "eigenface", "--no-paper-axes", "--jitter", 1, "--draws", 2)
TRAIN = ("--model", "net", "--clutter", 4, "--set", "epochs=1", "--set", "steps=1", "--set", "batch=4")
PLUG_IN = """
import safetensors.torch
scale = float(open("scale.txt").read()) * safetensors.torch.load_file("weights.safetensors")["w"]
def embed(crops):
    return (crops[:, 0, ::8, ::8].flatten(1) - 0.5) * scale
"""


def snapshot(folder="."):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file() and path.suffix != ".pyc"}


@pytest.fixture
def people(cli, photos):
    """Three people of two photos each, in the current folder."""
    for person, number in itertools.product(("s1", "s2", "s3"), (1, 2)):
        Path("people", person).mkdir(parents=True, exist_ok=True)
        shutil.copy(photos / person / f"{number}.png", f"people/{person}")
    return "people"


@pytest.fixture
def no_figures(monkeypatch):
    """Drawing takes most of a small run's time."""
    monkeypatch.setattr(html, "figures_of", lambda result: {})
    monkeypatch.setattr(html, "render", lambda result, figures: "page")


@contextmanager
def held_elsewhere(lock):
    """Another thread holds the lock, which excludes us as another process would."""
    taken = threading.Event()
    done = threading.Event()

    def hold():
        with lock:
            taken.set()
            done.wait()

    thread = threading.Thread(target=hold)
    thread.start()
    taken.wait()
    try:
        yield
    finally:
        done.set()
        thread.join()


@contextmanager
def stopped_at(moment, monkeypatch):
    """Ctrl-C just before or after a rename: 0 is before the first, 1 after it, and so on."""
    moments = itertools.count()
    rename = Path.replace

    def replace(source, target):
        if next(moments) == moment:
            raise KeyboardInterrupt
        rename(source, target)
        if next(moments) == moment:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", replace)
        yield


def status_of(*arguments):
    return main([*map(str, arguments), "--device", "cpu", "--no-progress"])


def crops_listed(manifest):
    return sorted(Path(path).name for path in pd.read_csv(manifest)["crop"].dropna())


def test_changes_to_a_gallery_wait_their_turn(cli, people, photos, monkeypatch):
    cli("enrol", people, "--out", "gallery")
    os.symlink("gallery", "link")
    shutil.copytree(photos / "s4", "new/s4")
    statuses = []
    remover = threading.Thread(target=lambda: statuses.append(status_of("enrol", "--update", "link", "--remove", "s2")))
    waiting = threading.Event()
    add = coma.Gallery.add

    def add_while_another_removes(*arguments, **options):
        remover.start()
        assert waiting.wait(60)
        return add(*arguments, **options)

    monkeypatch.setattr(coma.Gallery, "add", add_while_another_removes)
    monkeypatch.setattr(Session, "note", lambda _, notes: "Waiting" in "".join(notes) and waiting.set())
    cli("enrol", "new", "--update", "gallery")
    remover.join()
    assert statuses == [0]
    assert sorted(coma.load("gallery").people) == ["s1", "s3", "s4"]
    assert sorted(os.listdir()) == ["gallery", "link", "new", "people"]


@pytest.mark.parametrize("command", [("align",), ("enrol",), ("fit",), ("identify", "--gallery", "people")])
def test_a_file_has_one_writer(command, cli, people):
    os.symlink("real", "link")
    with held_elsewhere(locked(Path("real"), wait=False)):
        assert "Another command" in cli(*command, people, "--out", "link", "--overwrite", status=2)
    assert not Path("real").exists()


@pytest.mark.parametrize(
    "command",
    [
        ("sweep", "people", "--out", "busy"),
        ("compare", "people", "--out", "busy"),
        ("demo", "--out", "busy"),
        ("report", "busy"),
        ("train", "people", "--model", "net", "--out", "busy"),
        ("train", "people", "--model", "gabor", "--out", "busy"),
        ("align", "people", "--out", "eyes.csv", "--crops", "busy"),
    ],
)
def test_a_folder_has_one_writer(command, cli, people):
    with held_elsewhere(locked_folder(Path("busy"))):
        assert "Another command is writing busy" in cli(*command, "--overwrite", status=2)
    assert os.listdir() == ["people"]


def test_two_runs_take_different_default_folders(cli, manifest, no_figures):
    with held_elsewhere(locked_folder(Path("coma-sweep"))):
        cli("sweep", manifest, *SWEEP)
    assert os.listdir() == ["coma-sweep-2"]


def test_a_file_that_appears_during_the_work_stays(cli, people, monkeypatch):
    find_eyes = align_command.find_eyes

    def find_while_another_writes(*arguments, **options):
        Path("eyes.csv").write_text("theirs")
        return find_eyes(*arguments, **options)

    monkeypatch.setattr(align_command, "find_eyes", find_while_another_writes)
    assert "exists" in cli("align", people, "--out", "eyes.csv", status=2)
    assert Path("eyes.csv").read_text() == "theirs"


def test_no_output_replaces_an_input(cli, people, manifest, monkeypatch):
    Path("people/s1/1.eye").write_text("62 52 28 52")
    os.link("people/s1/1.eye", "hard.csv")
    os.symlink("people/s2/1.png", "soft.csv")
    Path("names.txt").write_text("s1/1 s2/1")
    Path("options.yaml").write_text("seed: 1")
    Path("celeba.txt").write_text("1\nlefteye_x\npeople/s1/1.png 28 52 62 52 45 70 32 86 58 86")
    Path("identity_CelebA.txt").write_text("people/s1/1.png 7")
    Path("own_network.py").write_text(PLUG_IN)
    Path("scale.txt").write_text("2")
    safetensors.torch.save_file({"w": torch.ones(1)}, "weights.safetensors")
    cli("fit", manifest, "--recognizer", "eigenface", "--out", "model")
    monkeypatch.delitem(sys.modules, "own_network", raising=False)
    own = ("enrol", people, "--recognizer", "own_network:embed", "--value-range", 0, 1)
    before = snapshot()
    for *command, out in [
        ("align", people, "people/s1/1.eye"),
        ("align", people, "hard.csv"),
        ("align", people, "soft.csv"),
        ("align", people, "--gallery-list", "names.txt", "names.txt"),
        ("align", people, "--config", "options.yaml", "options.yaml"),
        ("align", "celeba.txt", "identity_CelebA.txt"),
        ("identify", "people/s1", "--gallery", people, "people/s3/2.png"),
        ("enrol", people, "--recognizer", "model+perturb+recrop", "model"),
        (*own, "scale.txt"),
        (*own, "own_network.py"),
    ]:
        assert "is one of the inputs" in cli(*command, "--out", out, "--overwrite", status=2)
    assert "did not write" in cli(*own, "--out", "weights.safetensors", "--overwrite", status=2)
    assert snapshot() == before


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        (("align", "--out", "people/s1/1.EYE"), "read as an image's marks"),
        (("enrol", "--out", "people/s1/9.jpg"), "read as an image"),
        (("align", "--out", "feret_fa.names"), "FERET"),
        (("align", "--out", "eyes.csv", "--crops", "people/crops"), "read as faces"),
        (("sheet", "--out", "people/s1/sheet.png"), "read as faces"),
        (("align", "--out", "same", "--crops", "same"), "is a folder"),
    ],
)
def test_no_output_becomes_an_input_by_mistake(command, cause, cli, people):
    before = sorted(Path().rglob("*"))
    assert cause in cli(*command, people, status=2)
    assert sorted(Path().rglob("*")) == before


def test_a_table_can_go_to_standard_output(people):
    command = [sys.executable, "-m", "coma_torch", "align", people, "--out", "/dev/fd/1", "--device", "cpu"]
    with open("table.csv", "w") as table:
        subprocess.run(command, stdout=table, stderr=subprocess.PIPE, check=True)
    assert len(coma.load_faces("table.csv")) == 6


def test_a_sweep_stopped_at_any_write_is_finished_by_the_same_command(cli, manifest, no_figures, monkeypatch):
    cli("sweep", manifest, *SWEEP, "--out", "whole")
    for moment in itertools.count():
        command = ("sweep", manifest, *SWEEP, "--out", str(moment))
        with stopped_at(moment, monkeypatch):
            if status_of(*command) == 0:
                break
        cli(*command)
        assert sorted(os.listdir(str(moment))) == sorted(os.listdir("whole"))
        assert Path(f"{moment}/summary.csv").read_text() == Path("whole/summary.csv").read_text()
    assert moment > 2 * len(os.listdir("whole"))
    assert "exists" in cli(*command, status=2)


def test_only_the_same_command_takes_over_a_stopped_run(cli, manifest, no_figures, monkeypatch):
    def stop(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(html, "render", stop)
        cli("sweep", manifest, *SWEEP, status=130)
    assert "another command" in cli("sweep", manifest, *SWEEP, "--seed", 1, "--out", "coma-sweep", status=2)
    Path("coma-sweep/errors.pdf").write_text("mine")
    cli("sweep", manifest, *SWEEP)
    assert os.listdir() == ["coma-sweep"]
    assert Path("coma-sweep/errors.pdf").read_text() == "mine"


def test_a_replaced_run_keeps_modes_and_drops_only_its_own_files(cli, manifest, no_figures):
    cli("sweep", manifest, *SWEEP, "--far", 0.1, "--out", "run")
    assert Path("run/verification.csv").exists()
    os.chmod("run/split.csv", 0o600)
    Path("run/notes.txt").write_text("mine")
    cli("sweep", manifest, *SWEEP, "--out", "run", "--overwrite")
    assert not Path("run/verification.csv").exists()
    assert Path("run/notes.txt").exists()
    assert os.stat("run/split.csv").st_mode & 0o777 == 0o600


def test_crops_stopped_at_any_write_are_finished_by_the_same_command(cli, people, monkeypatch):
    for moment in itertools.count():
        command = ("align", "people/s1", "--out", f"{moment}.csv", "--crops", str(moment))
        with stopped_at(moment, monkeypatch):
            if status_of(*command) == 0:
                break
        cli(*command)
        assert sorted(os.listdir(str(moment))) == crops_listed(f"{moment}.csv") == ["000001_1.png", "000002_2.png"]
    assert moment == 8  # the journal, two crops and the manifest
    assert "exists" in cli(*command, status=2)


@pytest.mark.parametrize("moment", [None, 3, 7])
def test_crops_match_a_shorter_manifest_and_other_files_stay(moment, cli, people, monkeypatch):
    outputs = ("--out", "lists/eyes.csv", "--crops", "crops")
    cli("align", people, *outputs)
    Path("crops/000009_mine.png").write_text("mine")
    os.chmod("crops/000001_1.png", 0o600)
    if moment is not None:
        with stopped_at(moment, monkeypatch):
            cli("align", "people/s3", *outputs, "--overwrite", status=130)
    assert "also holds 1 crops" in cli("align", "people/s3", *outputs, "--overwrite")
    assert sorted(os.listdir("crops")) == [*crops_listed("lists/eyes.csv"), "000009_mine.png"]
    assert len(os.listdir("crops")) == 3
    assert os.stat("crops/000001_1.png").st_mode & 0o777 == 0o600


def test_a_training_survives_half_a_checkpoint_and_spares_other_files(cli, manifest):
    command = ("train", manifest, *TRAIN, "--out", "run")
    Path("run").mkdir()
    Path("run/training.json").write_text("{}")
    assert "training.json exists" in cli(*command, status=2)
    Path("run/training.json").unlink()
    cli(*command)
    Path("run/model.safetensors").unlink()
    os.truncate("run/last.ckpt", 5000)
    cli(*command)
    assert sorted(os.listdir("run")) == ["last.ckpt", "logs", "model.safetensors", "training.json"]
    again = ("--model", "net-tiny", "--set", "start=run/model.safetensors", "--out", "run", "--overwrite")
    assert "one of the inputs" in cli("train", manifest, *again, status=2)
