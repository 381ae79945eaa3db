"""One module for each `adamixer` command, with `add_arguments(parser)` and `run(args)`."""

import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from ..errors import UserError


@contextmanager
def exiting_cleanly() -> Iterator[None]:
    """Turn what is not a fault of ours into a message and an exit code."""
    try:
        yield
    except (UserError, OSError) as error:
        sys.exit(f"Error: {error}")
    except KeyboardInterrupt as interrupt:
        sys.exit(128 + getattr(interrupt, "signal_number", signal.SIGINT))
