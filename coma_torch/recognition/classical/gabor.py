"""Invariant features: Gabor magnitudes under E-Fisherface."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from coma_torch.data.degradations.distance import blur_at_width
from coma_torch.data.faces import Faces
from coma_torch.geometry.offsets import star_offsets
from coma_torch.geometry.templates import Template
from coma_torch.geometry.view import View
from coma_torch.ops.gabor import gabor_energy, gabor_filters
from coma_torch.ops.normalise import standardise_
from coma_torch.recognition.classical.subspace import Discriminant
from coma_torch.recognition.fitting import Pass
from coma_torch.runtime.batching import chunk_length
from coma_torch.runtime.errors import require

TEMPLATE = Template(48, 60, ((11.5, 24), (35.5, 24)))


class Gabor(Discriminant):
    """Gabor magnitudes every fourth pixel, scaled by their neighbours in other bands and square-rooted.

    Args:
        template: A name or a `Template`.
        components: PCA's. By default 75% of the training faces, and at most 600.
        discriminants: LDA's. By default as many as `components`.
        shrinkage: As for `Fisherface`.
        offsets: (V, 2, 2) virtual samples. By default no offset and 1.5 each way along the four axes.
            `torch.zeros(1, 2, 2)` gives Gabor features under plain Fisherface.
        widths: Also learn from each face blurred as at these face widths, in pixels.
        wavelengths: Of the filters, in 1/24 of the eye distance.
        angles: Orientations per wavelength; an even number.
        symmetric: Add the features of the mirrored crop. That evens out pose and lighting, and loses what is
            lopsided in a face. By default it is done under four training images a person, from which LDA
            cannot learn those itself.
    """

    kind = "gabor"
    most_components = 600
    component_share = 0.75
    keeps_all = True
    plain_state = ("origin", "mirrored")
    along_x: Tensor
    along_y: Tensor

    def __init__(
        self,
        template: Template | str = TEMPLATE,
        components: int | None = None,
        discriminants: int | None = None,
        shrinkage: float = 0.05,
        offsets: Any = None,
        widths: Sequence[float] = (),
        wavelengths: Sequence[float] = (4, 7, 12),
        angles: int = 8,
        symmetric: bool | None = None,
    ) -> None:
        offsets = torch.cat([torch.zeros(1, 2, 2), star_offsets(1.5)]) if offsets is None else offsets
        super().__init__(template, components, discriminants, shrinkage, offsets)
        require(
            0 < angles <= 32 and angles % 2 == 0 and 0 < len(wavelengths) <= 16,
            "Give 1 to 16 wavelengths and an even number of angles.",
        )
        self.widths, self.wavelengths, self.angles = list(widths), list(wavelengths), angles
        self.symmetric = symmetric
        self.mirrored = bool(symmetric)  # as the last fit chose
        scale = self.template.eye_distance / 24
        for name, side in (("along_x", self.template.width), ("along_y", self.template.height)):
            filters = gabor_filters(
                side, max(1, round(side / scale / 4)), [w * scale for w in wavelengths], angles, name == "along_x"
            )
            self.register_buffer(name, filters, persistent=False)

    @property
    def crop_bytes(self) -> int:
        return 2 * self.along_x[..., 0].numel() * self.along_y.shape[1] + super().crop_bytes

    def passes(self, faces: Faces) -> Iterator[Pass]:
        self.mirrored = len(faces) < 4 * len(faces.people) if self.symmetric is None else self.symmetric
        return super().passes(faces)

    def describe(self, view: View) -> Tensor:
        crops = standardise_(view.crop(self.template, 1).flatten(2)).view(-1, *self.template.size)
        parts = []
        for part in crops.split(chunk_length(20 * self.crop_bytes, self.device)):
            magnitude = gabor_energy(part, self.along_x, self.along_y).sqrt_()
            local = magnitude.mean(1, keepdim=True)
            magnitude /= local + (0.5 * local.mean((2, 3), keepdim=True) + 1e-9)
            rising, falling = magnitude.sqrt_().chunk(2, 1)  # a mirror swaps these two halves
            parts.append(standardise_((rising + falling.flip(2) if self.mirrored else magnitude).flatten(1)))
        return torch.cat(parts).unflatten(0, view.shape)

    def virtual_samples(self, view: View) -> Iterator[View]:
        yield from super().virtual_samples(view)
        for width in self.widths:
            yield view.blurred(blur_at_width(width))
