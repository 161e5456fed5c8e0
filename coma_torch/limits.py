"""Sizes past which input is refused. Each is set well above real use."""

MAX_PIXELS = 150_000_000  # per image
MAX_ROWS = 2_000_000  # per list of faces
MAX_TABLE_BYTES = 1_000_000_000  # per list of faces
MAX_SETTINGS = 100_000  # per sweep
MAX_OUTCOMES = 2_000_000_000  # settings times probes, per sweep
MAX_OFFSET = 28.0  # per coordinate of an eye: one whole eye distance
MAX_TEMPLATE_SIDE = 1024
