"""Image files and Pillow images as (C, H, W) arrays with C of 1 or 3: upright, opaque, and as a viewer shows them."""

import io
import re
import sys
from pathlib import Path
from typing import IO, Any

import numpy as np
from PIL import ExifTags, Image, ImageFile, ImageSequence, UnidentifiedImageError

from coma_torch.data.pixels.bit_depth import unit_range
from coma_torch.data.pixels.filetypes import NEED_PLUGINS, head, other_kind, starts_as_image
from coma_torch.data.pixels.plain_jpeg import decode_plain_jpeg
from coma_torch.data.pixels.quiet import quiet_pillow
from coma_torch.runtime.errors import InputError
from coma_torch.runtime.limits import MAX_PIXELS

_SMALL_FILE = 2**16  # bytes; a round number above the usual file of one cropped face
# By EXIF orientation.
_TO_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
ANIMATED = ("GIF", "PNG", "WEBP", "AVIF")  # the further frames of a phone's MPO are previews and depth maps
_PREVIEW_OR_MASK = 0b101  # of a TIFF page's NewSubfileType
_DEEP_COLOUR = re.compile(r"(?P<layout>RGB[AX]?;16)(?P<order>[BLN])")
_OTHER_BYTE_ORDER = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}


def read_pixels(path: Path) -> np.ndarray:
    """A file as (C, H, W), upright by its EXIF tag: uint8, or float32 in 0..1 if it has more than 8 bits."""
    try:
        with path.open("rb", buffering=_SMALL_FILE) as file:
            # Pillow's many small reads would each hand the interpreter to another decoding thread.
            start = file.read(_SMALL_FILE)
            is_whole = len(start) < _SMALL_FILE
            if is_whole and (pixels := decode_plain_jpeg(start)) is not None:
                return pixels
            with quiet_pillow():
                return _decode(io.BytesIO(start) if is_whole else file)
    except Image.DecompressionBombError:
        cause = f"it is past the limit of {MAX_PIXELS:,} pixels"
    except UnidentifiedImageError:
        cause = _why_unidentified(path)
    except (OSError, InputError) as error:
        cause = getattr(error, "strerror", None) or str(error)
    except Exception as error:  # Pillow's decoders raise every kind of error on damaged files
        cause = f"it is damaged ({error or type(error).__name__})"
    raise InputError(f"{path} cannot be read: {cause.rstrip('.')}.")


def _why_unidentified(path: Path) -> str:
    start = head(path)
    if not start:
        return "it is empty"
    if path.suffix.lower() in NEED_PLUGINS:
        return "Pillow reads this format only with a plug-in; save it as JPEG"
    if kind := other_kind(start):
        return f"it is {kind}"
    if starts_as_image(start):
        return "it is damaged, or a variant of its format that Pillow does not read"
    return "it is not an image"


def _decode(file: IO[bytes]) -> np.ndarray:
    image = Image.open(file)
    if image.width * image.height > MAX_PIXELS:
        raise Image.DecompressionBombError
    if getattr(image, "is_animated", False):
        _require_one_picture(image)
    is_deep_colour = _is_deep_colour(image)  # loading forgets it
    pixels = _to_array(image)
    if is_deep_colour:
        return _with_low_bytes(pixels, file)
    return pixels


def _require_one_picture(image: Any) -> None:
    if image.format == "TIFF":
        page_types = [image.tag_v2.get(ExifTags.Base.NewSubfileType, 0) for _ in ImageSequence.Iterator(image)]
        count = sum(not page_type & _PREVIEW_OR_MASK for page_type in page_types)
        advice = "pages, and a file is one image here. Save each as a file of its own"
        image.seek(0)
    else:
        count = image.n_frames if image.format in ANIMATED else 1
        advice = "frames, and a file is one image here. Run coma align on it, and give the list that it writes"
    if count > 1:
        raise InputError(f"it holds {count} {advice}, or in Python give PIL.ImageSequence.Iterator(image)")


def _is_deep_colour(image: ImageFile.ImageFile) -> bool:
    """Whether a file has 16 bits for each of its colours."""
    if image.format not in ("PNG", "TIFF"):
        return False
    return any(_DEEP_COLOUR.match(_raw_mode(tile)) for tile in image.tile)


def _raw_mode(tile: Any) -> str:
    return str(tile.args if isinstance(tile.args, str) else tile.args[0])


def _with_low_bytes(high_bytes: np.ndarray, file: IO[bytes]) -> np.ndarray:
    """Of 16-bit colour Pillow keeps the high bytes, which are black for fewer bits in that container.

    Decoding again in the other byte order gives the low ones.
    """
    if high_bytes.max() >= 2**6:  # more than 14 bits are in use
        return high_bytes
    image: ImageFile.ImageFile = Image.open(file)
    image.tile = [_in_other_byte_order(tile) for tile in image.tile]
    low_bytes = _to_array(image)
    return unit_range(high_bytes.astype(np.uint16) * 256 + low_bytes, "it")


def _in_other_byte_order(tile: Any) -> Any:
    raw_mode = _DEEP_COLOUR.sub(lambda mode: mode["layout"] + _OTHER_BYTE_ORDER[mode["order"]], _raw_mode(tile))
    if isinstance(tile.args, tuple):
        return tile._replace(args=(raw_mode, *tile.args[1:]))
    return tile._replace(args=raw_mode)


def from_pillow(image: Image.Image, label: str) -> np.ndarray:
    """As `read_pixels`, for an image that is open. Messages call it `label`."""
    with quiet_pillow():
        return _to_array(image, label)


def _to_array(image: Image.Image, label: str = "it") -> np.ndarray:
    image = _upright(image)
    if image.mode[0] in "IF":  # convert("L") would clip these to white
        return unit_range(np.asarray(image), label)[None]
    mode = "L" if image.mode in ("1", "L", "LA") else "RGB"
    if image.has_transparency_data:
        image = _on_white(image.convert("RGBA"))
    if image.mode != mode:
        image = image.convert(mode)
    array = np.array(image)
    return array[None] if mode == "L" else array.transpose(2, 0, 1)


def _upright(image: Image.Image) -> Image.Image:
    """Unlike `ImageOps.exif_transpose`, this does not write the other tags back, which fails if one is odd."""
    image.load()  # which turns a TIFF, and drops its tag
    try:
        orientation = int(image.getexif().get(ExifTags.Base.Orientation, 1))
    except Exception:  # viewers, too, show a photo as it is stored when its EXIF block cannot be parsed
        return image
    return image.transpose(_TO_UPRIGHT[orientation]) if orientation in _TO_UPRIGHT else image


def _on_white(rgba: Image.Image) -> Image.Image:
    """What a viewer shows, not what hides under transparent pixels. An alpha of all zeros is padding."""
    if rgba.getchannel("A").getbbox() is None:
        return rgba
    return Image.alpha_composite(Image.new("RGBA", rgba.size, "white"), rgba)
