"""Mis-alignment as an augmentation for training networks."""

from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torchvision import tv_tensors
from torchvision.ops import box_convert
from torchvision.transforms import v2

from coma_torch.geometry.error_models import ErrorModel, Jitter
from coma_torch.geometry.frames import invert, move_marks, resize_points, similarity, transform
from coma_torch.geometry.pixels import sample
from coma_torch.geometry.templates import Template, as_template
from coma_torch.runtime.batching import chunk_length
from coma_torch.runtime.devices import full_precision, upload
from coma_torch.runtime.errors import require

_TARGETS = (tv_tensors.Mask, tv_tensors.KeyPoints, tv_tensors.BoundingBoxes)
_MOST_COLOURS = 4  # RGBA or CMYK
_WORKING_BYTES = 32  # per value of a crop while it is resampled; a round estimate
_SEED_RANGE = 2**62  # inside what a torch.Generator takes


class _Draw(NamedTuple):
    """On the host: each face's (B, 2, 3) move, and (B,) whether it is made."""

    old_from_new: Tensor
    chosen: Tensor


class RandomMisalignment(v2.Transform):
    """Re-crop aligned faces as if their marks had been off. In evaluation mode it changes nothing.

    This is a torchvision v2 transform. It takes (..., C, H, W) tensors of any value range and Pillow images, alone
    or among labels in any nesting, and keeps their types. Masks, key points and boxes move along. Unlike in
    torchvision's own, each face of a batch gets its own draw; the frames of a `Video` share one. The border repeats.

    Args:
        errors: A `Jitter`, `Ring` or `Measured`, or the sigma of a `Jitter` in units of 1/28 of the eye distance.
        template: Where the marks lie in the crops. Crops of another size are taken as resized ones.
        p: The chance that a face is moved.
        seed: None draws from torch's global generator. Each DataLoader worker and process gets its own stream.

    Returns:
        When it is called: the sample in the same nesting, with the same types, shapes and devices.

    >>> import coma_torch as coma
    >>> coma.RandomMisalignment(1.0, seed=0)(torch.rand(8, 3, 112, 112)).shape
    torch.Size([8, 3, 112, 112])
    >>> crop, label = v2.Compose([coma.RandomMisalignment(), v2.ToImage()])(Image.new("RGB", (112, 112)), 7)
    >>> crop.shape, label
    (torch.Size([3, 112, 112]), 7)
    """

    def __init__(
        self,
        errors: ErrorModel | float = 1.0,
        template: Template | str = "arcface",
        p: float = 1.0,
        seed: int | None = None,
    ) -> None:
        super().__init__()
        require(0 <= p <= 1, f"p is {p}. It must lie in 0..1.")
        self.errors = Jitter(errors) if isinstance(errors, int | float) else errors
        self.template = as_template(template)
        self.p = p
        self.seed = seed
        self._calls = 0

    def make_params(self, flat_inputs: list[Any]) -> dict[str, Any]:
        """One draw for all parts of a sample, as torchvision asks of a transform.

        Args:
            flat_inputs: The sample's images and targets.

        Returns:
            The moves under "draw", or None there if nothing is to move.
        """
        batch_shape, size = _common_shape(flat_inputs)
        count = batch_shape.numel()
        is_empty = count == 0 or 0 in size
        if is_empty or not self.training:
            return {"draw": None}
        height, width = size
        scale = torch.tensor([width / self.template.width, height / self.template.height])
        marks = resize_points(torch.tensor(self.template.marks), scale)
        generator = self._generator()
        offsets = self.errors.sample(count, generator, len(marks))
        chosen = torch.rand(count, generator=generator) < self.p
        old_from_new = similarity(marks, move_marks(marks, offsets))
        return {"draw": _Draw(old_from_new, chosen)}

    def transform(self, inpt: Any, params: dict[str, Any]) -> Any:
        """Move one part of a sample.

        Args:
            inpt: An image, a mask, key points or boxes.
            params: From `make_params`.

        Returns:
            The moved part, of the same type.
        """
        draw = params["draw"]
        if draw is None:
            return inpt
        if isinstance(inpt, Image.Image):
            return _move_pillow(inpt, draw)
        if not inpt.numel():
            return inpt
        if not isinstance(inpt, tv_tensors.TVTensor):
            return _move_pixels(inpt, draw)
        plain = inpt.as_subclass(Tensor)
        if isinstance(inpt, tv_tensors.Mask):
            moved = _move_labels(plain, draw)
        elif isinstance(inpt, tv_tensors.KeyPoints):
            moved = _rounded_like(plain, _move_points(plain.float(), draw))
        elif isinstance(inpt, tv_tensors.BoundingBoxes):
            return _move_boxes(inpt, draw)
        else:
            moved = _move_pixels(plain, draw)
        return tv_tensors.wrap(moved, like=inpt)

    def _generator(self) -> torch.Generator | None:
        if self.seed is None:
            return None
        self._calls += 1
        worker = torch.utils.data.get_worker_info()
        distributed = torch.distributed.is_available() and torch.distributed.is_initialized()
        rank = torch.distributed.get_rank() if distributed else 0
        worker_seed = worker.seed if worker else 0
        stream = (self.seed, self._calls, rank, worker_seed)
        return torch.Generator().manual_seed(hash(stream) % _SEED_RANGE)


def _common_shape(parts: list[Any]) -> tuple[torch.Size, tuple[int, ...]]:
    """The batch dimensions and the (H, W) that a sample's images share, and that its targets must match."""
    shapes = {_image_shape(part) for part in parts if not isinstance(part, _TARGETS)}
    require(shapes, "There is no image to move. Give a tensor or a Pillow image; v2.ToImage() converts an array.")
    require(len(shapes) == 1, "The images of one sample move together, so they need one size and one batch size.")
    batch_shape, size = shapes.pop()
    for part in parts:
        if isinstance(part, _TARGETS):
            _require_matching(part, batch_shape, size)
    return batch_shape, size


def _require_matching(target: Any, batch_shape: torch.Size, size: tuple[int, ...]) -> None:
    kind = type(target).__name__
    canvas = tuple(target.shape[-2:] if isinstance(target, tv_tensors.Mask) else target.canvas_size)
    require(canvas == size, f"The {kind} are for a size of {canvas}, but the crops have {size}.")
    require(
        target.shape[: len(batch_shape)] == batch_shape,
        f"Each face moves on its own, so {kind} of shape {tuple(target.shape)} must start with the crops' "
        f"batch size {tuple(batch_shape)}.",
    )


def _image_shape(image: Tensor | Image.Image) -> tuple[torch.Size, tuple[int, ...]]:
    if isinstance(image, Image.Image):
        return torch.Size(), (image.height, image.width)
    shape = tuple(image.shape)
    require(image.ndim >= 3, f"Crops must be (B, C, H, W) or (C, H, W), and come before any label, not {shape}.")
    looks_channels_last = shape[-1] <= _MOST_COLOURS < shape[-3]
    require(
        not looks_channels_last,
        f"Crops must be (B, C, H, W) or (C, H, W), but {shape} looks like (H, W, C). Use crops.movedim(-1, -3).",
    )
    dimensions_per_face = 4 if isinstance(image, tv_tensors.Video) else 3
    return image.shape[:-dimensions_per_face], shape[-2:]


def _rounded_like(like: Tensor, values: Tensor) -> Tensor:
    return (values if like.is_floating_point() else values.round()).to(like.dtype)


def _move_pixels(crops: Tensor, draw: _Draw) -> Tensor:
    height, width = crops.shape[-2:]
    batch = crops.reshape(len(draw.chosen), -1, height, width)
    matrices = upload(draw.old_from_new, crops.device)[:, None, None]
    chosen = upload(draw.chosen, crops.device)[:, None, None, None]
    x = torch.arange(width, device=crops.device)
    y = torch.arange(height, device=crops.device)[:, None]
    length = chunk_length(_WORKING_BYTES * batch[0].numel(), crops.device)
    parts = []
    with full_precision(crops.device):
        for start in range(0, len(batch), length):
            rows = slice(start, start + length)
            moved = sample(batch[rows].float(), matrices[rows], x, y)
            parts.append(torch.where(chosen[rows], _rounded_like(batch, moved), batch[rows]))
    return torch.cat(parts).view(crops.shape)


def _move_labels(labels: Tensor, draw: _Draw) -> Tensor:
    """As `_move_pixels`, but from the nearest pixel, since labels cannot be blended."""
    height, width = labels.shape[-2:]
    batch = labels.reshape(len(draw.chosen), -1, height * width)
    pixels = torch.cartesian_prod(torch.arange(height), torch.arange(width)).flip(1)
    sources = torch.where(draw.chosen[:, None, None], transform(draw.old_from_new, pixels), pixels)
    x, y = sources.round().long().unbind(-1)
    flat_sources = y.clamp(0, height - 1) * width + x.clamp(0, width - 1)
    index = upload(flat_sources, labels.device)
    return batch.gather(2, index[:, None].expand_as(batch)).view(labels.shape)


def _move_points(points: Tensor, draw: _Draw) -> Tensor:
    batch = points.reshape(len(draw.chosen), -1, 2)
    new_from_old = upload(invert(draw.old_from_new), points.device)
    chosen = upload(draw.chosen, points.device)[:, None, None]
    return torch.where(chosen, transform(new_from_old, batch), batch).view(points.shape)


def _move_boxes(boxes: tv_tensors.BoundingBoxes, draw: _Draw) -> tv_tensors.BoundingBoxes:
    """The level boxes round the moved corners."""
    layout = boxes.format.value.lower()
    require(boxes.shape[-1] == 4, f"Rotated boxes ({layout}) cannot be moved. Give their corners as KeyPoints.")
    plain = boxes.as_subclass(Tensor)
    left, top, right, bottom = box_convert(plain.float(), layout, "xyxy").unbind(-1)
    corners = torch.stack([left, top, right, top, right, bottom, left, bottom], -1).unflatten(-1, (4, 2))
    corners = _move_points(corners - 0.5, draw) + 0.5  # torchvision's boxes count from the first pixel's edge
    enclosing = torch.cat([corners.amin(-2), corners.amax(-2)], -1)
    moved = _rounded_like(plain, box_convert(enclosing, "xyxy", layout))
    return v2.functional.clamp_bounding_boxes(tv_tensors.wrap(moved, like=boxes))


def _move_pillow(image: Image.Image, draw: _Draw) -> Image.Image:
    if image.mode == "1":  # its bytes pack eight pixels each
        return _move_pillow(image.convert("L"), draw).convert("1", dither=Image.Dither.NONE)
    array = np.atleast_3d(np.asarray(image))
    pixels = torch.from_numpy(array.astype(np.float32)).permute(2, 0, 1)
    has_palette = image.mode in ("P", "PA")
    moved = _move_labels(pixels, draw) if has_palette else _move_pixels(pixels, draw)
    if image.mode != "F":
        moved = moved.round()
    result = image.copy()  # which keeps the mode and the palette
    result.frombytes(moved.permute(1, 2, 0).numpy().astype(array.dtype).tobytes())
    return result
