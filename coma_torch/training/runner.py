"""What the training modules share: seeded steps, validation, logs, checkpoints and resuming."""

import logging
import os
import signal
import warnings
from pathlib import Path
from typing import Any

import pytorch_lightning as pl
import torch
from pytorch_lightning.callbacks import ModelCheckpoint, TQDMProgressBar
from pytorch_lightning.loggers import CSVLogger
from pytorch_lightning.strategies import DDPStrategy
from torch import Tensor
from torch.utils.data import DataLoader

from coma_torch.alignment.base import Aligner
from coma_torch.geometry.frames import eye_error, offsets_between
from coma_torch.models.base import Model
from coma_torch.runtime.rng import Rng
from coma_torch.training.synthetic.camera import Camera, random_poses


class Training(pl.LightningModule):
    """A run of `epochs` epochs of `steps` steps. Samples are made in the step, from the step's own seed."""

    channels = 1
    """Of the faces that its cameras hold."""

    def __init__(self, camera: Camera, held_out: Camera, epochs: int, steps: int, seed: int) -> None:
        super().__init__()
        self.automatic_optimization = False
        self.camera, self.held_out, self.epochs, self.steps, self.seed = camera, held_out, epochs, steps, seed

    def result(self) -> Model:
        """The model as trained so far."""
        raise NotImplementedError

    def rng(self, *stream: int) -> Rng:
        """Random numbers that depend only on the run's seed and on `stream`, so that a resumed run repeats."""
        return Rng(hash((self.seed, *stream)) % 2**62, self.device)

    def train_dataloader(self) -> DataLoader[Any]:
        return step_numbers(self.steps)

    def val_dataloader(self) -> DataLoader[Any]:
        return step_numbers(1)

    def validation_step(self, _: Any) -> None:
        """Log the aligner's eye error on held-out people at the paper's three widths."""
        aligner = self.result()
        assert isinstance(aligner, Aligner)
        for width in (53, 28, 13):
            rng = Rng(width, self.device)
            frames, eyes = self.held_out.shoot(rng, width, min(512, 4 * len(self.held_out.tiles)), harsh=1e-9)
            found = aligner.align_from(frames, random_poses(eyes, rng, 0.1, 0.08, 4))
            self.record(f"eye_error_{width}px", float(eye_error(offsets_between(eyes, found.eyes)).mean()))

    def record(self, name: str, value: Tensor | float) -> None:
        """Log a figure once an epoch."""
        self.log(name, value, on_step=False, on_epoch=True, batch_size=1, prog_bar=True, sync_dist=True)


def step_numbers(count: int) -> DataLoader[Any]:
    """A loader of 0, 1, 2, ... for modules that fetch or make their own data."""
    numbers: Any = range(count)
    return DataLoader(numbers, batch_size=None)


def quieten_lightning() -> None:
    """Drop the advice that is meant for authors of modules."""
    for name in ("pytorch_lightning", "lightning_fabric"):
        logging.getLogger(name).setLevel(logging.WARNING)
        warnings.filterwarnings("ignore", module=name)


def node_count(devices: int) -> int:
    """The number of machines that torchrun started."""
    return max(1, int(os.environ.get("WORLD_SIZE", devices)) // devices)


def make_trainer(device: torch.device, devices: int, **options: Any) -> pl.Trainer:
    """A Trainer on the user's device."""
    quieten_lightning()
    one_chosen = device.type == "cuda" and device.index is not None and devices == 1
    return pl.Trainer(
        accelerator=device.type,
        devices=[device.index] if one_chosen else devices,
        use_distributed_sampler=False,
        enable_model_summary=False,
        num_sanity_val_steps=0,
        **options,
    )


def fit_or_interrupt(trainer: pl.Trainer, module: pl.LightningModule, **options: Any) -> None:
    """`trainer.fit`, in which Ctrl-C stays a KeyboardInterrupt. Lightning would exit, and ignore the next one."""
    try:
        trainer.fit(module, **options)
    except SystemExit as stop:
        if not isinstance(stop.__context__, KeyboardInterrupt):
            raise
        signal.signal(signal.SIGINT, signal.default_int_handler)
        raise KeyboardInterrupt from None


def run(module: Training, folder: Path, device: torch.device, devices: int = 1, progress: bool = True) -> bool:
    """Train, from the folder's checkpoint if it has one. Returns whether this process should save the result."""
    callbacks: list[pl.Callback] = [
        ModelCheckpoint(folder, "last", enable_version_counter=False, save_on_train_epoch_end=True)
    ]
    trainer = make_trainer(
        device,
        devices,
        num_nodes=node_count(devices),
        strategy=DDPStrategy(broadcast_buffers=False) if devices * node_count(devices) > 1 else "auto",
        max_epochs=module.epochs,
        logger=CSVLogger(folder, name="logs"),
        callbacks=[*callbacks, TQDMProgressBar(refresh_rate=10)] if progress else callbacks,
        enable_progress_bar=progress,
        log_every_n_steps=1,
    )
    checkpoint = folder / "last.ckpt"
    fit_or_interrupt(trainer, module, ckpt_path=checkpoint if checkpoint.exists() else None, weights_only=True)
    return trainer.is_global_zero
