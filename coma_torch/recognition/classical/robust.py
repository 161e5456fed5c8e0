"""`robust`: the best combination of remedies that we found."""

from collections.abc import Sequence
from typing import Any

from coma_torch.models.named import build
from coma_torch.recognition.base import Recognizer
from coma_torch.recognition.classical.gabor import Gabor
from coma_torch.recognition.remedies import PerturbedGallery


class Robust(PerturbedGallery):
    """Invariant features, mis-alignment learnt in LDA, and a perturbed gallery. A probe costs one crop.

    It starts with the shipped weights, which `fit` replaces.
    """

    kind = "robust"

    def __init__(self, base: Recognizer | None = None, offsets: Any = None, widths: Sequence[float] = (26, 14)) -> None:
        super().__init__(build("gabor", Gabor) if base is None else base, offsets, widths)

    @property
    def name(self) -> str:
        return self.kind
