"""Comparisons of aligners by face width."""
