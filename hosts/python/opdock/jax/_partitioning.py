"""Calls on sharded arrays: each device runs the op on its shards, as far as the rule allows."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import jax
from jax.experimental.custom_partitioning import custom_partitioning

from opdock._schema import EFFECTFUL, VIEW
from opdock.jax._call import Call, Slot
from opdock.jax._lowering import custom_call
from opdock.jax._rules import Axes, Rule, rule_of

_REDUCTIONS = {"sum": jax.lax.psum, "mean": jax.lax.pmean, "max": jax.lax.pmax, "min": jax.lax.pmin}


def partitioned_call(call: Call, operands: Sequence[Any]) -> list[Any]:
    info = call.info
    if not info.kernels and info.outputs and all(output.flags & VIEW for output in info.outputs):
        return _views(call, operands)
    types = [jax.typeof(operand) for operand in operands]
    meshes = [jax.sharding.get_abstract_mesh(), *(typed.sharding.mesh for typed in types)]
    mesh = next((mesh for mesh in meshes if not mesh.empty), meshes[0])
    is_explicit = any(any(typed.sharding.spec) for typed in types)
    is_automatic = (
        not mesh.manual_axes and (mesh.auto_axes or mesh.empty) and jax.device_count() > 1
    )
    may_split = operands and not info.flags & EFFECTFUL and (is_explicit or is_automatic)
    rule = rule_of(call, operands) if may_split else None

    if is_explicit:
        placement = Placement(call, rule, mesh, types)
        return list(
            jax.shard_map(
                placement.run,
                mesh=mesh,
                in_specs=tuple(placement.operand_specs),
                out_specs=placement.result_specs,
                axis_names=frozenset(mesh.explicit_axes),
                check_vma=False,
            )(*map(jax.sharding.reshard, operands, placement.on_mesh(placement.operand_specs)))
        )
    if rule is None or not rule.results or any(factor.size == 0 for factor in rule.factors):
        return custom_call(call, *operands)
    return list(_with_partitioner(call, rule, types)(*operands))


def _views(call: Call, operands: Sequence[Any]) -> list[Any]:
    """XLA's own reshape copies nothing, where a custom call would have to."""
    sources = dict(zip(call.inputs, operands, strict=True))
    return [
        sources[Slot(call.info.outputs[result.slot.position].alias, None)].reshape(result.shape)
        for result in call.results(operands)
    ]


class Placement:
    """Which mesh axes each factor is sharded over: the choice that moves the least."""

    def __init__(
        self,
        call: Call,
        rule: Rule | None,
        mesh: Any,
        operands: Sequence[Any],
        results: Sequence[Any] = (),
    ) -> None:
        """`operands` and `results` have the shardings that they come in, or are wished for in."""
        self._call = call
        self._mesh = mesh
        self._rule = rule or Rule([], [None] * len(operands), [()] * len(call.results(operands)))
        self._mesh_axes: dict[int, tuple[str, ...]] = {}
        by_size = sorted(zip(operands, self._rule.operands, strict=True), key=lambda x: -x[0].size)
        for typed, axes in [*by_size, *zip(results, self._rule.results, strict=False)]:
            spec = getattr(typed.sharding, "spec", ())
            for (factor, *_), names in zip(axes or (), spec, strict=False):
                self._offer(factor, names if isinstance(names, tuple) else (names,) * bool(names))
        self.operand_specs = list(map(self._spec, self._rule.operands))
        self.result_specs = list(map(self._spec, self._rule.results))

    def _offer(self, factor: int, names: tuple[str, ...]) -> None:
        taken = {name for names in self._mesh_axes.values() for name in names}
        if not names or factor in self._mesh_axes or taken & set(names):
            return
        size = self._rule.factors[factor].size
        pieces = math.prod(self._mesh.shape[name] for name in names)
        if _can_shard(self._rule, factor) and size % pieces == 0:
            self._mesh_axes[factor] = names

    def _spec(self, axes: Axes | None) -> Any:
        return jax.P(*(self._mesh_axes.get(factor) for factor, *_ in axes or ()))

    def on_mesh(self, specs: Sequence[Any]) -> list[Any]:
        return [jax.NamedSharding(self._mesh, spec) for spec in specs]

    def run(self, *shards: Any) -> list[Any]:
        arrays = custom_call(self._call, *shards)
        for index, axes in enumerate(self._rule.results):
            partial: dict[str, tuple[str, ...]] = {}
            for factor, names in self._mesh_axes.items():
                if _lacks(axes, factor):
                    reducer = str(self._rule.factors[factor].reducer)
                    partial[reducer] = partial.get(reducer, ()) + names
            for reducer, names in partial.items():
                reduced = _REDUCTIONS[reducer](arrays[index], names)
                arrays[index] = jax.lax.convert_element_type(reduced, arrays[index].dtype)
        return arrays


def _lacks(axes: Axes, factor: int) -> bool:
    return all(factor not in axis for axis in axes)


def _can_shard(rule: Rule, factor: int) -> bool:
    is_reduced = any(_lacks(axes, factor) for axes in rule.results)
    return (
        rule.is_separable(factor)
        and rule.factors[factor].size > 1
        and (not is_reduced or rule.factors[factor].reducer in _REDUCTIONS)
    )


def _with_partitioner(call: Call, rule: Rule, types: Sequence[Any]) -> Any:
    """For meshes whose shardings XLA works out while it compiles."""

    def partition(mesh: Any, operands: Any, results: Any) -> tuple[Any, ...]:
        if mesh.empty:
            whole = operands[0].sharding.get_replicated(operands[0].sharding._device_assignment)
            return mesh, run_whole, [whole] * len(results), (whole,) * len(operands)
        placement = Placement(call, rule, mesh, operands, results)
        operand_shardings = tuple(placement.on_mesh(placement.operand_specs))
        return mesh, placement.run, placement.on_mesh(placement.result_specs), operand_shardings

    def infer_shardings(mesh: Any, operands: Any, results: Any) -> Any:
        return partition(mesh, operands, results)[2]

    def run_whole(*operands: Any) -> list[Any]:
        return custom_call(call, *operands)

    text, sizes = _shardy_rule(rule, types)
    function = custom_partitioning(run_whole)
    function.def_partition(partition, infer_shardings, sharding_rule=text, **sizes)
    return function


def _shardy_rule(rule: Rule, types: Sequence[Any]) -> tuple[str, dict[str, int]]:
    """Its text, and the sizes that no axis gives. An axis that stays whole has its own name."""
    sizes: dict[str, int] = {}
    plain: set[str] = set()

    def write_axis(label: str, axis: tuple[int, ...]) -> str:
        if not axis or not _can_shard(rule, axis[0]):
            return label
        name, inner = f"f{axis[0]}", math.prod(rule.factors[factor].size for factor in axis[1:])
        if inner == 1:
            plain.add(name)
            return name
        sizes.update({name: rule.factors[axis[0]].size, label: inner})
        return f"({name} {label})"

    def write(side: str, tensors: Sequence[Axes]) -> str:
        return ", ".join(
            " ".join(write_axis(f"{side}{t}_{a}", axis) for a, axis in enumerate(axes))
            for t, axes in enumerate(tensors)
        )

    operands = [axes or [()] * typed.ndim for axes, typed in zip(rule.operands, types, strict=True)]
    text = f"{write('x', operands)} -> {write('y', rule.results)}"
    return text, {name: size for name, size in sizes.items() if name not in plain}
