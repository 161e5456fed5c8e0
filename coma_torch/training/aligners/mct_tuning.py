"""Tuning boosted tables by gradient, which is our addition to Ban et al. Its numbers were chosen by trial, on LFW."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from coma_torch.ops.census import CODES

_BITS = 9  # of a census code
_RANK = 24  # of the change to the tables
_RANDOM_FEATURE_SIGMA = 0.5
_MAP_STRIDES = (1, 2, 4)  # in locations
_FINEST_MAP_GAIN = 0.3  # so that it learns more slowly than the smooth ones
_CHANGE_GAIN = 0.2  # divided by the root of the number of locations, so that both windows' scores move alike
_FIRST_LOG_SCALE = -1.0

_THRESHOLD_GAIN = 10  # lets Adam's small steps cover the range of the scores
_THRESHOLD_SOFTNESS = 3  # in units of the score
_THRESHOLD_WEIGHT = 0.2


class Tuning(nn.Module):
    """A boosted table's scale, plus a low-rank and mostly smooth change that few faces are enough to learn.

    tuned[y, x, code] = exp(log_scale) * boosted[y, x, code] + gain * sum_r map[r, y, x] * codes[code, r]

    Each code's features start as its nine bits and some random numbers. The map is the sum of three resolutions.
    """

    def __init__(self, height: int, width: int) -> None:
        super().__init__()
        bits = (torch.arange(CODES)[:, None] >> torch.arange(_BITS)) & 1
        signs = 2.0 * bits - 1
        random_features = torch.randn(CODES, _RANK - _BITS) * _RANDOM_FEATURE_SIGMA
        self.codes = nn.Parameter(torch.cat([signs, random_features], 1))
        sizes = [(math.ceil(height / stride), math.ceil(width / stride)) for stride in _MAP_STRIDES]
        self.maps = nn.ParameterList(torch.zeros(1, _RANK, *size) for size in sizes)
        self.log_scale = nn.Parameter(torch.tensor(_FIRST_LOG_SCALE))
        self.threshold = nn.Parameter(torch.tensor(0.0))

    def forward(self, tables: Tensor) -> Tensor:
        """(H, W, 511) tuned tables from the boosted ones."""
        size = tables.shape[:2]
        finest, *coarser = self.maps
        smooth = sum(F.interpolate(coarse, size, mode="bilinear") for coarse in coarser)
        summed_map = (_FINEST_MAP_GAIN * finest + smooth)[0]
        change = summed_map.permute(1, 2, 0) @ self.codes.T
        return tables * self.log_scale.exp() + change * (_CHANGE_GAIN / size.numel() ** 0.5)

    def loss(self, scores: Tensor, faces: int) -> Tensor:
        """The cross-entropy of "which window is the aligned one?", which makes exp(-H) the posterior over poses.

        A second term keeps aligned faces below a learnt threshold and all clutter above it, for the confidence.

        Args:
            scores: (N, K) H of each frame's windows. The first `faces` frames show a face, in their first window.
        """
        log_posterior = (-scores[:faces]).log_softmax(1)
        ranking = -log_posterior[:, 0].mean()
        above_threshold = (scores - _THRESHOLD_GAIN * self.threshold) / _THRESHOLD_SOFTNESS
        missed_faces = F.softplus(above_threshold[:faces, 0]).mean()
        false_faces = F.softplus(-above_threshold[faces:].amin(1)).mean()
        return ranking + _THRESHOLD_WEIGHT * (missed_faces + false_faces)
