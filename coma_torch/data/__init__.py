"""Faces, the readers of their files, protocols and degradations."""
