"""Progress bars for a terminal, a log file or a notebook."""

import sys

from tqdm import tqdm


def progress(title: str, unit: str, total: int, passing: bool = False) -> tqdm:
    """A `passing` one shows only if the work takes some seconds, and goes when it is done."""
    # In a log file every update stays, so they come seldom.
    watched = sys.stderr.isatty() or "ipykernel" in sys.modules
    return tqdm(
        desc=title,
        unit=unit,
        total=total or None,
        mininterval=0.2 if watched else 10,
        delay=3 * passing,
        leave=not passing,
    )
