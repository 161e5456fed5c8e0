"""95% intervals from a Bayesian bootstrap over people, with one pseudo-person.

A plain bootstrap only reshuffles the people it has seen, so 20 hits of 20 give [100, 100]. Here each draw weights
the people by Exp(1) and adds one who was not seen, and who is as bad as can be for the lower end and as good as can
be for the upper. With one probe each, that is Clopper and Pearson's interval: k hits of n have the ends of
Beta(k, n - k + 1) and Beta(k + 1, n - k). benchmarks/intervals.py measures the coverage of the other cases.
"""

import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Literal, NamedTuple

import torch
from torch import Tensor

from coma_torch.evaluation.metrics import robustness, robustness_gain

_DRAWS = 2000  # B: a round number that leaves 50 draws past each end of an interval
_TAIL = _DRAWS // 40  # 2.5% at each end
_WEIGHTS_AT_ONCE = 2**20  # people times draws: 8 MB of float64

_End = Literal["lowest", "highest"]
_ENDS: tuple[_End, ...] = ("lowest", "highest")


class Resampled(NamedTuple):
    """Means with their bootstrap draws.

    Attributes:
        value: (...) the means themselves.
        lowest: (..., B) draws in which the pseudo-person has the lowest possible outcome.
        highest: (..., B) the same draws with the highest.
    """

    value: Tensor
    lowest: Tensor
    highest: Tensor

    def draws(self, end: _End) -> Tensor:
        """(..., B) the draws in which the pseudo-person is at that end."""
        return self.lowest if end == "lowest" else self.highest

    def unbind(self) -> list["Resampled"]:
        """One for each mean along the first dimension."""
        return [Resampled(*parts) for parts in zip(self.value, self.lowest, self.highest, strict=True)]


class Estimate(NamedTuple):
    """A figure and the ends of its 95% interval."""

    value: Tensor
    low: Tensor
    high: Tensor


def resample(values: Tensor, person: Tensor, seed: int = 0, span: tuple[float, float] = (0.0, 1.0)) -> Resampled:
    """The means over probes of (C, N) values, with their draws.

    The weights depend on the seed and the (N,) people alone, so two recognizers' draws are paired.

    Args:
        span: The lowest and the highest outcome that a probe can have.
    """
    _, person, counts = person.unique(return_inverse=True, return_counts=True)
    counts = counts.double()
    values = values.double()
    sums = values.new_zeros(len(values), len(counts)).index_add_(1, person, values)
    # The pseudo-person has as many probes as a random probe's person has, since those with many sway a mean most.
    pseudo_count = counts.square().sum() / counts.sum()
    pseudo_weight = pseudo_count * _exponential_quantiles()

    weighted_sums, weighted_counts = _weighted_totals(sums, counts, seed)
    total_weight = weighted_counts + pseudo_weight
    least, most = span
    lowest = (weighted_sums + least * pseudo_weight) / total_weight
    highest = (weighted_sums + most * pseudo_weight) / total_weight
    return Resampled(values.mean(1), lowest.clamp(least, most), highest.clamp(least, most))


def _weighted_totals(sums: Tensor, counts: Tensor, seed: int) -> tuple[Tensor, Tensor]:
    """The (C, B) totals of P people's (C, P) sums and the (B,) totals of their counts, under Exp(1) weights."""
    generator = torch.Generator().manual_seed(seed)
    people = len(counts)
    draws_at_once = max(1, _WEIGHTS_AT_ONCE // people)
    weighted_sums = []
    weighted_counts = []
    for draws in torch.arange(_DRAWS).split(draws_at_once):
        uniform = torch.rand(people, len(draws), generator=generator)
        weights = uniform.neg_().log1p_().neg_().double()  # -log(1 - U) is Exp(1)
        weighted_sums.append(sums @ weights)
        weighted_counts.append(counts @ weights)
    return torch.cat(weighted_sums, 1), torch.cat(weighted_counts)


def _exponential_quantiles() -> Tensor:
    """(B,) evenly spread values of Exp(1). They decide the interval near 0 and 1, so they are not left to chance."""
    levels = (torch.arange(_DRAWS, dtype=torch.float64) + 0.5) / _DRAWS
    return -levels.log()


def with_sampled_settings(mean: Resampled, by_setting: Tensor, seed: int, most: float = 1.0) -> Resampled:
    """Add to a mean the error of having tried only a sample of settings, whose own means are (S,) `by_setting`.

    All probes share those settings, so more people do not shrink this error.
    """
    span = (float(by_setting.min()), float(by_setting.max()))
    settings = resample(by_setting[None], torch.arange(len(by_setting)), seed + 1, span).unbind()[0]
    # Both pseudo-weights follow the same quantiles. Shuffling one set of draws makes them independent.
    order = torch.randperm(_DRAWS, generator=torch.Generator().manual_seed(seed))
    lowest = mean.lowest + settings.lowest[order] - settings.value
    highest = mean.highest + settings.highest[order] - settings.value
    return Resampled(mean.value, lowest.clamp(0, most), highest.clamp(0, most))


def estimate(mean: Resampled) -> Estimate:
    """A mean with its interval."""
    return _estimate(torch.clone, [mean], _corners(1))


def estimate_difference(ours: Resampled, theirs: Resampled) -> Estimate:
    """One mean minus another over the same people."""
    return _estimate(torch.sub, [ours, theirs], _corners(2))


def estimate_robustness(r_star: Resampled, r0: Resampled) -> Estimate:
    """R = r* / r0."""
    return _estimate(robustness, [r_star, r0], _corners(2))


def estimate_robustness_gain(
    r_star: Resampled, r0: Resampled, their_r_star: Resampled, their_r0: Resampled
) -> Estimate:
    """One recognizer's R minus another's over the same people.

    Offsets change the pseudo-person's outcome under one of the two only. One whom they rescue under the first and
    ruin under the second would double the width, to cover people who are not met.
    """
    corners = [
        (our_overall, our_aligned, their_overall, their_aligned)
        for our_overall, our_aligned, their_overall, their_aligned in _corners(4)
        if our_overall == our_aligned or their_overall == their_aligned
    ]
    return _estimate(robustness_gain, [r_star, r0, their_r_star, their_r0], corners)


def _corners(means: int) -> Iterable[tuple[_End, ...]]:
    """Every way in which the pseudo-person can be at one end of each mean."""
    return itertools.product(_ENDS, repeat=means)


def _estimate(figure: Callable[..., Tensor], means: Sequence[Resampled], corners: Iterable[Sequence[_End]]) -> Estimate:
    """A figure of paired means. In each draw, the pseudo-person takes the corner that pushes it furthest."""
    by_corner = []
    for corner in corners:
        arguments = [mean.draws(end) for mean, end in zip(means, corner, strict=True)]
        by_corner.append(figure(*arguments))
    draws = torch.stack(by_corner)
    value = figure(*(mean.value for mean in means))
    low = draws.amin(0).topk(_TAIL, largest=False).values[..., -1]
    high = draws.amax(0).topk(_TAIL).values[..., -1]
    return Estimate(value, low.minimum(value), high.maximum(value))
