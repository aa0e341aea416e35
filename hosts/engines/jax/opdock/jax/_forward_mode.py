"""The operations on JAX's arrays with which opdock._tangents finds tangents."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any

import jax
import jax.numpy as jnp

from opdock._runtime import default_runtime
from opdock._schema import LIST
from opdock._tangents import Slot
from opdock.jax._call import Origin, make_call
from opdock.jax._primitive import bind


class Engine:
    def __init__(self, name: str, origin: Origin, backward_origin: Origin) -> None:
        """The origins are those of calls of the op `name`, and of its backward op."""
        self._name, self._origin, self._backward_origin = name, origin, backward_origin

    def call(self, name: str, args: list[Any], wanted: Collection[Slot]) -> dict[Slot, Any]:
        op = default_runtime.ops[name]
        masks = [
            bool(output.flags & LIST) or (position, None) in wanted
            for position, output in enumerate(op._handle.describe().outputs)
        ]
        call, operands = make_call(op, args, masks)
        call = call.made_by(self._origin if name == self._name else self._backward_origin)
        slots: list[Slot] = [result.slot for result in call.results(operands)]
        return dict(zip(slots, bind(call, operands), strict=True))

    def full(self, value: complex, shape: Sequence[Any], dtype: Any) -> Any:
        return jnp.full(shape, value, dtype)

    def fit(self, array: Any, shape: Sequence[Any], dtype: Any) -> Any:
        return jnp.broadcast_to(jax.lax.convert_element_type(array, dtype), shape)

    def sum_to(self, array: Any, shape: Sequence[Any]) -> Any:
        padded = (1,) * (array.ndim - len(shape)) + tuple(shape)
        axes = tuple(axis for axis, size in enumerate(padded) if size != array.shape[axis])
        return (array.sum(axes) if axes else array).reshape(shape)

    def broadcast_shapes(self, *shapes: Any) -> Any:
        return jnp.broadcast_shapes(*shapes)

    def promote(self, a: Any, b: Any) -> Any:
        return jnp.promote_types(a, b)

    def is_complex(self, dtype: Any) -> bool:
        return bool(jnp.issubdtype(dtype, jnp.complexfloating))
