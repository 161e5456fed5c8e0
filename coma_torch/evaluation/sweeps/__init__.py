"""Sweeps: a recognizer's outcomes when the probes' marks are moved."""
