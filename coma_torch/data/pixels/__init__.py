"""Images from files and from memory, decoded once."""
