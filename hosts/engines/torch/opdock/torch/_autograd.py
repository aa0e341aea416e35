"""Records calls in torch's autograd, and takes their gradients through the op's backward op."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch

from opdock._backward import BackwardPlan
from opdock._schema import FROM_ARG, FROM_OUTPUT, FROM_OUTPUT_GRAD, INTERMEDIATE, LIST
from opdock._tangents import TangentPlan
from opdock.torch import _fake, _private
from opdock.torch._forward_mode import push_tangents
from opdock.torch._operator import Operator
from opdock.torch._signature import default_of
from opdock.torch._values import each, flatten, items, regroup

TensorType = tuple[torch.Size, torch.dtype, torch.device]


def _type_of(tensor: torch.Tensor) -> TensorType:
    return tensor.shape, tensor.dtype, tensor.device


def _zeros(typed: TensorType, like: torch.Tensor) -> torch.Tensor:
    """Broadcast zeros, which take no memory. They have the tensor subclass of `like`."""
    shape, dtype, device = typed
    return like.new_zeros((), dtype=dtype, device=device).expand(shape)


def _padded(gradient: Any, typed: Any, like: torch.Tensor) -> Any:
    if isinstance(typed, list):
        return [_padded(*pair, like) for pair in zip(gradient, typed, strict=True)]
    return _zeros(typed, like) if gradient is None and typed else gradient


def _is_absent(gradient: Any) -> bool:
    return all(item is None for item in items(gradient))


def _picker(indices: Sequence[int]) -> Callable[[Sequence[Any]], Sequence[Any]]:
    """Takes these items of a sequence. Compiled autograd can't trace operator.itemgetter."""
    return lambda values: [values[index] for index in indices]


def _asked_for(ctx: Any, needed: Sequence[bool]) -> Sequence[bool]:
    """Of the inputs that require grad, those that lead to what this backward pass is asked for."""
    nodes = [node for node, _ in getattr(ctx, "next_functions", ()) if node is not None]
    if len(nodes) != needed.count(True):  # compiled autograd's stand-in has none
        return needed
    answers = map(_private.is_asked_for, nodes)
    asked = [need and next(answers) for need in needed]
    # With none, the node is no part of the running pass, and has been called directly.
    return asked if any(asked) else needed


class Gradient:
    """The autograd Function of one version of an op.

    Most of a small call's cost is its Python, so the constructor turns the BackwardPlan into
    positions in one list, `values`. For scale(x, w, bias) -> out, whose backward op is
    scale_grad(w, out_grad, flag), that list is:

        forward:   x  w  bias | out
        backward:  x  w  bias | out | out_grad | a default for each backward argument | saved w

    The backward op's arguments are then values[8], values[4] and values[7]. Between the two passes
    the list holds no tensor: autograd saves those whose elements are read, and the list has the
    shape, dtype and device of those for which zeros may have to stand.
    """

    def __init__(self, op: Operator) -> None:
        self._op = op
        self.version = op.version
        self._plan = plan = BackwardPlan(op.original.handle)
        self._info = info = plan.info._replace(name=op.info.name)
        fields = info.args + info.outputs
        self._first_output = first = len(info.args)
        first_default = len(fields) + len(info.outputs)

        # Positions among the values.
        self._inputs = [i for i, arg in enumerate(info.args) if arg.is_tensor]
        tensors = [i for i, field in enumerate(fields) if field.is_tensor]
        found = plan.arguments(
            range(first), range(first, len(fields)), lambda i, _: len(fields) + i
        )
        places = [first_default + i if place is None else place for i, place in enumerate(found)]
        self._read = [i if kind == FROM_ARG else first + i for kind, i in plan.saved]
        self._unread = [i for i in tensors if i in places and i not in self._read]
        self._attributes = [
            (i, default_of(arg))
            for i, arg in enumerate(info.args)
            if not arg.is_tensor and i in places and op.declaration.is_optional(i)
        ]
        self._defaults = list(
            map(default_of, plan.backward.describe().args if plan.backward else ())
        )
        saved = {i: first_default + len(places) + n for n, i in enumerate(self._read)}
        self._pick_inputs, self._pick_read = _picker(self._inputs), _picker(self._read)
        self._pick_backward_args = _picker([saved.get(i, i) for i in places])

        # By the index of an output: whether the backward op can do without its gradient.
        self._taken = {
            s.position: s.is_optional for s in plan.sources if s.kind == FROM_OUTPUT_GRAD
        }
        self._dispensable = [
            index
            for kind, index, optional, _ in plan.sources
            if kind == FROM_OUTPUT and optional and info.outputs[index].flags & INTERMEDIATE
        ]
        self._refused_outputs = [(i, o.refusal) for i, o in enumerate(plan.outputs) if o.refusal]

        # Positions among the inputs.
        inputs = [plan.inputs[arg] for arg in self._inputs]
        self._refused_inputs = [(i, x.refusal) for i, x in enumerate(inputs) if x.refusal]
        self._may_refuse = bool(self._refused_inputs or self._refused_outputs)
        self._pick_targets = _picker([self._inputs.index(arg) for arg in info.backward_outputs])
        # From the backward op's outputs and a last None, which the gradient -1 picks.
        self._pick_input_gradients = _picker([x.gradient for x in inputs])

        lists = {i for i in tensors if fields[i].flags & LIST}
        self._has_lists = bool(lists)
        # An only gradient is never missing, so no zeros need to stand for it.
        self._may_miss = bool(lists) or len(info.outputs) > 1
        self._typed = {
            *lists,
            *self._unread,
            *(first + i for i in self._taken if self._may_miss),
        }
        self._dropped = [i for i in tensors if i not in self._typed]
        self._needs_filling = bool(self._may_miss or self._unread or self._attributes)

        # Function.apply only chooses between its base's apply and functorch. Functorch has handled
        # the call before it gets here, so the base is called directly.
        function = self._define(torch.autograd.Function)
        self._apply = super(torch.autograd.Function, function).apply  # type: ignore[misc]
        if _private.transforms:
            self._apply_in_transform = self._define(_private.SingleLevelFunction).apply

    def _define(self, base: type) -> Any:
        # Compiled autograd traces a function, but no bound method.
        def backward(ctx: Any, *gradients: Any) -> tuple[Any, ...]:
            return self._backward(ctx, *gradients)

        methods = {"forward": self._forward, "backward": backward, "jvp": self._jvp}
        name = self._info.name.title().replace("_", "").replace(".", "")
        return type(name, (base,), {key: staticmethod(method) for key, method in methods.items()})

    def reads(self, arg: int) -> bool:
        return arg in self._read

    def record(self, args: Sequence[Any]) -> Sequence[Any]:
        """Calls the op, and returns all its outputs."""
        values = list(args)
        inputs = self._pick_inputs(args)
        if self._has_lists:
            inputs = flatten(inputs)
        if _private.is_in_transform():
            if not _private.transforms:
                refusal = _private.transforms.refusal("gradients under torch.func")
                raise RuntimeError(f"{self._info.name}: {refusal}; use torch.autograd")
            with _private.allow_single_level_function():
                outputs = self._apply_in_transform(values, torch.is_grad_enabled(), *inputs)
        else:
            outputs = self._apply(values, None, *inputs)
        return regroup(outputs, values[self._first_output :]) if self._has_lists else outputs

    def _forward(self, ctx: Any, values: list[Any], outer_grad_mode: bool | None, *_: Any) -> Any:
        wanted = self._wanted_outputs(values) if self._dispensable else None
        if outer_grad_mode is None:
            outputs = self._op.call(values, wanted)
        else:
            # The transforms around this one record the call too.
            with (
                torch.set_grad_enabled(outer_grad_mode),
                _private.set_forward_grad_enabled(True),
                _private.below_autograd(),
            ):
                outputs = self._op.call(values, wanted)
        values += outputs
        if _private.is_in_forward_mode():
            self._save_for_forward(ctx, values)
        read = self._pick_read(values)
        ctx.save_for_backward(*(flatten(read) if self._has_lists else read))
        ctx.set_materialize_grads(False)
        for i in self._dropped:
            values[i] = None
        for i in self._typed:
            values[i] = each(_type_of, values[i])
        ctx.values = values
        return tuple(flatten(outputs)) if self._has_lists else outputs

    def _wanted_outputs(self, args: Sequence[Any]) -> list[bool] | None:
        """Skips an optional intermediate of unknown size, which can't be traced or sharded."""
        tensors = [value for value in flatten(args) if isinstance(value, torch.Tensor)]
        if all(type(t) in (torch.Tensor, torch.nn.Parameter) and not t.is_meta for t in tensors):
            return None
        outputs = _fake.infer(self._op.handle, args)
        return [
            index not in self._dispensable or not _fake.has_dynamic_size(output)
            for index, output in enumerate(outputs)
        ]

    def _save_for_forward(self, ctx: Any, values: list[Any]) -> None:
        """Keeps the values with a mark in the place of each tensor, which autograd saves."""
        ctx.save_for_forward(*(x for x in flatten(values) if isinstance(x, torch.Tensor)))
        ctx.marked = [each(lambda x: ... if isinstance(x, torch.Tensor) else x, v) for v in values]

    @functools.cached_property
    def _tangent_plan(self) -> TangentPlan:
        return TangentPlan(self._plan)

    def _jvp(self, ctx: Any, _values: None, _mode: None, *given: Any) -> tuple[Any, ...]:
        saved = iter(ctx.saved_tensors)
        values = [each(lambda x: next(saved) if x is ... else x, value) for value in ctx.marked]
        args, outputs = values[: self._first_output], values[self._first_output :]
        found = dict(zip(self._inputs, regroup(given, self._pick_inputs(args)), strict=True))
        tangents = [found.get(position) for position in range(len(args))]
        return push_tangents(self._op, self._tangent_plan, args, outputs, tangents)

    def _backward(self, ctx: Any, *gradients: Any) -> tuple[Any, ...]:
        needed = ctx.needs_input_grad[2:]
        for some in gradients:
            if some is not None:
                break
        else:
            return (None,) * (2 + len(needed))
        if not torch.compiler.is_dynamo_compiling() and needed.count(True) > 1:
            needed = _asked_for(ctx, needed)
        if not self._has_lists:
            found = self._find(ctx.values, ctx.saved_tensors, gradients, needed, some)
            return None, None, *found

        kept = ctx.values
        needed = regroup(needed, self._pick_inputs(kept))
        saved = regroup(ctx.saved_tensors, self._pick_read(kept))
        found = self._find(
            kept, saved, regroup(gradients, kept[self._first_output :]), needed, some
        )
        results = [
            gradient if gradient is not None and any(items(need)) else each(lambda _: None, need)
            for gradient, need in zip(found, needed, strict=True)
        ]
        return None, None, *flatten(results)

    def _find(
        self,
        kept: list[Any],
        saved: Sequence[Any],
        gradients: Sequence[Any],
        needed: Sequence[Any],
        some: torch.Tensor,
    ) -> Sequence[Any]:
        """A gradient or None for each input. `some` is one of the outputs' gradients."""
        self._op.require_version(self.version)
        if self._may_refuse:
            self._check(gradients, needed)
        wanted = self._pick_targets(needed)
        if not any(flatten(wanted) if self._has_lists else wanted):
            return [None] * len(needed)
        values = [*kept, *gradients, *self._defaults, *saved]
        if self._needs_filling:
            self._fill(values, len(kept), some)
        found = self._op.backward(str(self._info.backward)).call(
            self._pick_backward_args(values), wanted
        )
        self._op.require_version(self.version)  # another thread may have reloaded meanwhile
        return self._pick_input_gradients((*found, None))

    def _check(self, gradients: Sequence[Any], needed: Sequence[Any]) -> None:
        """Refuses to drop a gradient."""
        for position, refusal in self._refused_inputs:
            if any(items(needed[position])):
                raise RuntimeError(f"{self._info.name}: {refusal}")
        for index, refusal in self._refused_outputs:
            if not _is_absent(gradients[index]):
                raise RuntimeError(f"{self._info.name}: {refusal}")

    def _fill(self, values: list[Any], first_gradient: int, some: torch.Tensor) -> None:
        """Puts zeros for missing gradients and unread tensors, and defaults for None."""
        for index, optional in self._taken.items() if self._may_miss else ():
            gradient, typed = values[first_gradient + index], values[self._first_output + index]
            is_left_out = optional and _is_absent(gradient)
            values[first_gradient + index] = None if is_left_out else _padded(gradient, typed, some)
        for i in self._unread:
            values[i] = each(lambda typed: _zeros(typed, some), values[i])
        for i, default in self._attributes:
            if values[i] is None:
                values[i] = default
