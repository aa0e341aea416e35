"""A tensor with what DLPack can't carry."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from opdock import _native
from opdock._attributes import CPU, LAYOUTS, dtype_name, parse_device, parse_layout
from opdock._errors import Error, ExportError, raise_about
from opdock._runtime import Runtime, default_runtime, given_or_default

if TYPE_CHECKING:
    from numpy.typing import NDArray

# What DLPack's `stream` may be besides a handle.
_NO_STREAM, _DEFAULT_STREAM = -1, 1


class ReplicaSharding(NamedTuple):
    """Marks a tensor as one rank's slice of a flattened tensor that ranks share out."""

    meta_shape: tuple[int, ...]
    """The shape of the whole tensor."""
    assignment: tuple[int, ...]
    """The number of each rank's group."""


ReplicaSharding.__module__ = "opdock"


class Tensor(_native.TensorHandle):
    """An array with what NumPy can't express: ragged rows, sparse rows, a layout or a device.

    A Tensor shares the memory of `array`, which may come from any library. If `array` is
    byte-swapped, unaligned or lazily conjugated, the Tensor is a read-only copy. If `array` is a
    Tensor, the options that are left out are taken from it.

    lod: offsets that cut the rows into sequences ("levels of detail"), coarsest level first. `[[0,
        2, 5]]` cuts five rows into sequences of two and three.
    rows, height: make it "selected rows". Row i of `array` is row `rows[i]` of a tensor with
        `height` rows, whose other rows are zero. Rows with the same number add up.
    layout: "NCHW" or "NHWC", to say which axis holds an image's channels.
    replica_sharding: a shape and a ReplicaGrouping, to say that `array` is this rank's slice of a
        flattened tensor of that shape.
    """

    __module__ = "opdock"
    __slots__ = ("__weakref__",)

    def __init__(
        self,
        array: Any,
        *,
        lod: Sequence[Sequence[int]] | None = None,
        rows: Any = None,
        height: int | None = None,
        layout: str | None = None,
        replica_sharding: tuple[Sequence[int], Sequence[int]] | None = None,
    ) -> None:
        if (rows is None) != (height is None):
            raise Error("Tensor: selected rows need both rows and height")
        numbers = None if rows is None else _row_numbers(rows, Tensor(array))
        code = None if layout is None else parse_layout(layout)
        super().__init__(array, lod, code, numbers, height, replica_sharding)

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.shape)

    @property
    def layout(self) -> str | None:
        """For an image "NCHW" or "NHWC", and otherwise None."""
        return LAYOUTS[self._layout]

    @property
    def height(self) -> int | None:
        """For selected rows, the whole tensor's number of rows. `shape` counts those stored."""
        return None if self.rows is None else self._height

    @property
    def replica_sharding(self) -> ReplicaSharding | None:
        """What this is a slice of, if it is one rank's slice of a flattened tensor."""
        pair = self._replica_sharding
        return pair and ReplicaSharding(*pair)

    @property
    def meta_shape(self) -> tuple[int, ...] | None:
        """For one rank's slice of a flattened tensor, the shape of the whole tensor."""
        pair = self._replica_sharding
        return None if pair is None else pair[0]

    def numpy(self) -> NDArray[Any]:
        """Returns a NumPy array over the same memory. Selected rows give only the stored rows.

        A constant gives a read-only copy, since PyTorch writes even to read-only arrays.
        """
        if self.is_constant and self.device == "cpu":
            copy = self.copy().numpy()
            copy.flags.writeable = False
            return copy
        if (array := self._numpy()) is not None:
            return array
        if self.device != "cpu":
            raise Error(f"a tensor on {self.device} is out of NumPy's reach; call to('cpu') first")
        raise Error("NumPy needs the package ml_dtypes for bfloat16; or call to(dtype='float32')")

    def to(
        self, device: Any = None, dtype: Any = None, *, runtime: Runtime | None = None
    ) -> Tensor:
        """Returns a copy on that device and with that dtype, or this tensor if nothing changes.

        The plugin for the device comes from `runtime`, else from the runtime that made this tensor,
        else from the default runtime.
        """
        dtype = self.dtype if dtype is None else dtype_name(dtype)
        device = self.device if device is None else str(device)
        if dtype == self.dtype and parse_device(device) == parse_device(self.device):
            return self
        handle = None if runtime is None else given_or_default(runtime)._handle
        return self._copy_to(device, dtype, handle)

    def copy(self) -> Tensor:
        """Returns a row-major copy."""
        return self._copy_to(self.device, self.dtype, None)

    def to_dense(self) -> Tensor:
        """Expands selected rows to the whole tensor. Any other tensor is returned as it is."""
        import numpy

        if self.rows is None:
            return self
        values, rows = self.to("cpu").numpy(), self.rows.to("cpu").numpy()
        outside = rows[(rows < 0) | (rows >= self._height)]
        if outside.size:
            raise Error(f"to_dense: row {outside[0]} is out of range for height {self._height}")
        dense = numpy.zeros((self._height, *self.shape[1:]), values.dtype)
        numpy.add.at(dense, rows, values)
        whole = Tensor(dense)
        return (
            whole
            if self.device == "cpu"
            else whole._copy_to(self.device, self.dtype, self._runtime)
        )

    def _copy_to(self, device: str, dtype: str, runtime: _native.RuntimeHandle | None) -> Tensor:
        handle = runtime or self._runtime or default_runtime._handle
        rows = None if self.rows is None else self.rows._copy(handle, "int64", "cpu")
        values = self._copy(handle, dtype, device)
        if rows is None and not (self.lod or self._layout or self._replica_sharding):
            return values
        return Tensor(values, rows=rows, **self._extras())

    def _constant_copy(self) -> Tensor:
        return self.copy()._as_constant()

    def _extras(self) -> dict[str, Any]:
        extras = {"lod": self.lod, "height": self.height, "layout": self.layout}
        return {**extras, "replica_sharding": self._replica_sharding}

    def _on_same_mesh(self, tensor: Tensor) -> Tensor:
        """Puts `tensor`, which has the same shape, on this tensor's mesh if it has one."""
        return tensor

    def __bool__(self) -> bool:
        if math.prod(self.shape) != 1:
            raise Error(f"a tensor of shape {list(self.shape)} is neither true nor false")
        return bool(self.to("cpu").__array__())

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        import numpy

        self._refuse_rows()
        if copy is False:
            self._refuse_sharing()
        return numpy.asarray(self.numpy(), dtype, copy=copy)

    def __dlpack__(
        self,
        *,
        stream: Any = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        self._refuse_rows()
        tensor = self
        if dl_device is not None and tuple(dl_device) != self.__dlpack_device__():
            if copy is False or dl_device[0] != CPU:
                raise ExportError(f"a tensor on {self.device} is not on device {dl_device}")
            tensor = self.to("cpu")
        elif copy is False:
            self._refuse_sharing()
        elif copy or self.is_constant:
            tensor = self.copy()
        is_versioned = max_version is not None and max_version[0] >= 1
        if tensor.read_only and not is_versioned:
            raise ExportError("DLPack before 1.0 can't mark a tensor read-only; pass its copy()")
        tensor._make_ready_for(stream)
        return tensor._capsule(is_versioned, tensor is not self)

    def _make_ready_for(self, stream: object) -> None:
        """Makes a consumer's stream, as DLPack writes it, wait for the tensor's own."""
        if self.device == "cpu" or stream == _NO_STREAM:
            return
        if stream is None or stream == _DEFAULT_STREAM:
            stream = 0
        if not isinstance(stream, int) or stream < 0:
            raise ExportError(f"stream must be None, -1 or a stream's handle, not {stream!r}")
        self._order_before(self._runtime or default_runtime._handle, stream)

    def __dlpack_device__(self) -> tuple[int, int]:
        return parse_device(self.device)

    def _refuse_rows(self) -> None:
        if self.rows is not None:
            raise ExportError(
                "an array can't hold selected rows; call to_dense(), or numpy() for those stored"
            )

    def _refuse_sharing(self) -> None:
        if self.is_constant:
            raise ExportError("a constant does not share its memory; allow a copy")

    def __reduce__(self) -> tuple[Any, ...]:
        if self.is_constant:
            return constant, (self.copy(),)
        rows = None if self.rows is None else self.rows.numpy()
        return functools.partial(Tensor, rows=rows, **self._extras()), (self.numpy(),)

    def __deepcopy__(self, memo: object = None) -> Tensor:
        return self if self.is_constant else self.copy()

    __copy__ = __deepcopy__

    def __repr__(self) -> str:
        extras = {**self._extras(), "lod": self.lod or None}
        facts = {"shape": self.shape, "dtype": self.dtype, "device": self.device, **extras}
        facts["is_constant"] = self.is_constant or None
        text = ", ".join(f"{name}={value!r}" for name, value in facts.items() if value is not None)
        return f"opdock.Tensor({text})"


def constant(array: Any) -> Tensor:
    """Returns a copy of `array` that can never change, so kernels may keep a packed form of it.

    Use it for weights. Views of a constant are constants too, and NumPy and DLPack get copies of
    it. If `array` is already a constant, it is returned as it is.
    """
    try:
        tensor = _native.as_tensor(array)
        return tensor if tensor.is_constant else tensor._constant_copy()
    except Error as error:
        raise_about("constant", error)


def _row_numbers(rows: Any, values: Tensor) -> Tensor:
    """As int64, in memory of their own, on the device of `values`."""
    import numpy

    if isinstance(rows, list | tuple | range):
        try:
            rows = numpy.fromiter(map(operator.index, rows), numpy.int64)
        except (TypeError, OverflowError) as error:
            raise_about("Tensor: rows", error)
    numbers = Tensor(rows)
    if "int" not in numbers.dtype:
        raise Error(f"Tensor: rows must be integers, not {numbers.dtype}")
    if numbers.device == values.device == "cpu":
        return Tensor(numbers.numpy().astype(numpy.int64))
    numbers = numbers._copy_to(values.device, "int64", values._runtime)
    numbers._make_ready_for(values._stream)
    return numbers
