"""Muon (Jordan et al., 2024) for convolution kernels.

torch.optim.Muon takes matrices only, and iterates in bfloat16, which most CPUs emulate slowly.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor


def orthogonalise(matrix: Tensor) -> Tensor:
    """Push all singular values of a wide matrix close to one, by Newton-Schulz steps."""
    matrix = matrix / (matrix.norm() + 1e-12)
    for _ in range(5):
        gram = matrix @ matrix.T
        matrix = torch.addmm(matrix, torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315), matrix, beta=3.4445)
    return matrix


class Muon(torch.optim.Optimizer):
    """Nesterov momentum whose step is orthogonalised, and scaled to the size of an Adam step."""

    def __init__(self, parameters: list[torch.nn.Parameter], lr: float, weight_decay: float) -> None:
        super().__init__(parameters, {"lr": lr, "weight_decay": weight_decay})

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = closure() if closure else None
        with torch.no_grad():
            for group in self.param_groups:
                for weight in group["params"]:
                    momentum = self.state[weight].setdefault("momentum", torch.zeros_like(weight))
                    direction = weight.grad.lerp(momentum.lerp_(weight.grad, 0.05), 0.95).flatten(1)
                    step = orthogonalise(direction).view(weight.shape) * (0.2 * max(direction.shape) ** 0.5)
                    weight.mul_(1 - group["lr"] * group["weight_decay"]).sub_(step, alpha=group["lr"])
        return loss
