"""The Lightning module that the runner trains."""

from pathlib import Path
from typing import Any

import pytorch_lightning as pl
from torch import Tensor
from torch.utils.data import DataLoader

from coma_torch.runtime.rng import Rng

_SEED_RANGE = 2**62  # inside what a torch.Generator takes, with room for the seeds that `Rng` derives


class SeededModule(pl.LightningModule):
    """A run of `epochs` epochs of `steps` steps, which repeats exactly when it is resumed.

    `training_step` gets the step's number within its epoch. It makes or picks its own samples, with random
    numbers from `rng`, and steps its own optimizers. `validation_step`, if there is one, runs once an epoch.
    """

    def __init__(self, epochs: int, steps: int, seed: int) -> None:
        super().__init__()
        self.automatic_optimization = False
        self.epochs = epochs
        self.steps = steps
        self.seed = seed

    def save_result(self, path: Path) -> None:
        """Write what was trained. Only the first process is asked to."""
        raise NotImplementedError

    def rng(self, *stream: int) -> Rng:
        """Random numbers that depend only on the run's seed and on `stream`.

        By convention a step's stream is (steps done, rank), and other streams start with a negative number.
        Python hashes -1 and -2 alike, so streams of one length must differ in more than that.
        """
        return Rng(hash((self.seed, *stream)) % _SEED_RANGE, self.device)

    def log_per_epoch(self, name: str, value: Tensor | float) -> None:
        """Log the mean of a figure over the epoch's steps and the processes."""
        self.log(name, value, on_step=False, on_epoch=True, batch_size=1, prog_bar=True, sync_dist=True)

    def train_dataloader(self) -> DataLoader[Any]:
        return step_numbers(self.steps)

    def val_dataloader(self) -> DataLoader[Any]:
        return step_numbers(1)


def step_numbers(count: int) -> DataLoader[Any]:
    """A loader of 0, 1, 2, ... for modules that fetch or make their own data."""
    numbers: Any = range(count)
    return DataLoader(numbers, batch_size=None)
