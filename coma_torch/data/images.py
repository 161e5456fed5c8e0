"""Images from files, arrays and tensors, as (C, H, W) tensors with C of 1 or 3."""

import io
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageOps, UnidentifiedImageError
from torch import Tensor

from coma_torch.errors import InputError, require
from coma_torch.geometry.warp import Images
from coma_torch.limits import MAX_PIXELS

_NEED_PLUGINS = {".heic", ".heif", ".jxl", ".cr2", ".cr3", ".nef", ".arw", ".dng", ".raf", ".orf", ".rw2"}
_BUILT_IN = ".jpg .jpeg .jpe .jfif .png .bmp .gif .tif .tiff .webp .avif .jp2 .pgm .ppm .pbm .pnm"
IMAGE_SUFFIXES = frozenset(_BUILT_IN.split()) | _NEED_PLUGINS
_SMALL_FILE = 2**16

# Our own limit on pixels, which lies above Pillow's warning, refuses what is too large.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


def read_pixels(path: Path) -> np.ndarray:
    """A file as (C, H, W), upright by its EXIF tag: uint8, or float32 in 0..1 if it has more than 8 bits."""
    try:
        with path.open("rb", buffering=_SMALL_FILE) as file:
            # Pillow's many small reads would each hand the interpreter to another decoding thread.
            start = file.read(_SMALL_FILE)
            image = Image.open(io.BytesIO(start) if len(start) < _SMALL_FILE else file)
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            ImageOps.exif_transpose(image, in_place=True)
            return _from_pillow(image)
    except Image.DecompressionBombError:
        cause = f"it is past the limit of {MAX_PIXELS:,} pixels"
    except UnidentifiedImageError:
        plugin = path.suffix.lower() in _NEED_PLUGINS
        cause = "Pillow reads this format only with a plug-in; save it as JPEG" if plugin else "it is not an image"
    except (OSError, ValueError, SyntaxError, EOFError) as error:
        cause = getattr(error, "strerror", None) or str(error)
    raise InputError(f"{path} cannot be read: {cause.rstrip('.')}.")


def _from_pillow(image: Image.Image) -> np.ndarray:
    if image.mode[0] in "IF":  # convert("L") would clip these to white
        pixels = np.asarray(image, dtype=np.float32)
        require(np.isfinite(pixels).all() and pixels.min() >= 0, "it has negative or NaN pixels")
        white = 65535 if image.mode[0] == "I" or pixels.max() > 255 else 255 if pixels.max() > 1 else 1
        return pixels[None] / max(white, float(pixels.max()))
    mode = "L" if image.mode in ("1", "L", "LA") else "RGB"
    if image.has_transparency_data:  # show what a viewer shows, not what hides under transparent pixels
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    array = np.array(image if image.mode == mode else image.convert(mode))
    return array[None] if mode == "L" else array.transpose(2, 0, 1)


def as_image(image: Any, label: str = "The image") -> Tensor:
    """A (C, H, W) tensor, an (H, W, C) RGB array, (H, W) of either or a Pillow image, without a copy if possible."""
    if isinstance(image, Image.Image):
        return torch.from_numpy(_from_pillow(ImageOps.exif_transpose(image)))
    if isinstance(image, np.ndarray):
        shared = image.flags.writeable and image.flags.c_contiguous
        array = image if shared else image.copy()
        tensor = torch.from_numpy(array.transpose(2, 0, 1) if array.ndim == 3 else array[None])
    elif isinstance(image, Tensor):
        tensor = image[None] if image.ndim == 2 else image
    else:
        raise InputError(f"{label} is a {type(image).__name__}, not a tensor, an array or a Pillow image.")
    if tensor.ndim != 3 or tensor.shape[0] not in (1, 3, 4) or not tensor.numel():
        raise InputError(
            f"{label} has the shape {tuple(image.shape)}. Tensors are (C, H, W) and arrays are (H, W, C), "
            "with 1, 3 or 4 channels; either may be (H, W)."
        )
    return _checked_values(tensor[:3] if tensor.shape[0] == 4 else tensor, label)


def _checked_values(pixels: Tensor, label: str) -> Tensor:
    if pixels.dtype == torch.uint8 or not pixels.numel():
        return pixels
    if pixels.dtype == torch.uint16:
        return pixels.float() / 65535
    require(pixels.is_floating_point(), f"{label} has the type {pixels.dtype}. Give uint8, or floats in 0..1.")
    low, high = torch.stack(pixels.detach().aminmax()).tolist()
    # Bicubic resizing and added noise overshoot a little. NaN fails both comparisons.
    require(low >= -0.5 and high <= 1.5, f"{label} has values from {low:g} to {high:g}. Floats must lie in 0..1.")
    return pixels.detach()


def as_images(images: Any) -> Images:
    """An (N, C, H, W) tensor as it is, or anything else that holds images as a list of (C, H, W) tensors."""
    if isinstance(images, Tensor) and images.ndim == 4 and images.shape[1] in (1, 3):
        return _checked_values(images, "The batch of images")
    return [as_image(image, f"Image {i}") for i, image in enumerate(images)]
