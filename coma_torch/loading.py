"""`load`: any saved model."""

from typing import Any

import torch

# Importing a model's class is what lets a file name it.
import coma_torch.alignment.booster
import coma_torch.identification.gallery  # noqa: F401
from coma_torch.files import PathLike
from coma_torch.model import Model, read_model
from coma_torch.recognition.catalogue import network_source


def load(path: PathLike, device: torch.device | str = "cpu", embedder: Any = None) -> Any:
    """Open what `model.save` wrote. No code in the file runs.

    Args:
        embedder: For a model that was built on your own network: that network, as a module, a function, an `Embedder`
            or the name of its file. It gets the stored template, colour and value range. Another network is refused.
    """
    return read_model(path, Model, network_source(embedder, torch.device(device))).to(device)
