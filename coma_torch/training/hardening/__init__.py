"""Hardening: tuning a network to give small, blurred and mis-aligned faces the embeddings of sharp ones."""
