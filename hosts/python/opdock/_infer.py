"""The shapes and dtypes of an op's outputs, without running it."""

from __future__ import annotations

import operator
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from opdock import _native
from opdock._attributes import LAYOUTS, dtype_name, parse_layout
from opdock._errors import Error
from opdock._op import Op, require_op
from opdock._schema import pack, visible_outputs
from opdock._symbols import Dim, SymbolTable

_KINDS = ("dense", "selected_rows")


@dataclass(frozen=True, init=False, repr=False)
class Meta:
    """A tensor without its data: `Meta(("batch", None, 6), "float32")`.

    A size is a number, None if it is unknown, or a string: a name, or arithmetic on names such as
    "2*batch + 1". The shape is None if even the rank is unknown.

    kind: "dense", or "selected_rows", whose first size is the height.
    lod_levels, sequences: how many levels of LoD there are, and how many sequences the last has.
    """

    __module__ = "opdock"

    shape: tuple[Dim, ...] | None
    dtype: str
    kind: str
    layout: str | None
    lod_levels: int
    sequences: Dim

    def __init__(
        self,
        shape: Iterable[Dim] | None,
        dtype: Any,
        *,
        kind: str = "dense",
        layout: str | None = None,
        lod_levels: int = 0,
        sequences: Dim = None,
    ) -> None:
        if isinstance(shape, str | bytes) or not isinstance(shape, Iterable | None):
            raise Error(f"a shape is a sequence of sizes, or None, not {shape!r}")
        if kind not in _KINDS:
            raise Error(f"the kind must be 'dense' or 'selected_rows', not {kind!r}")
        if not isinstance(lod_levels, int) or not 0 <= lod_levels < 2**31:
            raise Error(f"lod_levels must be a count, not {lod_levels!r}")
        vars(self).update(
            shape=None if shape is None else tuple(map(_simplify, shape)),
            dtype=dtype_name(dtype),
            kind=kind,
            layout=LAYOUTS[parse_layout(layout)],
            lod_levels=lod_levels,
            sequences=_simplify(sequences) if lod_levels else None,
        )

    def __repr__(self) -> str:
        plain = vars(Meta(self.shape, self.dtype))
        extras = (f", {key}={value!r}" for key, value in vars(self).items() if value != plain[key])
        return f"Meta({self.shape!r}, {self.dtype!r}{''.join(extras)})"


def infer(op: Op, /, *args: Any, **kwargs: Any) -> Any:
    """Returns a Meta for each output of `op(*args, **kwargs)`, without running the op.

    Tensor arguments are Metas or arrays. A Meta may also stand for an attribute that comes from a
    tensor; the attribute's value is then unknown. A check that needs an unknown size is left to the
    real call.
    """
    require_op(op, "infer")
    symbols = SymbolTable()
    bound = tuple(_encode(arg, symbols) for arg in op._handle.bind(args, kwargs))
    outputs = op._handle.infer(bound, symbols)
    return pack([_decode(outputs[i], symbols) for i in visible_outputs(op._handle.describe())])


def _simplify(dim: Any) -> Dim:
    if dim is None:
        return None
    if isinstance(dim, str):
        symbols = SymbolTable()
        return symbols.decode(symbols.encode(dim))
    if not hasattr(dim, "__index__") or not 0 <= dim < 2**63:
        raise Error(f"a size is a number from 0 up, a name, or None if unknown, not {dim!r}")
    return operator.index(dim)


def _encode(arg: Any, symbols: SymbolTable) -> Any:
    if isinstance(arg, list | tuple):
        return [_encode(item, symbols) for item in arg]
    if not isinstance(arg, Meta):
        return arg
    return _native.MetaTensor(
        None if arg.shape is None else [symbols.encode(dim) for dim in arg.shape],
        arg.dtype,
        _KINDS.index(arg.kind),
        LAYOUTS.index(arg.layout),
        arg.lod_levels,
        symbols.encode(arg.sequences) if arg.lod_levels else 0,
    )


def _decode(output: Any, symbols: SymbolTable) -> Any:
    if isinstance(output, list):
        return [_decode(item, symbols) for item in output]
    if output is None:
        return None
    dims, dtype, kind, layout, lod_levels, sequences = output
    return Meta(
        None if dims is None else map(symbols.decode, dims),
        dtype,
        kind=_KINDS[kind],
        layout=LAYOUTS[layout],
        lod_levels=lod_levels,
        sequences=symbols.decode(sequences),
    )
