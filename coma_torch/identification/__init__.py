"""Naming people: the gallery, and the calibration of its scores."""
