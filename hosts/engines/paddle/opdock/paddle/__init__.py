"""opdock's ops as functions on Paddle's tensors, with gradients.

>>> import opdock.paddle
>>> opdock.load("demo.so")
>>> opdock.paddle.ops.demo.scale_rows(x, w, bias=1.0).sum().backward()
"""

from __future__ import annotations

import operator
from typing import Any

import numpy  # noqa: F401 (conda's NumPy must come first, or Paddle's OpenMP hangs the exit)
import paddle

from opdock import _attributes, _libraries, _schema
from opdock._errors import Error, raise_about
from opdock._failed_calls import CountingFailure
from opdock._namespace import Namespace, WrappedCatalog
from opdock._op import Op
from opdock._runtime import default_runtime
from opdock.paddle._autograd import items, run

__all__ = ["ops"]


class Function:
    def __init__(self, op: Op) -> None:
        self._op = op
        self.name = self.__qualname__ = op.name
        self.__name__ = op.__name__
        self.__doc__ = op.__doc__

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        # to_static rewrites the bytecode of each function that runs, and can't follow ours.
        translator = paddle.base.core.set_eval_frame(None)
        try:
            return self._call(args, kwargs)
        finally:
            paddle.base.core.set_eval_frame(translator)

    def _call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        handle = self._op._handle
        with CountingFailure(handle.runtime, self.name, (*args, *kwargs.values())):
            if not paddle.in_dynamic_mode():
                raise Error(
                    f"{self.name}: a static graph of Paddle can't hold this op; call it in dynamic "
                    "mode, or under to_static without full_graph",
                    "unimplemented",
                )
            info = handle.describe()
            bound = []
            for value, arg in zip(handle.bind(args, kwargs), info.args, strict=True):
                try:
                    bound.append(_argument(value, arg))
                except Error as error:
                    raise_about(f"{self.name}: {arg.name}", error)
            outputs = run(self._op, bound)
        return _schema.pack([outputs[index] for index in _schema.visible_outputs(info)])

    def __repr__(self) -> str:
        return f"<opdock op {self.name} for Paddle>"

    def __reduce__(self) -> tuple[Any, ...]:
        return operator.getitem, (ops, self.name)


def _argument(value: Any, arg: _schema.ArgInfo) -> Any:
    for item in items(value):
        if not arg.is_tensor:
            _libraries.refuse_tracked(item)  # an attribute gets no gradient
        elif isinstance(item, paddle.Tensor):
            if not item.is_dense():
                raise Error("expected a dense tensor, but it is sparse, distributed or unset")
        elif not isinstance(item, int | float | complex | None):
            raise Error(f"expected a paddle.Tensor or a number, but got {type(item).__name__}")
    return _attributes.device_name(value) if isinstance(value, paddle.base.core.Place) else value


ops = Namespace(WrappedCatalog(default_runtime._catalog, Function), "opdock.paddle.ops")
"""Every loaded op as a function on Paddle's tensors, under the same name as in `opdock.ops`."""
