"""`opdock.ops` and the namespaces within it."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable, Iterator
from typing import Any, Self

from opdock import _native
from opdock._errors import Error, UnknownOpAttributeError, UnknownOpKeyError
from opdock._op import Op


class Catalog:
    """A runtime's ops by full name. The runtime starts when it is first needed.

    A runtime ends with its last user, so nothing here refers back to a Namespace or Runtime. The
    exception is `root`, the outermost Namespace, which only the default runtime sets.
    """

    def __init__(self, start: Callable[[], _native.RuntimeHandle]) -> None:
        self.namespaces: weakref.WeakSet[Namespace] = weakref.WeakSet()
        self.root: Namespace | None = None
        self._start = start
        self._started: list[_native.RuntimeHandle] = []
        # A generation of the runtime and its names, in one value so that they always match.
        self._known: tuple[int, frozenset[str]] = (-1, frozenset())
        self._told_generation = -1  # the last that all watchers have dealt with
        self._ops: dict[str, Op] = {}
        self._watchers: list[Callable[[frozenset[str]], None]] = []

    @property
    def runtime(self) -> _native.RuntimeHandle:
        # Threads that race all use the first runtime. A fork could leave a lock held.
        if not self._started:
            self._started.append(self._start())
            del self._started[1:]
        return self._started[0]

    def refresh(self) -> frozenset[str]:
        """Returns all names. If plugins have changed, it clears the namespaces' caches."""
        generation = self.runtime.generation()
        known_generation, names = self._known
        if generation == known_generation:
            return names
        names = frozenset(self.runtime.op_names())
        try:
            self._known = generation, names  # first, as the watchers look up ops
            for namespace in list(self.namespaces):
                vars(namespace).clear()
            self._tell_watchers()
        except KeyboardInterrupt:
            self._known = -1, names  # so that the next look-up finishes the work
            raise
        return names

    def settle(self) -> None:
        """Refreshes, and runs the watchers unless another thread has finished running them."""
        self.refresh()
        if self._told_generation != self._known[0]:
            self._tell_watchers()

    def _tell_watchers(self) -> None:
        generation, names = self._known
        for watcher in self._watchers:
            watcher(names)
        self._told_generation = generation

    def watch(self, watcher: Callable[[frozenset[str]], None]) -> None:
        """Calls `watcher` with all names: now, and whenever a plugin has come, changed or gone.

        It runs on the thread that notices, within `load`, `reload` or a look-up, and may look up
        the ops that it is told of. It may be told the same twice, and on two threads at once.
        """
        names = self.refresh()
        self._watchers.append(watcher)
        watcher(names)

    def find(self, name: str) -> Op | Error:
        """An unknown name makes the runtime look for new files in its directories."""
        if name in self.refresh() and name in self._ops:
            return self._ops[name]
        if not name.isprintable():
            return Error(f"no op is named {name!r}", "not_found")
        try:
            op = Op(_native.OpHandle(self.runtime, name.encode()))
            op._namespace = self.root
            return self._ops.setdefault(name, op)
        except Error as error:
            if error.code != "not_found":
                raise
            return error.with_traceback(None)
        finally:
            self.refresh()


class WrappedCatalog(Catalog):
    """Another catalog, with an engine's function in the place of each op."""

    def __init__(self, ops: Catalog, wrap: Callable[[Op], Any]) -> None:
        self._ops_catalog = ops
        self.namespaces = ops.namespaces
        self._wrap = functools.cache(wrap)

    def refresh(self) -> frozenset[str]:
        return self._ops_catalog.refresh()

    def find(self, name: str) -> Any:
        found = self._ops_catalog.find(name)
        return found if isinstance(found, Error) else self._wrap(found)


class Namespace:
    """A collection of ops: `ops.add`, `ops.demo.scale_rows` or `ops["demo.scale_rows"]`.

    If an op and a namespace have the same name, the attribute gives the namespace and the brackets
    give the op. Iterating gives the names of the ops.
    """

    __module__ = "opdock"
    # __dict__ holds only what has been looked up, so that the next look-up runs no Python.
    __slots__ = ("__catalog", "__dict__", "__prefix", "__root", "__weakref__")

    def __init__(self, _catalog: Catalog, _root: str, _prefix: str = "") -> None:
        self.__catalog = _catalog
        self.__root = _root  # how users write the outermost one, such as "opdock.ops"
        self.__prefix = _prefix
        _catalog.namespaces.add(self)

    def __getattr__(self, name: str) -> Any:
        # Python and its tools probe for special names, which must not start the runtime.
        if name.startswith(("__", "_Namespace__")):
            raise AttributeError(name)
        found = self.__inner(name) or self.__catalog.find(self.__prefix + name)
        # The search for an op may have brought in a new plugin, and with it the namespace.
        found = self.__inner(name) or found
        if isinstance(found, Error):
            raise UnknownOpAttributeError(str(found), found.code)
        vars(self)[name] = found
        return found

    def __getitem__(self, name: str) -> Op:
        if not isinstance(name, str):
            raise UnknownOpKeyError(f"an op's name is a string, not {name!r}")
        found = self.__catalog.find(self.__prefix + name)
        if isinstance(found, Error):
            raise UnknownOpKeyError(str(found), found.code)
        return found

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and self.__prefix + name in self.__catalog.refresh()

    def __iter__(self) -> Iterator[str]:
        names = sorted(name for name in self.__catalog.refresh() if name.startswith(self.__prefix))
        return (name.removeprefix(self.__prefix) for name in names)

    def __dir__(self) -> list[str]:
        return sorted({name.partition(".")[0] for name in self})

    def __repr__(self) -> str:
        return f"<{self.__root}.{self.__prefix}*>"

    def __reduce__(self) -> tuple[Any, ...]:
        import pkgutil

        if not self.__root.startswith("opdock."):
            raise Error("only the namespaces of the default runtime can be pickled")
        return pkgutil.resolve_name, (f"{self.__root}.{self.__prefix}".removesuffix("."),)

    def __deepcopy__(self, memo: object = None) -> Self:
        return self

    __copy__ = __deepcopy__

    def __inner(self, name: str) -> Namespace | None:
        prefix = f"{self.__prefix}{name}."
        exists = any(other.startswith(prefix) for other in self.__catalog.refresh())
        return Namespace(self.__catalog, self.__root, prefix) if exists else None
