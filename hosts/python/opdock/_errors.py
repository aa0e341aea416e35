"""What opdock raises and warns of."""

from __future__ import annotations

import sys
import warnings
from collections.abc import Sequence
from types import FrameType
from typing import Literal, NoReturn, get_args

# In the order of OPDOCK_ERROR_*, which counts from 1.
Code = Literal[
    "invalid_argument",
    "not_found",
    "unimplemented",
    "out_of_memory",
    "bad_plugin",
    "stale",
    "failed",
]
_CODES: dict[int, Code] = dict(enumerate(get_args(Code), 1))
_LOG_INFO, _LOG_WARNING = 1, 2


class Error(Exception):
    """Any failure that opdock reports.

    `code` gives the kind of failure: "invalid_argument", "not_found", "unimplemented",
    "out_of_memory", "bad_plugin", "stale" or "failed".
    """

    __module__ = "opdock"
    code: Code = "failed"

    def __init__(self, message: str, code: Code = "invalid_argument") -> None:
        super().__init__(message)
        self.code = code

    def __str__(self) -> str:
        return str(self.args[0])  # KeyError's would put it in quotes


class UnknownOpAttributeError(Error, AttributeError):
    pass


class UnknownOpKeyError(Error, KeyError):
    pass


class ExportError(Error, BufferError):
    """DLPack's consumers expect a BufferError."""


class Warning(RuntimeWarning):
    """Something that opdock worked around, such as a bad plugin file or a missing kernel."""

    __module__ = "opdock"


def from_native(code: int, message: str) -> Error:
    return Error(message, _CODES.get(code, "failed"))


def raise_about(subject: str, cause: Exception) -> NoReturn:
    """Raises what went wrong with an argument, perhaps in another library, as an Error."""
    if isinstance(cause, Error):
        raise Error(f"{subject}: {cause}", cause.code) from cause.__cause__
    code: Code = "out_of_memory" if isinstance(cause, MemoryError) else "invalid_argument"
    summary = str(cause).partition("\n")[0] or type(cause).__name__
    raise Error(f"{subject}: {summary}", code) from cause


def describe_unknown_argument(op: str, name: str, known: Sequence[str]) -> str:
    import difflib

    near = difflib.get_close_matches(name, known)
    guess = f"did you mean {' or '.join(near)}? There" if near else "there"
    return f"{op}: no argument is named {name!r}; {guess} are: {', '.join(known)}"


def warn(text: str) -> None:
    """Points at the nearest caller outside this package."""
    level = 1
    frame: FrameType | None = sys._getframe()
    while frame and str(frame.f_globals.get("__name__")).partition(".")[0] == "opdock":
        level, frame = level + 1, frame.f_back
    warnings.warn(text, Warning, level)


def report_messages(messages: Sequence[tuple[int, str]]) -> None:
    """Passes on what a runtime has logged."""
    for level, text in messages:
        if level >= _LOG_WARNING:
            warn(text)
        else:
            import logging

            logger = logging.getLogger("opdock")
            logger.log(logging.INFO if level == _LOG_INFO else logging.DEBUG, "%s", text)
