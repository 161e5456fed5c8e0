"""`load_faces`: one door for everything that holds faces."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from coma_torch.data.checks import mark_problems
from coma_torch.data.faces import Faces
from coma_torch.data.folders import read_folder, read_single
from coma_torch.data.images import IMAGE_SUFFIXES
from coma_torch.data.lists import apply_name_lists, read_list
from coma_torch.data.manifest import find_header, read_dataframe, read_manifest
from coma_torch.data.rows import Listing, Row, read_lines
from coma_torch.errors import InputError, refuse, require
from coma_torch.files import PathLike
from coma_torch.geometry.frames import resize_points
from coma_torch.geometry.templates import TEMPLATES, Template, as_template


def load_faces(
    source: Any,
    *,
    eyes: Any = None,
    images: PathLike | None = None,
    train_list: PathLike | None = None,
    gallery_list: PathLike | None = None,
    probe_list: PathLike | None = None,
    seed: int = 0,
    check_marks: bool = True,
) -> Faces:
    """Read a list of faces. Images are decoded later, when they are needed.

    Args:
        source: A manifest; a FERET, CelebA, MTFL or path;label list; a folder; one image; a DataFrame; a
            torchvision ImageFolder; or images in memory (see `Faces.from_images` to give their identities).
        eyes: For pre-cropped sets: one position (left x, left y, right x, right y) or a template, for all
            rows that have none.
        images: The folder that relative paths start from. By default, the list's own.
        train_list, gallery_list, probe_list: Files of image names that select the rows and give the split.
            Beside FERET's coordinates, feret_fa.names and feret_fb.names are the defaults.
        seed: Of the split that is made if there is none.
        check_marks: False accepts marks that mostly miss the faces that our detector sees.
    """
    lists = {"train": train_list, "gallery": gallery_list, "probe": probe_list}
    if isinstance(source, str | os.PathLike):
        listing = _read_path(Path(source).expanduser(), images)
        if Path(source).name.startswith("coords."):
            for split, name in (("gallery", "feret_fa.names"), ("probe", "feret_fb.names")):
                if not lists[split] and (usual := Path(source).with_name(name)).is_file():
                    lists[split] = usual
                    listing.notes.append(f"{usual.name} gives the {split} images.")
    elif hasattr(source, "columns"):
        listing = read_dataframe(source, Path(images or ".").absolute())
    elif hasattr(source, "samples") and hasattr(source, "classes"):
        listing = Listing(str(source.root))
        for path, label in source.samples:
            if not Path(path).name.startswith("."):
                listing.add(Row(str(path), Path(path).absolute(), source.classes[label]))
    else:
        faces = source if isinstance(source, Faces) else Faces.from_images(source)
        return _with_eyes(replace(faces, seed=seed, check_marks=check_marks), eyes)
    if any(lists.values()):
        apply_name_lists(listing, {split: Path(path) for split, path in lists.items() if path})
    return _with_eyes(replace(listing.faces(seed), check_marks=check_marks), eyes)


def _read_path(path: Path, images: PathLike | None) -> Listing:
    require(path.exists(), f"{path}: no such file or folder.")
    if path.is_dir():
        return read_folder(path)
    if path.suffix.lower() in IMAGE_SUFFIXES:
        return read_single(path)
    if path.suffix.lower() in (".eye", ".pts"):
        found = [f for f in path.parent.iterdir() if f.stem == path.stem and f.suffix.lower() in IMAGE_SUFFIXES]
        require(len(found) == 1, f"{path} needs exactly one image of the same name beside it.")
        return read_single(found[0])
    lines, folder = read_lines(path), Path(images or path.parent).absolute()
    header = find_header(lines)
    return read_manifest(path, lines, header, folder) if header else read_list(path, lines, folder)


def _with_eyes(faces: Faces, eyes: Any) -> Faces:
    if eyes is None:
        return faces
    if isinstance(eyes, Template) or (isinstance(eyes, str) and (eyes.lower() in TEMPLATES or ":" in eyes)):
        shared = _template_eyes(faces, as_template(eyes))
    else:
        try:
            numbers = [float(n) for n in eyes.replace(",", " ").split()] if isinstance(eyes, str) else eyes
            shared = torch.as_tensor(numbers).float().reshape(1, 2, 2)
        except (ValueError, TypeError, RuntimeError):
            raise InputError(
                f"eyes is {eyes!r}. Give LEFT_X,LEFT_Y,RIGHT_X,RIGHT_Y or one of {', '.join(TEMPLATES)}."
            ) from None
        refuse(mark_problems(shared, torch.full((1, 4), torch.nan), ["The eye position for all images"]))
    marks = faces.marks.clone()
    marks[:, :2] = torch.where(faces.marked[:, None, None], faces.eyes, shared)
    count = int((~faces.marked).sum())
    return replace(faces, marks=marks).noting(f"{count} images without marks were given one eye position.")


def _template_eyes(faces: Faces, template: Template) -> Tensor:
    """The template's eyes in each image, which may be the template at another size."""
    scale = torch.tensor([facts[:2] for facts in faces.inspect()]) / torch.tensor([template.width, template.height])
    refuse(
        [
            f"{faces.origins[i]}: the image does not have the shape of the {template.width}x{template.height} template."
            for i in (((scale[:, 0] / scale[:, 1]).log().abs() > 0.02) & ~faces.marked).nonzero()[:, 0].tolist()
        ]
    )
    return resize_points(torch.tensor(template.marks[:2]), scale[:, None])
