"""Aligned crops from images and marks, as one differentiable step."""

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from coma_torch.data.pixels.arrays import ImagesLike, as_images
from coma_torch.geometry.frames import MARK_SHAPES, eye_distance
from coma_torch.geometry.templates import Template, as_template
from coma_torch.geometry.warp import Images, blacken_border, warp
from coma_torch.runtime.errors import InputError, refuse, require
from coma_torch.runtime.limits import MAX_COORDINATE


def crop(
    images: ImagesLike,
    marks: Tensor | ArrayLike,
    template: Template | str = "arcface",
    channels: int | None = None,
) -> Tensor:
    """Align one face from each image to a template.

    These are the crops that recognizers see and that `coma align --crops` writes. A crop that shrinks its image is
    anti-aliased, and past the image's edge the border repeats or, under "insightface", is black. Gradients flow to
    float images and to the marks.

    Args:
        images: One image, (N, C, H, W), or a list of (C, H, W) tensors, (H, W, C) RGB arrays, Pillow images or paths,
            of any sizes. Values are integers, or floats in 0..1.
        marks: (N, 2, 2) or (N, 5, 2) as (x, y) in pixels, or (2, 2) or (5, 2) for one image. The first is the eye on
            the left of an upright face; any roll is undone. A face whose nose and mouth are NaN is cropped by its eyes.
        template: A `Template`, its name, or text such as "96x112:30,52,66,52". Its mask is not applied.
        channels: 1 for grey, or 3. By default 3 if any image has colour.

    Returns:
        (N, C, H, W) float32 crops in 0..1, on the first image's device. For one image N is 1.

    Example:
        >>> import coma_torch as coma
        >>> (image,) = coma.load_orl()[:1].images()
        >>> eyes = torch.tensor([[27.0, 51.0], [63.0, 50.0]], requires_grad=True)
        >>> crops = coma.crop(image, eyes, "arcface")
        >>> crops.shape
        torch.Size([1, 1, 112, 112])
        >>> crops.mean().backward()
        >>> eyes.grad.shape
        torch.Size([2, 2])
    """
    template = as_template(template)
    require(channels in (None, 1, 3), f"channels is {channels!r}. Give 1 for grey, or 3.")
    tensors = as_images(images, differentiable=True)
    image_from_crop = template.image_from_crop(_checked_marks(marks, len(tensors)))
    if channels is None:
        channels = _most_channels(tensors)
    crops = warp(tensors, image_from_crop, template.size, channels, device=_device_of(tensors))
    if template.black_border:
        crops = blacken_border(crops, tensors, image_from_crop)
    crops.detach().clamp_(0, 1)  # detached, so that a white pixel which rounding took past 1 keeps its gradient
    return crops


def _most_channels(images: Images) -> int:
    if isinstance(images, Tensor):
        return images.shape[1]
    return max((image.shape[0] for image in images), default=3)


def _device_of(images: Images) -> torch.device | None:
    if isinstance(images, Tensor):
        return images.device
    return images[0].device if images else None


def _checked_marks(marks: Tensor | ArrayLike, image_count: int) -> Tensor:
    """(N, K, 2) float32 marks on the host, still attached to their graph."""
    try:
        given = _as_tensor(marks)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"Marks must be numbers of the shape (N, 2, 2) or (N, 5, 2): {error}") from None
    batch = given[None] if given.ndim == 2 else given
    require(
        batch.shape[1:] in MARK_SHAPES,
        f"Marks must have the shape (N, 2, 2) or (N, 5, 2), indexed [face, mark, xy], not {tuple(given.shape)}.",
    )
    require(
        len(batch) == image_count,
        f"The number of images is {image_count}, and that of faces with marks is {len(batch)}. "
        "Give one image for each face, and repeat an image that holds several.",
    )
    batch = batch.cpu().float()
    refuse(_mark_problems(batch.detach()))
    return batch


def _as_tensor(marks: Tensor | ArrayLike) -> Tensor:
    if isinstance(marks, Tensor):
        return marks
    if isinstance(marks, list | tuple) and marks:  # its items may be tensors that have gradients
        return torch.stack([_as_tensor(item) for item in marks])
    return torch.from_numpy(np.array(marks, dtype=np.float32))


def _mark_problems(marks: Tensor) -> list[str]:
    """One message for each face that cannot be cropped."""
    eyes = marks[:, :2]
    usable = (marks.abs() < MAX_COORDINATE).all(2)  # false for NaN
    has_eyes = usable[:, :2].all(1)
    has_only_eyes = marks[:, 2:].isnan().flatten(1).all(1)
    is_whole = usable.all(1) | has_only_eyes
    are_fractions = (eyes.abs() <= 1).flatten(1).all(1)
    bad_rows_by_cause = {
        "the eyes must be finite numbers. Leave out the images in which no face was found.": ~has_eyes,
        "give the nose and both mouth corners as finite numbers, or all three as NaN.": ~is_whole,
        "both eyes are at one point.": eye_distance(eyes) == 0,
        "the eyes look like fractions of the image. Give them in pixels.": are_fractions,
    }
    causes: dict[int, str] = {}
    for cause, bad_rows in bad_rows_by_cause.items():
        for row in bad_rows.nonzero()[:, 0].tolist():
            causes.setdefault(row, cause)
    return [f"Face {row}: {cause}" for row, cause in sorted(causes.items())]
