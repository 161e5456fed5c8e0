"""A runner for seeded Lightning modules, the modules of the shipped models, and tools for training your own."""
