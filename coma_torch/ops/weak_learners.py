"""Boosting of look-up tables: Fröba and Ernst's discrete rule, and Real-AdaBoost.

A weak learner is a table over the census codes at one location. It is fitted to g0 and g1, the weighted histograms
of those codes in the aligned and the mis-aligned samples. N counts samples, and L locations.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from coma_torch.ops.census import CODES
from coma_torch.runtime.batching import chunk_length
from coma_torch.runtime.distributed import all_reduce_

RULES = ("discrete", "real")
BINS = 2 * CODES  # of g0, then of g1

_TRANSPOSED_SAMPLES = 512  # at once, since one large transpose misses the cache throughout
_BYTES_PER_KEY = 24  # three times a key as int64, which leaves the cache room for the weights
_FIXED_POINT_TOTAL = 2.0**60  # what the weights sum to as integers
_LEAST_ERROR = 1e-7  # about float32's resolution. It keeps the vote of a faultless learner finite.


class Rule(NamedTuple):
    """How to boost. `LutBooster` describes the settings."""

    name: str
    most_locations: int
    shrinkage: float
    smoothing: float


class WeakLearner(NamedTuple):
    """A (511,) `table` to add to its location's, and the same `centred` so that its sign is the vote."""

    table: Tensor
    centred: Tensor


class Round(NamedTuple):
    """One round of boosting: the (1,) location, its learner, and the samples' (N,) weights afterwards."""

    location: Tensor
    learner: WeakLearner
    weights: Tensor


def class_keys(codes: Tensor, aligned: Tensor) -> Tensor:
    """(N, L) codes -> (L, N) int16 histogram bins: the code, plus 511 for a mis-aligned sample."""
    samples, locations = codes.shape
    keys = torch.empty(locations, samples, dtype=torch.int16, device=codes.device)
    for start in range(0, samples, _TRANSPOSED_SAMPLES):
        block = slice(start, start + _TRANSPOSED_SAMPLES)
        keys[:, block] = codes[block].T
    first_bin = (~aligned).to(torch.int16) * CODES
    return keys.add_(first_bin)


def histograms(keys: Tensor, weights: Tensor) -> Tensor:
    """(L, 2, 511) g0 and g1 of (L, N) keys under (N,) weights, summed over processes."""
    if weights.is_cpu:
        bins = _bin_sums(keys, weights)
    else:  # a GPU adds in no fixed order, which changes sums of floats and so the choice among near ties
        unit = weights.sum() / _FIXED_POINT_TOTAL
        bins = _bin_sums(keys, (weights / unit).long()) * unit
    return all_reduce_(bins).view(-1, 2, CODES)


def _bin_sums(keys: Tensor, weights: Tensor) -> Tensor:
    bins = weights.new_zeros(len(keys), BINS)
    length = chunk_length(_BYTES_PER_KEY * keys.shape[1], keys.device)
    for some_keys, their_bins in zip(keys.split(length), bins.split(length), strict=True):
        their_bins.scatter_add_(1, some_keys.long(), weights.expand(some_keys.shape))
    return bins


def costs(bins: Tensor, rule: Rule) -> Tensor:
    """(...,) what the learners of (..., 2, 511) histograms cost: the error sum min(g0, g1), or Z = sum sqrt(g0 g1)."""
    g0, g1 = bins.unbind(-2)
    if rule.name == "discrete":
        return g0.minimum(g1).sum(-1)
    return (g0 * g1).sqrt_().sum(-1)


def best_locations(cost: Tensor, used: Tensor, rule: Rule, count: int) -> Tensor:
    """(count,) the cheapest locations, of which no more are new than the rule has room for.

    Args:
        cost: (L,) of each location.
        used: (L,) bool, whether a location has a table already.
    """
    cheapest_first = cost.argsort(stable=True)
    is_new = ~used[cheapest_first]
    room = rule.most_locations - used.sum()
    barred = is_new & (is_new.cumsum(0) > room)
    allowed_first = barred.to(torch.uint8).argsort(stable=True)  # a boolean index would wait for the device
    return cheapest_first[allowed_first[:count]]


def play_round(location: Tensor, keys: Tensor, weights: Tensor, rule: Rule) -> Round:
    """Fit a learner h to one location's (N,) keys, and multiply the (N,) weights by exp(-y h).

    The label y is -1 for an aligned sample and 1 for a mis-aligned one.
    """
    bins = histograms(keys[None], weights)[0]
    total_weight = bins.sum()
    g0, g1 = bins / total_weight
    learner = _discrete_learner(g0, g1) if rule.name == "discrete" else _real_learner(g0, g1, rule)

    factor_by_bin = torch.cat([learner.centred, -learner.centred]).exp()
    factors = factor_by_bin.index_select(0, keys.int())
    return Round(location, learner, weights * factors / total_weight)


def _discrete_learner(g0: Tensor, g1: Tensor) -> WeakLearner:
    """alpha = ln((1 - error) / error) / 2 for the codes that vote mis-aligned, and 0 for the others."""
    error = g0.minimum(g1).sum().clamp(_LEAST_ERROR, 0.5)
    alpha = 0.5 * torch.log((1 - error) / error)
    vote = (g0 <= g1).float()
    return WeakLearner(table=alpha * vote, centred=alpha * (2 * vote - 1))


def _real_learner(g0: Tensor, g1: Tensor, rule: Rule) -> WeakLearner:
    """ln(g1 / g0) / 2, smoothed and shrunk."""
    prior = rule.smoothing / CODES
    log_odds = torch.log((g1 + prior) / (g0 + prior))
    table = rule.shrinkage * 0.5 * log_odds
    return WeakLearner(table=table, centred=table)
