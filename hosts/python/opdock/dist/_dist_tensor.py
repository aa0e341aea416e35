"""A tensor whose parts lie on the ranks of a mesh."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, NoReturn

from opdock import _native
from opdock._errors import Error, ExportError, raise_about
from opdock._failed_calls import CountingFailure
from opdock._libraries import like_of
from opdock._tensor import Tensor
from opdock.dist._mesh import Mesh
from opdock.sharding._spec import Spec, decode, encode

if TYPE_CHECKING:
    from numpy.typing import NDArray


class DistTensor(Tensor):
    """A tensor whose parts lie on the ranks of a mesh.

    `dist.shard` and `from_local` make one, and an op that is given one returns them. Its shape is
    that of the whole tensor. An op reshards its inputs as its rule needs, and treats ordinary
    arrays as replicated. All ranks of the mesh must make the same calls in the same order.
    """

    __module__ = "opdock.dist"
    # An empty array of the kind that `local` and `full` give, or None for NumPy's. The extension
    # hands it on from a call's arguments to its results.
    __slots__ = ("_model",)
    _model: Any

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        raise Error("a DistTensor comes from dist.shard or DistTensor.from_local")

    @staticmethod
    def from_local(
        local: Any,
        mesh: Mesh,
        shape: Iterable[int],
        dims_mapping: Iterable[int] | None = None,
        partial: Mapping[int, str] | None = None,
    ) -> DistTensor:
        """Wraps this rank's part of a tensor whose whole has `shape`, without a copy.

        Nothing is sent to other ranks. `dims_mapping` and `partial` are as in `sharding.Spec`.
        """
        try:
            with _call_on(mesh, "from_local"):
                spec = Spec(shape, dims_mapping, partial)
                made = mesh._handle.from_local(local, spec.shape, encode(spec, mesh.shape))
        except Error as error:
            raise_about("from_local", error)
        made._model = _model_of(local)
        return made

    @property
    def mesh(self) -> Mesh:
        """The mesh that holds the parts."""
        return Mesh._of(_native.describe_distributed(self)[0])

    @property
    def spec(self) -> Spec:
        """The shape, dtype and sharding, for the functions of `opdock.sharding`."""
        return decode(_native.describe_distributed(self)[1], self.shape, self.dtype)

    @property
    def dims_mapping(self) -> list[int]:
        """For each axis, the mesh dim over which it is sharded, or -1."""
        return self.spec.dims_mapping

    @property
    def partial(self) -> dict[int, str]:
        """The reducer of each mesh dim along which the ranks' values have yet to be reduced."""
        return self.spec.partial

    @property
    def local(self) -> Any:
        """This rank's part, over the same memory."""
        return self._part()._like(self._model)

    def full(self) -> Any:
        """Gathers the whole tensor on every rank. All ranks of the mesh must call it.

        The result may share this tensor's memory.
        """
        return _native.reshard(self, None)._like(self._model)

    def reshard(
        self, dims_mapping: Iterable[int] | None = None, partial: Mapping[int, str] | None = None
    ) -> DistTensor:
        """Returns the same values in another sharding. All ranks of the mesh must call it.

        The result may share this tensor's memory.
        """
        try:
            with _call_on(mesh := self.mesh, "reshard"):
                encoded = encode(Spec(self.shape, dims_mapping, partial), mesh.shape)
                made: DistTensor = _native.reshard(self, encoded)._like(self)
        except Error as error:
            raise_about("reshard", error)
        return made

    def numpy(self) -> NDArray[Any]:
        """Returns a replicated tensor as a NumPy array. For any other, call `full`."""
        return self._replicated_part().numpy()

    def to_dense(self) -> Tensor:
        """Expands selected rows on each rank. Any other tensor is returned as it is."""
        return self if self._part().rows is None else self._with_part(self._part().to_dense())

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return self._replicated_part().__array__(dtype, copy)

    def __dlpack__(self, **options: Any) -> Any:
        return self._replicated_part().__dlpack__(**options)

    def __reduce__(self) -> NoReturn:
        raise Error("a DistTensor can't be pickled; pickle its full(), or its local and spec")

    def __repr__(self) -> str:
        spec = self.spec
        partial = f", partial={spec.partial}" if spec.partial else ""
        return (
            f"DistTensor(shape={self.shape}, dtype={self.dtype!r}, device={self.device!r}, "
            f"mesh={self.mesh.shape}, dims_mapping={spec.dims_mapping}{partial})"
        )

    def _part(self) -> Tensor:
        return _native.describe_distributed(self)[2]

    def _replicated_part(self) -> Tensor:
        spec = self.spec
        if spec.partial or any(dim != -1 for dim in spec.dims_mapping):
            raise ExportError(f"{self!r} is not whole on this rank; take its full() or its local")
        return self._part()

    def _with_part(self, part: Tensor) -> DistTensor:
        mesh, sharding, _ = _native.describe_distributed(self)
        made: DistTensor = mesh.from_local(part, self.shape, sharding)._like(self)
        return made

    def _copy_to(self, device: str, dtype: str, runtime: _native.RuntimeHandle | None) -> Tensor:
        # A partial sum is reduced first, since rounding each term would give another result.
        source = self.reshard(self.dims_mapping) if self.partial and dtype != self.dtype else self
        return source._with_part(source._part()._copy_to(device, dtype, runtime))

    def _constant_copy(self) -> Tensor:
        return self._with_part(self._part()._constant_copy())

    def _on_same_mesh(self, tensor: Tensor) -> Tensor:
        if isinstance(tensor, DistTensor):
            return tensor
        return DistTensor.from_local(tensor, self.mesh, self.shape)


def shard(array: Any, mesh: Mesh, dims_mapping: Iterable[int] | None = None) -> DistTensor:
    """Copies this rank's part out of an array that is the same on all ranks. Nothing is sent.

    dims_mapping: for each axis, the mesh dim over which it is sharded, or -1. None is all -1.
    """
    try:
        with _call_on(mesh, "shard"):
            if isinstance(array, DistTensor):
                raise Error("the tensor is distributed already; call its reshard()")
            spec = Spec(_native.as_tensor(array).shape, dims_mapping)
            made = mesh._handle.shard(array, encode(spec, mesh.shape))
    except Error as error:
        raise_about("shard", error)
    made._model = _model_of(array)
    return made


def _call_on(mesh: Mesh, function: str) -> CountingFailure:
    if not isinstance(mesh, Mesh):
        raise Error(f"expected a dist.Mesh, but got {mesh!r}")
    return CountingFailure(mesh._handle.runtime, function, [mesh._handle])


def _model_of(array: Any) -> Any:
    """An empty array of the same library, which keeps none of the array's memory alive."""
    import numpy

    like = like_of(array)
    return None if like is None else Tensor(numpy.empty(0, numpy.float32))._like(like)
