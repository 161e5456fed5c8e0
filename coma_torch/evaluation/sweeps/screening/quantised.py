"""Projections in 8-bit integers on the CPU, with the size of their error."""

from functools import cache
from typing import NamedTuple

import torch
from torch import Tensor

from coma_torch.ops.pca_lda import project

# Rows get seven bits, 0..127, since AVX2 adds pairs of products in sixteen. Weights get -127..127.
_ROW_ZERO = 63.5  # the level that stands for zero
_ROW_PEAK = _ROW_ZERO - 0.01  # levels from zero to a row's largest entry: just short, so that dither cannot overflow
_WEIGHT_PEAK = 126.9  # likewise for a direction's largest entry
_LEAST_STEP = 1e-30  # keeps a row of zeros from dividing by zero

_FEWEST_DIRECTIONS = 96  # below this, rounding the rows costs more than it saves; chosen by trial
_LONGEST = 100_000  # entries per row: 127 * 127 * 133,145 would overflow 32 bits
_USUAL_ROWS = 512  # a hint for oneDNN's layout of the weights: the screen's full batch


class _IntegerProduct:
    """(R, F) uint8 rows times (D, F) int8 weights with a step each, plus a bias, as float32."""

    def __init__(self, weights: Tensor, steps: Tensor, bias: Tensor) -> None:
        self._packed = torch.ops.onednn.qlinear_prepack(weights, [_USUAL_ROWS, weights.shape[1]])
        self._steps = steps
        self._zero_points = torch.zeros(len(steps), dtype=torch.long)
        self._bias = bias

    def __call__(self, rows: Tensor) -> Tensor:
        return torch.ops.onednn.qlinear_pointwise(
            rows,
            1.0,  # the rows' step
            0,  # and their zero point
            self._packed,
            self._steps,
            self._zero_points,
            self._bias,
            1.0,  # the result's step
            0,  # and its zero point
            torch.float32,
            "none",  # no activation follows
            [],
            "",
        )


@cache
def has_integer_products() -> bool:
    """Whether this CPU and this build of torch multiply 8-bit integers fast, and rightly at their extremes."""
    if not torch.backends.cpu.get_cpu_capability().startswith("AVX"):
        return False
    weights = torch.full((16, 64), -127, dtype=torch.int8)
    rows = torch.full((16, 64), 127, dtype=torch.uint8)
    expected = 1 - 2 * 64 * 127**2
    try:
        product = _IntegerProduct(weights, steps=torch.full((16,), 2.0), bias=torch.ones(16))
        return bool((product(rows) == expected).all())
    except (AttributeError, RuntimeError):
        return False


class Projected(NamedTuple):
    """(R, D) projections, and the (R,) standard deviation of the rounding error in each row's entries."""

    values: Tensor
    row_noise: Tensor


class QuantisedProjection:
    """`project` onto (D, F) directions, in integers where that is faster, and else in float32.

    Both factors are dithered before they are rounded, so that the errors are independent whatever they hold.
    The rows' dither is subtracted again, which leaves a variance of step² / 12. The weights' stays, for step² / 6.

    Attributes:
        weight_noise: The standard deviation of the error in an entry of the most coarsely rounded direction.
    """

    def __init__(self, directions: Tensor, bias: Tensor) -> None:
        self._directions = directions
        self._bias = bias
        self._product: _IntegerProduct | None = None
        self.weight_noise = 0.0
        count, length = directions.shape
        if count >= _FEWEST_DIRECTIONS and length <= _LONGEST and has_integer_products():
            self._quantise(directions)

    def _quantise(self, directions: Tensor) -> None:
        generator = torch.Generator().manual_seed(0)
        steps = directions.abs().amax(1).clamp(min=_LEAST_STEP) / _WEIGHT_PEAK
        weight_dither = torch.rand(directions.shape, generator=generator)
        levels = weight_dither.addcdiv_(directions, steps[:, None]).floor_()
        self._row_shift = torch.rand(directions.shape[1], generator=generator) + _ROW_ZERO
        # Takes the shift out of the products again, with the half level that rounding down loses on average.
        unshift = levels @ (0.5 - self._row_shift) * steps
        self._product = _IntegerProduct(levels.char(), steps, bias=unshift)
        self.weight_noise = float(steps.max()) / 6**0.5

    def __call__(self, rows: Tensor) -> Projected:
        """Project (R, F) rows."""
        if self._product is None:
            return Projected(project(rows, self._directions, self._bias), rows.new_zeros(len(rows)))
        peak = rows.amax(1).maximum(-rows.amin(1))
        step = (peak / _ROW_PEAK).clamp_(min=_LEAST_STEP)[:, None]
        # The cast to signed bytes is vectorised, and levels up to 127 read the same as unsigned ones.
        levels = torch.addcmul(self._row_shift, rows, 1 / step).char().view(torch.uint8)
        values = torch.addcmul(self._bias, self._product(levels), step)
        return Projected(values, row_noise=step[:, 0] / 12**0.5)
