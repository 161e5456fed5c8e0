"""`robust`: the best combination of remedies that we found."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import torch
from torch import Tensor

from coma_torch.model import WEIGHTS, read_model
from coma_torch.recognition.base import Recognizer
from coma_torch.recognition.gabor import Gabor
from coma_torch.recognition.remedies import PerturbedGallery


def shipped_gabor() -> Gabor:
    """Gabor features under E-Fisherface, fitted on LFW."""
    return read_model(WEIGHTS / "gabor.safetensors", Gabor)


@cache
def _shipped_bias() -> Tensor:
    return shipped_gabor().bias


def has_shipped_weights(recognizer: Recognizer) -> bool:
    """Whether it is the shipped recognizer, alone or with a perturbed gallery."""
    base = recognizer.base if isinstance(recognizer, PerturbedGallery) else recognizer
    return isinstance(base, Gabor) and torch.equal(base.bias.cpu(), _shipped_bias())


class Robust(PerturbedGallery):
    """Invariant features, mis-alignment learnt in LDA, and a perturbed gallery. A probe costs one crop.

    It starts with the shipped weights, which `fit` replaces.
    """

    kind = "robust"

    def __init__(self, base: Recognizer | None = None, offsets: Any = None, widths: Sequence[float] = (26, 14)) -> None:
        super().__init__(shipped_gabor() if base is None else base, offsets, widths)

    @property
    def name(self) -> str:
        return self.kind
