"""The user's own code, named as module:object."""

import importlib
import os
import re
import sys
from typing import Any

from coma_torch.runtime.errors import InputError


def names_object(text: str) -> bool:
    """Whether the text has the form module:object."""
    return re.fullmatch(r"[\w.]+:[\w.]+", text) is not None


def import_object(text: str) -> Any:
    """Import and return the object. As with `python -m`, the current folder is searched too."""
    module, _, attributes = text.partition(":")
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    try:
        found: Any = importlib.import_module(module.removesuffix(".py"))
        for attribute in attributes.split("."):
            found = getattr(found, attribute)
        if isinstance(found, type):
            found = found()
    except Exception as error:  # whatever the user's module raises
        raise InputError(f"{text} cannot be loaded: {type(error).__name__}: {error}") from error
    if not callable(found):
        raise InputError(f"{text} is a {type(found).__name__}, not a model or a function.")
    return found
