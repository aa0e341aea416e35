"""A set of plugins, with the threads and memory that their kernels use."""

from __future__ import annotations

import operator
from collections.abc import Iterable
from typing import Any, Self

from opdock import _native
from opdock._attributes import Path, encode_path, require_equation
from opdock._entry_points import installed_directories
from opdock._errors import Error
from opdock._files import PLUGIN, Changes, PluginFile, files_of_kind, group_changes
from opdock._namespace import Catalog, Namespace
from opdock._op import Op
from opdock._profile import Profile


def _installed_paths() -> list[bytes]:
    return [encode_path(directory) for directory in installed_directories()]


class Runtime:
    """A set of plugins with threads of its own, separate from the default runtime.

    directories: where to look for plugins, before the usual directories.
    threads: how many threads kernels use. 0 means OPDOCK_NUM_THREADS, else the configuration file's
        number, else one for each CPU that the process may use.
    isolated: leaves out the usual directories.
    lock: a file from `opdock lock`. Only the plugin files that it lists are loaded. The default is
        OPDOCK_LOCK, else the configuration file's.

    A runtime lasts as long as it or any of its ops is in use.
    """

    __module__ = "opdock"

    def __init__(
        self,
        directories: Iterable[Path] | Path = (),
        threads: int = 0,
        isolated: bool = False,
        lock: Path | None = None,
    ) -> None:
        if isinstance(directories, str | bytes) or not isinstance(directories, Iterable):
            directories = [directories]
        paths = [encode_path(directory) for directory in directories]
        if not isolated:
            paths += _installed_paths()
        if not hasattr(threads, "__index__") or not 0 <= threads < 2**31:
            raise Error(f"threads must be a count, or 0 for the default, not {threads!r}")
        lock_path = None if lock is None else encode_path(lock)
        if lock_path == b"":
            raise Error("lock names no file")
        handle = _native.RuntimeHandle(paths, operator.index(threads), bool(isolated), lock_path)
        self._use(Catalog(lambda: handle), "runtime.ops")

    def _use(self, catalog: Catalog, root: str) -> None:
        self._catalog = catalog
        self._ops = Namespace(catalog, root)

    @property
    def ops(self) -> Namespace:
        """The ops of this runtime's plugins."""
        return self._ops

    @property
    def _handle(self) -> _native.RuntimeHandle:
        return self._catalog.runtime

    def load(self, path: Path) -> None:
        """Loads a plugin file, or a directory of them. These win over the other plugins.

        Changes to the other files that are in use wait for `reload`.
        """
        encoded = encode_path(path)
        try:
            self._handle.load(encoded)
        finally:
            self._catalog.settle()

    def unload(self, path_or_name: Path) -> None:
        """Takes a plugin file out of use until `load` names it again.

        Give the file's path or its plugin's name. If the file has shadowed another plugin of the
        same name, that one takes its place.
        """
        encoded = encode_path(path_or_name)
        try:
            self._handle.unload(encoded)
        finally:
            self._catalog.settle()

    def reload(self) -> Changes:
        """Picks up new, changed and removed plugin files, and returns which they were.

        A runtime with a lock file reads the lock again, and changes nothing unless all the files
        that the lock lists can be used.
        """
        try:
            return group_changes(self._handle.reload())
        finally:
            self._catalog.settle()

    def files(self) -> list[PluginFile]:
        """Lists the plugin files that were found, in use or not, from the highest precedence."""
        return files_of_kind(self._handle.files(), PLUGIN)

    def profile(self) -> Profile:
        """Records calls, hidden copies and fallbacks: `with opdock.profile() as p: ...`."""
        return Profile(self._handle)

    def einsum(self, equation: str, /, *operands: Any, out: Any = None) -> Any:
        """Calls the op einsum with NumPy's argument order: `einsum("ij,jk->ik", a, b)`."""
        require_equation(equation, "einsum")
        op = self._ops.einsum
        return (op if type(op) is Op else self._ops["einsum"])(operands, equation, out=out)

    def __reduce__(self) -> str:
        if self is not default_runtime:
            raise Error("only the default runtime can be pickled")
        return "default_runtime"

    def __deepcopy__(self, memo: object = None) -> Self:
        return self

    __copy__ = __deepcopy__


# It starts on first use, so that importing reads no file.
default_runtime = Runtime.__new__(Runtime)
"""The Runtime behind `opdock.ops`, `opdock.load` and the other functions of the package."""
default_runtime._use(
    Catalog(lambda: _native.RuntimeHandle(_installed_paths(), 0, False, None)), "opdock.ops"
)
default_runtime._catalog.root = default_runtime.ops


def given_or_default(runtime: Runtime | None) -> Runtime:
    if not isinstance(runtime, Runtime | None):
        raise Error(f"runtime must be an opdock.Runtime or None, not {runtime!r}")
    return runtime or default_runtime
