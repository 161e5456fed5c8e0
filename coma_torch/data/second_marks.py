"""Matching two lists of marks for the same images, such as a set's own and another tool's."""

from collections import defaultdict
from collections.abc import Hashable
from pathlib import Path

import torch
from torch import Tensor

from coma_torch.data.faces import Faces
from coma_torch.data.pixels.store import Source
from coma_torch.runtime.errors import require


def match_marks(faces: Faces, listed: Faces) -> Tensor:
    """The marks that another list gives to each of the faces.

    Rows are matched by their image: the same file, however its path is written, or the same tensor in memory.
    Where `listed` has several faces in one image, the one whose eyes are nearest to the row's own is taken.

    Args:
        faces: The N rows to find marks for.
        listed: Other marks for some or all of those images, in any order.

    Returns:
        (N, K, 2) marks. K is 5 if `listed` has the nose and mouth corners, and else 2. A row that `listed` lacks
        is NaN.

    Raises:
        InputError: If the two have no image in common.

    Example:
        >>> import coma_torch as coma
        >>> faces = coma.load_orl().gallery[:3]
        >>> found = coma.find_eyes(faces[[2, 0]]).faces
        >>> marks = coma.match_marks(faces, found)
        >>> marks[:, 0, 0].isnan().tolist()
        [False, True, False]
    """
    marks = torch.full((len(faces), *listed.marks.shape[1:]), torch.nan)
    if not len(faces):
        return marks
    require(len(listed), "The other list of marks has no rows.")

    rows_by_image = defaultdict(list)
    for row, source in enumerate(listed.sources):
        rows_by_image[_image_key(source)].append(row)
    candidates = [rows_by_image[_image_key(source)] for source in faces.sources]
    require(any(candidates), f"{listed.origins[0]}: this list names none of the faces' image files.")

    for row, listed_rows in enumerate(candidates):
        if listed_rows:
            nearest = _nearest(faces.eyes[row], listed.eyes[listed_rows])
            marks[row] = listed.marks[listed_rows[nearest]]
    return marks


def _image_key(source: Source) -> Hashable:
    """What two rows share if they show the same image."""
    return source.resolve() if isinstance(source, Path) else id(source)


def _nearest(eyes: Tensor, candidates: Tensor) -> int:
    """Which of the (M, 2, 2) candidates is nearest to the (2, 2) eyes, by L1 distance. One with NaN comes last."""
    distances = (candidates - eyes).abs().sum((1, 2))
    return int(distances.nan_to_num(torch.inf).argmin())
