"""A call as a custom call of XLA, which hosts/xla handles."""

from __future__ import annotations

import ctypes
import hashlib
import sys
from collections.abc import Sequence
from typing import Any

import jax
import jax.export
import numpy as np

from opdock._installation import PREFIX
from opdock._node import Attribute, layout_attributes
from opdock._runtime import default_runtime
from opdock._schema import EFFECTFUL, INPLACE
from opdock.jax._call import Call, Slot

TARGET = "opdock"
"""The name of the custom call that stands for every op."""


def register() -> None:
    path = PREFIX / "lib/opdock/libopdock_xla.so"
    if not path.exists():
        raise ImportError("this opdock was built without jaxlib's headers, and so can't serve JAX")
    library = ctypes.CDLL(str(path))
    library.opdock_xla_use_runtime.restype = None
    library.opdock_xla_use_runtime(ctypes.c_void_p(default_runtime._handle.address()))
    for platform, handler in [("cpu", library.opdock_xla_cpu), ("CUDA", library.opdock_xla_cuda)]:
        jax.ffi.register_ffi_target(TARGET, jax.ffi.pycapsule(handler), platform=platform)

    # JAX exports only custom calls whose format lasts, as this one's does. It has no public way to
    # say so; where this one fails, the user can still pass `disabled_checks`.
    export = sys.modules.get("jax._src.export._export")
    if isinstance(stable := getattr(export, "_CUSTOM_CALL_TARGETS_GUARANTEED_STABLE", None), set):
        stable.add(TARGET)


def custom_call(call: Call, *operands: Any) -> list[Any]:
    """The wanted results, from operands that are whole or one device's shards."""
    info = call.info
    inferred = call.infer(operands)
    results = [result for result in inferred if result.is_wanted]
    inputs = [info.args[slot.position].name for slot in call.inputs]
    outputs = ["-" * (not r.is_wanted) + info.outputs[r.slot.position].name for r in inferred]
    attributes = call.attributes | layout_attributes(inputs, outputs) | {"opdock.op": info.name}
    digest = hashlib.blake2b(repr(sorted(attributes.items())).encode(), digest_size=8).digest()
    attributes["$digest"] = int.from_bytes(digest, signed=True)

    aliases = {
        call.inputs.index(Slot(info.outputs[position].alias, item)): index
        for index, ((position, item), *_) in enumerate(results)
        if info.outputs[position].flags & INPLACE
    }
    types = [jax.ShapeDtypeStruct(result.shape, result.dtype) for result in results]
    arrays = jax.ffi.ffi_call(
        TARGET,
        _varying_like(operands, types),
        has_side_effect=bool(info.flags & EFFECTFUL),
        input_output_aliases=aliases,
    )(*operands, **{name: _typed(value) for name, value in attributes.items()})
    return list(arrays)


def _typed(value: Attribute) -> Any:
    if isinstance(value, str):
        return value
    is_float = isinstance(value[0] if isinstance(value, list) else value, float)
    return np.array(value, np.float64 if is_float else np.int64)[()]


def _varying_like(operands: Sequence[Any], types: list[Any]) -> list[Any]:
    """Within `shard_map`, results differ between the devices between which the operands do."""
    if not operands or not (manual := jax.typeof(operands[0]).manual_axis_type).varying:
        return types
    sharding = jax.NamedSharding(jax.sharding.get_abstract_mesh(), jax.P())
    return [typed.update(sharding=sharding, manual_axis_type=manual) for typed in types]
