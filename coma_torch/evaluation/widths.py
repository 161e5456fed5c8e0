"""The face widths at which a sweep or a comparison runs."""

from collections.abc import Sequence

from torch import Tensor

from coma_torch.data.faces import Faces
from coma_torch.geometry.frames import eye_distance
from coma_torch.runtime.errors import require
from coma_torch.runtime.limits import MAX_WIDTH, MAX_WIDTHS, MIN_WIDTH

_NEAR_ENOUGH = 0.9  # of a width: a round number; a face that has this much is not counted as smaller


def checked_widths(widths: Sequence[float] | None) -> list[float]:
    """The widths as a list, once each."""
    if widths is None:
        return []
    listed = list(dict.fromkeys(map(float, widths)))
    require(len(listed) <= MAX_WIDTHS, f"{len(listed):,} face widths are past the limit of {MAX_WIDTHS}.")
    for width in listed:
        require(
            MIN_WIDTH <= width <= MAX_WIDTH,
            f"A face width is {width:g}. Widths are in pixels, from {MIN_WIDTH} up to the limit of {MAX_WIDTH:,}.",
        )
    return listed


def _face_widths(faces: Faces) -> Tensor:
    """(N,) twice the eye distance, as in Ban's mugshot. NaN where a face has no eyes."""
    return 2 * eye_distance(faces.eyes)


def own_width(faces: Faces) -> float:
    """The median width of the faces that have eyes, to a tenth of a pixel."""
    return round(float(_face_widths(faces).nanmedian()), 1)


def reachable_widths(widths: Sequence[float], faces: Faces) -> tuple[list[float], list[str]]:
    """The widths, cut to the faces' own since no face is enlarged, and notes on those that faces fall short of."""
    own = own_width(faces)
    notes = []
    too_large = ", ".join(f"{width:g}" for width in widths if width > own)
    if too_large:
        notes.append(f"Faces are not enlarged, so their own median width of {own:g} px stands for {too_large} px.")
    reachable = list(dict.fromkeys(min(width, own) for width in widths))
    face_widths = _face_widths(faces)
    for width in reachable:
        smaller = int((face_widths < _NEAR_ENOUGH * width).sum())
        if smaller:
            notes.append(f"At {width:g} px, {smaller} of {len(faces)} faces are over a tenth smaller than that.")
    return reachable, notes


def width_label(width: float, simulated: bool) -> str:
    """For a table or a figure."""
    return f"{width:g} px" if simulated else f"{width:g} px, as given"
