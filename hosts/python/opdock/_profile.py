"""Where the time goes, and which copies nobody asked for."""

from __future__ import annotations

from typing import Self

from opdock import _native
from opdock._attributes import Path, encode_path
from opdock._errors import Error


class Profile:
    """Records the calls of all threads while its `with` block runs. `profile()` makes one."""

    __module__ = "opdock"

    def __init__(self, _runtime: _native.RuntimeHandle) -> None:
        self._runtime = _runtime
        self._profiler: _native.Profiler | None = None

    def __enter__(self) -> Self:
        if self._profiler is not None:
            raise Error("a profile records one `with` block; call profile() again for another")
        self._profiler = _native.Profiler(self._runtime)
        return self

    def __exit__(self, *exception: object) -> None:
        self._started().stop()

    def table(self) -> str:
        """Returns a table with a row for each kernel, hidden copy and fallback, slowest first."""
        return self._started().table()

    def save_trace(self, path: Path) -> None:
        """Writes the first million events in Chrome's trace format, which Perfetto shows."""
        trace = self._started().trace()
        try:
            with open(encode_path(path), "wb") as file:
                file.write(trace)
        except OSError as error:
            raise Error(f"can't write the trace to {path!s}: {error.strerror}") from error

    def _started(self) -> _native.Profiler:
        if self._profiler is None:
            raise Error("nothing has been recorded; use `with opdock.profile() as p:`")
        return self._profiler
