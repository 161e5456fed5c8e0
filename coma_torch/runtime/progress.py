"""Progress bars."""

import sys
from typing import Any

from tqdm.auto import tqdm

from coma_torch.runtime.distributed import is_rank_zero


def progress_bar(label: str, total: int, shown: bool, unit: str = "face") -> "tqdm[Any]":
    """A bar with an estimate of the time left. It appears once the work has taken a second."""
    interval = 0.1 if sys.stderr.isatty() else 2  # a log file keeps every update
    return tqdm(
        desc=label,
        mininterval=interval,
        total=total,
        unit=unit,
        unit_scale=total > 9999,
        delay=1,
        leave=False,
        disable=not (shown and is_rank_zero()),
    )
