"""Recognizers and the remedies that wrap them."""
