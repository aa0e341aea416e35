"""opdock's ops as functions of JAX, for `jit`, `grad`, `vmap`, `jax.export` and sharded arrays.

>>> import opdock.jax
>>> opdock.load("demo.so")
>>> jax.grad(lambda w: opdock.jax.ops.demo.scale_rows(x, w, bias=1.0).sum())(w)
"""

from __future__ import annotations

from typing import Any

import jax

if tuple(map(int, jax.__version__.split(".")[:2])) < (0, 10):
    raise ImportError(f"opdock needs JAX 0.10 or newer, but this is {jax.__version__}; upgrade it")

from opdock import _attributes
from opdock.jax import _batching, _control_flow, _effects, _gradients, _lowering, _private
from opdock.jax._function import ops
from opdock.jax._lowering import TARGET

__all__ = ["TARGET", "einsum", "ops"]


def einsum(equation: str, /, *operands: Any) -> Any:
    """Calls the op einsum with NumPy's argument order: `einsum("ij,jk->ik", a, b)`."""
    _attributes.require_equation(equation, "einsum")
    return ops["einsum"](operands, equation)


_lowering.register()
if _private.effects:
    _effects.register()
    _control_flow.register()
_batching.register()
_gradients.register()
