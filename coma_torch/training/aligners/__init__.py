"""Training the aligners and the detector's cascade."""
