"""A contact sheet of faces with their marks."""

import torch
from PIL import Image, ImageDraw
from torch import Tensor

from coma_torch.data.faces import Faces
from coma_torch.geometry.frames import eye_distance, invert, transform
from coma_torch.geometry.warp import warp
from coma_torch.runtime.errors import require
from coma_torch.runtime.limits import MAX_SHEET_FACES

# The layout was chosen by eye.
_COLUMNS = 8
_TILE_PX = 160
_CAPTION_PX = 14
_CAPTION_CHARACTERS = 28
_MARK_RADIUS_PX = 2.5
_MARK_COLOURS = ("#00e5ff", "#ff9100", "white", "white", "white")
_SHOWN_EYE_DISTANCES = 8  # wide enough to show the face even when the marks are far from it


def contact_sheet(faces: Faces, count: int = 48) -> Image.Image:
    """Draw faces with their marks, to check those by eye.

    The image-left eye is blue, the other orange, and the nose and mouth corners white.

    Args:
        faces: Rows without marks are left out.
        count: The most faces to show. They are evenly spaced over the rows.

    Returns:
        An RGB Pillow image, with eight faces to a row and each one's origin under it.
    """
    from torchvision.transforms.functional import pil_to_tensor, to_pil_image  # torchvision is slow to import
    from torchvision.utils import make_grid

    require(
        1 <= count <= MAX_SHEET_FACES,
        f"The count is {count}. It must lie between 1 and the limit of {MAX_SHEET_FACES:,} faces per sheet.",
    )
    require(faces.marked.any(), "No face has marks to draw. `coma align` finds them.")
    shown = _evenly_spaced(faces[faces.marked], count)
    tiles = []
    for chunk, images in shown.stream(shown.chunks()):
        for row, image in enumerate(images, chunk.start):
            tile = _tile(image, shown.marks[row], shown.origins[row])
            tiles.append(pil_to_tensor(tile))
    return to_pil_image(make_grid(tiles, _COLUMNS))


def _evenly_spaced(faces: Faces, count: int) -> Faces:
    rows = torch.linspace(0, len(faces) - 1, min(count, len(faces)))
    return faces[rows.round().long()]


def _tile(image: Tensor, marks: Tensor, origin: str) -> Image.Image:
    """The part of a (C, H, W) image round its (K, 2) marks, with those drawn on and a caption below."""
    from torchvision.transforms.functional import to_pil_image

    image_from_tile = _image_from_tile(image, marks[:2])
    (pixels,) = warp([image], image_from_tile[None], (_TILE_PX, _TILE_PX), channels=3)
    tile = Image.new("RGB", (_TILE_PX, _TILE_PX + _CAPTION_PX))
    tile.paste(to_pil_image(pixels))
    pen = ImageDraw.Draw(tile)
    _draw_marks(pen, transform(invert(image_from_tile), marks))
    pen.text((2, _TILE_PX + 1), origin[-_CAPTION_CHARACTERS:], fill="white")
    return tile


def _image_from_tile(image: Tensor, eyes: Tensor) -> Tensor:
    """The (2, 3) matrix of a level square round the eyes. It stays inside the image, or is centred where it cannot."""
    _, height, width = image.shape
    side = min(max(height, width), _SHOWN_EYE_DISTANCES * float(eye_distance(eyes)))
    slack = torch.tensor([width, height]) - float(side)
    corner = eyes.mean(0) - side / 2
    corner = corner.minimum(slack)
    corner = corner.maximum((slack / 2).clamp(max=0))
    zoom = torch.eye(2) * side / _TILE_PX
    return torch.cat([zoom, corner[:, None]], 1)


def _draw_marks(pen: ImageDraw.ImageDraw, marks: Tensor) -> None:
    """Dots at (K, 2) marks. torchvision's `draw_keypoints` has no outline, without which white is lost on skin."""
    for mark, colour in zip(marks, _MARK_COLOURS, strict=False):
        if not mark.isnan().any():
            x, y = mark.tolist()
            bounds = [x - _MARK_RADIUS_PX, y - _MARK_RADIUS_PX, x + _MARK_RADIUS_PX, y + _MARK_RADIUS_PX]
            pen.ellipse(bounds, fill=colour, outline="black")
