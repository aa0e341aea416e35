"""The ranks over which tensors are sharded."""

from __future__ import annotations

from collections.abc import Iterable

from opdock import _native
from opdock._errors import Error
from opdock._runtime import Runtime, given_or_default
from opdock.sharding._spec import integers


class Mesh:
    """Ranks in a grid: `Mesh([2, 2])` has ranks 0 and 1 in its first row, and 2 and 3 below.

    ranks: in row-major order, this process's among them. Without them it is the whole world.
    strict: a call that would have to gather one of its tensors is an error.

    Tensors on meshes with the same shape and ranks can be mixed.
    """

    __module__ = "opdock.dist"

    def __init__(
        self,
        shape: Iterable[int],
        ranks: Iterable[int] | None = None,
        *,
        strict: bool = False,
        runtime: Runtime | None = None,
    ) -> None:
        members = [] if ranks is None else integers("the mesh's ranks", ranks)
        if ranks is not None and not members:
            raise Error("the mesh's ranks are empty; leave them out for the whole world")
        sizes = integers("the mesh's shape", shape)
        self._handle = _native.MeshHandle(given_or_default(runtime)._handle, sizes, members)
        self.strict = strict

    @classmethod
    def _of(cls, handle: _native.MeshHandle) -> Mesh:
        mesh = cls.__new__(cls)
        mesh._handle = handle
        return mesh

    @property
    def shape(self) -> list[int]:
        """The number of ranks along each mesh dim."""
        return list(self._handle.shape())

    @property
    def ranks(self) -> list[int]:
        """The ranks of the mesh, in row-major order."""
        return list(self._handle.ranks())

    @property
    def position(self) -> int:
        """This process's index in `ranks`, which `opdock.sharding` takes as `rank`."""
        return self._handle.position()

    @property
    def strict(self) -> bool:
        """Whether a call that would have to gather a tensor is an error. It can be set."""
        return self._handle.is_strict()

    @strict.setter
    def strict(self, value: bool) -> None:
        self._handle.set_strict(bool(value))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Mesh) and self._key() == other._key()

    def __hash__(self) -> int:
        return hash(self._key())

    def __repr__(self) -> str:
        return f"Mesh({self.shape}, ranks={self.ranks}{', strict=True' if self.strict else ''})"

    def _key(self) -> object:
        return self._handle.runtime, self._handle.shape(), self._handle.ranks()
