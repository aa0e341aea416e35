"""Under torch.onnx.export, makes each call a node that opdock serves in ONNX Runtime."""

from __future__ import annotations

import sys
from typing import Any

import torch

from opdock import _node
from opdock._schema import EFFECTFUL, INTERMEDIATE, pack
from opdock.torch import _fake, _private
from opdock.torch._operator import Operator
from opdock.torch._signature import Signature
from opdock.torch._values import copy_back, each, flatten, items, regroup


def is_exporting() -> bool:
    return "torch.onnx" in sys.modules and torch.onnx.is_in_onnx_export()


def emit(operator: Operator, signature: Signature, args: Any, masks: Any) -> Any:
    info = operator.info
    if info.flags & EFFECTFUL:
        raise RuntimeError(
            f"{info.name}: it is effectful, but ONNX's tools merge, drop and reorder nodes; call "
            "it outside the model, and pass its result as an input"
        )
    inputs = [
        (arg.name, tensor)
        for arg, value in zip(info.args, args, strict=True)
        for tensor in items(value)
        if isinstance(tensor, torch.Tensor)
    ]
    inferred = _fake.infer(operator.handle, args)
    for index, output in enumerate(info.outputs):
        is_wanted = masks[index] is not False if masks else not output.flags & INTERMEDIATE
        if not is_wanted:
            inferred[index] = None
    like = _fake.make_tensors(info, args, [each(_with_named_sizes, o) for o in inferred])
    outputs = [
        (output.name, tensor)
        for output, value in zip(info.outputs, like, strict=True)
        for tensor in items(value)
        if tensor is not None
    ]

    values = {
        arg.name: each(_fake.fixed, value)
        for arg, value in zip(info.args, args, strict=True)
        if not arg.is_tensor
    }
    layout = _node.layout_attributes(
        [name for name, _ in inputs],
        [name for name, _ in outputs],
        [position for position, (_, tensor) in enumerate(inputs) if tensor.ndim == 0],
    )
    made = iter(
        torch.onnx.ops.symbolic_multi_out(
            f"{_node.DOMAIN}::{info.name}",
            [tensor for _, tensor in inputs],
            _node.encode_attributes(info, values) | layout,
            dtypes=[tensor.dtype for _, tensor in outputs],
            shapes=[tensor.shape for _, tensor in outputs],
            version=_node.OPSET,
        )
    )
    results = regroup([None if t is None else next(made) for t in flatten(like)], like)
    pairs = zip(flatten(results), flatten(inferred), strict=True)
    results = regroup([t if t is None else _with_found_sizes(t, o[0]) for t, o in pairs], like)
    copy_back(info, args, results)
    return pack(operator.select(signature, results, masks))


def _size_from(node: str, inputs: list[torch.Tensor], attributes: dict[str, Any]) -> Any:
    """A new symbol, for the one number that a node of ONNX's own gives."""
    size = torch.onnx.ops.symbolic(node, inputs, attributes, dtype=torch.int64, shape=[1]).item()
    _private.assume(size >= 0)
    return size


def _with_named_sizes(output: _fake.Inferred) -> Any:
    """A node must state its outputs' shapes beforehand, so a size that it finds gets a symbol.

    That symbol is only a name. Nothing reads the constant that it comes from.
    """
    shape, dtype = output
    zero = {"value_ints": [0]}
    return shape and [_size_from("::Constant", [], zero) if s is None else s for s in shape], dtype


def _with_found_sizes(tensor: torch.Tensor, inferred: list[Any]) -> Any:
    """The node's output, with the sizes that depend on data read from its shape at run time."""
    if all(size is not None for size in inferred):
        return tensor
    shape = [
        _size_from("::Shape", [tensor], {"start": axis, "end": axis + 1}) if size is None else size
        for axis, size in enumerate(inferred)
    ]
    return torch.onnx.ops.symbolic("::Identity", [tensor], dtype=tensor.dtype, shape=shape)
