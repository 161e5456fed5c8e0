"""Which of a manifest's columns holds what. Our own names come first; others are read where their cells agree."""

from coma_torch.data.readers.columns.header import known_names, understand

__all__ = ["known_names", "understand"]
