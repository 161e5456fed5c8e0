"""The stored model, and the registry of names."""
