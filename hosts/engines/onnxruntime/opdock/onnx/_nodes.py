"""One ONNX node as a call. What a node of another domain means is known to the mappings alone."""

from __future__ import annotations

import operator
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from opdock._errors import Error
from opdock._foreign import ForeignOp
from opdock._libraries import as_view
from opdock._node import DOMAIN
from opdock._runtime import Runtime, given_or_default
from opdock.onnx._own_nodes import OwnNode

if TYPE_CHECKING:
    from onnx import AttributeProto, NodeProto

Inputs = Sequence[Any] | Mapping[str, Any]


def run_node(
    node: NodeProto, inputs: Inputs, opset: int | None = None, *, runtime: Runtime | None = None
) -> list[Any]:
    """Runs an ONNX node as one call of an op, and returns an array for each of its outputs.

    inputs: an array for each input that has a name, in order or by that name.
    opset: the version of the node's domain, or None for the newest.
    """
    op = _describe(node, inputs, opset)
    if node.domain == DOMAIN:
        return _own_node(node, op, runtime).call()
    first = next(iter(op.inputs["input"]), None)
    return [as_view(output, first) for output in op.call(runtime)["output"]]


def infer_node(
    node: NodeProto, inputs: Inputs, opset: int | None = None, *, runtime: Runtime | None = None
) -> list[Any]:
    """Returns a Meta for each output of an ONNX node, without running it.

    The arguments are those of `run_node`. Each input is a Meta, or an array if it is constant.
    """
    op = _describe(node, inputs, opset)
    if node.domain == DOMAIN:
        return _own_node(node, op, runtime).infer()
    return op.infer(runtime)["output"]


def _own_node(node: NodeProto, described: ForeignOp, runtime: Runtime | None) -> OwnNode:
    op = given_or_default(runtime).ops[node.op_type]
    for each in node.attribute:
        if each.type not in (each.INT, each.INTS, each.FLOAT, each.FLOATS, each.STRING):
            raise Error(
                f"{op.name}: {each.name}: expected the type INT, INTS, FLOAT, FLOATS or STRING, "
                f"but got {each.AttributeType.Name(each.type)}"
            )
    return OwnNode(op, described.inputs["input"], described.outputs["output"], described.attributes)


def _describe(node: NodeProto, inputs: Inputs, opset: int | None) -> ForeignOp:
    if not hasattr(node, "op_type"):
        raise Error(f"expected an onnx.NodeProto, but got {type(node).__name__}")
    if opset is not None and (not hasattr(opset, "__index__") or opset < 1):
        raise Error(f"opset must be a version from 1 up, or None for the newest, not {opset!r}")
    return ForeignOp(
        dialect="onnx" if node.domain in ("", "ai.onnx") else f"onnx:{node.domain}",
        type=node.op_type,
        inputs={"input": _in_places(node, inputs)},
        outputs={"output": [name != "" for name in node.output]},
        attributes={each.name: _value_of(node, each) for each in node.attribute},
        version=0 if opset is None else operator.index(opset),
    )


def _in_places(node: NodeProto, inputs: Inputs) -> list[Any]:
    """With None where the node leaves an optional input out."""
    subject = f"onnx {node.op_type}"
    names = [name for name in node.input if name]
    if isinstance(inputs, Mapping):
        given = [inputs.get(name) for name in names]
    elif isinstance(inputs, list | tuple):
        given = [value for value in inputs if value is not None or len(names) == len(node.input)]
    else:
        raise Error(f"{subject}: inputs must be a list or a dict, not {type(inputs).__name__}")
    if len(given) != len(names):
        raise Error(f"{subject}: the node has the inputs {names}, but got {len(given)} values")
    for name, value in zip(names, given, strict=True):
        if value is None:
            raise Error(f"{subject}: there is no value for the input {name!r}")
    values = iter(given)
    return [next(values) if name else None for name in node.input]


def _value_of(node: NodeProto, attribute: AttributeProto) -> Any:
    from onnx.helper import get_attribute_value

    def plain(value: Any) -> Any:
        if isinstance(value, list):
            return [plain(item) for item in value]
        if isinstance(value, bytes):
            return value.decode()
        # No op takes a tensor or a graph as an attribute, so its text serves as well.
        return value if isinstance(value, int | float) else type(value).__name__

    try:
        return plain(get_attribute_value(attribute))
    except ValueError as error:
        raise Error(f"onnx {node.op_type}: the attribute {attribute.name}: {error}") from None
