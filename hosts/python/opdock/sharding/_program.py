"""Shardings for a whole sequence of calls, from those of a few of its tensors."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from opdock import _native
from opdock._errors import Error
from opdock._op import Op, require_op
from opdock._schema import LIST, pack, visible_outputs
from opdock.sharding._rule import rule_of
from opdock.sharding._spec import Spec, check_shape, decode, encode, integers


@dataclass(frozen=True, kw_only=True, eq=False)
class Variable:
    """A tensor of a Program."""

    __module__ = "opdock.sharding"

    shape: tuple[int, ...]
    dtype: str


class Program:
    """Records calls without running them.

    >>> program = sharding.Program()
    >>> x, w = program.input([8, 16]), program.input([16, 32])
    >>> y = program.call(opdock.ops.matmul, x, w)
    >>> program.propagate([4], {w: [-1, 0]})[y].dims_mapping
    [-1, 0]
    """

    __module__ = "opdock.sharding"

    def __init__(self) -> None:
        self._indices: dict[Variable, int] = {}
        self._steps: list[tuple[_native.RuleHandle, list[int]]] = []

    def input(self, shape: Iterable[int | None], dtype: Any = "float32") -> Variable:
        """Adds an input tensor to the program."""
        spec = Spec(shape, dtype=dtype)
        return self._add(spec.shape, spec.dtype)

    def call(self, op: Op, /, *args: Any, **kwargs: Any) -> Any:
        """Records a call of `op` on Variables, and returns a Variable for each output."""
        require_op(op, "Program.call")
        bound = op._handle.bind(args, kwargs)
        rule = rule_of(op, tuple(map(_as_spec, bound)))
        indices = []
        for tensor in rule.inputs:
            arg = bound[tensor.index] if tensor.item is None else bound[tensor.index][tensor.item]
            # An array or a number has a sharding too, but no name by which to ask for it.
            variable = arg if isinstance(arg, Variable) else self._add(tensor.shape, tensor.dtype)
            indices.append(self._index_of(variable))

        info = op._handle.describe()
        results: list[Any] = [[] if output.flags & LIST else None for output in info.outputs]
        for tensor in rule.outputs:
            variable = self._add(tensor.shape, tensor.dtype)
            indices.append(self._indices[variable])
            if tensor.item is None:
                results[tensor.index] = variable
            else:
                results[tensor.index].append(variable)
        self._steps.append((rule._handle, indices))
        return pack([results[index] for index in visible_outputs(info)])

    def propagate(
        self, mesh_shape: Sequence[int], annotations: Mapping[Variable, Spec | Sequence[int]]
    ) -> dict[Variable, Spec]:
        """Chooses a sharding for every Variable, and returns each as a Spec.

        `annotations` fixes some Variables, each by a Spec or a dims_mapping. The others start
        replicated, and the calls are updated in turn until nothing changes.
        """
        mesh = integers("the mesh's shape", mesh_shape)
        if not isinstance(annotations, Mapping):
            raise Error(f"annotations must map Variables to shardings, not be {annotations!r}")
        specs = [Spec(variable.shape) for variable in self._indices]
        for variable, given in annotations.items():
            index = self._index_of(variable)
            specs[index] = given if isinstance(given, Spec) else Spec(variable.shape, given)
            check_shape(specs[index], variable.shape, "an annotated Variable")
        is_fixed = bytes(variable in annotations for variable in self._indices)
        found = _native.propagate(mesh, self._steps, [encode(s, mesh) for s in specs], is_fixed)
        return {v: decode(found[i], v.shape, v.dtype) for v, i in self._indices.items()}

    def _add(self, shape: Sequence[int], dtype: str) -> Variable:
        variable = Variable(shape=tuple(shape), dtype=dtype)
        self._indices[variable] = len(self._indices)
        return variable

    def _index_of(self, variable: Variable) -> int:
        if variable not in self._indices:
            raise Error(f"{variable!r} is not a Variable of this program")
        return self._indices[variable]


def _as_spec(arg: Any) -> Any:
    if isinstance(arg, list | tuple):
        return [_as_spec(item) for item in arg]
    return Spec(arg.shape, dtype=arg.dtype) if isinstance(arg, Variable) else arg
