"""Notes that name rows of a list."""

from torch import Tensor

from coma_torch.data.faces import Faces

_MOST_NAMED = 50  # a round number, and as many as an error lists


def noting_rows(faces: Faces, chosen: Tensor, what: str) -> Faces:
    """The faces with a note that counts and names the rows of an (N,) mask, if there are any."""
    rows = chosen.nonzero()[:, 0].tolist()
    origins = list(dict.fromkeys(faces.origins[row] for row in rows))
    if not origins:
        return faces
    named = "; ".join(origins[:_MOST_NAMED])
    if len(origins) > _MOST_NAMED:
        named += f"; and {len(origins) - _MOST_NAMED} more"
    return faces.noting(f"{len(origins)} {what}\n{named}")
