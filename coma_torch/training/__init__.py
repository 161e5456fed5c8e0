"""Lightning modules, and the samples that they train on."""
