"""`LutBooster`: the strong classifier of Ban et al., section II.3."""

from collections.abc import Callable
from typing import Any, Self

import torch
from torch import Tensor

from coma_torch.models.base import Model
from coma_torch.ops import weak_learners as boosting
from coma_torch.ops.census import CODES
from coma_torch.ops.lut import window_scores
from coma_torch.runtime.batching import chunk_length
from coma_torch.runtime.devices import upload
from coma_torch.runtime.distributed import shard
from coma_torch.runtime.errors import require
from coma_torch.runtime.progress import progress_bar

_SHORTLIST = 128  # locations, and at most an eighth of them
_AHEAD = 8  # rounds
_WORTH_SORTING = (192, 5000, 48)  # locations, samples and rounds


class LutBooster(Model):
    """One table of 511 entries per location. A window's score is the sum of its entries, and low means aligned.

    Args:
        locations: The most locations that may get a table.
        rounds: Weak learners to add.
        rule: "real" for Real-AdaBoost, or "discrete" for the rule that the paper describes.
        per_pass: Locations taken from one pass over the data, each refitted in turn. 1 is the exact rule.
        shrinkage: Scales each real-valued learner.
        smoothing: Weight that the real rule spreads evenly over the codes, so that rare ones score near zero.
    """

    kind = "lut-booster"
    tables: Tensor
    used: Tensor
    bias: Tensor

    def __init__(
        self,
        locations: int = 1000,
        rounds: int = 1500,
        rule: str = "real",
        per_pass: int = 32,
        shrinkage: float = 0.15,
        smoothing: float = 0.05,
    ) -> None:
        super().__init__()
        require(rule in boosting.RULES, f"The rule is {rule!r}. Give one of {', '.join(boosting.RULES)}.")
        require(min(locations, rounds, per_pass) >= 1, "locations, rounds and per_pass must be 1 or more.")
        require(shrinkage > 0 and smoothing > 0, "shrinkage and smoothing must be positive.")
        self.locations, self.rounds, self.rule, self.per_pass = locations, rounds, rule, per_pass
        self.shrinkage, self.smoothing = shrinkage, smoothing
        self.register_buffer("tables", torch.empty(0))  # (H, W, 511)
        self.register_buffer("used", torch.empty(0, dtype=torch.bool))  # (H, W)
        self.register_buffer("bias", torch.zeros(()))  # the score at which both classes are equally likely

    def reset(self, height: int, width: int) -> Self:
        """Start again, with empty tables for codes of this size."""
        self.tables = torch.zeros(height, width, CODES, device=self.device)
        self.used = torch.zeros(height, width, dtype=torch.bool, device=self.device)
        self.bias = torch.zeros((), device=self.device)
        return self

    def fit(self, codes: Any, aligned: Any, progress: bool = False) -> Self:
        """Boost on (N, H, W) census codes and their (N,) bool labels. Both classes start with equal weight."""
        codes, aligned = _checked(codes), torch.as_tensor(aligned)
        require(codes.ndim == 3 and aligned.shape == codes.shape[:1], "codes must be (N, H, W), and aligned (N,).")
        require(((aligned == 0) | (aligned == 1)).all(), "aligned must hold booleans.")
        require(aligned.any() and not aligned.all(), "Boosting needs both aligned and mis-aligned samples.")
        if codes.device.type != "cpu":
            self.to(codes.device)
        session = Boosting(self.reset(*codes.shape[1:]), codes, aligned.bool())
        with progress_bar("Boosting", self.rounds, progress, "round") as shown:
            session.run(shown.update)
        return self

    def passes(self) -> list[int]:
        """The number of rounds in each pass. A pass takes few enough locations that choosing them still matters."""
        count = max(1, min(self.per_pass, self.locations // 4, self.used.numel() // 8, self.rounds // 8))
        return [min(count, self.rounds - done) for done in range(0, self.rounds, count)]

    def score(self, codes: Any) -> Tensor:
        """(..., H, W) codes -> (...,) scores, on the booster's device."""
        require(self.tables.numel(), "This LutBooster is not fitted. Call fit first.")
        codes, shape = _checked(codes), self.tables.shape[:2]
        require(
            codes.shape[-2:] == shape, f"The booster was fitted on {tuple(shape)} codes, not {tuple(codes.shape[-2:])}."
        )
        parts = codes.reshape(-1, *shape).split(chunk_length(8 * shape.numel(), self.device))
        return torch.cat([window_scores(upload(part, self.device), self.tables) for part in parts]).view(
            codes.shape[:-2]
        )


def _checked(codes: Any) -> Tensor:
    codes = torch.as_tensor(codes)
    require(not codes.is_floating_point(), "Codes must be integers, as census gives them.")
    codes = codes if codes.dtype in (torch.int16, torch.int32, torch.int64) else codes.int()
    require(not codes.numel() or 0 <= int(codes.min()) <= int(codes.max()) < CODES, "Codes must lie in 0..510.")
    return codes


class Boosting:
    """Samples and their weights while a booster grows. It can start from tables that are partly trained."""

    def __init__(self, booster: LutBooster, codes: Tensor, aligned: Tensor) -> None:
        self.booster, self.samples = booster, len(codes)
        weights = torch.where(aligned, 0.5 / aligned.sum(), 0.5 / (~aligned).sum()).to(booster.device)
        mine = shard(range(len(codes)))
        assert isinstance(mine, range)
        rows = slice(mine.start, None, mine.step)
        codes, aligned = codes[rows].to(booster.device), aligned[rows].to(booster.device)
        self.keys, self.weights = boosting.class_keys(codes.flatten(1), aligned), weights[rows].contiguous()
        if booster.used.any():
            margin = (booster.score(codes) - booster.bias) * (2 if booster.rule == "discrete" else 1)
            self.weights *= torch.where(aligned, margin, -margin).clamp(max=60).exp()

    def run(self, advance: Callable[[int], object] = int) -> None:
        """Add all of the booster's rounds."""
        booster = self.booster
        sizes = len(self.keys), self.samples, booster.rounds
        large = all(size >= least for size, least in zip(sizes, _WORTH_SORTING, strict=True))
        if booster.per_pass == 1 and booster.device.type == "cpu" and large:
            self._look_ahead(advance)
        else:
            for count in booster.passes():
                self.step(count)
                advance(count)

    def step(self, count: int) -> None:
        """One pass over all locations, then `count` rounds on the best of them. It never waits for the device."""
        chosen = self._best(self._costs(self.keys, self.weights), self.booster.used.view(-1), count)
        for location, keys in zip(chosen.split(1), self.keys[chosen], strict=True):
            self._add(location, *self._round(keys, self.weights))

    def _look_ahead(self, advance: Callable[[int], object]) -> None:
        """The exact rule, with one pass over all locations for several rounds.

        The next rounds are played on a shortlist. One pass then gives every location's cost at each of them,
        and those rounds stand up to the first where a location off the shortlist would have won.
        """
        booster, samples, done = self.booster, boosting.SortedSamples(self.keys), 0
        cost, used = self._costs(self.keys, self.weights), booster.used.view(-1)
        while done < booster.rounds:
            shortlist = self._best(cost, used, min(_SHORTLIST, len(cost) // 8, booster.locations))
            keys, weights, taken, played = self.keys[shortlist], self.weights, used, []
            for ahead in range(min(_AHEAD, booster.rounds - done)):
                if ahead:
                    cost = torch.full_like(cost, torch.inf).index_copy_(0, shortlist, self._costs(keys, weights))
                location = self._best(cost, taken, 1)
                step, centred, weights = self._round(self.keys[location][0], weights)
                played.append((location, step, centred, weights))
                taken = taken.index_fill(0, location, True)
            true_costs = samples.costs(torch.stack([each[-1] for each in played], 1), booster.rule)
            for ahead, each in enumerate(played):
                if ahead and self._best(cost, used, 1) != each[0]:
                    break
                self._add(*each)
                cost, done = true_costs[:, ahead], done + 1
                advance(1)

    def _costs(self, keys: Tensor, weights: Tensor) -> Tensor:
        return boosting.costs(boosting.histograms(keys, weights), self.booster.rule)

    def _best(self, cost: Tensor, used: Tensor, count: int) -> Tensor:
        return boosting.best_locations(cost, used, self.booster.locations, count)

    def _round(self, keys: Tensor, weights: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """One location's learner, the same centred, and the weights after it."""
        booster, bins = self.booster, boosting.histograms(keys[None], weights)[0]
        step, centred = boosting.weak_learner(bins, booster.rule, booster.shrinkage, booster.smoothing)
        return step, centred, boosting.reweight(weights, keys, centred) / bins.sum()

    def _add(self, location: Tensor, step: Tensor, centred: Tensor, weights: Tensor) -> None:
        booster, self.weights = self.booster, weights
        booster.tables.view(-1, CODES).index_add_(0, location, step[None])
        booster.used.view(-1).index_fill_(0, location, True)
        if booster.rule == "discrete":
            booster.bias += centred.abs().max() / 2
