"""Folders, manifests and the field's list formats, read into `Faces`."""
