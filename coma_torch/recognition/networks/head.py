"""A linear head that teaches a frozen recognizer the error."""

from typing import Any

import torch
from torch import Tensor

from coma_torch.geometry.offsets import star_offsets
from coma_torch.geometry.view import View
from coma_torch.recognition.base import Recognizer
from coma_torch.recognition.classical.subspace import Discriminant
from coma_torch.runtime.errors import require


class LinearHead(Discriminant):
    """E-Fisherface's trick on a frozen embedding. The arguments are `EFisherface`'s, with nine virtual samples."""

    kind = "head"
    most_components = 512
    component_share = 1.0
    keeps_all = True

    def __init__(
        self, base: Recognizer, components: int | None = None, shrinkage: float = 0.2, offsets: Any = None
    ) -> None:
        offsets = torch.cat([torch.zeros(1, 2, 2), star_offsets(2)]) if offsets is None else offsets
        super().__init__(base.template, components, None, shrinkage, offsets)
        require(base.fitted, f"A head goes on a fitted recognizer or a network, and {base.name} is not fitted.")
        self.to(base.device)
        self.base, self.channels = base, base.channels

    @property
    def name(self) -> str:
        return f"{self.base.name}+head"

    @property
    def trained_on(self) -> Tensor:
        return torch.cat([super().trained_on, self.base.trained_on])

    def describe(self, view: View) -> Tensor:
        return self.base.unit_features(view)
