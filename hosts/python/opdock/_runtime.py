"""A set of plugins, with the threads and memory that their kernels use."""

from __future__ import annotations

import operator
from collections.abc import Iterable
from typing import Any

from opdock import _native
from opdock._attributes import Path, encode_path
from opdock._entry_points import installed_directories
from opdock._errors import Error
from opdock._namespace import Catalog, Namespace
from opdock._op import Op
from opdock._profile import Profile


def _installed_paths() -> list[bytes]:
    return [encode_path(directory) for directory in installed_directories()]


class Runtime:
    """A runtime apart from the default one, to which `opdock.ops` and `opdock.load` belong.

    `directories` are searched for plugins before the usual ones, or alone if `isolated`. With 0
    `threads` it takes OPDOCK_NUM_THREADS, else the configuration file's, else one for each CPU.
    It lasts as long as it or any of its ops is in use.
    """

    __module__ = "opdock"

    def __init__(
        self, directories: Iterable[Path] | Path = (), threads: int = 0, isolated: bool = False
    ) -> None:
        if isinstance(directories, str | bytes) or not isinstance(directories, Iterable):
            directories = [directories]
        paths = [encode_path(directory) for directory in directories]
        if not isolated:
            paths += _installed_paths()
        if not hasattr(threads, "__index__") or not 0 <= threads < 2**31:
            raise Error(f"threads must be a count, or 0 for the default, not {threads!r}")
        handle = _native.RuntimeHandle(paths, operator.index(threads), bool(isolated))
        self._use(Catalog(lambda: handle))

    def _use(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self.ops = Namespace(catalog)

    @property
    def _handle(self) -> _native.RuntimeHandle:
        return self._catalog.runtime

    def load(self, path: Path) -> None:
        """Adds a plugin file, or a directory of them, ahead of the others."""
        encoded = encode_path(path)
        try:
            self._handle.load(encoded)
        finally:
            self._catalog.refresh()

    def reload(self) -> None:
        """Picks up new, changed and removed plugin files."""
        try:
            self._handle.reload()
        finally:
            self._catalog.refresh()

    def profile(self) -> Profile:
        """Records calls, hidden copies and fallbacks: `with opdock.profile() as p: ...`."""
        return Profile(self._handle)

    def einsum(self, equation: str, /, *operands: Any, out: Any = None) -> Any:
        """The op einsum in NumPy's argument order: `einsum("ij,jk->ik", a, b)`."""
        if not isinstance(equation, str):
            kind = type(equation).__name__
            raise Error(f'einsum: expected an equation such as "ij,jk->ik" first, but got {kind}')
        op = self.ops.einsum
        return (op if type(op) is Op else self.ops["einsum"])(operands, equation, out=out)


class _DefaultRuntime(Runtime):
    """The runtime of `opdock.ops`. It starts on first use, so that importing reads no file."""

    def __init__(self) -> None:
        self._use(Catalog(lambda: _native.RuntimeHandle(_installed_paths(), 0, False)))


default_runtime: Runtime = _DefaultRuntime()


def find_default_op(name: str) -> Op:
    return default_runtime.ops[name]
