"""Pictures with no face in them."""

from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageDraw
from torch import Tensor

from coma_torch.data.pixels.arrays import read_pixels
from coma_torch.geometry.frames import pose_offsets, similarity
from coma_torch.geometry.pixels import as_float
from coma_torch.geometry.warp import warp
from coma_torch.runtime.errors import missing_extra
from coma_torch.runtime.rng import Rng

# Of scikit-image's other pictures some show people. The rest are kept unseen for the detector's benchmark.
TRAINING_PICTURES = (
    *("brick.png", "cell.png", "chelsea.png", "chessboard_GRAY.png", "coins.png", "grass.png", "gravel.png"),
    *("horse.png", "hubble_deep_field.jpg", "ihc.png", "logo.png", "moon.png", "motorcycle_left.png", "page.png"),
    "retina.jpg",
)


def sample_pictures(names: Sequence[str] = TRAINING_PICTURES) -> list[Tensor]:
    """Pictures that scikit-image ships, as (1, H, W) floats."""
    package = find_spec("skimage")
    if package is None or package.origin is None:
        raise missing_extra("Training on scikit-image's sample pictures", "train")
    return [as_float(torch.from_numpy(read_pixels(Path(package.origin).parent / "data" / name)), 1) for name in names]


def dead_leaves(seed: int, side: int = 512) -> Tensor:
    """(1, side, side) overlapping shapes with power-law sizes, whose statistics are those of cluttered scenes."""
    rng = np.random.default_rng(seed)
    picture = Image.new("L", (side, side), 128)
    pen = ImageDraw.Draw(picture)
    for _ in range(side * side // 60):
        centre, radius = rng.uniform(0, side, 2), min(3 / rng.uniform(1e-4, 1) ** 0.55, side / 4)
        half = radius * rng.uniform(0.25, 1.3, 2)
        corners, grey = [*(centre - half), *(centre + half)], int(rng.integers(256))
        match rng.integers(4):
            case 0:
                pen.rectangle(corners, fill=grey)
            case 1:
                pen.line([*centre, *(centre + rng.normal(0, 3 * radius, 2))], fill=grey, width=int(rng.integers(1, 5)))
            case _:
                pen.ellipse(corners, fill=grey)
    return torch.from_numpy(np.array(picture))[None] / 255


def clutter_tiles(pictures: Sequence[Tensor], count: int, side: int, seed: int) -> Tensor:
    """(count, 1, side, side) uint8 pieces of the pictures, at random places, sizes, angles and polarities."""
    rng = Rng(seed)
    chosen = [pictures[i] for i in rng.below(len(pictures), count).tolist()]
    sizes = torch.tensor([picture.shape[:0:-1] for picture in chosen])
    angle = torch.where(rng.chance(0.5, count), rng.below(4, count) * 90.0, rng.uniform(0, 360, count))
    ends = torch.tensor([[-14.0, 0], [14, 0]])
    placed = ends + pose_offsets(sizes * rng.uniform(0.15, 0.85, count, 2), rng.log_uniform(0.35, 2.5, count), angle)
    tiles = warp(chosen, similarity(ends + side / 2, placed), (side, side))
    return (torch.where(rng.chance(0.3, count, 1, 1, 1), 1 - tiles, tiles) * 255).round().byte()
