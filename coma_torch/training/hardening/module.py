"""The training: the tuned network sees a distant crop, and must give the original's embedding of the sharp one."""

import math
import time
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from coma_torch.geometry.error_models import ErrorModel
from coma_torch.runtime.batching import HARDENED_CROPS
from coma_torch.runtime.distributed import all_reduce_min
from coma_torch.runtime.progress import progress_bar
from coma_torch.runtime.rng import Rng
from coma_torch.training.hardening.samples import Band, Canvases
from coma_torch.training.hardening.student import Student
from coma_torch.training.seeded import SeededModule

# These were chosen by trial, with SFace, on held-out web faces.
_RANKING_WEIGHT = 0.3
_ROUNDED_WITHIN = 0.002  # of a cosine of one, where the distance has no gradient
_SHARPNESS = 14  # of the softmax, over the mean distance between two faces
_BANK = 8192  # of the latest sharp embeddings
_LEARNING_RATE = 0.003  # of a batch of 32
_BETAS = (0.9, 0.99)
_WARM_UP_STEPS = 30
_DECAY_SLOPE = 1.15
_BANDS_PER_STEP = 4

_SURVEYED_PEOPLE = 32
_SECONDS_PER_CHECKPOINT = 60
_ENDLESS = 10**9  # steps: an epoch ends when its share of the budget is spent


class Budget(NamedTuple):
    """Training ends when either is spent."""

    seconds: float
    samples: int


class Hardening(SeededModule):
    """Learns a change for each of the student's layers.

    Args:
        bands: Of face widths, which take turns.
        errors: Of the marks, in place of the bands' own.
        minutes: Of the whole job, which set the number of checkpoints.
    """

    samples_seen: Tensor
    bank: Tensor

    def __init__(
        self,
        student: Student,
        canvases: Canvases,
        bands: Sequence[Band],
        errors: ErrorModel | None,
        budget: Budget,
        minutes: float,
        seed: int,
        progress: bool,
    ) -> None:
        super().__init__(math.ceil(60 * minutes / _SECONDS_PER_CHECKPOINT), _ENDLESS, seed)
        self.student = student
        self.canvases = canvases
        self.bands = bands
        self.errors = errors
        self.budget = budget
        self.shows_progress = progress
        self.register_buffer("samples_seen", torch.zeros((), dtype=torch.long))
        self._survey()
        self.changes = nn.ParameterList(student.zero_changes())

    def _survey(self) -> None:
        """Choose the layers, and start the bank. Its empty rows are zeros, which act as faces unlike any other."""
        rng = Rng(self.seed)
        crops, sharp = self._crops(_SURVEYED_PEOPLE, 0, rng)
        device = self.student.original.device
        self.student.to(device)
        self.student.choose_layers(crops.to(device))
        features = self.student.targets(sharp.to(device)).cpu()
        self.sharpness = _SHARPNESS / max(1 - float((features @ features.T).mean()), 1e-3)
        self.register_buffer("bank", F.pad(features, (0, 0, 0, _BANK - len(features))))

    def _crops(self, people: int, turn: int, rng: Rng) -> tuple[Tensor, Tensor]:
        """Two distant crops of each of so many people, one set after the other, and their sharp crops."""
        canvases = self.canvases.people(people, rng)
        halves = canvases.chunk(2) * 2
        distant = []
        for position, half in enumerate(halves):
            band = self.bands[(_BANDS_PER_STEP * turn + position) % len(self.bands)]
            distant.append(self.canvases.distant_crops(half, band, self.errors, rng))
        return torch.cat(distant), self.canvases.sharp_crops(canvases)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.changes, _LEARNING_RATE, _BETAS, eps=1e-12, fused=True)

    def on_train_start(self) -> None:
        self.student.to(self.device)
        self.batch = HARDENED_CROPS.on(self.device)
        self._bar = progress_bar("Hardening", 100, self.shows_progress, "%")
        self._samples = int(self.samples_seen)

    def on_train_epoch_start(self) -> None:
        self._epoch_start = time.monotonic()

    def on_train_batch_start(self, *_: Any) -> int | None:
        """Work out the share of the budget that is spent, and end the epoch at its own."""
        by_time = self.current_epoch / self.epochs + (time.monotonic() - self._epoch_start) / self.budget.seconds
        spent = max(by_time, self._samples / self.budget.samples)
        self._spent = -all_reduce_min(-spent)  # the processes must agree
        self._bar.update(min(100, int(100 * self._spent)) - self._bar.n)
        if self._spent < (self.current_epoch + 1) / self.epochs:
            return None
        self.samples_seen.fill_(self._samples)
        return -1

    def loss(self, batch: int, turn: int, rng: Rng) -> Tensor:
        """Of so many crops: each one's distance from its target, and how differently the two rank a bank of faces.

        The distance is not squared, so that sharp faces hold their place. It alone would move every blurred face
        towards the mean one, which names nobody.
        """
        distant, sharp = self._crops(batch // 2, turn, rng)
        sharp_features = self.student.targets(sharp)
        self.bank = torch.cat([sharp_features, self.bank])[: len(self.bank)]
        targets = sharp_features.repeat(2, 1)
        features = self.student.features(distant, self.changes)
        distance = (1 + _ROUNDED_WITHIN - (features * targets).sum(1)).sqrt().mean()
        ranking = F.cross_entropy(
            self.sharpness * features @ self.bank.T, (self.sharpness * targets @ self.bank.T).softmax(1)
        )
        return distance + _RANKING_WEIGHT * ranking

    def training_step(self, _: int) -> None:
        per_step = self.batch * self.trainer.world_size
        steps = self._samples // per_step
        loss = self.loss(self.batch, steps, self.rng(self._samples, self.global_rank))

        optimizer: Any = self.optimizers()
        schedule = min((steps + 1) / _WARM_UP_STEPS, 1, _DECAY_SLOPE * (1 - self._spent))
        optimizer.param_groups[0]["lr"] = _LEARNING_RATE * math.sqrt(per_step / 32) * schedule
        optimizer.zero_grad()
        self.manual_backward(loss)
        optimizer.step()
        self._samples += per_step
        self.log_per_epoch("loss", loss.detach())

    def on_train_end(self) -> None:
        self._bar.close()
