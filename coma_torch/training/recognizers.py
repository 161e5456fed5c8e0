"""Fitting a recognizer through Lightning: one epoch per pass, and one step per chunk."""

from typing import Any

import pytorch_lightning as pl
import torch
from pytorch_lightning.plugins.environments import LightningEnvironment

from coma_torch.data.faces import Faces
from coma_torch.recognition.base import Recognizer
from coma_torch.recognition.fitting import Fitting
from coma_torch.training.runner import fit_or_interrupt, make_trainer, quiet_lightning
from coma_torch.training.seeded import step_numbers


class FitModule(pl.LightningModule):
    """Drives a `Fitting`. It needs no optimizer, since the passes accumulate and then solve."""

    def __init__(self, fitting: Fitting) -> None:
        super().__init__()
        self.automatic_optimization = False
        self.fitting = fitting

    def configure_optimizers(self) -> None:
        return None

    def train_dataloader(self) -> Any:
        return step_numbers(max(1, len(self.fitting.chunks)))

    def on_train_epoch_start(self) -> None:
        self.fitting.begin()

    def training_step(self, index: int) -> None:
        if index < len(self.fitting.chunks):  # with more processes than chunks, some have none
            self.fitting.update(index)

    def on_train_epoch_end(self) -> None:
        self.fitting.finish()


def fit_with_lightning(recognizer: Recognizer, faces: Faces, progress: bool = False) -> None:
    """The same fit as `recognizer.fit(faces)`. Inside `across_processes`, each process drives its own share."""
    with quiet_lightning():
        trainer = make_trainer(
            torch.device("cpu"),  # the recognizer stays on its own device, since it is no part of the module
            devices=1,
            max_epochs=recognizer.fit_passes,
            logger=False,
            enable_checkpointing=False,
            enable_progress_bar=progress,
            plugins=[LightningEnvironment()],
        )
        fit_or_interrupt(trainer, FitModule(Fitting(recognizer, faces, progress)))
