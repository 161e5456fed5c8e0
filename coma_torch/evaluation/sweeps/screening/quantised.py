"""Projections in 8-bit integers on the CPU, with the size of their error."""

from functools import cache

import torch
from torch import Tensor

from coma_torch.ops.pca_lda import project

_MIDDLE = 63.5  # rows get seven bits, since AVX2 adds pairs of products in sixteen
_FEWEST_DIRECTIONS = 96  # below this, rounding the rows costs more than it saves
_LONGEST = 100_000  # a longer sum could overflow 32 bits


class _IntegerProduct:
    """(R, F) uint8 rows times (D, F) int8 weights with a step each, plus a bias, as float32."""

    def __init__(self, weights: Tensor, steps: Tensor, bias: Tensor | None = None) -> None:
        self.packed = torch.ops.onednn.qlinear_prepack(weights, [512, weights.shape[1]])
        self.steps, self.bias, self.zeros = steps, bias, torch.zeros(len(steps), dtype=torch.long)

    def __call__(self, rows: Tensor) -> Tensor:
        return torch.ops.onednn.qlinear_pointwise(
            rows, 1.0, 0, self.packed, self.steps, self.zeros, self.bias, 1.0, 0, torch.float32, "none", [], ""
        )


@cache
def has_integer_products() -> bool:
    """Whether this CPU and this build of torch multiply 8-bit integers fast, and rightly at their extremes."""
    if not torch.backends.cpu.get_cpu_capability().startswith("AVX"):
        return False
    try:
        product = _IntegerProduct(torch.full((16, 64), -127, dtype=torch.int8), torch.full((16,), 2.0), torch.ones(16))
        return bool((product(torch.full((16, 64), 127, dtype=torch.uint8)) == 1 - 2 * 64 * 127**2).all())
    except (AttributeError, RuntimeError):
        return False


class QuantisedProjection:
    """`project` onto (D, F) directions, in integers where that is faster, and else in float32.

    Both factors are dithered before they are rounded, so that the errors are independent whatever they hold.

    Attributes:
        weight_noise: The largest standard deviation of the error in an entry of the directions.
    """

    def __init__(self, directions: Tensor, bias: Tensor) -> None:
        self.directions, self.bias, self.weight_noise = directions, bias, 0.0
        if len(directions) >= _FEWEST_DIRECTIONS and directions.shape[1] <= _LONGEST and has_integer_products():
            generator = torch.Generator().manual_seed(0)
            steps = directions.abs().amax(1).clamp(min=1e-30) / 126.9
            whole = torch.rand(directions.shape, generator=generator).addcdiv_(directions, steps[:, None]).floor_()
            self._dither = torch.rand(directions.shape[1], generator=generator) + _MIDDLE
            self._product = _IntegerProduct(whole.char(), steps, whole @ (0.5 - self._dither) * steps)
            self.weight_noise = float(steps.max()) / 6**0.5

    def __call__(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """(R, F) rows -> (R, D) projections, and the (R,) standard deviation of the error in a row's entries."""
        if not self.weight_noise:
            return project(rows, self.directions, self.bias), rows.new_zeros(len(rows))
        step = (rows.amax(1).maximum(-rows.amin(1)) / (_MIDDLE - 0.01)).clamp_(min=1e-30)[:, None]
        levels = torch.addcmul(self._dither, rows, 1 / step).char().view(torch.uint8)  # the signed cast is vectorised
        return torch.addcmul(self.bias, self._product(levels), step), step[:, 0] / 12**0.5
