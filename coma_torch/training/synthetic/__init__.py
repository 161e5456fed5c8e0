"""Training samples that are made on the device."""
