"""The extension, built from ../native. Only this package uses it."""

from collections.abc import Sequence
from typing import Any, Self

from numpy.typing import NDArray

from opdock._files import NativeFile
from opdock._foreign import ForeignOp
from opdock._schema import OpInfo
from opdock._symbols import SymbolCodes
from opdock._tensor import Tensor
from opdock.dist._dist_tensor import DistTensor

version: str

def as_tensor(array: object, /) -> Tensor:
    """The array itself if it is a Tensor, and else a Tensor over its memory."""

def device_named(name: bytes, /) -> tuple[int, int]:
    """The type and the index. The type is 0 if no device has that name."""

def join_world(
    runtime: RuntimeHandle, adopted: int | None, timeout: float, check: int, /
) -> None: ...
def has_joined_world(runtime: RuntimeHandle, /) -> bool: ...
def locate_in_world(runtime: RuntimeHandle, /) -> tuple[int, int]:
    """The rank and the world's size."""

def count_failed_call(
    runtime: RuntimeHandle, op: str | None, objects: tuple[object, ...], cause: bytes, /
) -> None: ...
def failed_calls_of_thread() -> int: ...
def barrier(runtime: RuntimeHandle, grouping: Sequence[int], /) -> None: ...
def grouping_by_stride(ranks: int, stride: int, group_size: int, /) -> tuple[int, ...]: ...
def describe_grouping(grouping: Sequence[int], /) -> tuple[int, int]:
    """The group size, and the stride or 0."""

def transpose_grouping(grouping: Sequence[int], /) -> tuple[int, ...]: ...

_Sharding = tuple[Sequence[int], Sequence[int]]  # dims_mapping, and a reducer for each mesh dim

def locate(
    mesh: Sequence[int], rank: int, shape: Sequence[int], sharding: _Sharding, /
) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """The offset and the shape of a rank's part."""

def propagate(
    mesh: Sequence[int],
    steps: list[tuple[RuleHandle, list[int]]],
    tensors: list[_Sharding],
    is_fixed: bytes,
    /,
) -> list[_Sharding]:
    """A step has the indices of its inputs, followed by those of its outputs."""

def describe_distributed(tensor: DistTensor, /) -> tuple[MeshHandle, _Sharding, Tensor]:
    """With this rank's part."""

def reshard(tensor: DistTensor, sharding: _Sharding | None, /) -> Tensor:
    """With no sharding, the whole as a plain Tensor."""

class MeshHandle:
    def __init__(self, runtime: RuntimeHandle, shape: list[int], ranks: list[int], /) -> None: ...
    @property
    def runtime(self) -> RuntimeHandle: ...
    def shape(self) -> tuple[int, ...]: ...
    def ranks(self) -> tuple[int, ...]: ...
    def position(self) -> int: ...
    def is_strict(self) -> bool: ...
    def set_strict(self, is_strict: bool, /) -> None: ...
    def shard(self, array: object, sharding: _Sharding, /) -> DistTensor: ...
    def from_local(
        self, array: object, shape: Sequence[int], sharding: _Sharding, /
    ) -> DistTensor: ...

class SymbolTable:
    def __init__(self) -> None: ...
    def parse(self, text: bytes, /) -> int:
        """A number, or a symbol."""
    def name(self, symbol: int, /) -> str: ...

def call_foreign(runtime: RuntimeHandle, op: ForeignOp, /) -> dict[str, list[Any]]: ...
def infer_foreign(
    runtime: RuntimeHandle, op: ForeignOp, symbols: SymbolTable | SymbolCodes[Any], /
) -> dict[str, list[Any]]:
    """Each tensor is a tuple of MetaTensor's arguments."""

class RuntimeHandle:
    def __init__(
        self, directories: list[bytes], threads: int, isolated: bool, lock: bytes | None, /
    ) -> None: ...
    def load(self, path: bytes, /) -> None: ...
    def unload(self, path_or_name: bytes, /) -> None: ...
    def reload(self) -> list[NativeFile]: ...
    def generation(self) -> int: ...
    def address(self) -> int:
        """Of the OpdockRuntime, for the native part of an engine's adapter."""
    def report_messages(self) -> None:
        """Passes on what has been logged, as warnings and to `logging`."""
    def files(self) -> list[NativeFile]: ...
    def mappings(self) -> list[tuple[str, str]]:
        """The dialect and type of each."""
    def op_names(self) -> list[str]: ...

class Profiler:
    def __init__(self, runtime: RuntimeHandle, /) -> None: ...
    def stop(self) -> None: ...
    def table(self) -> str: ...
    def trace(self) -> bytes: ...

class OpHandle:
    def __init__(self, runtime: RuntimeHandle, name: bytes, /) -> None: ...
    @property
    def runtime(self) -> RuntimeHandle: ...
    def describe(self) -> OpInfo:
        """The same object until the set of plugins changes."""
    def bind(self, args: tuple[Any, ...], kwargs: dict[str, Any], /) -> tuple[Any, ...]:
        """The arguments in the schema's order, with None for those left out."""
    def call(self, args: tuple[Any, ...], wanted: list[Any], /) -> tuple[list[Any], object]:
        """`wanted` has a bool for each output, or for a list output perhaps a list of them.

        Returns all outputs, new ones as Tensors, and the `like` for Tensor._like.
        """
    def infer(self, args: tuple[Any, ...], symbols: SymbolTable | SymbolCodes[Any], /) -> list[Any]:
        """Returns all outputs, each tensor as a tuple of MetaTensor's arguments."""
    def rule(self, args: tuple[Any, ...], /) -> RuleHandle: ...
    def plan_backward(self) -> tuple[OpInfo, BackwardHandle]: ...
    def address(self, info: OpInfo, /) -> int:
        """Of the OpdockOp, for an engine's adapter; 0 if a reload has outdated `info`."""

class BackwardHandle:
    def describe(self) -> tuple[str, list[Any], list[Any], list[Any]]:
        """The refusal, args, inputs and outputs of the opdock::BackwardPlan, as tuples."""
    def arguments(
        self, args: Sequence[Any], outputs: Sequence[Any], gradient: Any, /
    ) -> list[Any]: ...

class RuleHandle:
    def describe(self) -> tuple[Any, Any, Any, Any]:
        """The factors, inputs, outputs and linear groups of the OpdockRule, as tuples."""
    def infer(
        self,
        mesh: Sequence[int],
        inputs: list[_Sharding] | None,
        outputs: list[_Sharding] | None,
        /,
        prefers_largest: bool = False,
    ) -> tuple[list[_Sharding], list[_Sharding], bool]: ...
    def run(
        self, mesh: Sequence[int], rank: int, shardings: list[_Sharding], arrays: list[Any], /
    ) -> list[Tensor]: ...

class Callable:
    def __new__(cls, handle: OpHandle, /) -> Self: ...
    @property
    def _handle(self) -> OpHandle: ...
    def __call__(self, *args: Any, out: Any = None, **kwargs: Any) -> Any: ...

class MetaTensor:
    def __init__(
        self,
        dims: Sequence[int] | None,
        dtype: str,
        kind: int,
        layout: int,
        lod_levels: int,
        sequences: int,
        /,
    ) -> None: ...

class TensorHandle:
    _lender: object
    def __init__(
        self,
        array: object,
        lod: Sequence[Sequence[int]] | None,
        layout: int | None,
        rows: TensorHandle | None,
        height: int | None,
        replica_sharding: tuple[Sequence[int], Sequence[int]] | None,
        /,
    ) -> None: ...
    @property
    def shape(self) -> tuple[int, ...]:
        """The size of each axis."""
    @property
    def strides(self) -> tuple[int, ...]:
        """The step along each axis, in elements."""
    @property
    def dtype(self) -> str:
        """The name of the element type, such as "float32" or "bfloat16"."""
    @property
    def device(self) -> str:
        """Where the elements are, such as "cpu" or "cuda:1"."""
    @property
    def version(self) -> int:
        """A counter that rises when an op writes to this tensor or to a view of it."""
    @property
    def read_only(self) -> bool:
        """Whether ops refuse to write to it."""
    @property
    def is_constant(self) -> bool:
        """Whether it comes from `opdock.constant`, or is a view of such a tensor."""
    @property
    def lod(self) -> list[list[int]]:
        """The offsets of its sequences, coarsest level first. Empty if it is not ragged."""
    @property
    def rows(self) -> Tensor | None:
        """For selected rows, the number of each stored row."""
    @property
    def _replica_sharding(self) -> tuple[tuple[int, ...], tuple[int, ...]] | None: ...
    @property
    def _height(self) -> int: ...
    @property
    def _layout(self) -> int: ...
    @property
    def _runtime(self) -> RuntimeHandle | None: ...
    @property
    def _stream(self) -> int: ...
    def _as_constant(self) -> Tensor: ...
    def _order_before(self, runtime: RuntimeHandle, stream: int, /) -> None: ...
    def _copy(self, runtime: RuntimeHandle, dtype: str, device: str, /) -> Tensor:
        """A row-major copy of the elements alone."""
    def _numpy(self) -> NDArray[Any] | None: ...
    def _capsule(self, is_versioned: bool, is_copy: bool, /) -> object: ...
    def _like(self, like: object, /) -> Any:
        """As the kind of array that `like` is, where None stands for NumPy's."""
