"""An op's rule for one call, spelled out."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from opdock import _native
from opdock._infer import Meta, _encode
from opdock._op import Op, require_op
from opdock._schema import INTERMEDIATE, LIST, NO_DATA
from opdock._symbols import SymbolTable
from opdock.sharding._spec import REDUCERS, Spec, meta_shape

# OPDOCK_FACTOR_*
_WHOLE, _EVEN, _NEEDS_CONTEXT, _WIDE = 1, 2, 4, 8


@dataclass(frozen=True, kw_only=True)
class Factor:
    """A size that axes of a call's tensors have in common.

    size: -1 if it is unknown.
    whole: it is never sharded.
    even: it is sharded only over a mesh dim that divides its size.
    needs_context: a plain call on its shards may be wrong, for they need their offsets, other
        attributes or the weight of a mean. `run_shard` and DistTensors see to that.
    reducer: while it is sharded, the outputs that lack it are partial with this.
    wide: its shards give terms of a 16-bit float output, so they are run, and the terms reduced,
        in float32. `run_shard` and DistTensors see to that too.
    """

    __module__ = "opdock.sharding"

    name: str
    size: int
    whole: bool
    even: bool
    needs_context: bool
    reducer: str | None
    wide: bool = False


@dataclass(frozen=True, kw_only=True)
class RuleTensor:
    """An input or output of a call.

    index, item: its place in the schema, and in a list.
    axes: for each, the factors whose product it is, outermost first. All but the first are whole.
    """

    __module__ = "opdock.sharding"

    name: str
    index: int
    item: int | None
    shape: tuple[int, ...]
    dtype: str
    axes: tuple[tuple[int, ...], ...]
    needs_data: bool
    intermediate: bool


@dataclass(frozen=True, kw_only=True)
class Rule:
    """How one call can be sharded.

    inputs, outputs: in the schema's order, lists item by item, without those that are absent.
    linear: groups of indices into `inputs`. All outputs are linear in each group. Whether partial
        sums pass through the call is for `infer_forward` to say.
    """

    __module__ = "opdock.sharding"

    factors: tuple[Factor, ...]
    inputs: tuple[RuleTensor, ...]
    outputs: tuple[RuleTensor, ...]
    linear: tuple[tuple[int, ...], ...]
    _handle: _native.RuleHandle = field(repr=False, compare=False)


def rule(op: Op, /, *args: Any, **kwargs: Any) -> Rule:
    """Returns the Rule of `op(*args, **kwargs)`. Each tensor is a Spec, a Meta or an array."""
    require_op(op, "rule")
    return rule_of(op, op._handle.bind(args, kwargs))


def rule_of(op: Op, bound: tuple[Any, ...]) -> Rule:
    symbols = SymbolTable()
    handle = op._handle.rule(tuple(_encode(_as_meta(arg), symbols) for arg in bound))
    factors, inputs, outputs, linear = handle.describe()
    return Rule(
        factors=tuple(_factor(*each) for each in factors),
        inputs=tuple(_tensor(*each) for each in inputs),
        outputs=tuple(_tensor(*each) for each in outputs),
        linear=linear,
        _handle=handle,
    )


def _as_meta(arg: Any) -> Any:
    if isinstance(arg, list | tuple):
        return [_as_meta(item) for item in arg]
    return Meta(meta_shape(arg), arg.dtype) if isinstance(arg, Spec) else arg


def _factor(name: str, flags: int, size: int, reducer: int) -> Factor:
    return Factor(
        name=name,
        size=size,
        whole=bool(flags & _WHOLE),
        even=bool(flags & _EVEN),
        needs_context=bool(flags & _NEEDS_CONTEXT),
        reducer=REDUCERS[reducer],
        wide=bool(flags & _WIDE),
    )


def _tensor(
    name: str, flags: int, index: int, item: int, shape: tuple[int, ...], dtype: str, axes: Any
) -> RuleTensor:
    return RuleTensor(
        name=name,
        index=index,
        item=item if flags & LIST else None,
        shape=shape,
        dtype=dtype,
        axes=axes,
        needs_data=not flags & NO_DATA,
        intermediate=bool(flags & INTERMEDIATE),
    )
