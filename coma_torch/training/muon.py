"""Muon (Jordan et al., 2024) for convolution kernels.

torch.optim.Muon takes matrices only, and always iterates in bfloat16, which most CPUs emulate slowly.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from coma_torch.runtime.devices import mixed_precision

# Jordan et al.'s values, which are also torch.optim.Muon's defaults.
_NEWTON_SCHULZ_STEPS = 5
_QUINTIC = (3.4445, -4.775, 2.0315)
_MOMENTUM = 0.95

_ADAM_STEP_RMS = 0.2  # as in torch.optim.Muon's "match_rms_adamw", so that both optimizers share a learning rate
_EPSILON = 1e-12  # keeps a zero gradient from giving NaN


def orthogonalise(matrix: Tensor) -> Tensor:
    """Push all singular values of a wide matrix close to one, by steps of X <- aX + (bG + cG²)X with G = XXᵀ."""
    a, b, c = _QUINTIC
    matrix = matrix / (matrix.norm() + _EPSILON)
    with mixed_precision(matrix.device):
        for _ in range(_NEWTON_SCHULZ_STEPS):
            gram = matrix @ matrix.T
            polynomial = torch.addmm(gram, gram, gram, beta=b, alpha=c)
            matrix = torch.addmm(matrix, polynomial, matrix, beta=a)
    return matrix.float()


class Muon(torch.optim.Optimizer):
    """Nesterov momentum whose step is orthogonalised, and scaled to the size of an Adam step."""

    def __init__(self, parameters: list[torch.nn.Parameter], lr: float, weight_decay: float) -> None:
        super().__init__(parameters, {"lr": lr, "weight_decay": weight_decay})

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = closure() if closure else None
        for group in self.param_groups:
            for weight in group["params"]:
                self._update(weight, group["lr"], group["weight_decay"])
        return loss

    @torch.no_grad()
    def _update(self, weight: Tensor, learning_rate: float, weight_decay: float) -> None:
        assert weight.grad is not None
        momentum = self.state[weight].setdefault("momentum", torch.zeros_like(weight))
        momentum.lerp_(weight.grad, 1 - _MOMENTUM)
        direction = weight.grad.lerp(momentum, _MOMENTUM).flatten(1)
        # An orthogonal matrix has an RMS of 1 / sqrt(its longer side).
        scale = _ADAM_STEP_RMS * max(direction.shape) ** 0.5
        step = orthogonalise(direction).view(weight.shape) * scale
        weight.mul_(1 - learning_rate * weight_decay)
        weight.sub_(step, alpha=learning_rate)
