"""Devices, processes, files and errors: what any of the layers above needs."""
