"""A faster and slightly less exact copy of a recognizer, for hardware that computes in bfloat16."""

import copy
from typing import Any

import torch
from torch import Tensor, nn

from coma_torch.recognition.base import Recognizer
from coma_torch.recognition.networks.calling import ForeignNetwork
from coma_torch.recognition.networks.drawn_faces import drawn_faces
from coma_torch.recognition.networks.embedder import Embedder
from coma_torch.runtime.batching import LOW_PRECISION_CROPS
from coma_torch.runtime.devices import has_fast_bfloat16, upload

_LEAST_COSINE = 0.995  # with the exact features. SFace and ResNets keep 0.999
_FEWEST_TO_CONVERT = 64  # numbers in a weight. Smaller ones, such as the mean colour, keep their precision


class _InBfloat16(nn.Module):
    """A copy of a network, with its filters converted once and everything in channels-last order."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = copy.deepcopy(network)
        for weight in self.network.parameters():
            if weight.ndim in (2, 4) and weight.numel() >= _FEWEST_TO_CONVERT and weight.dtype == torch.float32:
                layout = torch.channels_last if weight.ndim == 4 else torch.preserve_format
                weight.data = weight.data.to(torch.bfloat16, memory_format=layout)

    def forward(self, crops: Tensor) -> Any:
        with torch.autocast(crops.device.type, torch.bfloat16):
            return self.network(crops.contiguous(memory_format=torch.channels_last))


def in_low_precision(recognizer: Recognizer) -> Recognizer | None:
    """The recognizer with its network in bfloat16. None if the hardware gains nothing, or the network suffers."""
    embedders = [part for part in recognizer.modules() if isinstance(part, Embedder)]
    if len(embedders) != 1 or not has_fast_bfloat16(recognizer.device):
        return None
    (exact,) = embedders
    network = exact.external.twin if isinstance(exact.external, ForeignNetwork) else exact.external
    if type(exact) is not Embedder or not isinstance(network, nn.Module):
        return None
    batch_size = exact.batch_size or LOW_PRECISION_CROPS.on(exact.device)
    crops = upload(drawn_faces(exact.template), exact.device)
    try:
        converted = _InBfloat16(network).to(exact.device)
        quick = Embedder(converted, exact.template, exact.colour, exact.value_range, batch_size, exact.fixed_batch)
        with torch.no_grad():
            cosines = (quick.to(exact.device)(crops) * exact(crops)).sum(1)
    except Exception:  # the user's module may refuse to be copied, or to run in another type
        return None
    if not cosines.min() >= _LEAST_COSINE:
        return None
    return copy.deepcopy(recognizer, {id(exact): quick})
