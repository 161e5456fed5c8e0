"""How blurred a face is, whether by distance, focus or enlargement."""

from torch import Tensor

from coma_torch.geometry.pixels import gaussian_blur
from coma_torch.geometry.templates import Template
from coma_torch.geometry.view import View
from coma_torch.runtime.devices import upload_like

BLURRED_WIDTHS = (26, 14, 9)
"""Blur level 0 is a sharp face. The later levels are at most as blurred as faces of these widths."""

_INNER_FACE = Template(24, 28, ((4.5, 8), (18.5, 8)))
# Web faces have a median sharpness of -0.6, and of -1.8, -2.6 and -2.95 at those widths. Each level starts a little
# above its own median, since a cohort that is too blurred errs towards "unknown".
_LEVEL_STARTS = (-1.4, -2.05, -2.6)


def blur_levels(view: View) -> Tensor:
    """(S, N) each crop's blur level, from the energy of its fine detail against that of its coarse detail."""
    crops = view.crop(_INNER_FACE, 1).flatten(0, 1)
    soft = gaussian_blur(crops, crops.new_full((len(crops),), 0.8))
    softer = gaussian_blur(soft, crops.new_full((len(crops),), 2.0), radius=5)
    sharpness = (_energy(crops - soft) / _energy(soft - softer)).log()
    return (sharpness[:, None] < upload_like(sharpness, _LEVEL_STARTS)).sum(1).view(view.shape)


def _energy(band: Tensor) -> Tensor:
    return band[..., 2:-2, 2:-2].flatten(1).square().mean(1) + 1e-9
