"""Measure what face mis-alignment costs a recognizer, win it back, and align faces as small as 13 px."""

import lazy_loader

__version__ = "0.1.0"

# The names in __init__.pyi load on first use, so that `coma --help` does not wait for torch.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
