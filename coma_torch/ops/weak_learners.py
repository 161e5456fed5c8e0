"""Boosting of look-up tables: Fröba and Ernst's discrete rule, and Real-AdaBoost."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from coma_torch.ops.census import CODES
from coma_torch.runtime.batching import chunk_length
from coma_torch.runtime.distributed import all_reduce_

RULES = ("discrete", "real")


def class_keys(codes: Tensor, aligned: Tensor) -> Tensor:
    """(N, L) codes -> (L, N) int16 histogram bins: the code, plus 511 for a mis-aligned sample."""
    keys = torch.empty(codes.shape[::-1], dtype=torch.int16, device=codes.device)
    for start in range(0, len(codes), 512):  # by blocks, since one large transpose misses the cache throughout
        keys[:, start : start + 512] = codes[start : start + 512].T
    return keys.add_((~aligned).to(torch.int16) * CODES)


def histograms(keys: Tensor, weights: Tensor) -> Tensor:
    """(L, 2, 511) weighted histograms of (L, N) keys: g0 of aligned samples, then g1. Summed over processes."""
    bins = weights.new_zeros(len(keys), 2 * CODES)
    length = chunk_length(24 * keys.shape[1], keys.device)
    for part, out in zip(keys.split(length), bins.split(length), strict=True):
        out.scatter_add_(1, part.long(), weights.expand(part.shape))
    return all_reduce_(bins).view(-1, 2, CODES)


def costs(bins: Tensor, rule: str) -> Tensor:
    """(L,) what a location's weak learner would cost: the error sum min(g0, g1), or Z = sum sqrt(g0 g1)."""
    g0, g1 = bins.unbind(-2)
    return (g0.minimum(g1) if rule == "discrete" else (g0 * g1).sqrt_()).sum(-1)


def weak_learner(bins: Tensor, rule: str, shrinkage: float, smoothing: float) -> tuple[Tensor, Tensor]:
    """From one location's (2, 511) histograms: what to add to its table, and the same centred on zero."""
    g0, g1 = bins / bins.sum()
    if rule == "real":
        step = shrinkage * 0.5 * torch.log((g1 + smoothing / CODES) / (g0 + smoothing / CODES))
        return step, step
    error = g0.minimum(g1).sum().clamp(1e-7, 0.5)
    alpha, vote = 0.5 * torch.log((1 - error) / error), (g0 <= g1).float()
    return alpha * vote, alpha * (2 * vote - 1)


def best_locations(cost: Tensor, used: Tensor, budget: int, count: int) -> Tensor:
    """(count,) the cheapest locations, of which no more are new than the budget has room for."""
    order = cost.argsort(stable=True)
    new = ~used[order]
    barred = new & (new.cumsum(0) > budget - used.sum())
    return order[barred.to(torch.uint8).argsort(stable=True)[:count]]


def reweight(weights: Tensor, keys: Tensor, centred: Tensor) -> Tensor:
    """Weights times exp(-y h), for one location's (N,) keys and its (511,) centred learner h."""
    return weights * torch.cat([centred, -centred]).exp().index_select(0, keys.int())


class SortedSamples:
    """Each location's samples in order of their bins. Histograms under eight weightings then cost about two."""

    def __init__(self, keys: Tensor) -> None:
        self.parts = []
        for part in keys.split(32):
            order = np.argsort(part.numpy(), axis=1, kind="stable")  # a radix sort, twice as fast as torch's
            counts = (
                torch.zeros(len(part), 2 * CODES)
                .scatter_add_(1, part.long(), torch.ones(1).expand(part.shape))
                .int()
                .flatten()
            )
            self.parts.append((torch.from_numpy(order).int().flatten(), counts.cumsum(0, dtype=torch.int32) - counts))

    def costs(self, weightings: Tensor, rule: str) -> Tensor:
        """(L, D) the `costs` of all locations under each of (N, D) weightings."""
        found = []
        for samples, starts in self.parts:
            bins = all_reduce_(F.embedding_bag(samples, weightings, starts, mode="sum"))
            found.append(costs(bins.view(-1, 2, CODES, weightings.shape[1]).permute(0, 3, 1, 2), rule))
        return torch.cat(found)
