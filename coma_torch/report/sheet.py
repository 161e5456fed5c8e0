"""A contact sheet of faces with their marks."""

import torch
from PIL import Image, ImageDraw

from coma_torch.data.faces import Faces
from coma_torch.geometry.frames import invert, transform
from coma_torch.geometry.warp import warp
from coma_torch.runtime.errors import require
from coma_torch.runtime.limits import MAX_SHEET_FACES

_TILE, _CAPTION, _COLUMNS = 160, 14, 8
_MARK_COLOURS = ("#00e5ff", "#ff9100", "white", "white", "white")


def contact_sheet(faces: Faces, count: int = 48) -> Image.Image:
    """Evenly spaced faces with their marks drawn on: the image-left eye in blue, the other in orange."""
    from torchvision.utils import make_grid

    require(
        1 <= count <= MAX_SHEET_FACES,
        f"The count is {count}. It must lie between 1 and the limit of {MAX_SHEET_FACES:,} faces per sheet.",
    )
    require(faces.marked.any(), "No face has marks to draw. `coma align` finds them.")
    faces = faces[faces.marked]
    faces = faces[torch.linspace(0, len(faces) - 1, min(count, len(faces))).round().long()]
    tiles = []
    for chunk, images in faces.stream(faces.chunks()):
        for i, image in enumerate(images, chunk.start):
            # Wide enough to show the face even when the marks are far from it.
            side = min(float(max(image.shape[1:])), 8 * float((faces.eyes[i, 1] - faces.eyes[i, 0]).norm()))
            sizes = torch.tensor(image.shape[:0:-1])
            corner = (faces.eyes[i].mean(0) - side / 2).minimum(sizes - side).maximum(((sizes - side) / 2).clamp(max=0))
            matrix = torch.cat([torch.eye(2) * side / _TILE, corner[:, None]], 1)[None]
            tile = Image.new("RGB", (_TILE, _TILE + _CAPTION))
            tile.paste(
                Image.fromarray((warp([image], matrix, (_TILE, _TILE), 3)[0] * 255).byte().permute(1, 2, 0).numpy())
            )
            pen = ImageDraw.Draw(tile)
            for (x, y), colour in zip(
                transform(invert(matrix[0]), faces.marks[i]).nan_to_num(-99).tolist(), _MARK_COLOURS, strict=False
            ):
                pen.ellipse([x - 2.5, y - 2.5, x + 2.5, y + 2.5], fill=colour, outline="black")
            pen.text((2, _TILE + 1), faces.origins[i][-28:], fill="white")
            tiles.append(
                torch.frombuffer(bytearray(tile.tobytes()), dtype=torch.uint8).view(-1, _TILE, 3).permute(2, 0, 1)
            )
    return Image.fromarray(make_grid(tiles, _COLUMNS).permute(1, 2, 0).numpy())
