"""Fisherface and E-Fisherface (Shan et al., sections 2.1 and 4.1)."""

import torch
from numpy.typing import ArrayLike
from torch import Tensor

from coma_torch.geometry.offsets import neighbour_offsets
from coma_torch.geometry.templates import Template
from coma_torch.recognition.classical.subspace import SHRINKAGE, Discriminant


class Fisherface(Discriminant):
    """PCA, then LDA (Belhumeur et al.), whitened within classes.

    Args:
        template: A name or a `Template`.
        components: PCA's. By default 60% of the training faces, and at most the paper's 400.
        discriminants: LDA's. By default one fewer than the people, and at most `components`.
        shrinkage: The share by which the within-class covariance moves towards a multiple of the identity.
        equalise: Equalise the histogram inside the mask first. Gradients pass straight through that step.
    """

    kind = "fisherface"

    def __init__(
        self,
        template: Template | str = "shan",
        components: int | None = None,
        discriminants: int | None = None,
        shrinkage: float = SHRINKAGE,
        equalise: bool = False,
    ) -> None:
        as_marked = torch.zeros(1, 2, 2)
        super().__init__(template, components, discriminants, shrinkage, as_marked)
        self.equalise = equalise


class EFisherface(Discriminant):
    """Fisherface whose LDA learns from mis-aligned virtual samples (Shan et al., section 4.1).

    Args:
        template: A name or a `Template`.
        components: PCA's. By default 60% of the training faces, and at most the paper's 400.
        discriminants: LDA's. By default one fewer than the people, and at most `components`.
        shrinkage: The share by which the within-class covariance moves towards a multiple of the identity.
        equalise: Equalise the histogram inside the mask first. Gradients pass straight through that step.
        offsets: (V, 2, 2), one per virtual sample; for instance `Jitter(2).sample(81)`. By default the
            paper's 81, with each eye at its mark or one of the eight neighbours.

    Example:
        >>> import torch
        >>> import coma_torch as coma
        >>> train = coma.load_orl().train[:20]
        >>> model = coma.EFisherface().fit(train)
        >>> features = model(torch.rand(2, 1, 64, 64))
        >>> len(train.people), features.shape
        (4, torch.Size([2, 3]))
    """

    kind = "e-fisherface"

    def __init__(
        self,
        template: Template | str = "shan",
        components: int | None = None,
        discriminants: int | None = None,
        shrinkage: float = SHRINKAGE,
        equalise: bool = False,
        offsets: Tensor | ArrayLike | None = None,
    ) -> None:
        if offsets is None:
            offsets = neighbour_offsets()
        super().__init__(template, components, discriminants, shrinkage, offsets)
        self.equalise = equalise
