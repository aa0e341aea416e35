"""Tangents of a call's outputs, as opdock._tangents finds them, on torch's tensors."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any

import torch
from torch.autograd import forward_ad

from opdock._errors import Error
from opdock._schema import LIST
from opdock._tangents import Slot, TangentPlan, slots_of
from opdock.torch import _private
from opdock.torch._operator import Operator
from opdock.torch._values import each, flatten, items


class _Engine:
    def __init__(self, operator: Operator, like: torch.Tensor) -> None:
        self._operator, self._like = operator, like

    def call(self, name: str, args: list[Any], wanted: Collection[Slot]) -> dict[Slot, Any]:
        operator = self._operator.backward(name)
        masks = [
            bool(output.flags & LIST) or (position, None) in wanted
            for position, output in enumerate(operator.info.outputs)
        ]
        outputs = operator.call(operator.with_defaults(args), masks)
        return {(position, item): items(outputs[position])[item or 0] for position, item in wanted}

    def full(self, value: complex, shape: Sequence[Any], dtype: Any) -> Any:
        return self._like.new_full((), value, dtype=dtype).expand(shape)

    def fit(self, array: Any, shape: Sequence[Any], dtype: Any) -> Any:
        array = array.to(dtype)
        return array if array.shape == shape else array.expand(shape)

    def sum_to(self, array: Any, shape: Sequence[Any]) -> Any:
        return array.sum_to_size(shape)

    def broadcast_shapes(self, *shapes: Any) -> Any:
        return torch.broadcast_shapes(*shapes)

    def promote(self, a: Any, b: Any) -> Any:
        return torch.promote_types(a, b)

    def is_complex(self, dtype: Any) -> bool:
        return bool(dtype.is_complex)


def _primal(value: Any) -> Any:
    if not isinstance(value, torch.Tensor):
        return value
    return forward_ad.unpack_dual(value, level=0).primal  # torch has only this level


def push_tangents(
    operator: Operator,
    plan: TangentPlan,
    args: Sequence[Any],
    outputs: Sequence[Any],
    tangents: Sequence[Any],
) -> tuple[Any, ...]:
    """`tangents` has a value for each argument. The result is flat, with lists item by item."""
    given = {(p, item): items(tangents[p])[item or 0] for p, item in slots_of(tangents)}
    results = {(p, item): items(outputs[p])[item or 0] for p, item in slots_of(outputs)}
    wanted = [slot for slot, x in results.items() if x.is_floating_point() or x.is_complex()]
    if not wanted:
        return (None,) * len(flatten(outputs))
    if not _private.transforms:
        raise RuntimeError(f"{operator.info.name}: {_private.transforms.refusal('forward mode')}")

    # Torch turns forward mode off here, so an outer jvp would take these tangents for constants.
    with _private.set_forward_grad_enabled(True):
        primals = operator.with_defaults([each(_primal, arg) for arg in args])
        engine = _Engine(operator, _primal(results[wanted[0]]))
        try:
            found = plan.push(engine, primals, [each(_primal, o) for o in outputs], given, wanted)
        except Error as error:
            raise NotImplementedError(str(error)) from None
        found |= {s: torch.zeros_like(_primal(results[s])) for s in wanted if s not in found}
    return tuple(
        found.get((position, item if isinstance(output, list) else None))
        for position, output in enumerate(outputs)
        for item in range(len(items(output)))
    )
