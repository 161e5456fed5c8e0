"""Invariant features: Gabor magnitudes under E-Fisherface.

Shan et al. name this family of remedies and give no recipe. The numbers here were chosen by trial, on LFW and ORL.
"""

from collections.abc import Iterator, Sequence

import torch
from numpy.typing import ArrayLike
from torch import Tensor

from coma_torch.data.degradations.distance import blur_at_width
from coma_torch.data.faces import Faces
from coma_torch.geometry.templates import Template
from coma_torch.geometry.view import View
from coma_torch.ops.gabor import gabor_energy, gabor_filters
from coma_torch.ops.normalise import square_root, standardised
from coma_torch.recognition.classical.subspace import SHRINKAGE, Discriminant, as_marked_and_star
from coma_torch.recognition.fitting import Pass
from coma_torch.runtime.batching import chunk_length
from coma_torch.runtime.errors import require

TEMPLATE = Template(48, 60, ((11.5, 24), (35.5, 24)))

_SAMPLE_SPACING = 4  # between the places where the filters are read, in pixels of TEMPLATE
_CONTRAST_FLOOR = 0.5  # of a crop's mean magnitude; it keeps the noise of smooth areas from being amplified
_FEW_IMAGES = 4  # per person; from fewer, LDA cannot learn pose and lighting

_EPSILON = 1e-9  # keeps a flat crop from dividing zero by zero
_FILTERING_COPIES = 20  # of `crop_bytes`: a round allowance that keeps the filters' temporaries in the cache
_MOST_ANGLES = 32  # round limits, since a stored file supplies these arguments
_MOST_WAVELENGTHS = 16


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
        shrinkage: float = SHRINKAGE,
        offsets: Tensor | ArrayLike | None = None,
        widths: Sequence[float] = (),
        wavelengths: Sequence[float] = (4, 7, 12),
        angles: int = 8,
        symmetric: bool | None = None,
    ) -> None:
        if offsets is None:
            offsets = as_marked_and_star(1.5)
        super().__init__(template, components, discriminants, shrinkage, offsets)
        angles_are_valid = 0 < angles <= _MOST_ANGLES and angles % 2 == 0
        require(
            angles_are_valid and 0 < len(wavelengths) <= _MOST_WAVELENGTHS,
            f"Give 1 to {_MOST_WAVELENGTHS} wavelengths and an even number of angles.",
        )
        self.widths = list(widths)
        self.wavelengths = list(wavelengths)
        self.angles = angles
        self.symmetric = symmetric
        self.mirrored = bool(symmetric)  # as the last fit chose
        self.register_buffer("along_x", self._filters(self.template.width, along_x=True), persistent=False)
        self.register_buffer("along_y", self._filters(self.template.height, along_x=False), persistent=False)

    def _filters(self, side: int, along_x: bool) -> Tensor:
        """One factor of the separable filters, scaled to this template's eye distance."""
        scale = self.template.eye_distance / TEMPLATE.eye_distance
        samples = max(1, round(side / scale / _SAMPLE_SPACING))
        wavelengths_px = [wavelength * scale for wavelength in self.wavelengths]
        return gabor_filters(side, samples, wavelengths_px, self.angles, along_x)

    @property
    def crop_bytes(self) -> int:
        pairs, rows_x, _ = self.along_x.shape
        _, rows_y, _ = self.along_y.shape
        magnitudes = pairs * rows_x * rows_y // 2  # four real products give the magnitudes of two filters
        return torch.float32.itemsize * magnitudes + super().crop_bytes

    def passes(self, faces: Faces) -> Iterator[Pass]:
        if self.symmetric is None:
            self.mirrored = len(faces) < _FEW_IMAGES * len(faces.people)
        else:
            self.mirrored = self.symmetric
        return super().passes(faces)

    def virtual_samples(self, view: View) -> Iterator[View]:
        yield from super().virtual_samples(view)
        for width in self.widths:
            yield view.blurred(blur_at_width(width))

    def describe(self, view: View) -> Tensor:
        """(S, N, F): the scaled magnitudes, centred and of unit length."""
        pixels = view.crop(self.template, 1).flatten(0, 1).flatten(1)
        length = chunk_length(_FILTERING_COPIES * self.crop_bytes, self.device)
        descriptions = [self._describe_rows(rows) for rows in standardised(pixels).split(length)]
        return torch.cat(descriptions).unflatten(0, view.shape)

    def describe_crops(self, crops: Tensor) -> Tensor:
        pixels = crops.flatten(1).clone()
        return self._describe_rows(standardised(pixels))

    def _describe_rows(self, rows: Tensor) -> Tensor:
        """(B, H W) standardised crops -> (B, F)."""
        crops = rows.unflatten(1, self.template.size)
        magnitudes = square_root(gabor_energy(crops, self.along_x, self.along_y))
        local_contrast = magnitudes.mean(1, keepdim=True)
        floor = _CONTRAST_FLOOR * local_contrast.mean((2, 3), keepdim=True) + _EPSILON
        magnitudes /= local_contrast + floor
        compressed = square_root(magnitudes)
        if self.mirrored:
            rising, falling = compressed.chunk(2, 1)  # a mirror swaps these two halves, and reverses x
            compressed = rising + falling.flip(2)
        return standardised(compressed.flatten(1))
