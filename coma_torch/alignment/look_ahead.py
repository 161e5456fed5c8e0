"""The exact boosting rule, with one pass over all locations for several rounds.

The next rounds are played on a shortlist of locations. One pass then gives every location's cost at each of them, and
those rounds stand up to the first where a location off the shortlist would have won.

On 60,000 x 1,634 codes and one core, a round takes 31 ms under the discrete rule and 24 ms under the real one. With a
plain pass each it takes 64 ms, and LightGBM's takes 106 ms. No simpler pass (`bincount`, `index_add_`, or sorted
samples alone) is faster than the plain one, and keys kept as int64 save a fifth for four times the memory.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from coma_torch.ops.census import CODES
from coma_torch.ops.weak_learners import BINS, Round, Rule, best_locations, costs, histograms, play_round
from coma_torch.runtime.distributed import all_reduce_

# These were chosen by trial, on the shapes of the benchmarks.
_ROUNDS_AHEAD = 8
_SHORTLIST = 128  # locations, and at most one in `_ROUNDS_AHEAD`, so that playing costs less than one plain pass
_SORTED_AT_ONCE = 32  # locations

# Below any of these, sorting the samples costs more than it saves.
_LEAST_LOCATIONS = 192
_LEAST_SAMPLES = 5000
_LEAST_ROUNDS = 48


def pays_off(locations: int, samples: int, rounds: int) -> bool:
    """Whether a problem is large enough for `exact_rounds`, which runs only on the CPU."""
    return locations >= _LEAST_LOCATIONS and samples >= _LEAST_SAMPLES and rounds >= _LEAST_ROUNDS


def exact_rounds(keys: Tensor, weights: Tensor, used: Tensor, rule: Rule, rounds: int) -> Iterator[Round]:
    """The rounds that taking the cheapest of all locations each time gives.

    Args:
        keys: (L, N) from `class_keys`.
        weights: (N,) before the first round.
        used: (L,) bool, whether a location has a table before the first round.
    """
    samples = _SortedSamples(keys)
    cost = costs(histograms(keys, weights), rule)
    while rounds:
        guesses = _play_shortlist(keys, weights, cost, used, rule, min(_ROUNDS_AHEAD, rounds))
        weightings = torch.stack([guess.weights for guess in guesses], 1)
        costs_afterwards = samples.costs(weightings, rule).unbind(1)
        for guess, cost_afterwards in zip(guesses, costs_afterwards, strict=True):
            if guess.location != best_locations(cost, used, rule, 1):  # never the first, which was chosen by this cost
                break
            yield guess
            weights = guess.weights
            cost = cost_afterwards
            used = used.index_fill(0, guess.location, True)
            rounds -= 1


def _play_shortlist(keys: Tensor, weights: Tensor, cost: Tensor, used: Tensor, rule: Rule, rounds: int) -> list[Round]:
    """The next rounds, if only the locations of the lowest (L,) cost at present could win them."""
    length = min(_SHORTLIST, len(keys) // _ROUNDS_AHEAD, rule.most_locations)
    shortlist = best_locations(cost, used, rule, length)
    shortlist_keys = keys[shortlist]
    played: list[Round] = []
    for _ in range(rounds):
        if played:
            cost = torch.full_like(cost, torch.inf)
            cost[shortlist] = costs(histograms(shortlist_keys, weights), rule)
        location = best_locations(cost, used, rule, 1)
        guess = play_round(location, keys[location][0], weights, rule)
        played.append(guess)
        weights = guess.weights
        used = used.index_fill(0, location, True)
    return played


class _Bags(NamedTuple):
    """For some locations in turn: the `samples` in order of their bins, and where in those each bin `starts`."""

    samples: Tensor
    starts: Tensor


class _SortedSamples:
    """Each location's samples, grouped by bin. Histograms under eight weightings then cost about two plain passes."""

    def __init__(self, keys: Tensor) -> None:
        self.parts = [_group_by_bin(part) for part in keys.split(_SORTED_AT_ONCE)]

    def costs(self, weightings: Tensor, rule: Rule) -> Tensor:
        """(L, D) the `costs` of all locations under each of (N, D) weightings."""
        found = []
        for bags in self.parts:
            sums = F.embedding_bag(bags.samples, weightings, bags.starts, mode="sum")
            bins = all_reduce_(sums).view(-1, 2, CODES, weightings.shape[1])
            found.append(costs(bins.movedim(-1, 1), rule))
        return torch.cat(found)


def _group_by_bin(keys: Tensor) -> _Bags:
    order = np.argsort(keys.numpy(), axis=1, kind="stable")  # a radix sort, twice as fast as torch's
    samples = torch.from_numpy(order).int().flatten()
    counts = torch.cat([torch.bincount(row, minlength=BINS) for row in keys])
    starts = counts.cumsum(0) - counts
    return _Bags(samples, starts.int())
