"""Aligners and the face detector."""
