"""What distance and poor cameras do to images."""
