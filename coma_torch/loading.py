"""`load`: any saved model."""

from typing import Any

import torch

# Importing a model's class is what lets a file name it.
import coma_torch.alignment.booster
import coma_torch.recognition.catalogue
import coma_torch.recognition.identify  # noqa: F401
from coma_torch.files import PathLike
from coma_torch.model import Model, read_model


def load(path: PathLike, device: torch.device | str = "cpu", embedder: Model | None = None) -> Any:
    """Open what `model.save` wrote. No code in the file runs.

    Args:
        embedder: The user's own network, for a model that was built on one.
    """
    return read_model(path, Model, embedder).to(device)
