"""The shardings in which one call can run."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from opdock import _native
from opdock._errors import Error, raise_about
from opdock._infer import Meta
from opdock._libraries import like_of
from opdock._op import Op, export, require_op
from opdock._schema import LIST, keyword_for
from opdock._tensor import Tensor
from opdock.sharding._rule import RuleTensor, rule_of
from opdock.sharding._spec import Encoded, Spec, check_shape, decode, encode, integers, meta_shape

# A Spec for each tensor argument: None for one that is absent, and a list for a list. If the op has
# only one list, its items may as well stand in line with the others.
Inputs = Sequence[Spec | Sequence[Spec] | None]


@dataclass(frozen=True, kw_only=True)
class Result:
    """The shardings that were inferred for a call.

    inputs, outputs: a Spec for each tensor, with intermediate outputs, and lists item by item.
    changed: whether any Spec differs from the one that was given.
    """

    __module__ = "opdock.sharding"

    inputs: list[Spec]
    outputs: list[Spec]
    changed: bool


def infer_forward(op: Op, mesh_shape: Sequence[int], inputs: Inputs, /, **attrs: Any) -> Result:
    """Infers the outputs' shardings from the inputs'.

    The result's `inputs` say how the inputs must be resharded first, if at all.
    """
    return _Call(op, mesh_shape, inputs, attrs).infer(from_inputs=True, outputs=None)


def infer_backward(
    op: Op, mesh_shape: Sequence[int], inputs: Inputs, outputs: Inputs, /, **attrs: Any
) -> Result:
    """Infers the input shardings that give these outputs, or the nearest possible outputs.

    Only the shapes of `inputs` are read, not their shardings.
    """
    return _Call(op, mesh_shape, inputs, attrs).infer(from_inputs=False, outputs=outputs)


def update(
    op: Op, mesh_shape: Sequence[int], inputs: Inputs, outputs: Inputs, /, **attrs: Any
) -> Result:
    """Merges the shardings of the inputs and the outputs, taking those of the inputs first.

    A second update changes nothing.
    """
    return _Call(op, mesh_shape, inputs, attrs).infer(from_inputs=True, outputs=outputs)


def is_input_compatible(op: Op, mesh_shape: Sequence[int], inputs: Inputs, /, **attrs: Any) -> bool:
    """Whether the call can run on these inputs as they are."""
    return not infer_forward(op, mesh_shape, inputs, **attrs).changed


def is_output_compatible(
    op: Op, mesh_shape: Sequence[int], inputs: Inputs, outputs: Inputs, /, **attrs: Any
) -> bool:
    """Whether some sharding of the inputs gives these outputs."""
    return not infer_backward(op, mesh_shape, inputs, outputs, **attrs).changed


def is_compatible(
    op: Op, mesh_shape: Sequence[int], inputs: Inputs, outputs: Inputs, /, **attrs: Any
) -> bool:
    """Whether the call can run on these inputs as they are, and then gives these outputs."""
    return not update(op, mesh_shape, inputs, outputs, **attrs).changed


def run_shard(
    op: Op, mesh_shape: Sequence[int], rank: int, inputs: Inputs, parts: Any, /, **attrs: Any
) -> list[Any]:
    """Runs one rank's part of a call in this process, on an array for each Spec of `inputs`.

    The inputs must be compatible. Returns the rank's part of each output of `infer_forward`. The
    terms of a partial 16-bit float output are float32: reduce them, and then round.
    """
    require_op(op, "run_shard")
    arrays = _flatten(parts)
    call = _Call(op, mesh_shape, inputs, attrs, arrays)
    shardings = call.encode(call.inputs, call.rule.inputs)
    results = call.rule._handle.run(call.mesh, rank, shardings, arrays)
    like = like_of(arrays[0]) if arrays else None
    return [export(result, like) for result in results]


class _Call:
    def __init__(
        self,
        op: Op,
        mesh_shape: Sequence[int],
        inputs: Inputs,
        attrs: dict[str, Any],
        arrays: Sequence[Any] | None = None,
    ) -> None:
        """`arrays` are one rank's parts of the inputs, and tell their dtypes and LoDs."""
        require_op(op, "sharding")
        self.name = op.name
        try:
            self.mesh = integers("the mesh's shape", mesh_shape)
            self.inputs = _specs(inputs)
            tensors = _by_keyword(op, inputs if arrays is None else _described(inputs, arrays))
        except Error as error:
            raise_about(op.name, error)
        for keyword in tensors.keys() & attrs.keys():
            raise Error(f"{op.name}: {keyword} is given twice")
        self.rule = rule_of(op, op._handle.bind((), tensors | attrs))

    def infer(self, *, from_inputs: bool, outputs: Inputs | None) -> Result:
        rule = self.rule
        of_inputs, of_outputs, changed = rule._handle.infer(
            self.mesh,
            self.encode(self.inputs, rule.inputs) if from_inputs else None,
            None if outputs is None else self.encode(outputs, rule.outputs),
        )
        return Result(
            inputs=_decode(of_inputs, rule.inputs),
            outputs=_decode(of_outputs, rule.outputs),
            changed=changed,
        )

    def encode(self, given: Inputs, tensors: Sequence[RuleTensor]) -> list[Encoded]:
        """Intermediates may be left out, and then count as replicated."""
        try:
            specs = _specs(given)
            if len(specs) == sum(not tensor.intermediate for tensor in tensors):
                rest = iter(specs)
                specs = [Spec(t.shape) if t.intermediate else next(rest) for t in tensors]
            if len(specs) != len(tensors):
                names = ", ".join(tensor.name for tensor in tensors)
                raise Error(f"expected a Spec for each of ({names}), but got {len(specs)}")
            return [_encode(*pair, self.mesh) for pair in zip(specs, tensors, strict=True)]
        except Error as error:
            raise_about(self.name, error)


def _encode(spec: Spec, tensor: RuleTensor, mesh: list[int]) -> Encoded:
    check_shape(spec, tensor.shape, tensor.name)
    return encode(spec, mesh)


def _decode(shardings: Sequence[Encoded], tensors: Sequence[RuleTensor]) -> list[Spec]:
    return [decode(each, t.shape, t.dtype) for each, t in zip(shardings, tensors, strict=True)]


def _flatten(nested: Any) -> list[Any]:
    if isinstance(nested, list | tuple):
        return [leaf for item in nested for leaf in _flatten(item)]
    return [] if nested is None else [nested]


def _specs(nested: Any) -> list[Spec]:
    if not isinstance(nested, list | tuple):
        raise Error(f"expected a list of Specs, but got {type(nested).__name__}")
    specs = _flatten(nested)
    for spec in specs:
        if not isinstance(spec, Spec):
            raise Error(f"expected a sharding.Spec, but got {type(spec).__name__}")
    return specs


def _described(inputs: Inputs, arrays: Iterable[Any]) -> Any:
    """`inputs` with a Meta for each Spec, which is like its array in all but the shape."""
    tensors = [_native.as_tensor(array) for array in arrays]
    if len(tensors) != len(_flatten(inputs)):
        raise Error(f"there are {len(_flatten(inputs))} Specs, but {len(tensors)} arrays")
    rest = iter(tensors)

    def describe(item: Any) -> Any:
        if isinstance(item, list | tuple):
            return [describe(each) for each in item]
        return None if item is None else _meta(item, next(rest))

    return describe(inputs)


def _meta(spec: Spec, part: Tensor) -> Meta:
    return Meta(
        meta_shape(spec),
        part.dtype,
        kind="dense" if part.rows is None else "selected_rows",
        layout=part.layout,
        lod_levels=len(part.lod),
        sequences=len(part.lod[-1]) - 1 if part.lod else None,
    )


def _by_keyword(op: Op, inputs: Any) -> dict[str, Any]:
    all_args = op._handle.describe().args
    args = [arg for arg in all_args if arg.is_tensor]
    lists = [i for i, arg in enumerate(args) if arg.flags & LIST]
    values = list(inputs)
    if len(lists) == 1 and not any(isinstance(value, list | tuple) for value in values):
        items = slice(lists[0], max(len(values) - len(args) + 1, 1) + lists[0])
        values[items] = [values[items]]
    if len(values) > len(args):
        names = ", ".join(arg.name for arg in args)
        raise Error(f"got {len(values)} inputs, but its tensor arguments are ({names})")
    names_in_schema = [arg.name for arg in all_args]
    keywords = [keyword_for(arg.name, names_in_schema) for arg in args]
    return dict(zip(keywords, values, strict=False))
