"""Arguments that give one value for each image, or one for all."""

import math
from collections.abc import Iterable, Sequence

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from coma_torch.runtime.errors import InputError, require

type Texts = str | int | Iterable[object]
"""One name or number for all images, or a list, array, tensor or column of them."""

type Numbers = Tensor | ArrayLike
"""A tensor, an array or nested lists."""


def text_per_image(values: Texts | None, count: int, name: str) -> list[str]:
    """Text for each image, which is empty where the value is None or NaN."""
    if values is not None and hasattr(values, "tolist"):
        values = values.tolist()
    if isinstance(values, str) or not isinstance(values, Iterable):
        return [_as_text(values)] * count
    texts = [_as_text(value) for value in values]
    require(len(texts) == count, f"There are {count} images, but {len(texts)} {name}.")
    return texts


def _as_text(value: object) -> str:
    is_nan = isinstance(value, float) and math.isnan(value)
    return "" if value is None or is_nan else str(value)


def numbers_per_image(values: Numbers | None, count: int, name: str, shapes: Sequence[tuple[int, ...]]) -> Tensor:
    """(count, *shape) float32 on the CPU, for one of the shapes. Without values, it is NaN in the first shape."""
    if values is None:
        return torch.full((count, *shapes[0]), torch.nan)
    expected = " or ".join(str((count, *shape)) for shape in shapes)
    try:
        numbers = values.detach() if isinstance(values, Tensor) else torch.from_numpy(np.array(values, np.float32))
    except (TypeError, ValueError):
        raise InputError(f"{name} must be numbers of the shape {expected}.") from None
    if numbers.shape in shapes:
        numbers = numbers.expand(count, *numbers.shape).clone()
    fits = numbers.shape[1:] in shapes and len(numbers) == count
    require(fits, f"{name} must be {expected}, not {tuple(numbers.shape)}.")
    return numbers.float().cpu()
