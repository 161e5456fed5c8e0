"""The user's own networks as recognizers."""
