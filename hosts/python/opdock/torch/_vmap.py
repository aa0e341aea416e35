"""torch.vmap of any op, as one call for each item of the batch."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import torch
from torch.utils._pytree import tree_map

from opdock.torch._signature import written_args
from opdock.torch._values import items

if TYPE_CHECKING:
    from opdock.torch._operator import Operator


def loop(
    operator: Operator, op: torch._ops.OpOverload, batch: Any, axes: Any, *args: Any
) -> tuple[Any, Any]:
    """Takes and returns what torch.library.register_vmap describes."""
    info = operator.info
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

    results = [op(*item(index)) for index in range(batch.batch_size)]
    stacked = tree_map(lambda *all_: None if all_[0] is None else torch.stack(all_), *results)
    return stacked, tree_map(lambda output: None if output is None else 0, stacked)
