"""An op's outputs without their data, for fake and meta tensors, whose sizes may be symbols."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import torch

from opdock import _native
from opdock._errors import Error
from opdock._schema import KERNEL_ONLY, OpInfo
from opdock._symbols import NO, UNKNOWN, UNKNOWN_DIM, YES, SymbolCodes
from opdock.torch import _compile_cache
from opdock.torch._signature import default_of
from opdock.torch._values import each, flatten

# A shape, with None for each size that depends on data, and a dtype.
Inferred = tuple[list[Any], torch.dtype]


def _broadcast(a: Any, b: Any) -> Any:
    return torch.broadcast_shapes((a,), (b,))[0]


def _example(value: Any) -> Any:
    """What a size or a comparison is in this call, or None if that depends on data."""
    return value if isinstance(value, int) else value.node.hint


# In the order of OPDOCK_DIM_*.
_OPERATIONS = (
    operator.add,
    operator.sub,
    operator.mul,
    operator.floordiv,
    operator.mod,
    _broadcast,
)


class _Sizes(SymbolCodes[torch.SymInt]):
    """Torch's SymInts, of which it asks nothing that would add a guard."""

    def encode(self, size: Any) -> int:
        number = size if isinstance(size, int) else size.node.maybe_as_int()
        return self.code_of(size, size.node.expr) if number is None else int(number)

    def decode(self, code: int) -> Any:
        return None if code == UNKNOWN_DIM else code if code >= 0 else self.symbol_of(code)

    def apply(self, operation: int, a: int, b: int) -> int:
        return self.encode(_OPERATIONS[operation](self.decode(a), self.decode(b)))

    def equal(self, a: int, b: int) -> int:
        from torch.fx.experimental.symbolic_shapes import statically_known_true

        first, second = self.decode(a), self.decode(b)
        if statically_known_true(first == second):
            return YES
        return NO if statically_known_true(first != second) else UNKNOWN


class _GuardedSizes(_Sizes):
    """Compares sizes by their values in this call, and so adds guards."""

    def equal(self, a: int, b: int) -> int:
        same = self.decode(a) == self.decode(b)
        return (YES if same else NO) if _example(same) is not None else super().equal(a, b)


class _ExampleSizes(_Sizes):
    """Takes each size for its value in this call, but adds no guard."""

    def encode(self, size: Any) -> int:
        return super().encode(size if (example := _example(size)) is None else int(example))


class _FixedSizes(_Sizes):
    """Fixes each size at its value in this call."""

    def encode(self, size: Any) -> int:
        return super().encode(size if _example(size) is None else int(size))


def infer(handle: _native.OpHandle, args: Sequence[Any]) -> list[Any]:
    """For each output an Inferred, a list of them, or None. It adds as few guards as will do."""
    _compile_cache.note_tracing()
    try:
        outputs = _infer_with(handle, args, _Sizes())
        if _vagueness(outputs) > 0:
            least = _vagueness(_infer_with(handle, args, _ExampleSizes()))
            for sizes in (_GuardedSizes, _FixedSizes):
                if _vagueness(outputs) > least:
                    outputs = _infer_with(handle, args, sizes())
    except Error as error:
        raise RuntimeError(str(error)) from None
    return outputs


def _vagueness(outputs: list[Any]) -> int:
    shapes = [output[0] for output in flatten(outputs) if output is not None]
    return sum(2**16 if shape is None else sum(s is None for s in shape) for shape in shapes)


def _infer_with(handle: _native.OpHandle, args: Sequence[Any], sizes: _Sizes) -> list[Any]:
    info = handle.describe()

    def encode(arg: Any) -> Any:
        if not isinstance(arg, torch.Tensor):
            return fixed(arg)
        return _native.MetaTensor([sizes.encode(size) for size in arg.shape], arg.dtype, 0, 0, 0, 0)

    def decode(name: str, output: Any) -> Any:
        if not isinstance(output, tuple):
            return output and [decode(name, item) for item in output]
        shape, dtype, kind, *_ = output
        if kind != 0:
            problem = "it is selected rows, but opdock.torch gives only dense tensors"
            raise Error(f"{info.name}: {name}: {problem}")
        return None if shape is None else list(map(sizes.decode, shape)), getattr(torch, dtype)

    # Any number can stand for an integer that only kernels read, so its symbol needs no guard.
    unread = {i for i, arg in enumerate(info.args) if arg.flags & KERNEL_ONLY}
    args = [each(_without_symbol, arg) if i in unread else arg for i, arg in enumerate(args)]
    outputs = handle.infer(tuple(each(encode, arg) for arg in args), sizes)
    return [decode(arg.name, output) for arg, output in zip(info.outputs, outputs, strict=True)]


def _without_symbol(attribute: Any) -> Any:
    return 0 if isinstance(attribute, torch.SymInt) else attribute


def fixed(attribute: Any) -> Any:
    """A number may arrive as a symbol. A rule may read it, so it is fixed at its value."""
    for symbol, number in ((torch.SymInt, int), (torch.SymFloat, float), (torch.SymBool, bool)):
        if isinstance(attribute, symbol):
            return number(attribute)
    return attribute


def has_dynamic_size(output: Any) -> bool:
    return _vagueness([output]) > 0


def _device_of(info: OpInfo, args: Sequence[Any]) -> torch.device:
    places = [
        value or default_of(arg)
        for arg, value in zip(info.args, args, strict=True)
        if arg.type_name == "Place"
    ]
    devices = [value.device for value in flatten(args) if isinstance(value, torch.Tensor)]
    elsewhere = [device for device in devices if device.type != "cpu"]
    return next(filter(None, places + elsewhere), torch.device("cpu"))


def make_tensors(info: OpInfo, args: Sequence[Any], outputs: Sequence[Any]) -> list[Any]:
    """Empty tensors for some of what infer has given."""
    device = _device_of(info, args)

    def make(output: Inferred) -> torch.Tensor:
        shape, dtype = output
        if shape is None:
            raise RuntimeError(
                f"{info.name}: it can't be traced, as the rank of an output depends on data"
            )
        sizes = [torch.library.get_ctx().new_dynamic_size() if s is None else s for s in shape]
        return torch.empty(sizes, dtype=dtype, device=device)

    return [each(make, output) for output in outputs]
