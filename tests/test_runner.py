"""The training runner, on a module that fits a straight line."""

import errno
import logging
import os
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pandas as pd
import pytest
import torch

import coma_torch as coma
from coma_torch.runtime.journal import locked_folder
from coma_torch.training.runner import Record, run
from coma_torch.training.schedule import learning_rate_factor
from coma_torch.training.seeded import SeededModule


class Line(SeededModule):
    """Learns y = 3x - 1 from noisy points."""

    def __init__(self, seed, on_epoch):
        super().__init__(epochs=3, steps=20, seed=seed)
        self.on_epoch = on_epoch
        self.coefficients = torch.nn.Parameter(torch.zeros(2))

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1, momentum=0.5)

    def on_train_epoch_start(self):
        self.on_epoch(self.current_epoch)

    def training_step(self, step):
        rng = self.rng(self.current_epoch * self.steps + step)
        x = rng.normal(1, 32)
        y = 3 * x - 1 + rng.normal(0.1, 32)
        slope, intercept = self.coefficients
        loss = (slope * x + intercept - y).square().mean()
        self.zero_grad()
        self.manual_backward(loss)
        self.optimizers().step()
        self.log_per_epoch("loss", loss.detach())

    def save_result(self, path):
        torch.save(self.coefficients.detach(), path)


def fit_line(folder, seed=0, on_epoch=lambda epoch: None, **settings):
    record = Record({"task": "line", "seed": seed}, {"noise": 0.1})
    return torch.load(run(lambda: Line(seed, on_epoch), str(folder), record, result_name="line.pt", **settings))


def stop_in_the_last_epoch(epoch):
    if epoch == 2:
        raise KeyboardInterrupt


@pytest.fixture
def stopped(tmp_path):
    with pytest.raises(KeyboardInterrupt):
        fit_line(tmp_path / "stopped", on_epoch=stop_in_the_last_epoch)
    return tmp_path / "stopped"


def test_it_trains_logs_and_keeps_a_finished_result(tmp_path):
    assert fit_line(tmp_path).tolist() == pytest.approx([3, -1], abs=0.05)
    assert sorted(os.listdir(tmp_path)) == ["last.ckpt", "line.pt", "logs", "training.json"]
    losses = pd.read_csv(next(tmp_path.rglob("metrics.csv")))["loss"].tolist()
    assert len(losses) == 3 and losses[2] < losses[0] / 10
    with pytest.raises(coma.InputError, match=r"line\.pt exists"):
        fit_line(tmp_path)


def test_it_resumes_to_the_same_bits(stopped, tmp_path):
    epochs = []
    resumed = fit_line(stopped, on_epoch=epochs.append)
    assert epochs == [2]
    assert torch.equal(resumed, fit_line(tmp_path / "whole"))


def test_other_inputs_are_refused_or_start_afresh(stopped):
    checkpoint = (stopped / "last.ckpt").read_bytes()
    with pytest.raises(coma.InputError, match="unfinished training"):
        fit_line(stopped, seed=1)
    assert (stopped / "last.ckpt").read_bytes() == checkpoint
    epochs = []
    fit_line(stopped, seed=1, on_epoch=epochs.append, overwrite=True)
    assert epochs == [0, 1, 2]


@pytest.mark.parametrize("text", ['{"seed": 0, "lr": 0.1}', "[1]", "my notes"])
def test_somebody_elses_record_stays(text, tmp_path):
    (tmp_path / "training.json").write_text(text)
    with pytest.raises(coma.InputError, match=r"training\.json exists"):
        fit_line(tmp_path)
    assert (tmp_path / "training.json").read_text() == text


def test_a_folder_in_use_is_refused(tmp_path):
    with locked_folder(tmp_path), ThreadPoolExecutor() as other, pytest.raises(coma.InputError, match="is writing"):
        other.submit(fit_line, tmp_path).result()


def test_a_checkpoint_that_is_half_written_leaves_the_last_one(stopped, monkeypatch):
    checkpoint = (stopped / "last.ckpt").read_bytes()
    write_bytes = Path.write_bytes

    def fill_the_disk(path, content):
        if path.name != "last.ckpt":
            return write_bytes(path, content)
        write_bytes(path, content[: len(content) // 2])
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Path, "write_bytes", fill_the_disk)
    with pytest.raises(OSError, match="No space"):
        fit_line(stopped)
    assert (stopped / "last.ckpt").read_bytes() == checkpoint


def test_lightning_is_quiet_only_during_the_run(tmp_path, caplog):
    logger = logging.getLogger("pytorch_lightning")
    caplog.set_level(logging.DEBUG, logger.name)
    filters = list(warnings.filters)
    levels = set()
    fit_line(tmp_path, on_epoch=lambda epoch: levels.add(logger.level))
    assert levels == {logging.WARNING}
    assert logger.level == logging.DEBUG
    assert warnings.filters == filters


def test_the_schedule_warms_up_holds_and_decays():
    factors = [learning_rate_factor(done, 1000) for done in (0, 49, 150, 600, 1000)]
    assert factors == pytest.approx([0.01, 0.5, 1, 0.5, 0])
