"""The move of a probe that best matches it to a gallery face, in closed form (after Wakahara et al.).

A move t is four numbers: steps along x, y, rotation and scale. Near t = 0 a probe's features are f + J't. Since f
has unit length, J is orthogonal to it, and the cosine with a gallery face g peaks at t = (JJ')^-1 J g / (f.g).
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

_AXES = 4
_RIDGE = 1e-3  # of the mean of the diagonal of JJ'; a round number that keeps the solve well conditioned
_LEAST_RIDGE = 1e-12  # for features that do not change at all
_LEAST_COSINE = 0.2  # chosen by trial. Dividing by a smaller f.g would send the probe far away, or the wrong way.


class Linearised(NamedTuple):
    """The (..., 4, D) `jacobian` J of features, and its (..., 4, 4) `gram` JJ' with a ridge added."""

    jacobian: Tensor
    gram: Tensor


def linearise(stepped: Sequence[Tensor]) -> Linearised:
    """Take central differences of the (..., D) unit features at each of the eight `star_offsets`."""
    forward, backward = torch.stack(list(stepped), -2).split(_AXES, -2)
    jacobian = (forward - backward) / 2
    gram = jacobian @ jacobian.mT
    mean_diagonal = gram.diagonal(dim1=-2, dim2=-1).mean(-1)
    ridge = _RIDGE * mean_diagonal + _LEAST_RIDGE
    identity = torch.eye(_AXES, device=gram.device)
    return Linearised(jacobian, gram + identity * ridge[..., None, None])


def best_move(probe: Linearised, target: Tensor, cosine: Tensor) -> Tensor:
    """(..., 4) the move towards (..., D) unit features, with which the probe now has this (...,) cosine."""
    slope = (probe.jacobian * target[..., None, :]).sum(-1)
    relative_slope = slope / cosine.clamp(min=_LEAST_COSINE)[..., None]
    return torch.linalg.solve_ex(probe.gram, relative_slope).result  # `solve` would wait for the device


def farthest_moves() -> Tensor:
    """(16, 4) the moves of one step, either way, along all four axes at once."""
    either_way = torch.tensor([-1.0, 1.0])
    return torch.cartesian_prod(*[either_way] * _AXES)


def offsets_of(moves: Tensor, steps: Tensor) -> Tensor:
    """(..., 2, 2) the offsets that make (..., 4) moves, where the steps are these (8, 2, 2) `star_offsets`."""
    forward = steps[:_AXES]
    return (moves[..., None, None] * forward).sum(-3)
