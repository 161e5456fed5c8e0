"""Faces in footage: following them, pooling each track, and naming it."""
