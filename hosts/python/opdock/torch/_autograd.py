"""Records calls in torch's autograd, and takes their gradients through the op's backward op."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch._C import _any_requires_grad, _are_functorch_transforms_active, is_grad_enabled
from torch._functorch.utils import enable_single_level_autograd_function
from torch.autograd import forward_ad

from opdock._schema import (
    BACKWARD,
    FROM_ARG,
    FROM_DEFAULT,
    FROM_OUTPUT,
    FROM_OUTPUT_GRAD,
    INTERMEDIATE,
    LIST,
    NO_DATA,
)
from opdock._vjp import Plan
from opdock.torch import _fake
from opdock.torch._signature import default_of
from opdock.torch._values import each, flatten, items, regroup

if TYPE_CHECKING:
    from opdock.torch._operator import Operator

Outline = tuple[torch.Size, torch.dtype, torch.device]


def needs_recording(args: Sequence[Any]) -> bool:
    if is_grad_enabled() and _any_requires_grad(*args):
        return True
    return bool(forward_ad._current_level >= 0 and torch._C._is_fwd_grad_enabled())


def _outline(tensor: torch.Tensor) -> Outline:
    return tensor.shape, tensor.dtype, tensor.device


def _zeros(outline: Outline, like: torch.Tensor) -> torch.Tensor:
    """It takes no memory. Made from `like`, it is of the same subclass."""
    shape, dtype, device = outline
    return like.new_zeros((), dtype=dtype, device=device).expand(shape)


class Gradient:
    """The autograd Function of one version of an op.

    A call's `values` are its arguments and then its outputs. The node saves the tensors whose
    elements the backward op reads, and keeps the attributes and the outlines of some others.
    """

    def __init__(self, op: Operator) -> None:
        self._op = op
        self._info = info = op.original.info._replace(name=op.info.name)
        self._plan = plan = Plan(op.original.handle) if info.backward else None
        sources = plan.sources if plan else []
        self._first_output = first = len(info.args)
        self._fields = fields = info.args + info.outputs

        self._inputs = [i for i, arg in enumerate(info.args) if arg.is_tensor]
        self._tensors = [i for i, field in enumerate(fields) if field.is_tensor]
        self._read = [self._position(*source) for source in (plan.read if plan else [])]
        self._taken = {index for kind, index, _ in sources if kind == FROM_OUTPUT_GRAD}
        lists = {i for i in self._tensors if fields[i].flags & LIST}
        self._has_lists = bool(lists)
        used = {self._position(*s[:2]) for s in sources if s[0] in (FROM_ARG, FROM_OUTPUT)}
        # An only gradient is never missing, so no zeros need to stand for it.
        padded = {first + i for i in self._taken if len(info.outputs) > 1}
        self._outlined = lists | padded | ((used & {*self._tensors}) - {*self._read})
        self._dispensable = [
            index
            for kind, index, is_optional in sources
            if kind == FROM_OUTPUT and is_optional and info.outputs[index].flags & INTERMEDIATE
        ]

        methods = {"forward": self._forward, "backward": self._backward, "jvp": self._refuse_jvp}
        name = info.name.title().replace("_", "").replace(".", "")
        function = type(
            name, (torch.autograd.Function,), {k: staticmethod(m) for k, m in methods.items()}
        )
        # Function.apply only hands over to this, or else to functorch, which has had its turn.
        self._apply = super(torch.autograd.Function, function).apply

    def _position(self, kind: int, index: int) -> int:
        return index if kind == FROM_ARG else self._first_output + index

    def reads(self, arg: int) -> bool:
        return arg in self._read

    def record(self, args: Sequence[Any]) -> Sequence[Any]:
        """Calls the op, and returns all its outputs."""
        values = list(args)
        inputs = [args[i] for i in self._inputs]
        if self._has_lists:
            inputs = flatten(inputs)
        if _are_functorch_transforms_active():
            with enable_single_level_autograd_function():
                outputs = self._apply(values, is_grad_enabled(), *inputs)
        else:
            outputs = self._apply(values, None, *inputs)
        return regroup(outputs, values[self._first_output :]) if self._has_lists else outputs

    def _forward(self, ctx: Any, values: list[Any], outer_grad_mode: bool | None, *_: Any) -> Any:
        wanted = self._worth_keeping(values) if self._dispensable else None
        if outer_grad_mode is None:
            outputs = self._op.call(values, wanted)
        else:
            # The transforms around this one record the call too.
            with (
                torch.set_grad_enabled(outer_grad_mode),
                forward_ad._set_fwd_grad_enabled(True),
                torch._C._AutoDispatchBelowAutograd(),
            ):
                outputs = self._op.call(values, wanted)
        values += outputs
        read = [values[i] for i in self._read]
        ctx.save_for_backward(*(flatten(read) if self._has_lists else read))
        ctx.set_materialize_grads(False)
        for i in self._tensors:
            values[i] = each(_outline, values[i]) if i in self._outlined else None
        ctx.values = values
        if self._has_lists:
            outputs = tuple(flatten(outputs))
        if forward_ad._current_level >= 0:
            ctx.save_for_forward(*outputs)
        return outputs

    def _worth_keeping(self, args: Sequence[Any]) -> list[bool] | None:
        """A cache that is optional and of no known size would only hinder tracing and sharding."""
        tensors = [value for value in flatten(args) if isinstance(value, torch.Tensor)]
        if all(type(t) in (torch.Tensor, torch.nn.Parameter) and not t.is_meta for t in tensors):
            return None
        outputs = _fake.infer(self._op.handle, args)
        return [
            index not in self._dispensable or not _fake.has_dynamic_size(output)
            for index, output in enumerate(outputs)
        ]

    def _refuse_jvp(self, ctx: Any, *_: Any) -> Any:
        dtypes = [None if output is None else output.dtype for output in ctx.saved_tensors]
        if not any(dtype and (dtype.is_floating_point or dtype.is_complex) for dtype in dtypes):
            return (None,) * len(dtypes)
        raise NotImplementedError(
            f"{self._info.name}: an op of opdock's has no forward-mode derivative; use reverse "
            "mode, such as torch.func.vjp or jacrev"
        )

    def _backward(self, ctx: Any, *flat_gradients: Any) -> tuple[Any, ...]:
        values = ctx.values
        inputs = [values[i] for i in self._inputs]
        found = dict.fromkeys(self._inputs)
        some = next((gradient for gradient in flat_gradients if gradient is not None), None)
        if some is not None:
            gradients = regroup(flat_gradients, values[self._first_output :])
            needed = dict(zip(self._inputs, regroup(ctx.needs_input_grad[2:], inputs), strict=True))
            self._check(gradients, needed)
            found |= self._call_backward(ctx, gradients, needed, some)
        results = (
            [None] * len(value) if result is None and isinstance(value, list) else result
            for value, result in zip(inputs, found.values(), strict=True)
        )
        return None, None, *flatten(results)

    def _check(self, gradients: list[Any], needed: dict[int, Any]) -> None:
        """Refuses to drop a gradient."""
        info = self._info
        current = self._op.gradient._plan
        if self._plan and not (current and current.has_same_arguments(self._plan)):
            raise RuntimeError(f"{info.name}: a reload has changed its schema; call it again")
        read = [i for i in needed if any(items(needed[i])) and not info.args[i].flags & NO_DATA]
        if self._plan is None:
            if read:
                raise RuntimeError(f"{info.name}: it has no backward op, and so no gradient")
            return
        # A second derivative leaves out the gradients that are always zero, as relu's does.
        for index in [] if info.flags & BACKWARD else read:
            if index not in info.backward_outputs:
                name = info.args[index].name
                raise RuntimeError(f"{info.name}: {info.backward} gives no gradient for {name}")
        for index, gradient in enumerate(gradients):
            if index not in self._taken and any(item is not None for item in items(gradient)):
                name = info.outputs[index].name
                raise RuntimeError(f"{info.name}: {info.backward} takes no gradient of {name}")

    def _call_backward(
        self, ctx: Any, gradients: list[Any], needed: dict[int, Any], some: torch.Tensor
    ) -> dict[int, Any]:
        """The gradients that are needed, by the index of their argument."""
        targets = self._info.backward_outputs
        wanted = [needed[index] for index in targets]
        if self._plan is None or not any(flatten(wanted)):
            return {}
        values = ctx.values
        saved = regroup(ctx.saved_tensors, [values[i] for i in self._read])
        backward = self._op.backward

        def padded(gradient: Any, outline: Any) -> Any:
            if isinstance(outline, list):
                return list(map(padded, gradient, outline))
            return _zeros(outline, some) if gradient is None and outline else gradient

        args = []
        for (kind, index, is_optional), arg in zip(
            self._plan.sources, self._plan.backward_info.args, strict=True
        ):
            position = self._position(kind, index)
            if kind == FROM_DEFAULT:
                args.append(default_of(arg))
            elif kind == FROM_OUTPUT_GRAD:
                gradient = gradients[index]
                is_absent = is_optional and all(item is None for item in items(gradient))
                args.append(None if is_absent else padded(gradient, values[position]))
            elif position in self._read:
                args.append(saved[self._read.index(position)])
            elif arg.is_tensor:
                args.append(each(lambda outline: _zeros(outline, some), values[position]))
            else:
                value = values[position]
                args.append(default_of(self._fields[position]) if value is None else value)
        return dict(zip(targets, backward.call(args, wanted), strict=True))
