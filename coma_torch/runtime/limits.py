"""Sizes past which input is refused. Each is set well above real use."""

from numbers import Integral

from coma_torch.runtime.errors import require

MAX_PIXELS = 150_000_000  # per image
MAX_ROWS = 2_000_000  # per list of faces
MAX_TABLE_BYTES = 1_000_000_000  # per list of faces
MAX_SETTINGS = 100_000  # per sweep
MAX_OUTCOMES = 2_000_000_000  # settings times probes, per sweep
MAX_OFFSET = 28.0  # per coordinate of an eye: one whole eye distance
MAX_TEMPLATE_SIDE = 1024
MAX_SHEET_FACES = 2_000  # per contact sheet, which is then 44,000 px tall; JPEG ends at 65,500
MAX_CLUTTER = 100_000  # face-free tiles per training
MAX_BATCH_SIZE = 16_384  # crops per call of a network
MAX_TRAINING_COUNT = 10_000_000  # any other number among a training's options
MAX_MINUTES = 10_000  # per hardening
MAX_CONFIG_BYTES = 1_000_000  # per YAML file
MAX_DIRECTIONS = 256  # per eye, on the axis of worst cases
MAX_WIDTHS = 64  # per sweep or comparison
MAX_WIDTH = 10_000  # of a face, in pixels
MAX_DRAWS = 1000  # per probe of a comparison
MAX_TRIALS = 50_000_000  # faces times draws, widths and aligners, per comparison


def require_count(what: str, count: int, most: int) -> None:
    """Refuse a number of things that is not whole, or lies outside 1..most."""
    require(
        isinstance(count, Integral) and 1 <= count <= most,
        f"The number of {what} is {count}. It must be a whole number from 1 to the limit of {most:,}.",
    )


MAX_COORDINATE = 1e7  # of a mark or a box: below 2**24, past which float32 no longer holds every pixel
MIN_WIDTH = 4  # of a face, in pixels. Below it the eyes are under 2 px apart, which no list of faces may have.
