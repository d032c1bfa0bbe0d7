"""The `horizon` command."""

import signal
import sys

from ._native import run_shell


def main() -> None:
    # The shell answers Ctrl-C itself.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    sys.exit(run_shell(sys.argv))


if __name__ == "__main__":
    main()
