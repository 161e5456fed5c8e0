"""The face detector, and locating the faces of a list."""
