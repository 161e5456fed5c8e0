"""The distance protocol for a whole set of faces, with their marks and boxes."""

from collections.abc import Iterator
from dataclasses import replace
from numbers import Integral, Real

import torch
from torch import Tensor

from coma_torch.data.degradations.distance import poor_camera, shrink_to_width
from coma_torch.data.faces import Faces
from coma_torch.data.per_image import Numbers
from coma_torch.data.pixels.arrays import ImagesLike
from coma_torch.data.pixels.store import ImageStore, Source
from coma_torch.geometry.frames import resize_points
from coma_torch.runtime.errors import refuse, require
from coma_torch.runtime.limits import MAX_DRAWS, MAX_WIDTH, MIN_WIDTH, require_count
from coma_torch.runtime.rng import Rng

_CORNER_PX = 16  # what is kept of an image with no face: too little to find one in


def at_width(
    faces: Faces | ImagesLike,
    width: float,
    *,
    eyes: Numbers | None = None,
    seed: int | Rng = 0,
    draws: int = 1,
    allow_unmarked: bool = False,
) -> Faces:
    """The faces as a distant camera sees them: the distance protocol of `sweep` and `compare`.

    Each image is shrunk by area until its face is that wide, blurred by a Gaussian of 0.6 px, given noise of 2 grey
    levels, and saved as JPEG at quality 80. A smaller face is not enlarged. Grey stays grey, and colour stays colour.

    Args:
        faces: `Faces` with eyes, or one image or several. To keep a split that is made for you, give its `probe`.
        width: Of each face, in pixels: twice the eye distance. Ban's 1, 2 and 3 m are 53, 28 and 13.
        eyes: With images, their (N, 2, 2) or (N, 5, 2) marks, or one face's for all.
        seed: Of the noise. With a number, row i is seeded by seed + i, as a sweep's probes are. An `Rng` on the CPU
            is drawn from row after row.
        draws: How many times each row is repeated, each time with other noise.
        allow_unmarked: A row without eyes has no width, and is refused. True keeps it, with only a corner of its
            image, so that it counts as a miss.

    Returns:
        `Faces` of uint8 images in memory, `draws` rows in a run for each given one, with marks and boxes moved along.

    Example:
        >>> import coma_torch as coma
        >>> near = coma.load_orl(eyes=[[27, 51], [62, 51]]).probe[:5]
        >>> far = coma.degradations.at_width(near, 14)
        >>> far.eyes[0].round().tolist()
        [[5.0, 10.0], [12.0, 10.0]]
    """
    faces = _as_faces(faces, eyes)
    _check_options(width, seed, draws)
    marked = faces.marked.tolist()
    if not allow_unmarked:
        unmarked = [origin for origin, has_eyes in zip(faces.origins, marked, strict=True) if not has_eyes]
        refuse([f"{origin}: it has no eyes, and so no width. Give them, or use find_eyes." for origin in unmarked])

    sources: list[Source] = []
    scales = torch.ones(len(faces))
    for row, image in _numbered_images(faces):
        if not marked[row]:
            corner = image[:, :_CORNER_PX, :_CORNER_PX].clone()
            sources += [corner] * draws
            continue
        rng = seed if isinstance(seed, Rng) else Rng(int(seed) + row)
        small, scale = shrink_to_width(image, faces.eyes[row], width)
        scales[row] = scale
        sources += [poor_camera(small, rng) for _ in range(draws)]

    rows = torch.arange(len(faces)).repeat_interleave(draws)
    repeated = _with_scaled_positions(faces, scales)[rows]
    # The marks were made on the sharp images, and a check on the small ones would only doubt them.
    return replace(repeated, sources=sources, store=ImageStore(), check_marks=False)


def _as_faces(faces: Faces | ImagesLike, eyes: Numbers | None) -> Faces:
    if isinstance(faces, Faces):
        require(eyes is None, "eyes is for images. Faces carry their own: give them to load_faces.")
        return faces
    return Faces.from_images(faces, eyes=eyes)


def _check_options(width: float, seed: int | Rng, draws: int) -> None:
    require(
        isinstance(width, Real) and MIN_WIDTH <= width <= MAX_WIDTH,
        f"The width is {width!r}. Give one number of pixels from {MIN_WIDTH} to the limit of {MAX_WIDTH:,}.",
    )
    is_host_rng = isinstance(seed, Rng) and seed.device.type == "cpu"
    require(is_host_rng or isinstance(seed, Integral), "seed must be a whole number, or an Rng on the CPU.")
    require_count("draws", draws, MAX_DRAWS)


def _numbered_images(faces: Faces) -> Iterator[tuple[int, Tensor]]:
    for chunk, images in faces.stream(faces.chunks()):
        yield from enumerate(images, chunk.start)


def _with_scaled_positions(faces: Faces, scales: Tensor) -> Faces:
    """The faces with the marks and boxes that they have once each image is resized by its (N,) scale."""
    marks = resize_points(faces.marks, scales[:, None, None])
    corners = resize_points(faces.boxes[:, :2], scales[:, None])
    sizes = faces.boxes[:, 2:] * scales[:, None]
    return replace(faces, marks=marks, boxes=torch.cat([corners, sizes], dim=1))
