"""Frames, templates, offsets and warps: tensors in, tensors out."""
