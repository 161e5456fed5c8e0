"""A small linear support vector machine."""

from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

# Round numbers.
_MOST_ROUNDS = 30  # of choosing the points inside the margin
_DESCENT_PASSES = 300  # over all weights, in each round
_BIAS_RIDGE = 1e-12  # leaves the bias free, but never divides by zero


class Hyperplane(NamedTuple):
    """A linear classifier, whose score is `points @ weights + bias`."""

    weights: Tensor
    bias: Tensor


def nonnegative_svm(points: Tensor, positive: Tensor, ridge: float = 0.01) -> Hyperplane:
    """A squared-hinge SVM with balanced classes, and with no negative weight.

    It minimises ridge |w|² + the mean over both classes of max(0, 1 - y (w.x + b))², by exact coordinate
    descent on the quadratic of the points inside the margin, repeated until that set is stable.

    Args:
        points: (N, F) on the CPU.
        positive: (N,) bool, each point's class.
        ridge: The penalty on the weights. The default is a round number.
    """
    centre = points.mean(0)
    x = F.pad(points - centre, (0, 1), value=1.0)  # the last weight is the bias
    y = positive.to(points) * 2 - 1
    point_weights = torch.where(positive, 0.5 / positive.sum(), 0.5 / (~positive).sum()).to(points)
    ridges = points.new_full(points.shape[1:], ridge)
    penalty = F.pad(ridges, (0, 1), value=_BIAS_RIDGE).diag()

    solution = points.new_zeros(x.shape[1])
    inside_margin = torch.ones_like(positive)
    for _ in range(_MOST_ROUNDS):
        weighted = x.T * (point_weights * inside_margin)
        hessian = weighted @ x + penalty
        target = weighted @ y
        _coordinate_descent_(solution.numpy(), hessian.numpy(), target.numpy())
        was_inside = inside_margin
        inside_margin = y * (x @ solution) < 1
        if torch.equal(was_inside, inside_margin):
            break

    weights = solution[:-1]
    return Hyperplane(weights, bias=solution[-1] - centre @ weights)


def _coordinate_descent_(solution: np.ndarray, hessian: np.ndarray, target: np.ndarray) -> None:
    """Minimise w.H.w / 2 - target.w in place, over w whose entries, but for the last, are not negative."""
    bias_index = len(solution) - 1
    for _ in range(_DESCENT_PASSES):
        for i in range(len(solution)):
            residual = target[i] - hessian[i] @ solution
            best = solution[i] + residual / hessian[i, i]
            solution[i] = best if i == bias_index else max(best, 0)
