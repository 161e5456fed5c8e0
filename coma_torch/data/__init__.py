"""Faces, the readers of their files, and degradations."""

import lazy_loader  # type: ignore[import-untyped]

# `coma.degradations` is looked up as an attribute of this package, which imports it on first use.
__getattr__, __dir__, __all__ = lazy_loader.attach(__name__, submodules=["degradations"])
