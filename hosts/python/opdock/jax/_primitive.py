"""The one primitive that stands for every op."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import jax
from jax.extend import core
from jax.interpreters import mlir

from opdock._schema import INTERMEDIATE
from opdock.jax._call import Call
from opdock.jax._partitioning import partitioned_call

# Transformations go by its parameter `call`. What it computes is `body`, in which JAX finds the
# types, the effects and the partitioner.
call_p = core.Primitive("opdock")
call_p.multiple_results = True
call_p.def_effectful_abstract_eval(lambda *_, call, body: (body.out_avals, body.effects))


def _evaluate(*operands: Any, call: Call, body: Any) -> Any:
    return core.jaxpr_as_fun(body)(*operands)


call_p.def_impl(_evaluate)
mlir.register_lowering(call_p, mlir.lower_fun(_evaluate, multiple_results=True))


def bind(call: Call, operands: Sequence[Any]) -> list[Any]:
    """An array for each of `call.results(operands)`."""
    operands = _vary_alike(operands)
    body = jax.make_jaxpr(functools.partial(_compute, call))(*operands)
    return list(call_p.bind(*operands, call=call, body=body))


def _compute(call: Call, *operands: Any) -> list[Any]:
    """Without `jax_enable_x64`, only the backward op gets to see 64 bits."""
    arrays = partitioned_call(call, operands)
    for index, result in enumerate(call.results(operands)):
        if not call.info.outputs[result.slot.position].flags & INTERMEDIATE:
            dtype = jax.dtypes.canonicalize_dtype(result.dtype)
            arrays[index] = jax.lax.convert_element_type(arrays[index], dtype)
    return arrays


def _vary_alike(operands: Sequence[Any]) -> list[Any]:
    """Within `shard_map`, this is what sums the gradient of a weight that all devices share."""
    varying = [jax.typeof(operand).manual_axis_type.varying for operand in operands]
    every = frozenset().union(*varying)
    return [
        operand if own == every else jax.lax.pcast(operand, tuple(every - own), to="varying")
        for operand, own in zip(operands, varying, strict=True)
    ]
