"""`load`: any saved model."""

from collections.abc import Callable
from typing import Any

import torch

from coma_torch.models.base import Model
from coma_torch.models.reading import read_model
from coma_torch.recognition.loader import network_source
from coma_torch.runtime.files import PathLike


def load(
    path: PathLike, device: torch.device | str = "cpu", embedder: Callable[..., Any] | PathLike | None = None
) -> Any:
    """Open what `model.save` wrote. No code in the file runs.

    Args:
        path: The file.
        device: Where the model will compute.
        embedder: For a model that was built on your own network: that network, as a module, a function, an `Embedder`
            or the name of its file. It gets the stored template, colour and value range. Another network is refused.

    Returns:
        A model of the class that was saved, in evaluation mode: a recognizer, an aligner, a gallery or a booster.
    """
    return read_model(path, Model, network_source(embedder, torch.device(device))).to(device)
