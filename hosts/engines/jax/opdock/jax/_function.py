"""An op as a Python function on JAX's arrays."""

from __future__ import annotations

import functools
import inspect
import operator
from typing import Any

import jax

from opdock import _schema
from opdock._errors import Error
from opdock._failed_calls import CountingFailure
from opdock._namespace import Namespace, WrappedCatalog
from opdock._op import Op
from opdock._runtime import default_runtime
from opdock.jax._call import Call, make_call, nest
from opdock.jax._numbers import place_numbers
from opdock.jax._primitive import bind


class Function:
    def __init__(self, op: Op) -> None:
        self._op = op
        self.name = self.__qualname__ = op.name
        self.__name__ = op.__name__
        self.__doc__ = op.__doc__

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        handle = self._op._handle
        if not handle.describe().flags & _schema.EFFECTFUL:
            return self._call(args, kwargs)
        # An error here ends the trace, and so skips every collective of the function.
        with CountingFailure(handle.runtime, None):
            return self._call(args, kwargs)

    def _call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if "out" in kwargs:
            raise Error(f"{self.name}: JAX's arrays can't be written to, so there is no out=")
        handle = self._op._handle
        wanted = [not output.flags & _schema.INTERMEDIATE for output in handle.describe().outputs]
        bound = handle.bind(args, kwargs)
        call, operands = make_call(self._op, bound, wanted)
        operands, dtypes = place_numbers(call, bound, operands)
        return _run(call, dtypes, *operands)

    @property
    def __signature__(self) -> inspect.Signature:
        signature = self._op.__signature__
        return signature.replace(parameters=list(signature.parameters.values())[:-1])

    def __repr__(self) -> str:
        return f"<opdock op {self.name} for JAX>"

    def __reduce__(self) -> tuple[Any, ...]:
        return operator.getitem, (ops, self.name)


@functools.partial(jax.jit, static_argnums=(0, 1), inline=True)
def _run(call: Call, dtypes: tuple[Any, ...] | None, *operands: Any) -> Any:
    arrays = bind(call, operands)
    if dtypes is not None:
        arrays = list(map(jax.lax.convert_element_type, arrays, dtypes))
    outputs = nest(call, call.results(operands), arrays)
    return _schema.pack([outputs[position] for position in _schema.visible_outputs(call.info)])


ops = Namespace(WrappedCatalog(default_runtime._catalog, Function), "opdock.jax.ops")
"""Every loaded op as a JAX function, under the same name as in `opdock.ops`."""
