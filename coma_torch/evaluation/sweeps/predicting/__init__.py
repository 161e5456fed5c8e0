"""The fast sweep of networks: predict the embeddings at most settings, and compute only the close calls."""
