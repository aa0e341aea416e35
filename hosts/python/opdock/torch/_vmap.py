"""torch.vmap of any op, as one call for each item of the batch."""

from __future__ import annotations

from typing import Any

import torch
from torch.utils._pytree import tree_map

from opdock._schema import INPLACE, pack
from opdock.torch._signature import Signature, written_args
from opdock.torch._values import items, unpack


def loop(
    signature: Signature, op: torch._ops.OpOverload, batch: Any, axes: Any, *args: Any
) -> tuple[Any, Any]:
    """Takes and returns what torch.library.register_vmap describes."""
    info = signature.info
    for index in written_args(info):
        pairs = (
            zip(items(args[index]), items(axes[index]), strict=True) if index < len(args) else []
        )
        if any(tensor is not None and axis is None for tensor, axis in pairs):
            name = info.args[index].name
            raise RuntimeError(f"{info.name}: under vmap it can't write to {name}, which is shared")
    if batch.batch_size == 0:
        raise RuntimeError(f"{info.name}: it can't be mapped over an empty batch")

    def item(index: int) -> Any:
        return tree_map(lambda x, axis: x if axis is None else x.select(axis, index), args, axes)

    results = [unpack(op(*item(i)), len(signature.returned)) for i in range(batch.batch_size)]
    outputs, output_axes = [], []
    for index, parts in zip(signature.returned, zip(*results, strict=True), strict=True):
        output = info.outputs[index]
        # What is written in place is returned itself, so that a further write reaches it too.
        if output.flags & INPLACE and output.alias < len(args):
            outputs.append(args[output.alias])
            output_axes.append(axes[output.alias])
        else:
            outputs.append(tree_map(_stack, *parts))
            output_axes.append(tree_map(lambda x: None if x is None else 0, outputs[-1]))
    return pack(outputs), pack(output_axes)


def _stack(*parts: Any) -> Any:
    return None if parts[0] is None else torch.stack(parts)
