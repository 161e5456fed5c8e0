"""What the first stage of our detectors gives."""

from typing import NamedTuple

import torch
from torch import Tensor

from coma_torch.models.base import Model


class Candidates(NamedTuple):
    """Possible faces, on the host: the (M,) frame of each, its (M, 2, 2) rough eyes and its (M,) certainty."""

    frame: Tensor
    eyes: Tensor
    certainty: Tensor


class Scanner(Model):
    """Says where in a frame faces may be."""

    def scan(self, frames: Tensor) -> Candidates:
        """The candidates in (N, 1, H, W) frames in 0..1."""
        raise NotImplementedError

    def evidence(self, certainty: Tensor) -> Tensor:
        """(M,) what these certainties add to the logits that `net` gives the candidates."""
        return torch.zeros_like(certainty)
