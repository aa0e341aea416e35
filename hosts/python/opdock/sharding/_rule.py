"""An op's rule for one call, spelled out."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from opdock import _native
from opdock._infer import Meta, _encode
from opdock._op import Op, require_op
from opdock._schema import INTERMEDIATE, LIST, NO_DATA
from opdock._symbols import SymbolTable
from opdock.sharding._spec import REDUCERS, Spec

# OPDOCK_FACTOR_*
_WHOLE, _EVEN, _NEEDS_CONTEXT = 1, 2, 4


class Factor(NamedTuple):
    """
    whole: it is never sharded.
    even: it is sharded only over a mesh dim that divides its size.
    needs_context: a plain call on its shards may be wrong, for they need their offsets, other
        attributes or the weight of a mean. `run_shard` and DistTensors see to that.
    reducer: while it is sharded, the outputs that lack it are partial with this.
    """

    name: str
    size: int
    whole: bool
    even: bool
    needs_context: bool
    reducer: str | None


class RuleTensor(NamedTuple):
    """
    index, item: its place in the schema, and in a list.
    axes: for each, the factors whose product it is, outermost first. All but the first are whole.
    """

    name: str
    index: int  # type: ignore[assignment]
    item: int | None
    shape: tuple[int, ...]
    dtype: str
    axes: tuple[tuple[int, ...], ...]
    needs_data: bool
    intermediate: bool


@dataclass(frozen=True)
class Rule:
    """
    inputs, outputs: in the schema's order, lists item by item, without those that are absent.
    linear: groups of indices into `inputs`. Partial sums pass through the call if all of one group
        are partial, and the other inputs replicated.
    """

    factors: tuple[Factor, ...]
    inputs: tuple[RuleTensor, ...]
    outputs: tuple[RuleTensor, ...]
    linear: tuple[tuple[int, ...], ...]
    _handle: _native.RuleHandle = field(repr=False, compare=False)


def rule(op: Op, /, *args: Any, **kwargs: Any) -> Rule:
    """The rule of `op(*args, **kwargs)`, where each tensor is a Spec, a Meta or an array."""
    require_op(op, "rule")
    return rule_of(op, op._handle.bind(args, kwargs))


def rule_of(op: Op, bound: tuple[Any, ...]) -> Rule:
    symbols = SymbolTable()
    handle = op._handle.rule(tuple(_encode(_as_meta(arg), symbols) for arg in bound))
    factors, inputs, outputs, linear = handle.describe()
    return Rule(
        tuple(_factor(*each) for each in factors),
        tuple(_tensor(*each) for each in inputs),
        tuple(_tensor(*each) for each in outputs),
        linear,
        handle,
    )


def _as_meta(arg: Any) -> Any:
    if isinstance(arg, list | tuple):
        return [_as_meta(item) for item in arg]
    return Meta(arg.shape, arg.dtype) if isinstance(arg, Spec) else arg


def _factor(name: str, flags: int, size: int, reducer: int) -> Factor:
    marks = (bool(flags & flag) for flag in (_WHOLE, _EVEN, _NEEDS_CONTEXT))
    return Factor(name, size, next(marks), next(marks), next(marks), REDUCERS[reducer])


def _tensor(
    name: str, flags: int, index: int, item: int, shape: tuple[int, ...], dtype: str, axes: Any
) -> RuleTensor:
    place = item if flags & LIST else None
    return RuleTensor(
        name, index, place, shape, dtype, axes, not flags & NO_DATA, bool(flags & INTERMEDIATE)
    )
