"""Recognizers on pixels and hand-crafted features."""
