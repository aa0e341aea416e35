"""An op as a Python function."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from opdock import _libraries, _native, _schema
from opdock._backward import BackwardPlan
from opdock._errors import Error
from opdock._failed_calls import CountingFailure

if TYPE_CHECKING:
    import inspect


class _OpDoc:
    """The docstring of each op, and another for their class."""

    def __init__(self, of_class: str | None) -> None:
        self._of_class = of_class

    def __get__(self, op: Op | None, owner: type) -> str | None:
        return self._of_class if op is None else _schema.docstring(op._handle.describe())


class Op(_native.Callable):
    """An op from `opdock.ops`. Call it like a function, with the arguments of its schema.

    After a reload, the same object runs the new code.
    """

    __module__ = "opdock"
    __doc__ = _OpDoc(__doc__)

    def __init__(self, handle: _native.OpHandle) -> None:
        self.__qualname__ = handle.describe().name
        self.__name__ = self.name.rpartition(".")[2]
        self._vjp_plan: Any = None  # what vjp has worked out for the op
        self._backward_plan: BackwardPlan | None = None  # cached for opdock.jax
        self._tangent_plan: Any = None  # likewise
        # Where a pickle finds the op again. Only the default runtime's ops have this.
        self._namespace: object = None

    @property
    def name(self) -> str:
        """The name with its namespace, such as "demo.scale_rows"."""
        return self.__qualname__

    @property
    def schema(self) -> str:
        """The op's declaration, in one line."""
        return self._handle.describe().schema

    @property
    def plugin(self) -> str:
        """The name of the plugin that defines the op now. Kernels may come from others."""
        return self._handle.describe().plugin

    @property
    def plugin_version(self) -> str:
        """The version of that plugin."""
        return self._handle.describe().plugin_version

    @property
    def plugin_digest(self) -> str:
        """The SHA-256 of that plugin's file, as it was when it was loaded."""
        return self._handle.describe().plugin_digest

    def with_intermediates(self, /, *args: Any, **kwargs: Any) -> Any:
        """Calls the op, and also returns the outputs that exist only for its gradient."""
        outputs = self._handle.describe().outputs
        with CountingFailure(self._handle.runtime, self.name, (*args, *kwargs.values())):
            bound = self._handle.bind(args, kwargs)
            results, like = self._handle.call(bound, [True] * len(outputs))
        return _schema.pack(
            [export_result(*pair, bound, like) for pair in zip(results, outputs, strict=True)]
        )

    @property
    def __signature__(self) -> inspect.Signature:
        return _schema.signature(self._handle.describe())

    def __get__(self, instance: object, owner: type | None = None) -> Op:
        """Makes help() and inspect take an op for a function. It binds no `self`."""
        return self

    def __repr__(self) -> str:
        return f"<opdock op {self.name}>"

    def __reduce__(self) -> tuple[Any, ...]:
        if self._namespace is None:
            raise Error(f"{self.name}: only the ops of the default runtime can be pickled")
        return operator.getitem, (self._namespace, self.name)

    def __deepcopy__(self, memo: object = None) -> Op:
        return self

    __copy__ = __deepcopy__


def export(result: Any, like: object) -> Any:
    """A result of OpHandle.call as the kind of array that `like` is."""
    if isinstance(result, list):
        return [export(item, like) for item in result]
    return None if result is None else result._like(like)


def export_result(result: Any, output: _schema.ArgInfo, args: Sequence[Any], like: object) -> Any:
    """An in-place output is the caller's own array already."""
    if output.flags & _schema.INPLACE:
        return result
    array = export(result, like)
    return _libraries.as_view(array, args[output.alias]) if output.flags & _schema.VIEW else array


def require_op(op: object, function: str) -> None:
    if not isinstance(op, Op):
        raise Error(f"{function}: expected an op, such as opdock.ops.add, but got {op!r}")
