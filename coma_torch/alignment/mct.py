"""The `mct` aligner: Ban et al.'s search for the window that boosted census tables like best."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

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
SMALL_WINDOW = Template(20, 22, ((4.5, 7), (14.5, 7)))
SEARCHES = ("coarse-to-fine", "exhaustive", "paper")


@dataclass(frozen=True)
class Space:
    """Windows to try around given eyes: every size and angle listed, at every shift of up to `reach` pixels."""

    window: Template
    poses: Sequence[tuple[float, float]]
    reach: int

    @property
    def region(self) -> Template:
        """The crop, one per pose, that holds all shifts."""
        marks = tuple((x + self.reach, y + self.reach) for x, y in self.window.marks)
        return Template(self.window.width + 2 * self.reach, self.window.height + 2 * self.reach, marks)

    @property
    def offsets(self) -> Tensor:
        """(poses, 2, 2)."""
        return pose_offsets(torch.zeros(2), *torch.tensor(self.poses).T)

    @cached_property
    def stage(self) -> Stage:
        """The canvas that holds the region at every pose."""
        return Stage(self.region, widen(self.region.corners(), self.offsets))


def _grid(sizes: Sequence[float], angles: Sequence[float]) -> list[tuple[float, float]]:
    return [(size, angle) for size in sizes for angle in angles]


EXHAUSTIVE = Space(WINDOW, _grid([0.6 * 1.103**i for i in range(10)], [-20, -10, 0, 10, 20]), reach=10)
_COARSE = Space(SMALL_WINDOW, _grid([0.63 * 1.22**i for i in range(5)], [-15, 0, 15]), reach=4)
_STAR = [(1.0, 0.0), (1.06, 3.5), (1.06, -3.5), (1 / 1.06, 3.5), (1 / 1.06, -3.5)]
_FINE = (Space(WINDOW, _STAR, reach=2), Space(WINDOW, [(s**0.6, a * 0.6) for s, a in _STAR], reach=1))


class MctAligner(Aligner):
    """Scores windows by H = sum of table entries (eq. 2), and takes the lowest (eq. 3).

    Args:
        search: "coarse-to-fine" scans with half-size tables, then twice near the result, each time taking the
            mean of the windows weighted by exp(-H). "exhaustive" takes that mean over 10 sizes x 5 angles x all
            shifts. "paper" takes the single best of those windows.
    """

    kind = "mct"
    sure_from = 0.7  # of 1,500 fits that a misread box put off the face, 16 were above 0.5 and 2 above 0.9
    batch_size = MCT_FACES
    tables: Tensor
    small_tables: Tensor
    calibration: Tensor

    def __init__(self, search: str = "coarse-to-fine") -> None:
        super().__init__()
        require(search in SEARCHES, f"The search is {search!r}. Give one of {', '.join(SEARCHES)}.")
        self.search = search
        self.register_buffer("tables", torch.zeros(WINDOW.height - 2, WINDOW.width - 2, CODES))
        self.register_buffer("small_tables", torch.zeros(SMALL_WINDOW.height - 2, SMALL_WINDOW.width - 2, CODES))
        self.register_buffer("calibration", torch.tensor([0.0, 1.0]))  # H at a confidence of 1/2, and its spread
        self._laid_out: dict[Template, tuple[Tensor, SlidingTables]] = {}

    def refine(self, images: Images, rough_eyes: Tensor) -> Alignment:
        return self.locate(images, rough_eyes)[0]

    def locate(self, images: Images, eyes: Tensor) -> tuple[Alignment, Tensor]:
        """`refine`, and the (N,) score of the best window."""
        for space in (_COARSE, *_FINE) if self.search == "coarse-to-fine" else (EXHAUSTIVE,):
            scores = self.surface(images, eyes, space)
            flat, shifts = scores.flatten(1), torch.arange(-space.reach, space.reach + 1, device=self.device)
            best, where = flat.min(1, keepdim=True)
            weights = (
                torch.zeros_like(flat).scatter_(1, where, 1.0) if self.search == "paper" else (best - flat).softmax(1)
            )
            weights = weights.view(scores.shape)
            # The eyes are linear in the shift, so each pose needs only its weight and its weighted shift.
            shift = torch.stack([(weights.sum(2) * shifts).sum(-1), (weights.sum(3) * shifts).sum(-1)], -1)
            shift, weight, score, (middle, spread) = download(shift, weights.sum((2, 3)), best[:, 0], self.calibration)
            posed = move_marks(eyes[:, None], space.offsets)
            moves = (space.window.image_from_crop(posed)[..., :2] * shift[..., None, :]).sum(-1)
            eyes = (posed * weight[..., None, None] + moves[:, :, None]).sum(1)
        return Alignment(eyes, torch.sigmoid((middle - score) / spread)), score

    def surface(self, images: Images, eyes: Tensor, space: Space = EXHAUSTIVE) -> Tensor:
        """(N, poses, shifts in y, shifts in x): the score of every window of the space."""
        view = space.stage.view(images, eyes.cpu(), self.device).spread(space.offsets)
        codes = census_codes(view.crop(space.region)[:, :, 0].transpose(0, 1))
        sliding, side = self._sliding(space.window), 2 * space.reach + 1
        length = chunk_length(8 * codes.shape[2] * side * (space.window.width + space.window.height), self.device)
        return torch.cat([sliding.scores(part) for part in codes.flatten(0, 1).split(length)]).unflatten(
            0, codes.shape[:2]
        )

    def _sliding(self, window: Template) -> SlidingTables:
        tables = self.tables if window == WINDOW else self.small_tables
        if window not in self._laid_out or self._laid_out[window][0] is not tables:
            self._laid_out[window] = (tables, SlidingTables(tables))
        return self._laid_out[window][1]
