"""The `edge` aligner: our reconstruction of the edge-based eye detector that Ban et al. compare with.

The paper gives it a few sentences and no numbers, so all those here were chosen by trial. Lengths are in pixels of
the chip, whose eyes are 28 apart.
"""

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from kornia.contrib import connected_components_union_find
from kornia.filters import box_blur, sobel
from torch import Tensor

from coma_torch.alignment.eye_detector import EyeDetector
from coma_torch.geometry.templates import Template

_CHIP = Template(64, 32, ((17.5, 16), (45.5, 16)))

_SURROUND = 7  # the side of the square whose mean a pixel is compared with
_LEAST_DARKNESS = 1.3  # in standard deviations of the chip's darkness
_CANDIDATES = 12  # the largest blobs of a chip

# An eye's blob. Spreads are standard deviations of its pixels' places.
_LEAST_AREA = 6
_MOST_AREA = 160
_MOST_SPREAD_X = 5.5
_MOST_SPREAD_Y = 4
_MOST_ASPECT = 1.4  # of the spread in y to that in x

# The deviations of a pair of blobs from the chip's eyes that each cost 1. A cost is a sum of squares.
_GAP_SIGMA = 3
_TILT_SIGMA = 2
_LOG_AREA_SIGMA = 0.6
_MIDDLE_SIGMA = 3.5
_MIDDLE_DROP = 1.5  # a pair is expected a little low, since brows pass every other check
_MOST_COST = 14


class Blobs(NamedTuple):
    """The largest connected components of each chip. Each field is (N, B), and places are weighted by darkness."""

    area: Tensor
    x: Tensor
    y: Tensor
    spread_x: Tensor
    spread_y: Tensor


class EdgeAligner(EyeDetector):
    """Adaptive Sobel edges, connected labelling, then checks of size, shape and symmetry (after Yoon et al.)."""

    kind = "edge"
    chip = _CHIP

    def eyes_in(self, chips: Tensor) -> Tensor:
        darkness = box_blur(chips, _SURROUND, border_type="replicate", separable=True) - chips
        mask = _dark_side_of_edges(chips, darkness)
        blobs = largest_blobs(mask, darkness)
        return _best_pair(blobs)


def _dark_side_of_edges(chips: Tensor, darkness: Tensor) -> Tensor:
    """(N, 1, H, W) bool. It holds an eye, and not the bright gap that would join the eye to its brow."""
    strength = sobel(chips, normalized=False, eps=0)
    is_edge = strength > strength.mean((2, 3), keepdim=True)
    near_edge = F.max_pool2d(is_edge.float(), kernel_size=3, stride=1, padding=1) > 0
    is_dark = darkness > _LEAST_DARKNESS * darkness.std((2, 3), keepdim=True)
    return near_edge & is_dark


def largest_blobs(mask: Tensor, darkness: Tensor) -> Blobs:
    """The moments of the largest 8-connected components of (N, 1, H, W) masks. Spare places have no area."""
    height, width = mask.shape[2:]
    x = torch.arange(width, device=mask.device).float()
    y = torch.arange(height, device=mask.device).float()[:, None]
    moment_x = darkness * x
    moment_y = darkness * y
    terms = [torch.ones_like(darkness), darkness, moment_x, moment_y, moment_x * x, moment_y * y]
    sums = _sum_by_component(mask, torch.cat(terms, 1))

    largest = sums[:, :1].topk(_CANDIDATES).indices
    area, mass, *moments = sums.take_along_dim(largest, 2).unbind(1)
    mass = mass.clamp(min=1e-9)
    mean_x, mean_y, mean_xx, mean_yy = (moment / mass for moment in moments)
    spread_x = (mean_xx - mean_x * mean_x).clamp(min=0).sqrt()
    spread_y = (mean_yy - mean_y * mean_y).clamp(min=0).sqrt()
    return Blobs(area, mean_x, mean_y, spread_x, spread_y)


def _sum_by_component(mask: Tensor, terms: Tensor) -> Tensor:
    """(N, T, labels) the sums of (N, T, H, W) terms over each component of (N, 1, H, W) masks."""
    count, _, height, width = mask.shape
    # kornia labels a component by its first 2x2 block, counting from 1 through the whole batch.
    blocks = math.ceil(height / 2) * math.ceil(width / 2)
    blocks_before = blocks * torch.arange(count, device=mask.device)
    labels = connected_components_union_find(mask).flatten(2)
    labels = (labels - blocks_before[:, None, None]).clamp(min=0)

    terms = terms.flatten(2)
    sums = terms.new_zeros(count, terms.shape[1], 1 + blocks)
    sums.scatter_add_(2, labels.expand_as(terms), terms)
    return sums[..., 1:]  # label 0 is the background


def _best_pair(blobs: Blobs) -> Tensor:
    """(N, 2, 2) the centres of the two blobs that are most like a pair of eyes, or NaN where none will do."""
    eye_like = _is_eye_like(blobs)
    both_eye_like = eye_like[:, :, None] & eye_like[:, None, :]
    costs = torch.where(both_eye_like, _pair_costs(blobs), torch.inf)
    cost, pair = costs.flatten(1).min(1)

    left_and_right = torch.stack([pair // _CANDIDATES, pair % _CANDIDATES], 1)
    centres = torch.stack([blobs.x, blobs.y], -1)
    eyes = centres.take_along_dim(left_and_right[..., None], 1)
    found = cost < _MOST_COST
    return torch.where(found[:, None, None], eyes, torch.nan)


def _is_eye_like(blobs: Blobs) -> Tensor:
    """(N, B) whether a blob has an eye's size and shape."""
    right_area = (blobs.area >= _LEAST_AREA) & (blobs.area <= _MOST_AREA)
    compact = (blobs.spread_x < _MOST_SPREAD_X) & (blobs.spread_y < _MOST_SPREAD_Y)
    not_upright = blobs.spread_y < _MOST_ASPECT * blobs.spread_x
    return right_area & compact & not_upright


def _pair_costs(blobs: Blobs) -> Tensor:
    """(N, B, B) how unlike the chip's eyes each pair is, indexed [face, left blob, right blob]."""
    left = Blobs(*(field[:, :, None] for field in blobs))
    right = Blobs(*(field[:, None, :] for field in blobs))
    (left_eye_x, eye_y), (right_eye_x, _) = _CHIP.marks

    gap_error = right.x - left.x - _CHIP.eye_distance
    tilt = right.y - left.y
    area_ratio = right.area.clamp(min=1) / left.area.clamp(min=1)
    middle_error_x = (right.x + left.x - left_eye_x - right_eye_x) / 2
    middle_error_y = (right.y + left.y) / 2 - eye_y - _MIDDLE_DROP

    cost = (gap_error / _GAP_SIGMA).square()
    cost += (tilt / _TILT_SIGMA).square()
    cost += (area_ratio.log() / _LOG_AREA_SIGMA).square()
    cost += (middle_error_x / _MIDDLE_SIGMA).square()
    cost += (middle_error_y / _MIDDLE_SIGMA).square()
    return cost
