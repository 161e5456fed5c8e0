"""`Identified`: the names that a gallery gave."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from coma_torch.data.faces import Faces
from coma_torch.data.readers.manifest import BOX, manifest_table
from coma_torch.identification.matcher import Matches
from coma_torch.runtime.files import PathLike, as_path, write_csv

if TYPE_CHECKING:
    from pandas import DataFrame


@dataclass(frozen=True)
class Identified:
    """One row per input image, or per face with `every_face`.

    Attributes:
        faces: With the eyes and boxes that were used; NaN where there is no face.
        identities: Empty for an unknown person and where there is no face.
        nearest: The most similar enrolled person, named or not.
        scores: (M,) z-scores: standard deviations above a stranger's score. NaN where there is no face.
        similarities: (M,) the cosine with the nearest person.
        row: (M,) the input row.
    """

    faces: Faces
    identities: list[str]
    nearest: list[str]
    scores: Tensor
    similarities: Tensor
    row: Tensor

    @staticmethod
    def nobody(faces: Faces, row: Tensor) -> "Identified":
        """Rows without a name or a score."""
        count = len(faces)
        scores, similarities = torch.full((2, count), torch.nan)
        return Identified(faces, [""] * count, [""] * count, scores, similarities, row)

    @staticmethod
    def of(faces: Faces, row: Tensor, matches: Matches, accepted: Tensor, names: Sequence[str]) -> "Identified":
        """From the matches of the rows that have a face, and the name of each gallery face."""
        result = Identified.nobody(faces, row)
        found = faces.marked.nonzero()[:, 0]
        result.scores[found] = matches.score
        result.similarities[found] = matches.similarity
        for i, face, named in zip(found.tolist(), matches.face.tolist(), accepted.tolist(), strict=True):
            result.nearest[i] = names[face]
            if named:
                result.identities[i] = names[face]
        return result

    def table(self, folder: PathLike = ".") -> "DataFrame":
        """path, identity, score, the box, nearest and similarity, with paths as seen from `folder`.

        Args:
            folder: Where the table will lie.

        Returns:
            One row per row of `faces`. Faces from a video have their `frame` too.
        """
        named = replace(self.faces, identities=self.identities, boxes=self.faces.rough_boxes())
        table = manifest_table(named, folder).assign(
            score=self.scores.double().numpy().round(4),
            nearest=self.nearest,
            similarity=self.similarities.double().numpy().round(4),
        )
        return table.filter(["path", "identity", "score", *BOX, "nearest", "similarity", "frame"])

    def save(self, path: PathLike) -> None:
        """Write `table` as the CSV file that `coma identify` writes.

        Args:
            path: The file. One that exists is replaced.
        """
        write_csv(path, self.table(as_path(path).parent))
