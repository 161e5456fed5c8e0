"""The `mct` aligner: Ban et al.'s search for the window that boosted census tables like best (section II.5)."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from coma_torch.alignment.base import Aligner, Alignment
from coma_torch.geometry.frames import move_marks, pose_offsets
from coma_torch.geometry.templates import TEMPLATES, Template
from coma_torch.geometry.view import Stage, widen
from coma_torch.geometry.warp import Images
from coma_torch.ops.census import CODES, census_codes
from coma_torch.ops.lut import SlidingTables
from coma_torch.runtime.batching import MCT_FACES, chunk_length
from coma_torch.runtime.devices import download
from coma_torch.runtime.errors import require

WINDOW = TEMPLATES["ban"]
SMALL_WINDOW = Template(20, 22, ((4.5, 7), (14.5, 7)))  # half of it
_BYTES_PER_REGION_PIXEL = 8  # its grey level and its code, as an accelerator's free memory is budgeted
SEARCHES = ("coarse-to-fine", "exhaustive", "paper")


class Pose(NamedTuple):
    """A window's size and roll, relative to the eyes that the search starts from."""

    scale: float
    angle_deg: float


@dataclass(frozen=True)
class SearchSpace:
    """Windows to try around given eyes: every pose listed, at every shift of up to `reach` pixels of the window."""

    window: Template
    poses: Sequence[Pose]
    reach: int

    @property
    def region(self) -> Template:
        """The crop, one per pose, that holds all shifts."""
        width = self.window.width + 2 * self.reach
        height = self.window.height + 2 * self.reach
        marks = tuple((x + self.reach, y + self.reach) for x, y in self.window.marks)
        return Template(width, height, marks)

    @property
    def offsets(self) -> Tensor:
        """(poses, 2, 2) the offsets that move the eyes to each pose."""
        scales, angles_deg = torch.tensor(self.poses).T
        return pose_offsets(torch.zeros(2), scales, angles_deg)

    @cached_property
    def stage(self) -> Stage:
        """The canvas that holds the region at every pose."""
        return Stage(self.region, widen(self.region.corners(), self.offsets))


def _grid(least_scale: float, scale_step: float, scales: int, angles_deg: Sequence[float]) -> list[Pose]:
    """A geometric series of scales, each at every angle."""
    return [Pose(least_scale * scale_step**i, angle) for i in range(scales) for angle in angles_deg]


def _quincunx(scale_step: float, angle_step_deg: float) -> list[Pose]:
    """The pose as it is, and the four that are one step off in both scale and angle."""
    scales = (scale_step, 1 / scale_step)
    angles_deg = (angle_step_deg, -angle_step_deg)
    corners = [Pose(scale, angle) for scale in scales for angle in angles_deg]
    return [Pose(1.0, 0.0), *corners]


# The paper searches 10 sizes and 5 angles. Their range (0.6 to 1.45 times the box) and the reach are our choice.
EXHAUSTIVE = SearchSpace(WINDOW, _grid(0.6, 1.103, scales=10, angles_deg=[-20, -10, 0, 10, 20]), reach=10)

# The first step covers about that range at half the resolution, and the others close in. All were chosen by trial.
_COARSE_TO_FINE = (
    SearchSpace(SMALL_WINDOW, _grid(0.63, 1.22, scales=5, angles_deg=[-15, 0, 15]), reach=4),
    SearchSpace(WINDOW, _quincunx(1.06, 3.5), reach=2),
    SearchSpace(WINDOW, _quincunx(1.06**0.6, 3.5 * 0.6), reach=1),
)


class _Step(NamedTuple):
    """What one search found: (N, 2, 2) eyes, their (N,) confidence, and the (N,) score of the best window."""

    eyes: Tensor
    confidence: Tensor
    best_score: Tensor


class _LaidOut(NamedTuple):
    """Tables in the layout for sliding, with the buffer that they were made from."""

    source: Tensor
    sliding: SlidingTables


class MctAligner(Aligner):
    """Scores windows by H = sum of table entries (eq. 2), and takes the lowest (eq. 3).

    Args:
        search: "coarse-to-fine" scans with half-size tables, then twice near the result, each time taking the
            mean of the windows weighted by exp(-H). "exhaustive" takes that mean over 10 sizes x 5 angles x all
            shifts. "paper" takes the single best of those windows.

    Attributes:
        tables: (43, 38, 511) for the census codes of `WINDOW`.
        small_tables: (20, 18, 511) for those of `SMALL_WINDOW`.
        calibration: (2,) the midpoint and the spread in confidence = sigmoid((midpoint - H) / spread).
    """

    kind = "mct"
    sure_from = 0.7  # of 1,500 fits that a misread box put off the face, 16 were above 0.5 and 2 above 0.9
    batch_size = MCT_FACES
    crops_on_device = True
    tables: Tensor
    small_tables: Tensor
    calibration: Tensor

    def __init__(self, search: str = "coarse-to-fine") -> None:
        super().__init__()
        require(search in SEARCHES, f"The search is {search!r}. Give one of {', '.join(SEARCHES)}.")
        self.search = search
        self.register_buffer("tables", _empty_tables(WINDOW))
        self.register_buffer("small_tables", _empty_tables(SMALL_WINDOW))
        self.register_buffer("calibration", torch.tensor([0.0, 1.0]))
        self._laid_out: dict[Template, _LaidOut] = {}

    def refine(self, images: Images, rough_eyes: Tensor) -> Alignment:
        found, _ = self.locate(images, rough_eyes)
        return found

    def locate(self, images: Images, eyes: Tensor) -> tuple[Alignment, Tensor]:
        """`refine`, and the (N,) score of the best window."""
        spaces = _COARSE_TO_FINE if self.search == "coarse-to-fine" else (EXHAUSTIVE,)
        for space in spaces:
            step = self._search(images, eyes, space)
            eyes = step.eyes
        return Alignment(eyes, step.confidence), step.best_score

    def _search(self, images: Images, eyes: Tensor, space: SearchSpace) -> _Step:
        """The weighted mean of the space's windows around these eyes. It waits for the device once."""
        scores = self.surface(images, eyes, space)
        weights, best_score = self._weigh_windows(scores)
        # The eyes are linear in the shift, so the host needs only each pose's weight and its weighted shift.
        pose_weights = weights.sum((2, 3))
        shifts = _weighted_shifts(weights, space.reach)
        shifts, pose_weights, best_score, calibration = download(shifts, pose_weights, best_score, self.calibration)

        midpoint, spread = calibration
        confidence = torch.sigmoid((midpoint - best_score) / spread)
        return _Step(_mean_eyes(eyes, space, pose_weights, shifts), confidence, best_score)

    def _weigh_windows(self, scores: Tensor) -> tuple[Tensor, Tensor]:
        """Weights in the shape of the `surface`, which sum to one for each face, and each face's (N,) lowest score."""
        flat_scores = scores.flatten(1)
        best_score, best_window = flat_scores.min(1, keepdim=True)
        if self.search == "paper":
            weights = torch.zeros_like(flat_scores).scatter_(1, best_window, 1.0)
        else:
            weights = (best_score - flat_scores).softmax(1)
        return weights.view(scores.shape), best_score[:, 0]

    def surface(self, images: Images, eyes: Tensor, space: SearchSpace = EXHAUSTIVE) -> Tensor:
        """(N, poses, shifts in y, shifts in x): the score of every window of the space."""
        region_bytes = _BYTES_PER_REGION_PIXEL * len(space.poses) * len(space.region.pixels)
        length = len(eyes) if self.device.type == "cpu" else chunk_length(region_bytes, self.device)
        parts = [slice(start, start + length) for start in range(0, len(eyes), length)]
        return torch.cat([self._surface(images[part], eyes[part], space) for part in parts])

    def _surface(self, images: Images, eyes: Tensor, space: SearchSpace) -> Tensor:
        view = space.stage.view(images, eyes.cpu(), self.device)
        regions = view.spread(space.offsets).crop(space.region)  # (poses, N, 1, H, W)
        codes = census_codes(regions[:, :, 0].transpose(0, 1))

        # For each row of codes and shift in x, sliding holds a look-up per table column and a sum per table row.
        shifts = 2 * space.reach + 1
        bytes_per_region = 8 * codes.shape[2] * shifts * (space.window.width + space.window.height)
        parts = codes.flatten(0, 1).split(chunk_length(bytes_per_region, self.device))
        sliding = self._sliding_tables(space.window)
        scores = torch.cat([sliding.scores(part) for part in parts])
        return scores.unflatten(0, codes.shape[:2])

    def _sliding_tables(self, window: Template) -> SlidingTables:
        """Laid out once, and again when the buffer is replaced, as by `.to(device)`."""
        tables = self.tables if window == WINDOW else self.small_tables
        cached = self._laid_out.get(window)
        if cached is None or cached.source is not tables:
            cached = _LaidOut(tables, SlidingTables(tables))
            self._laid_out[window] = cached
        return cached.sliding


def _empty_tables(window: Template) -> Tensor:
    """One table for each 3x3 block of the window."""
    return torch.zeros(window.height - 2, window.width - 2, CODES)


def _weighted_shifts(weights: Tensor, reach: int) -> Tensor:
    """(N, poses, 2) the sum of weight times (x, y) shift, over (N, poses, shifts in y, shifts in x) weights."""
    shifts = torch.arange(-reach, reach + 1, device=weights.device)
    x = (weights.sum(2) * shifts).sum(-1)
    y = (weights.sum(3) * shifts).sum(-1)
    return torch.stack([x, y], -1)


def _mean_eyes(eyes: Tensor, space: SearchSpace, pose_weights: Tensor, weighted_shifts: Tensor) -> Tensor:
    """(N, 2, 2) the mean eyes of the windows, from (N, poses) weights and (N, poses, 2) shifts in window pixels."""
    posed_eyes = move_marks(eyes[:, None], space.offsets)
    window_axes = space.window.image_from_crop(posed_eyes)[..., :2]
    shifts_in_image = (window_axes * weighted_shifts[..., None, :]).sum(-1)
    weighted_eyes = posed_eyes * pose_weights[..., None, None]
    return (weighted_eyes + shifts_in_image[:, :, None]).sum(1)
