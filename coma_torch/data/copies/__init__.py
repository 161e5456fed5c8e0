"""Recognising a photo that was renamed, recompressed or resized."""
