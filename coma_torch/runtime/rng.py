"""Seeded random numbers that leave torch's global generator alone."""

import math

import torch
from torch import Tensor


class Rng:
    """Seeded random numbers on one device.

    Args:
        seed: The same seed gives the same numbers on the same kind of device.
        device: Where the tensors are drawn.

    Attributes:
        host: An `Rng` on the CPU, for what is kept there, such as marks. On the CPU it is this one.
    """

    def __init__(self, seed: int, device: torch.device | str = "cpu") -> None:
        self.device = torch.device(device)
        self._on_device = torch.Generator(self.device).manual_seed(seed)
        self._on_host = torch.Generator().manual_seed(seed + 1)
        self.host = self if self.device.type == "cpu" else Rng(seed + 2)

    def uniform(self, low: float, high: float, *shape: int) -> Tensor:
        """A tensor of that shape, uniform in [low, high)."""
        return torch.rand(shape, generator=self._on_device, device=self.device) * (high - low) + low

    def log_uniform(self, low: float, high: float, *shape: int) -> Tensor:
        """A tensor of that shape in [low, high), uniform in the logarithm."""
        return self.uniform(math.log(low), math.log(high), *shape).exp()

    def normal(self, sigma: float, *shape: int) -> Tensor:
        """A tensor of that shape, normal with mean 0 and standard deviation `sigma`."""
        return torch.randn(shape, generator=self._on_device, device=self.device).mul_(sigma)

    def chance(self, probability: float, *shape: int) -> Tensor:
        """A mask of that shape, in which each element is True with that probability."""
        return self.uniform(0, 1, *shape) < probability

    def below(self, high: int, *shape: int) -> Tensor:
        """A tensor of that shape, of integers uniform in [0, high)."""
        return torch.randint(high, shape, generator=self._on_device, device=self.device)

    def number(self, low: float, high: float) -> float:
        """One number uniform in [low, high), for choices that shape a whole batch. It does not wait for the device."""
        return float(torch.rand((), generator=self._on_host)) * (high - low) + low

    def log_number(self, low: float, high: float) -> float:
        """Like `number`, but uniform in the logarithm."""
        return math.exp(self.number(math.log(low), math.log(high)))
