"""Eigenface, Fisherface and E-Fisherface (Shan et al., sections 2.1 and 4.1)."""

from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

from coma_torch.data.faces import Faces
from coma_torch.geometry.offsets import as_offsets, neighbour_offsets
from coma_torch.geometry.templates import Template, as_template
from coma_torch.geometry.view import View, widen
from coma_torch.ops.normalise import equalise, standardise_, unit_length
from coma_torch.ops.pca_lda import StreamingPCA, StreamingScatter, fisher_directions, project
from coma_torch.recognition.base import TrainableRecognizer
from coma_torch.recognition.chunks import settings_per_step
from coma_torch.recognition.fitting import Pass
from coma_torch.runtime.errors import require


class Subspace(TrainableRecognizer):
    """A linear map of each crop's description, compared by cosine. Its first pass is PCA."""

    fit_passes = 1
    most_components = 400
    component_share = 0.6  # of the training faces; near all of them, LDA fits noise
    equalise = False
    directions: Tensor
    bias: Tensor

    def __init__(self, template: Template | str, components: int | None) -> None:
        super().__init__()
        require(components is None or components >= 1, "components must be 1 or more.")
        self.template, self.components = as_template(template), components
        self.register_buffer("directions", torch.empty(0))  # (D, F), with PCA and LDA folded into one
        self.register_buffer("bias", torch.empty(0))  # (D,) takes away the training mean

    def describe(self, view: View) -> Tensor:
        """(S, N, F): the masked pixels, centred and of unit length."""
        pixels = view.pixels(self.template)
        return standardise_(equalise(pixels) if self.equalise else pixels)

    def features(self, descriptions: Tensor) -> Tensor:
        """(..., F) descriptions -> (..., D) unit features."""
        self.require_fitted()
        return unit_length(project(descriptions, self.directions, self.bias))

    def embed(self, view: View) -> Tensor:
        return self.features(self.describe(view))

    def passes(self, faces: Faces) -> Iterator[Pass]:
        yield self._principal_pass(faces, lambda mean, directions: self._store(faces, mean, directions))

    def _principal_pass(self, faces: Faces, then: Callable[[Tensor, Tensor], object]) -> Pass:
        require(len(faces) >= 2, f"{self.name} needs two training faces or more.")
        principal = StreamingPCA(len(faces), self.device)
        enough = max(round(self.component_share * len(faces)), min(len(faces), 24))

        def finish() -> None:
            mean, directions, _ = principal.solve(self.components or min(self.most_components, enough))
            require(
                len(directions),
                f"{faces.origins[0]}: all training faces look the same, so {self.name} can learn nothing.",
            )
            then(mean, directions)

        return Pass(lambda view, _: principal.update(self.describe(view)[0]), finish)

    def _store(self, faces: Faces, mean: Tensor, directions: Tensor) -> None:
        self.directions, self.bias = (t.float().contiguous().to(self.device) for t in (directions, -directions @ mean))
        self.remember(faces)


class Eigenface(Subspace):
    """PCA of the normalised crops.

    Args:
        template: A name or a `Template`.
        components: By default 60% of the training faces, and at most the paper's 400.
        equalise: Equalise the histogram inside the mask first.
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
        offsets: Any,
    ) -> None:
        super().__init__(template, components)
        require(discriminants is None or discriminants >= 1, "discriminants must be 1 or more.")
        require(0 <= shrinkage <= 1, "shrinkage must lie in 0..1.")
        self.discriminants, self.shrinkage, self.offsets = discriminants, shrinkage, as_offsets(offsets)

    def window(self, role: str) -> Tensor:
        return widen(super().window(role), self.offsets) if role == "train" else super().window(role)

    def virtual_samples(self, view: View) -> Iterator[View]:
        """The views that LDA learns from."""
        length = settings_per_step(view, self.crop_bytes)
        return (view.spread(offsets) for offsets in self.offsets.split(length))

    def passes(self, faces: Faces) -> Iterator[Pass]:
        faces.require_identities("training")
        people = len(faces.people)
        require(people >= 2, f"{faces.origins[0]}: {self.name} needs two people or more to train on, and there is one.")
        if people == len(faces) and len(self.offsets) == 1:
            faces = faces.noting(f"With one training image per person, {self.name} has nothing to learn beyond PCA.")
        solved: list[Tensor] = []
        yield self._principal_pass(faces, lambda *results: solved.extend(results))

        mean, principal = solved
        directions, bias = (t.float().contiguous().to(self.device) for t in (principal, -principal @ mean))
        scatter = StreamingScatter(people, len(principal), self.device)

        def update(view: View, labels: Tensor) -> None:
            for samples in self.virtual_samples(view):
                scatter.update(project(self.describe(samples), directions, bias), labels)

        def finish() -> None:
            # With two people, one direction would leave the cosine nothing but a sign.
            count = self.discriminants or (len(principal) if self.keeps_all else max(people - 1, 2))
            self._store(faces, mean, fisher_directions(*scatter.matrices(), count, self.shrinkage) @ principal)

        yield Pass(update, finish)


class Fisherface(Discriminant):
    """PCA, then LDA (Belhumeur et al.), whitened within classes.

    Args:
        template: A name or a `Template`.
        components: PCA's. By default 60% of the training faces, and at most the paper's 400.
        discriminants: LDA's. By default one fewer than the people, and at most `components`.
        shrinkage: The share by which the within-class covariance moves towards a multiple of the identity.
        equalise: Equalise the histogram inside the mask first.
    """

    kind = "fisherface"

    def __init__(
        self,
        template: Template | str = "shan",
        components: int | None = None,
        discriminants: int | None = None,
        shrinkage: float = 0.05,
        equalise: bool = False,
    ) -> None:
        super().__init__(template, components, discriminants, shrinkage, torch.zeros(1, 2, 2))
        self.equalise = equalise


class EFisherface(Discriminant):
    """Fisherface whose LDA learns from mis-aligned virtual samples. The other arguments are `Fisherface`'s.

    Args:
        offsets: (V, 2, 2), one per virtual sample; for instance `Jitter(2).sample(81)`. By default the
            paper's 81, with each eye at its mark or one of the eight neighbours.
    """

    kind = "e-fisherface"

    def __init__(
        self,
        template: Template | str = "shan",
        components: int | None = None,
        discriminants: int | None = None,
        shrinkage: float = 0.05,
        equalise: bool = False,
        offsets: Any = None,
    ) -> None:
        super().__init__(
            template, components, discriminants, shrinkage, neighbour_offsets() if offsets is None else offsets
        )
        self.equalise = equalise
