"""Where the rest of opdock is: the folder that holds bin, include and lib."""

from pathlib import Path

_PACKAGE = Path(__file__).parent

# A wheel carries those folders inside the package. Any other installation has the package in
# PREFIX/python.
PREFIX = _PACKAGE if (_PACKAGE / "lib").is_dir() else _PACKAGE.parents[1]
