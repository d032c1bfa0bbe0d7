"""Shows a long query's progress on one line of stderr."""

import sys
import time

# A notebook sends each update to the browser.
_SECONDS_BETWEEN_UPDATES = 0.2


def is_watched() -> bool:
    """Whether stderr is a terminal or a notebook."""
    return "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())


class ProgressLine:
    """Called with a line to show, and with None to clear it."""

    def __init__(self) -> None:
        self._width = 0
        self._updated = 0.0

    def __call__(self, line: str | None) -> None:
        if line is None:
            print("\r" + " " * self._width, end="\r", file=sys.stderr, flush=True)
            self._width = 0
        elif time.monotonic() - self._updated >= _SECONDS_BETWEEN_UPDATES:
            self._width = max(self._width, len(line))
            self._updated = time.monotonic()
            print("\r" + line.ljust(self._width), end="", file=sys.stderr, flush=True)
