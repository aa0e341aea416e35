"""opdock's ops as functions of JAX, for `jit`, `grad`, `vmap`, `jax.export` and sharded arrays.

>>> import opdock.jax
>>> opdock.load("demo.so")
>>> jax.grad(lambda w: opdock.jax.ops.demo.scale_rows(x, w, bias=1.0).sum())(w)
"""

from __future__ import annotations

from typing import Any

from opdock._errors import Error
from opdock._namespace import Namespace
from opdock.jax import _batching, _gradients, _lowering
from opdock.jax._function import Functions
from opdock.jax._lowering import TARGET

__all__ = ["TARGET", "einsum", "ops"]

ops = Namespace(Functions(), root="opdock.jax.ops")


def einsum(equation: str, /, *operands: Any) -> Any:
    """The op einsum in NumPy's argument order: `einsum("ij,jk->ik", a, b)`."""
    if not isinstance(equation, str):
        kind = type(equation).__name__
        raise Error(f'einsum: expected an equation such as "ij,jk->ik" first, but got {kind}')
    return ops["einsum"](operands, equation)


_lowering.register()
_batching.register()
_gradients.register()
