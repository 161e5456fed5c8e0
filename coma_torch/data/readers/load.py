"""`load_faces`: one door for everything that holds faces."""

import itertools
import os
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, cast

import torch
from torch import Tensor

from coma_torch.data.faces import SPLITS, Faces
from coma_torch.data.per_image import Numbers
from coma_torch.data.pixels.arrays import ImagesLike
from coma_torch.data.pixels.filetypes import is_image
from coma_torch.data.readers.folders import MARKS_SUFFIXES, read_folder, read_image_folder, read_images, read_marks_file
from coma_torch.data.readers.lists import apply_name_lists, read_list
from coma_torch.data.readers.manifest import find_header, read_dataframe, read_manifest
from coma_torch.data.readers.rows import Listing, read_lines
from coma_torch.data.validation import mark_problems
from coma_torch.geometry.frames import resize_points
from coma_torch.geometry.templates import TEMPLATES, Template, as_template
from coma_torch.runtime.errors import InputError, refuse, require
from coma_torch.runtime.files import PathLike

if TYPE_CHECKING:
    from pandas import DataFrame

_MAX_LOG_STRETCH = 0.02  # of an image against a template, which allows for sides rounded to whole pixels


class DataFrameLike(Protocol):
    """A table with named columns, such as pandas' DataFrame."""

    @property
    def columns(self) -> Any: ...


class ImageFolderLike(Protocol):
    """A data set that lists its files and classes, such as torchvision's ImageFolder."""

    samples: list[tuple[str, int]]
    classes: list[str]


type FacesLike = Faces | PathLike | DataFrameLike | ImageFolderLike | ImagesLike
"""Whatever `load_faces` reads."""


def load_faces(
    source: FacesLike,
    *,
    eyes: Numbers | Template | str | None = None,
    images: PathLike | None = None,
    train_list: PathLike | None = None,
    gallery_list: PathLike | None = None,
    probe_list: PathLike | None = None,
    seed: int = 0,
    check_marks: bool = True,
    need_identities: bool = True,
) -> Faces:
    """Read a list of faces. Images are decoded later, when they are needed.

    Args:
        source: A manifest; one of the field's lists; a folder; a DataFrame; a torchvision ImageFolder; or one
            image or several, as paths or in memory (see `Faces.from_images` to give their identities).
        eyes: For pre-cropped sets: one position (left x, left y, right x, right y) or a template, for all
            rows that have none.
        images: The folder that relative paths start from. By default, the list's own.
        train_list: A file of image names, which selects the rows to fit on. With any of the three lists, rows that
            none names are left out.
        gallery_list: Likewise, the rows to enrol. Beside FERET's coordinates, feret_fa.names is the default.
        probe_list: Likewise, the rows to recognise. There, feret_fb.names is the default.
        seed: Of the split that is made if there is none.
        check_marks: Whether `net` checks each row's marks.
        need_identities: False reads folders that do not show who is who, and gives their images no identities.

    Returns:
        One row per face. Its `notes` say what was decided for you on the way.

    Raises:
        InputError: It lists every bad row, with its file, its line and the cause.

    Example:
        >>> import tempfile
        >>> from pathlib import Path
        >>> from PIL import Image
        >>> import coma_torch as coma
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     Image.new("L", (92, 112)).save(Path(folder, "ann.png"))
        ...     manifest = Path(folder, "faces.csv")
        ...     header = "path,identity,left_eye_x,left_eye_y,right_eye_x,right_eye_y"
        ...     _ = manifest.write_text(f"{header}\\nann.png,Ann,27,51,62,51")
        ...     faces = coma.load_faces(manifest)
        >>> faces.identities, faces.eyes.tolist()
        (['Ann'], [[[27.0, 51.0], [62.0, 51.0]]])
    """
    name_lists = {"train": train_list, "gallery": gallery_list, "probe": probe_list}
    given_lists = {split: Path(path).expanduser() for split, path in name_lists.items() if path}
    folder = Path(images).expanduser().absolute() if images else None
    if isinstance(source, str | os.PathLike):
        path = Path(source).expanduser()
        listing = _read_path(path, folder, need_identities)
        given_lists = _with_ferets_lists(listing, path, given_lists)
    elif hasattr(source, "columns"):
        listing = read_dataframe(cast("DataFrame", source), folder or Path.cwd())
    elif hasattr(source, "samples") and hasattr(source, "classes"):
        listing = read_image_folder(source, need_identities)
    else:
        items, paths = _paths_in(source)
        if not paths:
            require(not given_lists, "Lists of image names need image files, and these images are in memory.")
            faces = items if isinstance(items, Faces) else Faces.from_images(items)
            return _with_eyes(replace(faces, seed=seed, check_marks=check_marks), eyes)
        listing = read_images([folder / path if folder else path for path in paths])
    if given_lists:
        apply_name_lists(listing, given_lists)
    return _with_eyes(replace(listing.faces(seed), check_marks=check_marks), eyes)


def _read_path(path: Path, images: Path | None, need_identities: bool) -> Listing:
    require(os.path.exists(path), f"{path}: no such file or folder.")
    if path.is_dir():
        return read_folder(path, need_identities)
    if is_image(path):
        return read_images([path])
    if path.suffix.lower() in MARKS_SUFFIXES:
        return read_marks_file(path)
    lines = read_lines(path)
    folder = images or path.parent.absolute()
    header = find_header(lines)
    if header is None:
        return read_list(path, lines, folder)
    return read_manifest(path, lines, header, folder)


def _with_ferets_lists(listing: Listing, path: Path, given: dict[str, Path]) -> dict[str, Path]:
    """The name lists in the order of the splits, with FERET's own for those that were not given."""
    lists = dict(given)
    if path.name.startswith("coords."):
        for split, name in (("gallery", "feret_fa.names"), ("probe", "feret_fb.names")):
            if split not in lists and path.with_name(name).is_file():
                lists[split] = path.with_name(name)
                listing.notes.append(f"The usual FERET list gives the {split} images.\n{name}")
    return {split: lists[split] for split in SPLITS if split in lists}


def _paths_in(source: Any) -> tuple[Any, list[Path]]:
    """The source, of which an iterator is still whole, and its items if they are all paths."""
    if isinstance(source, Iterator):
        first = list(itertools.islice(source, 1))
        source = itertools.chain(first, source)
        if not _all_paths(first):
            return source, []
        source = list(source)
    is_flat = isinstance(source, Collection) and not isinstance(source, Mapping) and getattr(source, "ndim", 1) == 1
    if is_flat and _all_paths(source):
        return source, [Path(item).expanduser() for item in source]
    return source, []


def _all_paths(items: Iterable[Any]) -> bool:
    return all(isinstance(item, str | os.PathLike) for item in items)


def _with_eyes(faces: Faces, eyes: Numbers | Template | str | None) -> Faces:
    if eyes is None:
        return faces
    if isinstance(eyes, Template):
        shared = _template_eyes(faces, eyes)
    elif isinstance(eyes, str) and (eyes.lower() in TEMPLATES or ":" in eyes):
        shared = _template_eyes(faces, as_template(eyes))
    else:
        shared = _given_eyes(eyes)
    marks = faces.marks.clone()
    marks[:, :2] = torch.where(faces.marked[:, None, None], faces.eyes, shared)
    count = int((~faces.marked).sum())
    return replace(faces, marks=marks).noting(f"{count} images without marks were given one eye position.")


def _given_eyes(eyes: Numbers | str) -> Tensor:
    """(1, 2, 2) from four numbers, which may be text."""
    try:
        numbers = [float(word) for word in eyes.replace(",", " ").split()] if isinstance(eyes, str) else eyes
        position = torch.as_tensor(numbers).float().reshape(1, 2, 2)
    except (ValueError, TypeError, RuntimeError):
        raise InputError(
            f"eyes is {eyes!r}. Give LEFT_X,LEFT_Y,RIGHT_X,RIGHT_Y or one of {', '.join(TEMPLATES)}."
        ) from None
    no_box = torch.full((1, 4), torch.nan)
    refuse(mark_problems(position, no_box, ["The eye position for all images"]))
    return position


def _template_eyes(faces: Faces, template: Template) -> Tensor:
    """(N, 2, 2) the template's eyes in each image, which may be the template at another size."""
    sizes = torch.tensor([(image.width, image.height) for image in faces.inspect()])
    scale = sizes / torch.tensor([template.width, template.height])
    scale_x, scale_y = scale.unbind(1)
    is_stretched = (scale_x / scale_y).log().abs() > _MAX_LOG_STRETCH
    misfits = faces[is_stretched & ~faces.marked]
    cause = f"the image does not have the shape of the {template.width}x{template.height} template"
    refuse([f"{origin}: {cause}." for origin in misfits.origins])
    return resize_points(torch.tensor(template.marks[:2]), scale[:, None])
