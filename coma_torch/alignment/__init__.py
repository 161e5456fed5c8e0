"""Aligners: from a rough box to marks."""
