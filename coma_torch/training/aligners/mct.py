"""Training the `mct` aligner: boosting, then tuning the tables by gradient on a ranking loss.

The numbers that are not Ban et al.'s were chosen by trial on LFW, or are round.
"""

import math
from typing import Any, Literal

import torch
from torch import Tensor, nn

from coma_torch.alignment.booster import Boosting, LutBooster
from coma_torch.alignment.mct import MctAligner
from coma_torch.geometry.frames import eye_error, offsets_between
from coma_torch.ops.lut import window_scores
from coma_torch.runtime.rng import Rng
from coma_torch.training.aligners.base import GOOD_FIT, AlignerTraining
from coma_torch.training.aligners.mct_tuning import Tuning
from coma_torch.training.aligners.mct_windows import LEVELS, positive_and_negatives, positive_and_rivals, window_codes
from coma_torch.training.options import Count, CountOrZero, Positive
from coma_torch.training.synthetic.camera import Camera, Shot
from coma_torch.training.synthetic.poses import ROUGH_BOX

_WIDTH_RANGE_PX = (10, 56)  # a little past Ban et al.'s 13 and 53
_HARSHNESS = 0.4

_BOOSTING_STREAM = -1
_BOOSTING_FACES = 250  # per shot

_TUNING_FACES = 32  # per step
_TUNING_CLUTTER = 4
_WARM_UP_STEPS = 30

_CALIBRATION_STREAM = -2
_CALIBRATION_WIDTHS_PX = (13, 20, 28, 53)
_CALIBRATION_FACES = 48  # per width, and as many frames of clutter
_CALIBRATION_HARSHNESS = 0.3
_CALIBRATION_TAIL = 0.03  # the share of good fits, and of clutter, that may lie past the other's edge
_LOGITS_PER_SIGMA = 3  # how fast the confidence falls, per standard deviation of the good fits' scores


class MctTraining(AlignerTraining):
    """The first epoch boosts the full-size and the half-size tables. Each further epoch tunes both.

    Options:
        positives: Aligned windows to boost on.
        negatives: Mis-aligned windows to boost on.
        locations: The most locations that may get a table.
        rounds: Weak learners to add.
        rule: "real" for Real-AdaBoost, or "discrete" for the rule that the paper describes.
        per_pass: Locations taken from one pass over the data. 1 is the exact rule.
        degraded: Whether the faces are shrunk and degraded. The paper's are sharp.
        tuning_epochs: Epochs after the boosting. With 0 the tables stay as boosted.
        steps: Per epoch of tuning.
        learning_rate: Of the tuning, at its highest.
        search: How the saved aligner searches: "coarse-to-fine", "exhaustive" or "paper".
    """

    def __init__(
        self,
        camera: Camera,
        held_out: Camera,
        seed: int = 0,
        positives: Count = 10_000,
        negatives: Count = 50_000,
        locations: Count = 1000,
        rounds: Count = 1500,
        rule: Literal["real", "discrete"] = "real",
        per_pass: Count = 32,
        degraded: bool = True,
        tuning_epochs: CountOrZero = 8,
        steps: Count = 500,
        learning_rate: Positive = 0.02,
        search: Literal["coarse-to-fine", "exhaustive", "paper"] = "coarse-to-fine",
    ) -> None:
        super().__init__(camera, held_out, 1 + tuning_epochs, steps, seed)
        self.positives = positives
        self.negatives = negatives
        self.degraded = degraded
        self.tuning_epochs = tuning_epochs
        self.learning_rate = learning_rate
        self.search = search
        torch.manual_seed(seed)
        self.boosters: Any = nn.ModuleList()  # a LutBooster and a Tuning for each level
        self.tunings: Any = nn.ModuleList()
        for level in LEVELS:
            code_size = (level.window.height - 2, level.window.width - 2)  # the border's pixels have no code
            self.boosters.append(LutBooster(locations, rounds, rule, per_pass).reset(*code_size))
            self.tunings.append(Tuning(*code_size))

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.tunings.parameters(), self.learning_rate)

    @torch.no_grad()
    def result(self) -> MctAligner:
        aligner = MctAligner(self.search).to(self.device)
        full_size, half_size = self._tables()
        aligner.tables = full_size.clone()
        aligner.small_tables = half_size.clone()
        _calibrate(aligner, self.held_out, self.rng(_CALIBRATION_STREAM))
        return aligner

    def training_step(self, step: int) -> None:
        optimizer: Any = self.optimizers()
        optimizer.zero_grad()
        if self.current_epoch > 0:
            done = (self.current_epoch - 1) * self.steps + step
            optimizer.param_groups[0]["lr"] = self._learning_rate_after(done)
            loss = self._ranking_loss(self.rng(done, self.global_rank))
            self.manual_backward(loss)
            self.log_per_epoch("ranking_loss", loss.detach())
        elif step == 0:
            self._boost()
        optimizer.step()  # Lightning counts steps, and so saves checkpoints, only through this call

    def _learning_rate_after(self, done: int) -> float:
        warm_up = (done + 1) / _WARM_UP_STEPS
        decay = 1 - done / (self.tuning_epochs * self.steps)
        return self.learning_rate * min(warm_up, decay)

    def _tables(self) -> list[Tensor]:
        """Of each level, as trained so far."""
        boosted = [booster.tables for booster in self.boosters]
        if not self.tuning_epochs:
            return boosted
        return [tuning(tables) for tuning, tables in zip(self.tunings, boosted, strict=True)]

    def _shoot(self, rng: Rng, faces: int, clutter: int = 0) -> tuple[Shot, float]:
        """A shot, and the width of its faces."""
        width = self.camera.width
        harsh = 0.0
        if self.degraded:
            width = min(rng.log_number(*_WIDTH_RANGE_PX), width)
            harsh = _HARSHNESS
        return self.camera.shoot(rng, width, faces, clutter, harsh), width

    @torch.no_grad()
    def _boost(self) -> None:
        for booster, parts in zip(self.boosters, self._boosting_codes(), strict=True):
            positives_first = torch.cat(parts).transpose(0, 1).flatten(0, 1)
            codes = positives_first[: self.positives + self.negatives]
            is_aligned = torch.arange(len(codes), device=self.device) < self.positives
            Boosting(booster, codes, is_aligned).run()

    def _boosting_codes(self) -> list[list[Tensor]]:
        """By level and by shot, the (faces, 1 + negatives per face, h, w) codes. The levels share their shots."""
        negatives_per_face = math.ceil(self.negatives / self.positives)
        codes: list[list[Tensor]] = [[] for _ in LEVELS]
        for index, done in enumerate(range(0, self.positives, _BOOSTING_FACES)):
            rng = self.rng(_BOOSTING_STREAM, index)
            shot, width = self._shoot(rng, min(_BOOSTING_FACES, self.positives - done))
            for level, parts in zip(LEVELS, codes, strict=True):
                eyes = positive_and_negatives(shot.eyes, level, negatives_per_face, rng)
                parts.append(window_codes(shot.frames, eyes, level.window, width))
        return codes

    def _ranking_loss(self, rng: Rng) -> Tensor:
        """The sum of both levels' losses on one shot."""
        shot, width = self._shoot(rng, _TUNING_FACES, _TUNING_CLUTTER)
        places = torch.cat([shot.eyes, shot.eyes[:_TUNING_CLUTTER]])  # clutter borrows the places of some faces
        loss = torch.zeros((), device=self.device)
        for level, tables, tuning in zip(LEVELS, self._tables(), self.tunings, strict=True):
            eyes = positive_and_rivals(places, level, rng)
            codes = window_codes(shot.frames, eyes, level.window, width)
            loss = loss + tuning.loss(window_scores(codes, tables), _TUNING_FACES)
        return loss


def _calibrate(aligner: MctAligner, camera: Camera, rng: Rng) -> None:
    """Put a confidence of one half midway between the worst good fits and the best clutter, if some fits are good."""
    good_fits, clutter = _calibration_scores(aligner, camera, rng)
    if len(good_fits) > 1:
        middle = (good_fits.quantile(1 - _CALIBRATION_TAIL) + clutter.quantile(_CALIBRATION_TAIL)) / 2
        spread = good_fits.std() / _LOGITS_PER_SIGMA + 1e-6  # never 0, since it divides
        aligner.calibration = torch.stack([middle, spread]).to(aligner.device)


def _calibration_scores(aligner: MctAligner, camera: Camera, rng: Rng) -> tuple[Tensor, Tensor]:
    """The best window's score on the faces that the aligner fits well, and on clutter."""
    faces = _CALIBRATION_FACES
    good_fits = []
    clutter = []
    for width in _CALIBRATION_WIDTHS_PX:
        shot = camera.shoot(rng, width, faces, clutter=faces, harsh=_CALIBRATION_HARSHNESS)
        starts = ROUGH_BOX.move(shot.eyes.repeat(2, 1, 1), rng)
        found, scores = aligner.locate(shot.frames, starts)
        errors = eye_error(offsets_between(shot.eyes, found.eyes[:faces]))
        good_fits.append(scores[:faces][errors < GOOD_FIT])
        clutter.append(scores[faces:])
    return torch.cat(good_fits), torch.cat(clutter)
