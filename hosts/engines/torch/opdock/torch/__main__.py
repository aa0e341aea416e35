"""Runs an unchanged script on opdock's kernels, and prints the report to standard error."""

import argparse
import runpy
import sys
from pathlib import Path

from opdock._errors import Error
from opdock.torch import substitute


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m opdock.torch", description=__doc__)
    parser.add_argument("--policy", choices=["faster", "always"], default="faster")
    parser.add_argument("--ops", metavar="NAME,...", help="substitute only these")
    parser.add_argument("command", nargs=argparse.PARSER, metavar="script.py", help="and its own")
    options = parser.parse_args()
    script = Path(options.command[0])
    if not script.exists():
        parser.error(f"{script}: no such file")
    try:
        substitution = substitute(options.ops and options.ops.split(","), options.policy)
    except Error as error:
        parser.error(str(error))
    sys.argv = options.command
    if not sys.flags.safe_path:
        sys.path[0] = str(script.resolve().parent)
    # It is not undone, since threads that the script has started may still be running.
    try:
        runpy.run_path(options.command[0], run_name="__main__")
    finally:
        sys.stdout.flush()
        print(substitution.report(), file=sys.stderr)


if __name__ == "__main__":
    main()
