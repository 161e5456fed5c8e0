"""Sweeps, comparisons and their statistics."""
