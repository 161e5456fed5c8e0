"""A small linear support vector machine."""

import torch
import torch.nn.functional as F
from torch import Tensor


def nonnegative_svm(points: Tensor, positive: Tensor, ridge: float = 0.01) -> tuple[Tensor, Tensor]:
    """(F,) weights, none negative, and the bias of a squared-hinge SVM on (N, F) points with balanced classes.

    It minimises ridge |w|² + the mean over both classes of max(0, 1 - y (w.x + b))², by exact coordinate
    descent on the quadratic of the points inside the margin, repeated until that set is stable.
    """
    x, y = F.pad(points - points.mean(0), (0, 1), value=1.0), positive.to(points) * 2 - 1
    share = torch.where(positive, 0.5 / positive.sum(), 0.5 / (~positive).sum()).to(points)
    penalty = F.pad(points.new_full(points.shape[1:], ridge), (0, 1), value=1e-12).diag()
    weights, inside = points.new_zeros(x.shape[1]), torch.ones_like(positive)
    for _ in range(30):
        weighted = x.T * (share * inside)
        hessian, pull, w = (weighted @ x + penalty).numpy(), (weighted @ y).numpy(), weights.numpy()
        for _ in range(300):
            for i in range(len(w)):
                free = w[i] + (pull[i] - hessian[i] @ w) / hessian[i, i]
                w[i] = free if i == len(w) - 1 else max(free, 0)
        before, inside = inside, y * (x @ weights) < 1
        if torch.equal(before, inside):
            break
    return weights[:-1], weights[-1] - points.mean(0) @ weights[:-1]
