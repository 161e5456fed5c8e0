"""Checks of marks and boxes that need no model. Each returns one message per bad row."""

from collections.abc import Sequence

import torch
from torch import Tensor

_STEEPEST = 60.0  # degrees of roll; marks in (y, x) order show about 90


def _points(points: Tensor) -> str:
    return " and ".join(f"({x:g}, {y:g})" for x, y in points.tolist())


def mark_problems(marks: Tensor, boxes: Tensor, origins: Sequence[str]) -> list[str]:
    """Marks that are partial, coincident or in another convention, and boxes with no size."""
    return [f"{origins[i]}: {cause}" for i, cause in sorted(mark_causes(marks, boxes).items())]


def mark_causes(marks: Tensor, boxes: Tensor) -> dict[int, str]:
    """What is wrong with each bad row, by its number."""
    eyes = marks[:, :2]
    across, down = (eyes[:, 1] - eyes[:, 0]).unbind(1)
    roll = torch.rad2deg(torch.atan2(down, across)).abs()

    def partial(values: Tensor) -> Tensor:
        return ~values.isnan().all(1) & ~(values.abs() < 1e7).all(1)

    causes = [
        (partial(eyes.flatten(1)), "the eyes are {eyes}. Give all four as finite numbers, or leave them all empty."),
        (partial(marks[:, 2:].flatten(1)), "give the nose and both mouth corners, or leave them all empty."),
        ((across == 0) & (down == 0), "both eyes are at {left}. Give two different points, or leave the cells empty."),
        (
            (eyes.abs() <= 1).flatten(1).all(1),
            "the eyes at {eyes} look like fractions of the image. Multiply them by its width and height.",
        ),
        (torch.hypot(across, down) < 2, "the eyes at {eyes} are less than 2 pixels apart."),
        (
            roll > 180 - _STEEPEST,
            "the eyes at {eyes} are swapped. The left eye is the one on the image's left, not the subject's.",
        ),
        (
            roll > _STEEPEST,
            "the eyes at {eyes} lie one above the other. Give (x, y), not (y, x), after any EXIF rotation.",
        ),
        (
            partial(boxes) | (boxes[:, 2:] <= 1).any(1),
            "the box is {box}. Give x, y, width and height in pixels, or leave them all empty.",
        ),
    ]
    found: dict[int, str] = {}
    for bad, cause in causes:
        for i in bad.nonzero()[:, 0].tolist():
            box = ", ".join(f"{v:g}" for v in boxes[i].tolist())
            found.setdefault(i, cause.format(eyes=_points(eyes[i]), left=_points(eyes[i, :1]), box=f"({box})"))
    return found


def outside_problems(eyes: Tensor, boxes: Tensor, sizes: Tensor, origins: Sequence[str]) -> list[str]:
    """Eyes outside their image of (N, 2) width and height, and boxes that miss it."""
    slack = 0.5 + 0.25 * (eyes[:, 1] - eyes[:, 0]).norm(dim=1)[:, None, None]  # an eye may be just cut off
    eyes_out = ((eyes < -slack) | (eyes > sizes[:, None] - 1 + slack)).flatten(1).any(1)
    box_out = ((boxes[:, :2] >= sizes) | (boxes[:, :2] + boxes[:, 2:] <= 0)).any(1)
    return [
        f"{origins[i]}: {f'the eyes at {_points(eyes[i])} lie' if eyes_out[i] else 'the box lies'} outside the "
        f"{sizes[i, 0]:g}x{sizes[i, 1]:g} image. Were the marks made for another image size?"
        for i in (eyes_out | box_out).nonzero()[:, 0].tolist()
    ]
