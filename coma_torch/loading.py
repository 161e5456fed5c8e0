"""`load`: any saved model."""

from typing import Any

import torch

from coma_torch.models.base import Model
from coma_torch.models.reading import read_model
from coma_torch.recognition.loader import network_source
from coma_torch.runtime.files import PathLike


def load(path: PathLike, device: torch.device | str = "cpu", embedder: Any = None) -> Any:
    """Open what `model.save` wrote. No code in the file runs.

    Args:
        embedder: For a model that was built on your own network: that network, as a module, a function, an `Embedder`
            or the name of its file. It gets the stored template, colour and value range. Another network is refused.
    """
    return read_model(path, Model, network_source(embedder, torch.device(device))).to(device)
