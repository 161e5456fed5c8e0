"""A linear head that teaches a frozen recognizer the error."""

import torch
from numpy.typing import ArrayLike
from torch import Tensor

from coma_torch.geometry.view import View
from coma_torch.recognition.base import Recognizer
from coma_torch.recognition.classical.subspace import Discriminant, as_marked_and_star
from coma_torch.runtime.errors import require


class LinearHead(Discriminant):
    """E-Fisherface on a frozen embedding: PCA of the base's features, then LDA on mis-aligned virtual samples.

    `fit` leaves the base as it is, though `model(crops)` passes gradients on to it. The defaults were chosen by trial.

    Args:
        base: A fitted recognizer or an `Embedder`. A saved head does not hold the user's network.
        components: PCA's. By default as many as the training faces allow, and at most 512. LDA keeps them all.
        shrinkage: The share by which the within-class covariance moves towards a multiple of the identity.
        offsets: (V, 2, 2) virtual samples. By default no offset and 2 each way along x, y, rotation and scale.
    """

    kind = "head"
    most_components = 512  # the length of ArcFace's embeddings
    component_share = 1.0
    keeps_all = True

    def __init__(
        self,
        base: Recognizer,
        components: int | None = None,
        shrinkage: float = 0.2,
        offsets: Tensor | ArrayLike | None = None,
    ) -> None:
        if offsets is None:
            offsets = as_marked_and_star(2)
        super().__init__(base.template, components, discriminants=None, shrinkage=shrinkage, offsets=offsets)
        require(base.fitted, f"A head goes on a fitted recognizer or a network, and {base.name} is not fitted.")
        self.to(base.device)
        self.base = base
        self.channels = base.channels

    @property
    def name(self) -> str:
        return f"{self.base.name}+head"

    @property
    def trained_on(self) -> Tensor:
        return torch.cat([super().trained_on, self.base.trained_on])

    @property
    def wraps_network(self) -> bool:
        return self.base.wraps_network

    def describe(self, view: View) -> Tensor:
        """(S, N, F): the base's unit features."""
        return self.base.unit_features(view)

    def describe_crops(self, crops: Tensor) -> Tensor:
        return self.base.to_unit_length(self.base(crops))
