"""Pictures with no face in them. The ranges of their random sizes and places are round numbers."""

from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageDraw
from torch import Tensor

from coma_torch.data.pixels.arrays import read_pixels
from coma_torch.geometry.frames import EYE_DISTANCE, pose_offsets, similarity
from coma_torch.geometry.pixels import as_float
from coma_torch.geometry.warp import warp
from coma_torch.runtime.errors import missing_extra
from coma_torch.runtime.rng import Rng

# Of scikit-image's other pictures some show people. The rest are kept unseen for the detector's benchmark.
TRAINING_PICTURES = (
    "brick.png",
    "cell.png",
    "chelsea.png",
    "chessboard_GRAY.png",
    "coins.png",
    "grass.png",
    "gravel.png",
    "horse.png",
    "hubble_deep_field.jpg",
    "ihc.png",
    "logo.png",
    "moon.png",
    "motorcycle_left.png",
    "page.png",
    "retina.jpg",
)
_TILES_PER_DRAWN_PICTURE = 300

# The shapes of a dead-leaves picture.
_PIXELS_PER_LEAF = 60
_SMALLEST_RADIUS_PX = 3
_RADIUS_EXPONENT = 0.55  # of 1 / uniform. At 0.5 the radii have the density r^-3, which looks alike at every scale
_SMALLEST_QUANTILE = 1e-4  # keeps the radius finite
_STRETCH = (0.25, 1.3)  # of each axis, in radii
_LINE_SIGMA = 3  # of a line's length along each axis, in radii
_LINE_WIDTH_PX = (1, 5)

# The tiles that are cut from the pictures.
_CENTRE_RANGE = (0.15, 0.85)  # of the picture's width and height
_PIXEL_SIZE_RANGE = (0.35, 2.5)  # in the picture's pixels
_RIGHT_ANGLE_CHANCE = 0.5  # the others are turned by any angle
_INVERTED_CHANCE = 0.3


def make_clutter(count: int, side: int) -> Tensor:
    """(count, 1, side, side) uint8 tiles of real and of drawn pictures. They are the same in every training."""
    drawn = [dead_leaves(seed) for seed in range(count // _TILES_PER_DRAWN_PICTURE)]
    return clutter_tiles(sample_pictures() + drawn, count, side, seed=0)


def sample_pictures(names: Sequence[str] = TRAINING_PICTURES) -> list[Tensor]:
    """Pictures that scikit-image ships, as (1, H, W) floats."""
    package = find_spec("skimage")
    if package is None or package.origin is None:
        raise missing_extra("Training on scikit-image's sample pictures", "train")
    folder = Path(package.origin).parent / "data"
    return [as_float(torch.from_numpy(read_pixels(folder / name)), 1) for name in names]


def dead_leaves(seed: int, side: int = 512) -> Tensor:
    """(1, side, side) overlapping shapes with power-law sizes, whose statistics are those of cluttered scenes."""
    rng = np.random.default_rng(seed)
    picture = Image.new("L", (side, side), 128)
    pen = ImageDraw.Draw(picture)
    for _ in range(side * side // _PIXELS_PER_LEAF):
        _draw_leaf(pen, side, rng)
    return torch.from_numpy(np.array(picture))[None] / 255


def _draw_leaf(pen: ImageDraw.ImageDraw, side: int, rng: np.random.Generator) -> None:
    """A rectangle, a line or, as often as both together, an ellipse."""
    centre = rng.uniform(0, side, 2)
    radius = _SMALLEST_RADIUS_PX / rng.uniform(_SMALLEST_QUANTILE, 1) ** _RADIUS_EXPONENT
    radius = min(radius, side / 4)
    half_size = radius * rng.uniform(*_STRETCH, 2)
    corners = [*(centre - half_size), *(centre + half_size)]
    grey = int(rng.integers(256))
    match rng.integers(4):
        case 0:
            pen.rectangle(corners, fill=grey)
        case 1:
            end = centre + rng.normal(0, _LINE_SIGMA * radius, 2)
            pen.line([*centre, *end], fill=grey, width=int(rng.integers(*_LINE_WIDTH_PX)))
        case _:
            pen.ellipse(corners, fill=grey)


def clutter_tiles(pictures: Sequence[Tensor], count: int, side: int, seed: int) -> Tensor:
    """(count, 1, side, side) uint8 pieces of the pictures, at random places, sizes, angles and polarities."""
    rng = Rng(seed)
    chosen = [pictures[index] for index in rng.below(len(pictures), count).tolist()]
    tiles = warp(chosen, _random_placements(chosen, side, rng), (side, side))
    inverted = rng.chance(_INVERTED_CHANCE, count, 1, 1, 1)
    tiles = torch.where(inverted, 1 - tiles, tiles)
    return (tiles * 255).round().byte()


def _random_placements(pictures: Sequence[Tensor], side: int, rng: Rng) -> Tensor:
    """(N, 2, 3) picture_from_tile. A tile is posed as a face would be, by two points to each side of its centre."""
    count = len(pictures)
    sizes = torch.tensor([(picture.shape[2], picture.shape[1]) for picture in pictures])  # width and height
    at_right_angle = rng.chance(_RIGHT_ANGLE_CHANCE, count)
    angle_deg = torch.where(at_right_angle, rng.below(4, count) * 90.0, rng.uniform(0, 360, count))
    centre = sizes * rng.uniform(*_CENTRE_RANGE, count, 2)
    pixel_size = rng.log_uniform(*_PIXEL_SIZE_RANGE, count)
    points = torch.tensor([[-EYE_DISTANCE / 2, 0], [EYE_DISTANCE / 2, 0]])
    in_picture = points + pose_offsets(centre, pixel_size, angle_deg)
    return similarity(points + side / 2, in_picture)
