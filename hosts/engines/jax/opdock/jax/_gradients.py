"""Derivatives in both modes.

JAX finds them from a linear function from tangents to tangents, which is a primitive here. Its
transpose calls the backward op. It can also be run, if the op is linear or element-wise.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend import core
from jax.interpreters import ad, batching, mlir

from opdock._backward import BackwardPlan
from opdock._op import Op
from opdock._runtime import default_runtime
from opdock._schema import FROM_ARG, FROM_OUTPUT, LIST
from opdock._tangents import TangentPlan
from opdock._vjp import original_of
from opdock.jax._call import (
    Call,
    Origin,
    Result,
    Slot,
    Wanted,
    is_inexact,
    make_call,
    nest,
    require_unchanged,
)
from opdock.jax._forward_mode import Engine
from opdock.jax._primitive import bind, call_p

tangents_p = core.Primitive("opdock_tangents")
tangents_p.multiple_results = True


@dataclass(frozen=True, eq=False)
class Linearization:
    """The parameter of tangents_p, whose operands are the saved arrays and then the tangents."""

    call: Call
    plan: BackwardPlan
    tangent_plan: TangentPlan
    operand_types: Sequence[Any]
    results: Sequence[Result]
    saved: Sequence[tuple[int, int]]  # FROM_ARG and an operand, or FROM_OUTPUT and a result
    perturbed: Sequence[int]  # the operands that have tangents
    with_tangents: Sequence[int]  # the results that have tangents
    tangent_types: Sequence[Any]

    def __repr__(self) -> str:
        return repr(self.call)


def register() -> None:
    ad.primitive_jvps[call_p] = _jvp
    tangents_p.def_abstract_eval(lambda *_, of: of.tangent_types)
    ad.primitive_transposes[tangents_p] = _transpose
    tangents_p.def_impl(_push)
    mlir.register_lowering(tangents_p, mlir.lower_fun(_push))
    ad.primitive_jvps[tangents_p] = _jvp_of_push
    batching.primitive_batchers[tangents_p] = _batch_push


def _plan_of(op: Op) -> BackwardPlan:
    """The op keeps its plan until a reload changes its description."""
    plan = op._backward_plan
    if plan is None or plan.info is not op._handle.describe():
        plan = BackwardPlan(op._handle)
        op._tangent_plan, op._backward_plan = TangentPlan(plan), plan
    return plan


def _jvp(
    operands: Sequence[Any], tangents: Sequence[Any], *, call: Call, body: Any
) -> tuple[list[Any], list[Any]]:
    require_unchanged(call.op, call.info)
    if original := original_of(call.op):
        call = Call(original, call.static_args, call.inputs, call.wanted, call.origin)
    plan = _plan_of(call.op)
    sources = set(call.info.backward_args)
    full = call.wanting([o.is_needed or w for o, w in zip(plan.outputs, call.wanted, strict=True)])
    operand_types = list(map(jax.typeof, operands))  # a literal may be a plain number
    results = full.results(operand_types)
    arrays = bind(full, operands)

    perturbed = [
        index
        for index, (slot, tangent) in enumerate(zip(call.inputs, tangents, strict=True))
        if not isinstance(tangent, ad.Zero)
        and is_inexact(operand_types[index])
        and slot.position in plan.args_with_gradients
    ]
    with_tangents = [
        index for index, result in enumerate(results) if perturbed and is_inexact(result)
    ]
    found = [ad.Zero(jax.typeof(array).to_tangent_aval()) for array in arrays]
    if with_tangents:
        tangent_plan = call.op._tangent_plan
        read = tangent_plan.reads(
            call.arguments(operand_types), [call.inputs[i] for i in perturbed]
        )
        sources |= {(FROM_ARG, position) for position in read}
        slots = {FROM_ARG: call.inputs, FROM_OUTPUT: [result.slot for result in results]}
        saved = [
            (kind, index)
            for kind in slots
            for index, slot in enumerate(slots[kind])
            if (kind, slot.position) in sources
        ]
        types = [found[index].aval for index in with_tangents]
        new_tangents = tangents_p.bind(
            *[(operands if kind == FROM_ARG else arrays)[index] for kind, index in saved],
            *[tangents[index] for index in perturbed],
            of=Linearization(
                full,
                plan,
                tangent_plan,
                operand_types,
                results,
                saved,
                perturbed,
                with_tangents,
                types,
            ),
        )
        for index, tangent in zip(with_tangents, new_tangents, strict=True):
            found[index] = tangent

    asked = {result.slot for result in call.results(operand_types)}
    kept = [index for index, result in enumerate(results) if result.slot in asked]
    return [arrays[index] for index in kept], [found[index] for index in kept]


def _push(*values: Any, of: Linearization) -> list[Any]:
    """Forward mode: the tangents of the results. Zeros stand for the arrays that are not read."""
    call = of.call
    require_unchanged(call.op, call.info)
    of.plan.require_current()
    saved = dict(zip(of.saved, values, strict=False))
    given = dict(zip((call.inputs[i] for i in of.perturbed), values[len(saved) :], strict=True))

    def arrays(kind: int, types: Sequence[Any]) -> list[Any]:
        return [
            saved[kind, i]
            if (kind, i) in saved
            else jnp.zeros(typed.shape, jax.dtypes.canonicalize_dtype(typed.dtype))
            for i, typed in enumerate(types)
        ]

    slots = [of.results[index].slot for index in of.with_tangents]
    found = of.tangent_plan.push(
        Engine(call.info.name, call.origin, _backward_origin(call)),
        call.arguments(arrays(FROM_ARG, of.operand_types)),
        nest(call, of.results, arrays(FROM_OUTPUT, of.results)),
        dict(given.items()),
        slots,
    )
    return [
        _typed_as(found[slot], typed) if slot in found else ad.instantiate_zeros(ad.Zero(typed))
        for slot, typed in zip(slots, of.tangent_types, strict=True)
    ]


def _jvp_of_push(values: Sequence[Any], tangents: Sequence[Any], *, of: Linearization) -> Any:
    moving = [index for index, tangent in enumerate(tangents) if not isinstance(tangent, ad.Zero)]

    def push(*changed: Any) -> list[Any]:
        own = dict(zip(moving, changed, strict=True))
        return _push(*(own.get(index, value) for index, value in enumerate(values)), of=of)

    return jax.jvp(push, [values[i] for i in moving], [tangents[i] for i in moving])


def _batch_push(values: Sequence[Any], axes: Sequence[Any], *, of: Linearization) -> Any:
    results = jax.vmap(functools.partial(_push, of=of), tuple(axes))(*values)
    return results, [0] * len(results)


def _backward_origin(call: Call) -> Origin:
    return call.origin._replace(forward_schemas=(call.info.schema, *call.origin.forward_schemas))


def _transpose(cotangents: Sequence[Any], *values: Any, of: Linearization) -> list[Any]:
    tangents = values[len(of.saved) :]
    asked = {
        of.call.inputs[index]: tangent.aval
        for index, tangent in zip(of.perturbed, tangents, strict=True)
        if ad.is_undefined_primal(tangent)
    }
    given = {
        index: _conjugate(cotangent)
        for index, cotangent in zip(of.with_tangents, cotangents, strict=True)
        if not isinstance(cotangent, ad.Zero)
    }
    gradients = {}
    if given:
        saved = dict(zip(of.saved, values, strict=False))
        for slot, gradient in _call_backward(of, saved, given, list(asked)).items():
            gradients[slot] = _typed_as(_conjugate(gradient), asked[slot])
    return [*[None] * len(of.saved), *(gradients.get(of.call.inputs[i]) for i in of.perturbed)]


def _call_backward(
    of: Linearization, saved: dict[tuple[int, int], Any], given: dict[int, Any], asked: list[Slot]
) -> dict[Slot, Any]:
    """`given` has the gradients of results, by their index, where those are not zero."""
    call, info, plan = of.call, of.call.info, of.plan
    if info.backward is None:
        raise plan.error(plan.refusal, "jax.lax.stop_gradient makes it a constant")
    require_unchanged(call.op, info)
    plan.require_current()
    refusals = [plan.inputs[slot.position].refusal for slot in asked]
    refusals += [plan.outputs[of.results[index].slot.position].refusal for index in given]
    if refusal := next(filter(None, refusals), None):
        raise plan.error(refusal)

    args = call.arguments([saved.get((FROM_ARG, i)) for i in range(len(call.inputs))])
    kept = [_widened(saved.get((FROM_OUTPUT, i)), r.dtype) for i, r in enumerate(of.results)]
    outputs = nest(call, of.results, kept)

    def gradient_of(position: int, is_optional: bool) -> Any:
        own = {i: result for i, result in enumerate(of.results) if result.slot.position == position}
        if is_optional and not own.keys() & given.keys():
            return None
        arrays = [
            _widened(given[i] if i in given else jnp.zeros(r.shape, bool), r.dtype)
            for i, r in own.items()
        ]
        return nest(call, list(own.values()), arrays)[position]

    def wanted_of(position: int) -> Wanted:
        if info.args[position].flags & LIST:
            return tuple(slot in asked for slot in call.inputs if slot.position == position)
        return Slot(position, None) in asked

    backward, operands = make_call(
        default_runtime.ops[info.backward],
        plan.arguments(args, outputs, gradient_of),
        [wanted_of(position) for position in info.backward_outputs],
    )
    backward = backward.made_by(_backward_origin(call))
    slots = [Slot(info.backward_outputs[p], item) for (p, item), *_ in backward.results(operands)]
    return dict(zip(slots, bind(backward, operands), strict=True))


def _widened(array: Any, dtype: Any) -> Any:
    """Without `jax_enable_x64` a result has been narrowed, but backward ops take its own dtype."""
    if array is None or jax.typeof(array).dtype == dtype:
        return array
    with jax.enable_x64():
        return jnp.asarray(array, dtype)


def _conjugate(array: Any) -> Any:
    """JAX's gradients are the conjugates of PyTorch's, which backward ops take and give."""
    return jnp.conj(array) if jnp.iscomplexobj(array) else array


def _typed_as(gradient: Any, tangent_type: Any) -> Any:
    """On a mesh with explicit axes, a gradient must lie as its argument does."""
    gradient, sharding = _widened(gradient, tangent_type.dtype), tangent_type.sharding
    if sharding.mesh.explicit_axes and jax.typeof(gradient).sharding != sharding:
        return jax.sharding.reshard(gradient, sharding)
    return gradient
