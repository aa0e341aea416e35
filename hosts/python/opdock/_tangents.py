"""Forward-mode derivatives for any engine, from calls of the op itself or of its backward op.

An op that is linear in a group of inputs is its own derivative there:

    d multiply(x, y) = multiply(dx, y) + multiply(x, dy)

An element-wise op has a diagonal Jacobian, which equals its transpose. So its backward op turns a
tangent into a tangent, once the inputs are broadcast so that nothing is summed:

    d gelu(x) = gelu_grad(x, out_grad=dx)
"""

from __future__ import annotations

import functools
import numbers
import operator
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from opdock._backward import BackwardPlan
from opdock._runtime import default_runtime
from opdock._schema import (
    BACKWARD,
    EFFECTFUL,
    FROM_ARG,
    FROM_OUTPUT,
    FROM_OUTPUT_GRAD,
    INTERMEDIATE,
    NO_DATA,
    OPTIONAL,
    OpInfo,
)

# A position among the schema's arguments or outputs, and the index within a list or None.
Slot = tuple[int, int | None]

_GROUP = re.compile(r'(?:"(?:\\.|[^"\\])*"|[^;"])+')
_CONDITION = re.compile(r"\bif\s+(\w+)\s*==(.*)", re.DOTALL)


class Engine(Protocol):
    """An engine's operations on its arrays, which it can differentiate and batch in turn."""

    def call(self, name: str, args: list[Any], wanted: Collection[Slot]) -> Mapping[Slot, Any]:
        """Calls an op. An attribute that is None keeps its default."""

    def full(self, value: complex, shape: Sequence[Any], dtype: Any) -> Any: ...

    def fit(self, array: Any, shape: Sequence[Any], dtype: Any) -> Any:
        """Converts and broadcasts."""

    def sum_to(self, array: Any, shape: Sequence[Any]) -> Any:
        """Sums over the axes along which `shape` has been broadcast."""

    def broadcast_shapes(self, *shapes: Any) -> Any: ...

    def promote(self, a: Any, b: Any) -> Any: ...

    def is_complex(self, dtype: Any) -> bool: ...


class _Group(NamedTuple):
    """Arguments in which, taken together, the op is linear."""

    args: frozenset[int]
    is_per_item: bool = False
    condition: tuple[int, str] | None = None  # an attribute, and the literal that it must equal
    # In a backward op: the outputs that don't depend on the group at all.
    constant_outputs: frozenset[int] = frozenset()
    # In a backward op: optional caches of the forward op, which hold for the original inputs only.
    stale_args: frozenset[int] = frozenset()


class _Term(NamedTuple):
    """One call of the op, with tangents or zeros in the place of a group's members."""

    group: _Group
    members: list[Slot]
    perturbed: list[Slot]


class TangentPlan:
    """It holds for the version of the op that its BackwardPlan describes."""

    def __init__(self, plan: BackwardPlan) -> None:
        self._plan = plan
        self._info = info = plan.info
        self._groups = list(_declared_groups(info))
        self._is_elementwise = _is_elementwise(info)
        # Where the op promotes its inputs, this argument has the common dtype; -1 for its output.
        self._promoted_like: int | None = -1 if _promotes(info) else None
        for forward in _forward_ops(info):
            if _is_elementwise(forward) or "linear" in dict(forward.properties):
                self._groups += _inherited_groups(forward, info)
            for index, (kind, _) in enumerate(forward.backward_args):
                if kind == FROM_OUTPUT_GRAD and _promotes(forward):
                    self._promoted_like = index
        if info.flags & EFFECTFUL:
            self._groups, self._is_elementwise = [], False

    def reads(self, args: Sequence[Any], perturbed: Collection[Slot]) -> set[int]:
        """The arguments whose elements `push` reads, besides those that the backward op takes."""
        return {
            position
            for term in self._split(args, perturbed)[0]
            for position, arg in enumerate(self._info.args)
            if (term.group.is_per_item or position not in term.group.args)
            and not arg.flags & NO_DATA
        }

    def push(
        self,
        engine: Engine,
        args: Sequence[Any],
        outputs: Sequence[Any],
        tangents: Mapping[Slot, Any],
        wanted: Collection[Slot],
    ) -> dict[Slot, Any]:
        """The tangents of the `wanted` outputs, from those of inputs. A zero one is left out."""
        tangents = {s: t for s, t in tangents.items() if s[0] in self._plan.args_with_gradients}
        terms, others = self._split(args, tangents)
        parts = [
            part
            for term in terms
            for part in self._linear_parts(engine, term, args, tangents, wanted)
        ]
        if others:
            rest = {slot: tangents[slot] for slot in others}
            parts += self._elementwise_parts(engine, args, outputs, rest, wanted)
        sums: dict[Slot, Any] = {}
        for slot, part in parts:
            sums[slot] = sums[slot] + part if slot in sums else part
        return {
            slot: engine.fit(total, total.shape, _at(outputs, slot).dtype)
            for slot, total in sums.items()
        }

    def _split(
        self, args: Sequence[Any], perturbed: Collection[Slot]
    ) -> tuple[list[_Term], list[Slot]]:
        """Gives each perturbed input to the first group that has it. Also returns the others."""
        terms, others = [], list(perturbed)
        for group in self._groups:
            if group.condition and not _equals(self._info, args, *group.condition):
                continue
            slots = [slot for slot in slots_of(args) if slot[0] in group.args]
            for members in [[slot] for slot in slots] if group.is_per_item else [slots]:
                if own := [slot for slot in others if slot in members]:
                    terms.append(_Term(group, members, own))
                    others = [slot for slot in others if slot not in own]
        return terms, others

    def _linear_parts(
        self,
        engine: Engine,
        term: _Term,
        args: Sequence[Any],
        tangents: Mapping[Slot, Any],
        wanted: Collection[Slot],
    ) -> list[tuple[Slot, Any]]:
        group = term.group

        def replace(slot: Slot, value: Any) -> Any:
            if slot in term.perturbed:
                return tangents[slot]
            if slot in term.members:
                return engine.full(0, value.shape, value.dtype)
            return None if slot[0] in group.stale_args else value

        moving = [
            (position, item)
            for position, item in wanted
            if position not in group.constant_outputs
            or (group.is_per_item and item != term.members[0][1])
        ]
        if not moving:
            return []
        found = engine.call(self._info.name, _map_tensors(self._info, replace, args), moving)
        return [(slot, found[slot]) for slot in moving]

    def _elementwise_parts(
        self,
        engine: Engine,
        args: Sequence[Any],
        outputs: Sequence[Any],
        tangents: Mapping[Slot, Any],
        wanted: Collection[Slot],
    ) -> Iterator[tuple[Slot, Any]]:
        plan, info = self._plan, self._info
        tensors = [_at(args, slot) for slot in slots_of(args) if info.args[slot[0]].is_tensor]
        self._require_backward(tangents, wanted)
        shape = tuple(engine.broadcast_shapes(*(tensor.shape for tensor in tensors)))
        for kind, position in plan.saved:
            summed = [s for s in slots_of(outputs) if (kind, position) == (FROM_OUTPUT, s[0])]
            if any(tuple(_at(outputs, slot).shape) != shape for slot in summed):
                raise self._refusal(f"{info.backward} reads an output that has been summed")

        # A gradient has its input's dtype, so a narrow input would round the tangent.
        like = self._promoted_like
        common = None if like is None else _at(outputs, (0, None)) if like < 0 else args[like]

        def widened(dtype: Any) -> Any:
            is_narrower = common is not None and engine.promote(dtype, common.dtype) == common.dtype
            return common.dtype if common is not None and is_narrower else dtype

        whole = _map_tensors(info, lambda _, x: engine.fit(x, shape, widened(x.dtype)), args)

        def pull_back(output: Slot, gradient: Any, source: Slot) -> Any:
            """What the backward op gives `source` if `output` alone has a gradient."""

            def gradient_at(slot: Slot, value: Any) -> Any:
                dtype = widened(value.dtype)
                if slot == output:
                    return engine.fit(gradient, shape, dtype)
                return engine.full(0, shape, dtype)

            def gradient_of(position: int, is_optional: bool) -> Any:
                if is_optional and position != output[0]:
                    return None
                return _map_items(gradient_at, position, outputs[position])

            target = plan.inputs[source[0]].gradient, source[1]
            backward_args = plan.arguments(whole, outputs, gradient_of)
            return engine.call(str(info.backward), backward_args, [target])[target]

        for output in wanted:
            result = _at(outputs, output)
            parts = []
            for source, tangent in tangents.items():
                if not (engine.is_complex(result.dtype) or engine.is_complex(tangent.dtype)):
                    parts.append(pull_back(output, tangent, source))
                    continue
                # A complex element's Jacobian is a real 2 x 2 matrix. Each unit gives a row of it.
                for unit in (1, 1j) if engine.is_complex(result.dtype) else (1,):
                    row = pull_back(output, engine.full(unit, (), result.dtype), source)
                    parts.append(unit * (row.conj() * tangent).real)
            yield output, engine.sum_to(functools.reduce(operator.add, parts), result.shape)

    def _require_backward(self, perturbed: Collection[Slot], wanted: Collection[Slot]) -> None:
        if not self._is_elementwise:
            name = self._info.args[next(iter(perturbed))[0]].name
            raise self._refusal(
                "it is effectful"
                if self._info.flags & EFFECTFUL
                else f"it is declared neither elementwise nor linear in {name}"
            )
        refusals = [self._plan.inputs[position].refusal for position, _ in perturbed]
        refusals += [self._plan.outputs[position].refusal for position, _ in wanted]
        if refusal := next(filter(None, refusals), None):
            raise self._plan.error(f"it has no forward-mode derivative, as {refusal}")

    def _refusal(self, reason: str) -> Exception:
        way_out = "use reverse mode, such as grad, vjp or jacrev"
        return self._plan.error(f"it has no forward-mode derivative, as {reason}", way_out)


def slots_of(values: Sequence[Any]) -> list[Slot]:
    """Of all that is not None among a call's arguments or outputs."""
    return [
        (position, item)
        for position, value in enumerate(values)
        for item, each in (enumerate(value) if isinstance(value, list) else [(None, value)])
        if each is not None
    ]


def _at(values: Sequence[Any], slot: Slot) -> Any:
    position, item = slot
    return values[position] if item is None else values[position][item]


def _map_items(function: Callable[[Slot, Any], Any], position: int, value: Any) -> Any:
    if isinstance(value, list):
        return [function((position, item), each) for item, each in enumerate(value)]
    return None if value is None else function((position, None), value)


def _map_tensors(
    info: OpInfo, function: Callable[[Slot, Any], Any], args: Sequence[Any]
) -> list[Any]:
    return [
        _map_items(function, position, value) if info.args[position].is_tensor else value
        for position, value in enumerate(args)
    ]


def _is_elementwise(info: OpInfo) -> bool:
    return dict(info.properties).get("elementwise", "").strip() == "true"


def _promotes(info: OpInfo) -> bool:
    """Whether it converts all its tensors to one dtype, and has one output."""
    converted = re.findall(r"\w+", dict(info.properties).get("support_trans_dtype", ""))
    is_all = all(arg.name in converted for arg in info.args if arg.is_tensor)
    return is_all and [output.type_name for output in info.outputs] == ["Tensor"]


def _declared_groups(info: OpInfo) -> Iterator[_Group]:
    """From the property `linear`, whose syntax the core has checked."""
    positions = {arg.name: position for position, arg in enumerate(info.args)}
    for text in _GROUP.findall(dict(info.properties).get("linear", "")):
        found = _CONDITION.search(text)
        names = re.findall(r"\w+", text[: found.start()] if found else text)
        is_per_item = names[0] == "each" and "each" not in positions
        condition = (positions[found[1]], found[2].strip()) if found else None
        yield _Group(frozenset(positions[n] for n in names[is_per_item:]), is_per_item, condition)


def _equals(info: OpInfo, args: Sequence[Any], position: int, literal: str) -> bool:
    """False if the attribute is traced, or the literal is no plain number, bool or string."""
    value = info.args[position].default if args[position] is None else args[position]
    if isinstance(value, str):
        return "\\" not in literal and literal == f'"{value}"'
    try:
        number = float({"true": "1", "false": "0"}.get(literal, literal.removesuffix("f")))
    except ValueError:
        return False
    is_known = isinstance(value, numbers.Number)
    return is_known and bool(value == number)


def _forward_ops(info: OpInfo) -> Iterator[OpInfo]:
    """The ops whose backward op this is."""
    namespace = info.name.rpartition(".")[0]
    for name in sorted(default_runtime._catalog.refresh()) if info.flags & BACKWARD else ():
        if name.rpartition(".")[0] == namespace:
            other = default_runtime.ops[name]._handle.describe()
            if other.backward == info.name and other.plugin == info.plugin:
                yield other


def _inherited_groups(forward: OpInfo, backward: OpInfo) -> Iterator[_Group]:
    """The groups in which a backward op is linear because of its forward op.

    It is linear in the gradients that it takes. And where matmul is linear in x, matmul_grad has
    an x_grad that does not depend on x, and a y_grad that is linear in x.
    """
    sources = list(enumerate(forward.backward_args))
    yield _Group(frozenset(index for index, (kind, _) in sources if kind == FROM_OUTPUT_GRAD))

    read = {
        index: forward.outputs[position]
        for index, (kind, position) in sources
        if kind == FROM_OUTPUT and not backward.args[index].flags & NO_DATA
    }
    # An output that it reads would have to follow the inputs, unless it is a cache to leave out.
    if not all(o.flags & INTERMEDIATE and o.flags & OPTIONAL for o in read.values()):
        return
    if not all(backward.args[index].flags & OPTIONAL for index in read):
        return
    taken = {position: index for index, (kind, position) in sources if kind == FROM_ARG}
    for group in _declared_groups(forward):
        # The backward op is the same for every value of an attribute that it does not take.
        condition = None
        if group.condition and group.condition[0] in taken:
            condition = taken[group.condition[0]], group.condition[1]
        yield _Group(
            frozenset(taken[position] for position in group.args if position in taken),
            group.is_per_item,
            condition,
            frozenset(i for i, arg in enumerate(forward.backward_outputs) if arg in group.args),
            frozenset(read),
        )
