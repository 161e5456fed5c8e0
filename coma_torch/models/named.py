"""Building the models that the registry names."""

from functools import cache
from typing import Any

import torch

from coma_torch.models.base import Model
from coma_torch.models.reading import read_model
from coma_torch.models.registry import REGISTRY, Entry


def build[M: Model](name: str | Entry, expected: type[M], **options: Any) -> M:
    """A new model on the CPU: with its shipped weights if it has any and no option is given, else unfitted."""
    entry = REGISTRY[name] if isinstance(name, str) else name
    if entry.weights is None or options:
        return entry.load_class()(**options)
    model = read_model(entry.weights.path, expected)
    model.origin = entry.weights.sha256
    for attribute, value in entry.settings.items():
        setattr(model, attribute, value)
    return model


@cache
def _shared(name: str, device: torch.device) -> Any:
    return build(name, Model).to(device)


def shared[M: Model](name: str, expected: type[M], device: torch.device) -> M:
    """One copy per device of a shipped model, for code that only runs it."""
    model = _shared(name, device)
    assert isinstance(model, expected)
    return model
