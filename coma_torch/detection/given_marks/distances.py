"""How far given eyes are from those that `net` finds. Every distance is an eye error, in eye distances."""

from torch import Tensor

from coma_torch.geometry.frames import eye_error, offsets_between

# Of the published marks of 25,000 ORL, LFW and web faces, about ten pass the first and three the second.
OFF = 0.3
ASTRAY = 0.5

SAME_FACE = 1.0
"""Marks that are further from a face than one eye distance were not meant for it. A round number."""

GLANCE_ERROR = 0.22
"""Below `OFF` by the coarse regressor's own error."""


def mark_error(found_eyes: Tensor, given_eyes: Tensor) -> Tensor:
    """(N,) the eye error of (N, 2, 2) given eyes, if the found ones are true."""
    return eye_error(offsets_between(found_eyes, given_eyes))


def is_rescaled(found_eyes: Tensor, given_eyes: Tensor) -> Tensor:
    """(N,) whether the given eyes would fit the found ones in the same image at another size."""
    correlation = (found_eyes * given_eyes).sum((1, 2), keepdim=True)
    least_squares_scale = correlation / given_eyes.square().sum((1, 2), keepdim=True)
    return mark_error(found_eyes, given_eyes * least_squares_scale) < GLANCE_ERROR
