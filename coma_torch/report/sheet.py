"""Pictures of individual faces: a contact sheet of their marks, and their crops as files."""

import re
from collections.abc import Iterable
from pathlib import Path

import torch
from PIL import Image, ImageDraw

from coma_torch.data.faces import Faces
from coma_torch.errors import require
from coma_torch.evaluation.pictures import crops_of
from coma_torch.files import claim, write_bytes
from coma_torch.geometry.frames import invert, transform
from coma_torch.geometry.templates import Template
from coma_torch.geometry.warp import warp
from coma_torch.report.style import picture_bytes

_TILE, _CAPTION, _COLUMNS = 160, 14, 8
_MARK_COLOURS = ("#00e5ff", "#ff9100", "white", "white", "white")


def contact_sheet(faces: Faces, count: int = 48) -> Image.Image:
    """Evenly spaced faces with their marks drawn on: the image-left eye in blue, the other in orange."""
    from torchvision.utils import make_grid

    require(count >= 1 and faces.marked.any(), "No face has marks to draw. `coma align` finds them.")
    faces = faces[faces.marked]
    faces = faces[torch.linspace(0, len(faces) - 1, min(count, len(faces))).round().long()]
    tiles = []
    for chunk, images in faces.stream(faces.chunks(16)):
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


def crop_name(number: int, source: object) -> str:
    """The file name of the crop in that row of the output. The number keeps equal base names apart."""
    stem = re.sub(r"[^\w.-]", "_", source.stem)[:60] if isinstance(source, Path) else "face"
    return f"{number + 1:06d}_{stem}.png"


def claim_crops(faces: Faces, folder: Path, overwrite: bool, inputs: Iterable[object]) -> list[Path]:
    """Each row's crop file, once it is known that writing it loses nothing."""
    paths = [folder / crop_name(i, source) for i, source in enumerate(faces.sources)]
    if present := list(filter(Path.exists, paths)):
        originals = {Path(p).resolve() for p in inputs if isinstance(p, str | Path)}
        for path in present:
            claim(path, overwrite, [path] if path.resolve() in originals else [])
    return paths


def write_crops(
    faces: Faces, folder: Path, template: Template, overwrite: bool, inputs: Iterable[object]
) -> list[Path | None]:
    """Write a PNG for each row that has eyes, and return the paths."""
    paths = claim_crops(faces, folder, overwrite, inputs)
    for rows in faces.marked.nonzero()[:, 0].split(256):
        for row, crop in zip(rows.tolist(), crops_of(faces[rows], template, 3) if len(rows) else [], strict=True):
            write_bytes(paths[row], picture_bytes(crop * template.mask))
    return [path if has else None for path, has in zip(paths, faces.marked.tolist(), strict=True)]
