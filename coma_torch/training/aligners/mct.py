"""Training the `mct` aligner: boosting, then tuning the tables by gradient on a ranking loss."""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from coma_torch.alignment.booster import Boosting, LutBooster
from coma_torch.alignment.mct import SMALL_WINDOW, WINDOW, MctAligner
from coma_torch.geometry.frames import eye_error, move_marks, offsets_between
from coma_torch.geometry.pixels import gaussian_blur, sample
from coma_torch.geometry.templates import Template
from coma_torch.ops.census import CODES, census_codes
from coma_torch.ops.lut import window_scores
from coma_torch.runtime.devices import upload
from coma_torch.runtime.rng import Rng
from coma_torch.training.runner import Training
from coma_torch.training.synthetic.camera import Camera, random_poses

_FACES_PER_SHOT = 250
_RIVALS = 23  # windows that the aligned one must beat, per face and step
_RANK = 24


def window_codes(frames: Tensor, eyes: Tensor, window: Template, width: float) -> Tensor:
    """(N, K, h, w) codes of the windows at (N, K, 2, 2) eyes, in frames whose faces are about that wide."""
    step = width / 2 / window.eye_distance
    if step > 1:
        frames = gaussian_blur(frames, frames.new_full((len(frames),), 0.5 * math.sqrt(step**2 - 1)))
    (x, y), matrices = (upload(t, frames.device) for t in (window.pixels.T.contiguous(), window.image_from_crop(eyes)))
    return census_codes(sample(frames, matrices[:, :, None], x, y)[:, 0].unflatten(-1, window.size))


def _aligned(eyes: Tensor, window: Template, rng: Rng) -> Tensor:
    """The eyes of positives. The half-size scan steps coarsely, so its positives are that far off."""
    return eyes if window == WINDOW else random_poses(eyes, rng, 0.03, 0.055, 4.3)


class Tuning(nn.Module):
    """A boosted table's scale, plus a low-rank and mostly smooth change that few faces are enough to learn."""

    def __init__(self, height: int, width: int) -> None:
        super().__init__()
        bits = (torch.arange(CODES)[:, None] >> torch.arange(9) & 1) - 0.5
        self.codes = nn.Parameter(torch.cat([bits * 2, torch.randn(CODES, _RANK - 9) * 0.5], 1))
        self.maps = nn.ParameterList(torch.zeros(1, _RANK, -(-height // k), -(-width // k)) for k in (1, 2, 4))
        self.log_scale = nn.Parameter(torch.tensor(-1.0))
        self.threshold = nn.Parameter(torch.tensor(0.0))

    def forward(self, tables: Tensor) -> Tensor:
        size = tables.shape[:2]
        maps = 0.3 * self.maps[0] + sum(F.interpolate(m, size, mode="bilinear") for m in list(self.maps)[1:])
        return tables * self.log_scale.exp() + maps[0].permute(1, 2, 0) @ self.codes.T * (2 / size.numel() ** 0.5 * 0.1)


class MctTraining(Training):
    """The first epoch boosts the full-size and the half-size tables. Each further epoch tunes both."""

    def __init__(
        self,
        camera: Camera,
        held_out: Camera,
        seed: int = 0,
        positives: int = 10_000,
        negatives: int = 50_000,
        locations: int = 1000,
        rounds: int = 1500,
        rule: str = "real",
        per_pass: int = 32,
        degraded: bool = True,
        tuning_epochs: int = 8,
        steps: int = 500,
        learning_rate: float = 0.02,
        search: str = "coarse-to-fine",
    ) -> None:
        super().__init__(camera, held_out, 1 + tuning_epochs, steps, seed)
        self.positives, self.negatives, self.degraded = positives, negatives, degraded
        self.learning_rate, self.search = learning_rate, MctAligner(search).search
        torch.manual_seed(seed)
        self.windows = (WINDOW, SMALL_WINDOW)
        sizes = [(window.height - 2, window.width - 2) for window in self.windows]
        self.boosters = nn.ModuleList(LutBooster(locations, rounds, rule, per_pass).reset(*size) for size in sizes)
        self.tunings = nn.ModuleList(Tuning(*size) for size in sizes)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.tunings.parameters(), self.learning_rate)

    def _tables(self) -> list[Tensor]:
        pairs = zip(self.tunings, self.boosters, strict=True)
        return [
            tuning(booster.tables) if self.epochs > 1 else booster.get_buffer("tables") for tuning, booster in pairs
        ]

    @torch.no_grad()
    def result(self) -> MctAligner:
        aligner = MctAligner(self.search).to(self.device)
        aligner.tables, aligner.small_tables = (tables.clone() for tables in self._tables())
        rng, faces, others = self.rng(-2), [], []
        for width in (13, 20, 28, 53):
            frames, eyes = self.held_out.shoot(rng, width, 48, clutter=48, harsh=0.3)
            (found, _), scores = aligner.locate(frames, random_poses(eyes.repeat(2, 1, 1), rng, 0.1, 0.08, 4))
            faces.append(scores[:48][eye_error(offsets_between(eyes, found[:48])) < 0.15])
            others.append(scores[48:])
        if len(good := torch.cat(faces)) > 1:  # midway between the worst good fits and the best non-faces
            middle = (good.quantile(0.97) + torch.cat(others).quantile(0.03)) / 2
            aligner.calibration = torch.stack([middle, good.std() / 3 + 1e-6]).to(self.device)
        return aligner

    def _shoot(self, rng: Rng, faces: int, clutter: int = 0) -> tuple[Tensor, Tensor, float]:
        width = rng.log_number(10, 56) if self.degraded else math.inf
        width = min(width, self.camera.width)
        return *self.camera.shoot(rng, width, faces, clutter, harsh=0.4 * self.degraded), width

    def training_step(self, step: int) -> None:
        optimizer: Any = self.optimizers()
        optimizer.zero_grad()
        if self.current_epoch:
            done = (self.current_epoch - 1) * self.steps + step
            rate = min((done + 1) / 30, 1 - done / ((self.epochs - 1) * self.steps))
            optimizer.param_groups[0]["lr"] = self.learning_rate * rate
            loss = self._ranking_loss(self.rng(done, self.global_rank))
            self.manual_backward(loss)
            self.record("ranking_loss", loss.detach())
        elif step == 0:
            self._boost()
        optimizer.step()  # Lightning counts steps, and so saves checkpoints, only through this call

    @torch.no_grad()
    def _boost(self) -> None:
        each = -(-self.negatives // self.positives)
        codes: list[list[Tensor]] = [[], []]
        for shot, start in enumerate(range(0, self.positives, _FACES_PER_SHOT)):
            rng = self.rng(-1, shot)
            frames, eyes, width = self._shoot(rng, min(_FACES_PER_SHOT, self.positives - start))
            for found, window, (nearest, farthest) in zip(codes, self.windows, ((2, 14), (5, 20)), strict=True):
                moves = rng.host.normal(1, len(eyes), each, 2, 2) + rng.host.normal(1.2, len(eyes), each, 1, 2)
                moves *= (rng.host.log_uniform(nearest, farthest, len(eyes), each) / (28 * eye_error(moves)))[
                    ..., None, None
                ]
                placed = torch.cat([_aligned(eyes, window, rng)[:, None], move_marks(eyes[:, None], moves)], 1)
                found.append(window_codes(frames, placed, window, width))
        for booster, found in zip(self.boosters, codes, strict=True):
            assert isinstance(booster, LutBooster)
            samples = torch.cat(found).transpose(0, 1).flatten(0, 1)[: self.positives + self.negatives]
            Boosting(booster, samples, torch.arange(len(samples), device=self.device) < self.positives).run()

    def _ranking_loss(self, rng: Rng) -> Tensor:
        """Which of these windows is the aligned one? Its answer makes exp(-H) the posterior over poses."""
        faces, others = 32, 4
        frames, eyes, width = self._shoot(rng, faces, others)
        eyes = torch.cat([eyes, eyes[:others]])
        loss = torch.zeros((), device=self.device)
        for window, tables, tuning, (low, high) in zip(
            self.windows, self._tables(), self.tunings, ((0.025, 0.11), (0.08, 0.25)), strict=True
        ):
            # The rivals scatter round a centre that is itself off, so their places do not give the answer away.
            spread, target = rng.host.log_uniform(low, high, len(eyes)), _aligned(eyes, window, rng)
            centre = random_poses(target, rng, spread, 1.2 * spread, 65 * spread).repeat_interleave(_RIVALS, 0)
            spread = spread.repeat_interleave(_RIVALS)
            rivals = random_poses(centre, rng, spread, 1.2 * spread, 65 * spread).unflatten(0, (-1, _RIVALS))
            scores = window_scores(window_codes(frames, torch.cat([target[:, None], rivals], 1), window, width), tables)
            level = (scores - 10 * tuning.get_parameter("threshold")) / 3  # keeps non-faces above faces, for confidence
            loss = loss - (-scores[:faces]).log_softmax(1)[:, 0].mean()
            loss = loss + 0.2 * (F.softplus(level[:faces, 0]).mean() + F.softplus(-level[faces:].amin(1)).mean())
        return loss
