"""A call as a custom call of XLA, which native/handler.cc handles."""

from __future__ import annotations

import ctypes
import functools
import hashlib
from collections.abc import Sequence
from typing import Any

import jax
import jax.export
import numpy as np
from jax.extend import core
from jax.interpreters import mlir

from opdock import _native
from opdock._errors import Error
from opdock._installation import PREFIX
from opdock._node import Attribute, layout_attributes
from opdock._runtime import default_runtime
from opdock._schema import EFFECTFUL, INPLACE
from opdock.jax import _private
from opdock.jax._call import Call, Slot
from opdock.jax._effects import EFFECT, EFFECTS
from opdock.jax._rules import format_shardable_axes

TARGET = "opdock"
"""The name of opdock's XLA custom call, for `jax.export.DisabledSafetyCheck.custom_call`."""
"""The name of the custom call that stands for every op."""

# The settings of jax_default_matmul_precision under which JAX's own float32 products may use TF32.
_ALLOWING_TF32 = (None, "default", "high", "bfloat16", "tensorfloat32", "TF32_TF32_F32")

# The custom call of an effectful op. jax.ffi.ffi_call has no way to take JAX's token for an effect.
ordered_call_p = core.Primitive("opdock_ordered_call")
ordered_call_p.multiple_results = True


def register() -> None:
    ordered_call_p.def_effectful_abstract_eval(lambda *_, types, **__: (types, EFFECTS))
    if _private.effects:
        ordered_call_p.def_impl(functools.partial(_private.apply_primitive, ordered_call_p))
    mlir.register_lowering(ordered_call_p, _lower_ordered_call)

    path = PREFIX / "lib/opdock/libopdock_xla.so"
    if not path.exists():
        raise ImportError("this opdock was built without jaxlib's headers, and so can't serve JAX")
    library = ctypes.CDLL(str(path))
    library.opdock_xla_use_runtime.restype = None
    library.opdock_xla_use_runtime(ctypes.c_void_p(default_runtime._handle.address()))
    for platform, handler in [("cpu", library.opdock_xla_cpu), ("CUDA", library.opdock_xla_cuda)]:
        jax.ffi.register_ffi_target(TARGET, jax.ffi.pycapsule(handler), platform=platform)

    _private.allow_export(TARGET)


def custom_call(call: Call, *operands: Any) -> list[Any]:
    """The wanted results, from operands that are whole or one device's shards."""
    info = call.info
    inferred = call.infer(operands)
    results = [result for result in inferred if result.is_wanted]
    inputs = [info.args[slot.position].name for slot in call.inputs]
    outputs = ["-" * (not r.is_wanted) + info.outputs[r.slot.position].name for r in inferred]
    attributes = call.attributes | layout_attributes(inputs, outputs) | {"opdock.op": info.name}
    attributes |= _assumptions(call, operands)
    if jax.config.jax_default_matmul_precision in _ALLOWING_TF32:
        attributes["opdock.tf32"] = 1
    digest = hashlib.blake2b(repr(sorted(attributes.items())).encode(), digest_size=8).digest()
    attributes["$digest"] = int.from_bytes(digest, signed=True)

    aliases = {
        call.inputs.index(Slot(info.outputs[position].alias, item)): index
        for index, ((position, item), *_) in enumerate(results)
        if info.outputs[position].flags & INPLACE
    }
    types = _varying_like(operands, [jax.ShapeDtypeStruct(r.shape, r.dtype) for r in results])
    if info.flags & EFFECTFUL:
        arrays = ordered_call_p.bind(
            *operands,
            types=tuple(map(_abstract, types)),
            aliases=tuple(aliases.items()),
            attributes=tuple(
                (k, tuple(v) if type(v) is list else v) for k, v in attributes.items()
            ),
        )
    else:
        function = jax.ffi.ffi_call(TARGET, types, input_output_aliases=aliases)
        arrays = function(*operands, **{name: _typed(value) for name, value in attributes.items()})
    return list(arrays)


def _assumptions(call: Call, operands: Sequence[Any]) -> dict[str, Attribute]:
    """What the program around the call takes from definitions, for native/assumptions.h."""
    assumed: dict[str, Attribute] = {"opdock.release": _native.version}
    for index, schema in enumerate(call.origin.forward_schemas):
        assumed[f"opdock.forward.{index}"] = schema
    may_be_cut_up = call.origin.is_batched or jax.device_count() > 1
    if (
        may_be_cut_up
        and not call.info.flags & EFFECTFUL
        and (rule := format_shardable_axes(call, operands))
    ):
        assumed["opdock.rule"] = rule
        # The handler checks only the first call with each digest, and a rule may depend on shapes.
        assumed["opdock.shapes"] = repr([operand.shape for operand in operands])
    return assumed


def _abstract(typed: Any) -> Any:
    """As jax.ffi.ffi_call types a result: on the mesh in force, and in 64 bits if it has them."""
    sharding = jax.NamedSharding(jax.sharding.get_abstract_mesh(), jax.P())
    return jax.typeof(typed.update(sharding=sharding)).update(dtype=typed.dtype)


def _lower_ordered_call(
    context: Any, *operands: Any, types: Any, aliases: Any, attributes: Any
) -> list[Any]:
    values = {name: _typed(value) for name, value in attributes}
    # The gradient of an exported function is another export, which starts by repeating the first.
    if _private.is_gradient_of_export(context):
        raise Error(
            f"{values['opdock.op']}: it is effectful, and the gradient of an exported function "
            "would call it again; export jax.value_and_grad of the function instead",
            "unimplemented",
        )

    def emit(types_in: Any, types_out: Any, aliases: Any, /, *operands: Any, **values: Any) -> Any:
        lower = jax.ffi.ffi_lowering(TARGET, has_side_effect=True, operand_output_aliases=aliases)
        typed = context.replace(avals_in=[*types_in, _private.abstract_token], avals_out=types_out)
        return list(lower(typed, *operands, context.tokens_in.get(EFFECT), **values))

    if all(isinstance(size, int) for typed in types for size in typed.shape):
        types_out = [*types, _private.abstract_token]
        *results, token = emit(context.avals_in, types_out, dict(aliases), *operands, **values)
    else:
        # StableHLO can't refine symbolic shapes beside a token. So the token comes from a second
        # call, which waits for the results and does nothing.
        results = emit(context.avals_in, types, dict(aliases), *operands, **values)
        (token,) = emit(types, [_private.abstract_token], {}, *results)
    context.set_tokens_out(context.tokens_in.update_tokens(mlir.TokenSet({EFFECT: token})))
    return list(results)


def _typed(value: Attribute | tuple[Any, ...]) -> Any:
    if isinstance(value, str):
        return value
    is_float = isinstance(value[0] if isinstance(value, list | tuple) else value, float)
    return np.array(value, np.float64 if is_float else np.int64)[()]


def _varying_like(operands: Sequence[Any], types: list[Any]) -> list[Any]:
    """Within `shard_map`, results differ between the devices between which the operands do."""
    if not operands or not (manual := jax.typeof(operands[0]).manual_axis_type).varying:
        return types
    sharding = jax.NamedSharding(jax.sharding.get_abstract_mesh(), jax.P())
    return [typed.update(sharding=sharding, manual_axis_type=manual) for typed in types]
