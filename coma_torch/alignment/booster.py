"""`LutBooster`: the strong classifier of Ban et al., section II.3."""

from collections.abc import Callable, Sequence
from typing import Self

import numpy as np
import torch
from torch import Tensor

from coma_torch.alignment import look_ahead
from coma_torch.models.base import Model
from coma_torch.ops.census import CODES
from coma_torch.ops.lut import window_scores
from coma_torch.ops.weak_learners import RULES, Round, Rule, best_locations, class_keys, costs, histograms, play_round
from coma_torch.runtime.batching import chunk_length
from coma_torch.runtime.devices import upload
from coma_torch.runtime.distributed import shard
from coma_torch.runtime.errors import require
from coma_torch.runtime.progress import progress_bar

# A pass takes few enough locations that choosing them still matters. These shares are round numbers.
_PASSES_PER_BUDGET = 4  # it takes at most a quarter of the locations that may get a table,
_PASSES_PER_WINDOW = 8  # an eighth of all locations,
_LEAST_PASSES = 8  # and an eighth of the rounds

_MOST_LOG_WEIGHT = 60  # float32 overflows at exp(88), and weights are summed
_BYTES_PER_CODE = 8  # while it is scored: its int32 index, and its float32 entry


class LutBooster(Model):
    """One table of 511 entries per location. A window's score is the sum of its entries, and low means aligned.

    The paper gives the 1,000 locations. It leaves the other settings open, and their defaults were chosen by trial.

    Args:
        locations: The most locations that may get a table.
        rounds: Weak learners to add.
        rule: "real" for Real-AdaBoost, or "discrete" for the rule that the paper describes.
        per_pass: Locations taken from one pass over the data, each refitted in turn. 1 is the exact rule.
        shrinkage: Scales each real-valued learner.
        smoothing: Weight that the real rule spreads evenly over the codes, so that rare ones score near zero.

    Attributes:
        tables: (H, W, 511) once fitted.
        used: (H, W) bool, the locations that have a table.
        bias: The score at which both classes are equally likely.

    Example:
        >>> import torch
        >>> import coma_torch as coma
        >>> photos = torch.cat(coma.load_orl()[:100].images())
        >>> windows = torch.cat([photos[:, 40:60, 20:70], photos[:, 60:80, 20:70]])  # the eyes, then too low
        >>> codes = coma.census(windows)
        >>> aligned = torch.arange(200) < 100
        >>> booster = coma.LutBooster(locations=50, rounds=50).fit(codes[::2], aligned[::2])
        >>> scores = booster.score(codes[1::2])
        >>> bool(scores[:50].mean() < booster.bias < scores[50:].mean())
        True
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
        require(rule in RULES, f"The rule is {rule!r}. Give one of {', '.join(RULES)}.")
        require(min(locations, rounds, per_pass) >= 1, "locations, rounds and per_pass must be 1 or more.")
        require(shrinkage > 0 and smoothing > 0, "shrinkage and smoothing must be positive.")
        self.locations = locations
        self.rounds = rounds
        self.rule = rule
        self.per_pass = per_pass
        self.shrinkage = shrinkage
        self.smoothing = smoothing
        self.register_buffer("tables", torch.empty(0))
        self.register_buffer("used", torch.empty(0, dtype=torch.bool))
        self.register_buffer("bias", torch.zeros(()))

    def reset(self, height: int, width: int) -> Self:
        """Start again, with empty tables.

        Args:
            height: Of a window's codes.
            width: Likewise.

        Returns:
            The booster itself.
        """
        self.tables = torch.zeros(height, width, CODES, device=self.device)
        self.used = torch.zeros(height, width, dtype=torch.bool, device=self.device)
        self.bias = torch.zeros((), device=self.device)
        return self

    def fit(
        self, codes: Tensor | np.ndarray, aligned: Tensor | np.ndarray | Sequence[bool], progress: bool = False
    ) -> Self:
        """Boost from empty tables. Both classes start with equal weight.

        Args:
            codes: (N, H, W) from `census`. If they are on an accelerator, the booster moves there.
            aligned: (N,) bool labels, of which some must be true and some false.
            progress: Whether to show a progress bar.

        Returns:
            The booster itself.
        """
        codes = _checked_codes(codes)
        aligned = torch.as_tensor(aligned)
        require(codes.ndim == 3 and aligned.shape == codes.shape[:1], "codes must be (N, H, W), and aligned (N,).")
        require(((aligned == 0) | (aligned == 1)).all(), "aligned must hold booleans.")
        require(aligned.any() and not aligned.all(), "Boosting needs both aligned and mis-aligned samples.")
        if codes.device.type != "cpu":
            self.to(codes.device)
        _, height, width = codes.shape
        self.reset(height, width)
        boosting = Boosting(self, codes, aligned.bool())
        with progress_bar("Boosting", self.rounds, progress, "round") as bar:
            boosting.run(bar.update)
        return self

    def passes(self) -> list[int]:
        """How the rounds are divided, once the size of the codes is known.

        Returns:
            The number of rounds in each pass over the data.
        """
        most_rounds = min(
            self.per_pass,
            self.locations // _PASSES_PER_BUDGET,
            self.used.numel() // _PASSES_PER_WINDOW,
            self.rounds // _LEAST_PASSES,
        )
        length = max(1, most_rounds)
        return [min(length, self.rounds - done) for done in range(0, self.rounds, length)]

    def score(self, codes: Tensor | np.ndarray) -> Tensor:
        """H of Ban et al., eq. 2.

        Args:
            codes: (..., H, W) from `census`, of the size that was fitted.

        Returns:
            (...,) scores on the booster's device. Those below `bias` count as aligned.
        """
        require(self.tables.numel(), "This LutBooster is not fitted. Call fit first.")
        codes = _checked_codes(codes)
        size = self.tables.shape[:2]
        given_size = codes.shape[-2:]
        require(given_size == size, f"The booster was fitted on {tuple(size)} codes, not {tuple(given_size)}.")
        length = chunk_length(_BYTES_PER_CODE * size.numel(), self.device)
        parts = codes.reshape(-1, *size).split(length)
        scores = [window_scores(upload(part, self.device), self.tables) for part in parts]
        return torch.cat(scores).view(codes.shape[:-2])


def _checked_codes(codes: Tensor | np.ndarray) -> Tensor:
    codes = torch.as_tensor(codes)
    require(not codes.is_floating_point(), "Codes must be integers, as census gives them.")
    if codes.dtype not in (torch.int16, torch.int32, torch.int64):
        codes = codes.int()
    if codes.numel():
        require(int(codes.min()) >= 0 and int(codes.max()) < CODES, "Codes must lie in 0..510.")
    return codes


class Boosting:
    """Samples and their weights while a booster grows. It can start from tables that are partly trained.

    Args:
        booster: It has tables of the codes' size, which are changed in place.
        codes: (N, H, W). Each process is given all samples, and keeps its share.
        aligned: (N,) bool.
    """

    def __init__(self, booster: LutBooster, codes: Tensor, aligned: Tensor) -> None:
        self.booster = booster
        self.rule = Rule(booster.rule, booster.locations, booster.shrinkage, booster.smoothing)
        self.sample_count = len(codes)
        balanced_weights = torch.where(aligned, 0.5 / aligned.sum(), 0.5 / (~aligned).sum())

        rows = _own_rows(len(codes))
        codes = codes[rows].to(booster.device)
        aligned = aligned[rows].to(booster.device)
        self.keys = class_keys(codes.flatten(1), aligned)
        self.weights = balanced_weights[rows].to(booster.device).contiguous()
        if booster.used.any():
            self.weights *= self._losses(codes, aligned)

    def _losses(self, codes: Tensor, aligned: Tensor) -> Tensor:
        """(N,) exp(-y H): the factor that the booster's rounds so far would have put on each weight."""
        margin = self.booster.score(codes) - self.booster.bias
        if self.rule.name == "discrete":
            margin = 2 * margin  # its tables hold 0 or alpha, for votes of -alpha or alpha
        return torch.where(aligned, margin, -margin).clamp(max=_MOST_LOG_WEIGHT).exp()

    def run(self, advance: Callable[[int], object] = lambda rounds: None) -> None:
        """Add all of the booster's rounds, and tell `advance` how many were added each time."""
        booster = self.booster
        is_exact = booster.per_pass == 1
        is_large = look_ahead.pays_off(len(self.keys), self.sample_count, booster.rounds)
        if is_exact and is_large and booster.device.type == "cpu":
            used = booster.used.flatten().clone()
            for played in look_ahead.exact_rounds(self.keys, self.weights, used, self.rule, booster.rounds):
                self._add(played)
                advance(1)
        else:
            for count in booster.passes():
                self.step(count)
                advance(count)

    def step(self, count: int) -> None:
        """One pass over all locations, then `count` rounds on the best of them. It never waits for the device."""
        cost = costs(histograms(self.keys, self.weights), self.rule)
        chosen = best_locations(cost, self.booster.used.view(-1), self.rule, count)
        for location, keys in zip(chosen.split(1), self.keys[chosen], strict=True):
            self._add(play_round(location, keys, self.weights, self.rule))

    def _add(self, played: Round) -> None:
        booster = self.booster
        booster.tables.view(-1, CODES).index_add_(0, played.location, played.learner.table[None])
        booster.used.view(-1).index_fill_(0, played.location, True)
        if self.rule.name == "discrete":
            alpha = played.learner.centred.abs().max()
            booster.bias += alpha / 2
        self.weights = played.weights


def _own_rows(count: int) -> slice:
    """This process's share of the samples, as a slice so that it is not copied."""
    rows = shard(range(count))
    assert isinstance(rows, range)
    return slice(rows.start, None, rows.step)
