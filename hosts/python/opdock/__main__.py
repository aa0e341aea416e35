"""The `opdock` program, with the plugins that pip has installed on its path."""

import os
import signal
import sys

from opdock._entry_points import program_environment
from opdock._installation import PREFIX


def main() -> None:
    # Python ignores these, and the program would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.environ.setdefault("OPDOCK_PYTHON", sys.executable)  # for --reference
    os.execve(PREFIX / "bin/opdock", ["opdock", *sys.argv[1:]], program_environment())


if __name__ == "__main__":
    main()
