"""Recognizers that are a linear map of a description: PCA, as in Eigenface, and LDA after it."""

from collections.abc import Generator, Iterator
from typing import NamedTuple, Self

import torch
from numpy.typing import ArrayLike
from torch import Tensor

from coma_torch.data.faces import Faces
from coma_torch.geometry.offsets import as_offsets, star_offsets
from coma_torch.geometry.templates import Template, as_template
from coma_torch.geometry.view import View, widen
from coma_torch.ops.normalise import equalised, standardised, unit_length
from coma_torch.ops.pca_lda import StreamingPCA, StreamingScatter, fisher_directions, project
from coma_torch.recognition.base import Recognizer, TrainableRecognizer
from coma_torch.recognition.chunks import settings_per_step
from coma_torch.recognition.fitting import Pass
from coma_torch.runtime.errors import require

SHRINKAGE = 0.05
"""LDA's default. The paper gives none; this is a round number that keeps the within-class covariance invertible."""

_FEWEST_COMPONENTS = 24  # chosen by trial: a share of very few faces would leave too few components


class LinearMap(NamedTuple):
    """The map x -> (D, F) `directions` @ x + (D,) `bias`."""

    directions: Tensor
    bias: Tensor

    @classmethod
    def centred(cls, directions: Tensor, mean: Tensor, device: torch.device) -> Self:
        """The float32 map that takes away the (F,) mean, and then projects."""
        bias = -directions @ mean
        return cls(directions.float().contiguous().to(device), bias.float().to(device))


class Subspace(TrainableRecognizer):
    """A linear map of each crop's description, compared by cosine. Its first pass is PCA.

    A sweep asks for the description of a view, and `forward` for that of crops. The two agree.
    """

    fit_passes = 1
    gives_unit_features = True
    most_components = 400  # as in Shan et al.
    component_share = 0.6  # of the training faces, chosen by trial; near all of them, LDA fits noise
    equalise = False
    directions: Tensor
    bias: Tensor
    inside_mask: Tensor

    def __init_subclass__(cls) -> None:
        own = vars(cls)
        reads_views_anew = "embed" in own or "describe" in own
        reads_crops_anew = "forward" in own or "describe_crops" in own
        if reads_views_anew and not reads_crops_anew:  # the inherited `forward` would pass the override by
            cls.forward = Recognizer.forward  # type: ignore[method-assign]
        super().__init_subclass__()

    def __init__(self, template: Template | str, components: int | None) -> None:
        super().__init__()
        require(components is None or components >= 1, "components must be 1 or more.")
        self.template = as_template(template)
        self.components = components
        self.register_buffer("directions", torch.empty(0))  # (D, F), with PCA and LDA folded into one
        self.register_buffer("bias", torch.empty(0))  # (D,) takes away the training mean
        places = self.template.mask.flatten().nonzero()[:, 0]
        self.register_buffer("inside_mask", places, persistent=False)  # (P,) in a flattened crop

    def forward(self, crops: Tensor) -> Tensor:
        return self.features(self.describe_crops(self.prepare_crops(crops)))

    def embed(self, view: View) -> Tensor:
        return self.features(self.describe(view))

    def describe(self, view: View) -> Tensor:
        """(S, N, F): the masked pixels, centred and of unit length. Only those pixels are sampled."""
        return self._describe_pixels(view.pixels(self.template))

    def describe_crops(self, crops: Tensor) -> Tensor:
        """(B, F): the same description of (B, channels, H, W) float crops, which are not changed."""
        return self._describe_pixels(crops.flatten(1).index_select(1, self.inside_mask))

    def _describe_pixels(self, pixels: Tensor) -> Tensor:
        if self.equalise:
            pixels = equalised(pixels)
        return standardised(pixels)

    def features(self, descriptions: Tensor) -> Tensor:
        """(..., F) descriptions -> (..., D) unit features."""
        self.require_fitted()
        return unit_length(project(descriptions, self.directions, self.bias))

    def passes(self, faces: Faces) -> Iterator[Pass]:
        mean, directions = yield from self._pca(faces)
        self._end_fit(faces, mean, directions)

    def _pca(self, faces: Faces) -> Generator[Pass, None, tuple[Tensor, Tensor]]:
        """One pass that gives the (F,) mean of the descriptions, and their (D, F) principal directions."""
        require(len(faces) >= 2, f"{self.name} needs two training faces or more.")
        pca = StreamingPCA(len(faces), self.device)
        yield lambda view, _: pca.update(self.describe(view)[0])

        mean, directions, _ = pca.solve(self._component_count(len(faces)))
        require(
            len(directions), f"{faces.origins[0]}: all training faces look the same, so {self.name} can learn nothing."
        )
        return mean, directions

    def _component_count(self, faces: int) -> int:
        if self.components is not None:
            return self.components
        by_share = round(self.component_share * faces)
        fewest = min(faces, _FEWEST_COMPONENTS)
        return min(self.most_components, max(by_share, fewest))

    def _end_fit(self, faces: Faces, mean: Tensor, directions: Tensor) -> None:
        fitted = LinearMap.centred(directions, mean, self.device)
        self.directions = fitted.directions
        self.bias = fitted.bias
        self.remember(faces)


class Eigenface(Subspace):
    """PCA of the normalised crops.

    Args:
        template: A name or a `Template`.
        components: By default 60% of the training faces, and at most the paper's 400.
        equalise: Equalise the histogram inside the mask first. Gradients pass straight through that step.
    """

    kind = "eigenface"

    def __init__(
        self, template: Template | str = "shan", components: int | None = None, equalise: bool = False
    ) -> None:
        super().__init__(template, components)
        self.equalise = equalise


class Discriminant(Subspace):
    """PCA on the faces as marked, then LDA on their virtual samples, which are streamed and never stored."""

    fit_passes = 2
    keeps_all = False
    """Keep the directions beyond people - 1 too. They separate nobody in training, but do separate new people."""

    def __init__(
        self,
        template: Template | str,
        components: int | None,
        discriminants: int | None,
        shrinkage: float,
        offsets: Tensor | ArrayLike,
    ) -> None:
        super().__init__(template, components)
        require(discriminants is None or discriminants >= 1, "discriminants must be 1 or more.")
        require(0 <= shrinkage <= 1, "shrinkage must lie in 0..1.")
        self.discriminants = discriminants
        self.shrinkage = shrinkage
        self.offsets = as_offsets(offsets)

    def window(self, role: str) -> Tensor:
        window = super().window(role)
        return widen(window, self.offsets) if role == "train" else window

    def virtual_samples(self, view: View) -> Iterator[View]:
        """The views that LDA learns from."""
        length = settings_per_step(view, self.crop_bytes)
        for offsets in self.offsets.split(length):
            yield view.spread(offsets)

    def passes(self, faces: Faces) -> Iterator[Pass]:
        faces.require_identities("training")
        people = len(faces.people)
        require(people >= 2, f"{faces.origins[0]}: {self.name} needs two people or more to train on, and there is one.")
        if people == len(faces) and len(self.offsets) == 1:
            faces = faces.noting(f"With one training image per person, {self.name} has nothing to learn beyond PCA.")

        mean, principal = yield from self._pca(faces)

        to_components = LinearMap.centred(principal, mean, self.device)
        scatter = StreamingScatter(people, len(principal), self.device)
        yield lambda view, labels: self._add_virtual_samples(scatter, to_components, view, labels)

        within, between = scatter.matrices()
        count = self._discriminant_count(people, len(principal))
        fisher = fisher_directions(within, between, count, self.shrinkage)
        self._end_fit(faces, mean, fisher @ principal)

    def _add_virtual_samples(self, scatter: StreamingScatter, pca: LinearMap, view: View, labels: Tensor) -> None:
        for samples in self.virtual_samples(view):
            components = project(self.describe(samples), pca.directions, pca.bias)
            scatter.update(components, labels)

    def _discriminant_count(self, people: int, components: int) -> int:
        if self.discriminants is not None:
            return self.discriminants
        if self.keeps_all:
            return components
        return max(people - 1, 2)  # with two people, one direction would leave the cosine nothing but a sign


def as_marked_and_star(step: float) -> Tensor:
    """(9, 2, 2) virtual samples: no offset, and one step each way along x, y, rotation and scale."""
    return torch.cat([torch.zeros(1, 2, 2), star_offsets(step)])
