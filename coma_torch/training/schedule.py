"""How the small convolutional networks are optimised. Its numbers were chosen by trial."""

from typing import Any

import torch
from torch import Tensor

from coma_torch.runtime.rng import Rng
from coma_torch.training.muon import Muon
from coma_torch.training.seeded import SeededModule

_WARM_UP_STEPS = 100
_DECAY_SLOPE = 1.25  # the decay starts below the plateau after the first fifth of the run, and ends at 0
_WIDE_FAN_IN = 128  # a layer with more inputs per output gets Muon


def learning_rate_factor(done: int, total: int) -> float:
    """A linear warm-up, a plateau at 1 and a linear decay, after `done` of `total` steps."""
    warm_up = (done + 1) / _WARM_UP_STEPS
    decay = _DECAY_SLOPE * (1 - done / total)
    return min(warm_up, 1, decay)


class MuonTraining(SeededModule):
    """Minimises the sum of `losses`, with Muon for the wide layers and Adam for the rest."""

    def begin(self, batch: int, learning_rate: float, weight_decay: float) -> None:
        """Take the options that all such trainings have, and seed the first weights. Call it before making those.

        Args:
            learning_rate: Of both optimizers, on the plateau of `learning_rate_factor`.
            weight_decay: Of the wide layers.
        """
        self.batch = batch
        self.learning_rate = learning_rate
        self.weight_decay = weight_decay
        torch.manual_seed(self.seed)

    def losses(self, rng: Rng) -> dict[str, Tensor]:
        """One batch's losses, by the names that they are logged under."""
        raise NotImplementedError

    def configure_optimizers(self) -> list[torch.optim.Optimizer]:
        trained = [parameter for parameter in self.parameters() if parameter.requires_grad]
        wide = [parameter for parameter in trained if _is_wide(parameter)]
        rest = [parameter for parameter in trained if not _is_wide(parameter)]
        return [Muon(wide, self.learning_rate, self.weight_decay), torch.optim.Adam(rest, self.learning_rate)]

    def training_step(self, step: int) -> None:
        done = self.current_epoch * self.steps + step
        rate = self.learning_rate * learning_rate_factor(done, self.epochs * self.steps)
        losses = self.losses(self.rng(done, self.global_rank))
        total_loss = torch.stack(list(losses.values())).sum()
        self.zero_grad()
        self.manual_backward(total_loss)
        optimizers: Any = self.optimizers()
        for optimizer in optimizers:
            optimizer.param_groups[0]["lr"] = rate
            optimizer.step()
        for name, loss in losses.items():
            self.log_per_epoch(name, loss.detach())


def _is_wide(parameter: Tensor) -> bool:
    return parameter.ndim > 1 and parameter[0].numel() > _WIDE_FAN_IN
