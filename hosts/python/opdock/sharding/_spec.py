"""A tensor's shape, and how it lies on a mesh."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from opdock import _native
from opdock._attributes import dtype_name
from opdock._errors import Error
from opdock._symbols import UNKNOWN_DIM

# In the order of OPDOCK_PARTIAL_*.
REDUCERS = (None, "sum", "mean", "prod", "max", "min", "any", "all")

# What the extension takes and gives: dims_mapping, and the code of a reducer for each mesh dim.
Encoded = tuple[Sequence[int], Sequence[int]]


@dataclass(init=False)
class Spec:
    """A tensor's shape and sharding: `Spec([64, 32], [0, -1])` shards rows over mesh dim 0.

    shape: of the whole tensor. A size that is not known is -1, and may be given as None.
    dims_mapping: for each axis, the mesh dim over which it is sharded, or -1. None is all -1.
    partial: for each mesh dim along which the ranks' values have yet to be reduced, the reducer:
        "sum", "mean", "prod", "max", "min", "any" or "all".
    """

    __module__ = "opdock.sharding"

    shape: list[int]
    dims_mapping: list[int]
    partial: dict[int, str]
    dtype: str

    def __init__(
        self,
        shape: Iterable[int | None],
        dims_mapping: Iterable[int] | None = None,
        partial: Mapping[int, str] | None = None,
        dtype: Any = "float32",
    ) -> None:
        if isinstance(shape, Iterable):
            shape = [UNKNOWN_DIM if size is None else size for size in shape]
        self.shape = integers("shape", shape)
        self.dims_mapping = (
            [-1] * len(self.shape)
            if dims_mapping is None
            else integers("dims_mapping", dims_mapping)
        )
        if not isinstance(partial, Mapping | None):
            raise Error(f"partial must be a mapping such as {{0: 'sum'}}, not {partial!r}")
        self.partial = dict(partial or {})
        self.dtype = dtype_name(dtype)
        self._check()

    def slices(self, mesh_shape: Sequence[int], rank: int) -> tuple[slice, ...]:
        """Returns the index of that rank's part: `whole[spec.slices(mesh_shape, rank)]`."""
        mesh = integers("the mesh's shape", mesh_shape)
        offsets, sizes = _native.locate(mesh, rank, self.shape, encode(self, mesh))
        return tuple(slice(at, at + size) for at, size in zip(offsets, sizes, strict=True))

    def _check(self) -> None:
        if any(size < UNKNOWN_DIM for size in self.shape):
            raise Error(f"shape {self.shape} has a size below -1")
        if len(self.dims_mapping) != len(self.shape):
            raise Error(
                f"dims_mapping {self.dims_mapping} must have an entry for each axis of shape "
                f"{self.shape}"
            )
        for reducer in self.partial.values():
            if reducer not in REDUCERS[1:]:
                known = ", ".join(map(str, REDUCERS[1:]))
                raise Error(f"partial has the reducer {reducer!r}; there are {known}")


def integers(what: str, values: Any) -> list[int]:
    try:
        return [operator.index(value) for value in values]
    except TypeError:
        raise Error(f"{what} must be a sequence of integers, not {values!r}") from None


def encode(spec: Spec, mesh: Sequence[int]) -> Encoded:
    spec._check()  # its fields may have been changed
    dims = range(len(mesh))
    for dim in spec.partial:
        if dim not in dims:
            raise Error(f"partial names mesh dim {dim!r}, which the mesh {list(mesh)} lacks")
    return spec.dims_mapping, [REDUCERS.index(spec.partial.get(dim)) for dim in dims]


def decode(encoded: Encoded, shape: Sequence[int], dtype: str) -> Spec:
    partial = {dim: str(REDUCERS[code]) for dim, code in enumerate(encoded[1]) if code}
    return Spec(shape, encoded[0], partial, dtype)


def check_shape(spec: Spec, shape: Sequence[int], name: str) -> None:
    """An unknown size fits any."""
    if len(spec.shape) != len(shape) or any(
        a != b and UNKNOWN_DIM not in (a, b) for a, b in zip(spec.shape, shape, strict=True)
    ):
        raise Error(f"{name} has shape {list(shape)}, but its Spec has {spec.shape}")


def meta_shape(spec: Spec) -> list[int | None]:
    """Its shape as a Meta takes it."""
    return [None if size == UNKNOWN_DIM else size for size in spec.shape]
