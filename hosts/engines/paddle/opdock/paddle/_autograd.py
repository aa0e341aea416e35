"""One call of an op on Paddle's tensors, as a node of Paddle's graph if it needs a gradient."""

from __future__ import annotations

import copy
import weakref
from collections import OrderedDict
from collections.abc import Sequence
from itertools import zip_longest
from typing import Any

import paddle

from opdock._backward import BackwardPlan
from opdock._errors import Error
from opdock._op import Op, export
from opdock._runtime import default_runtime
from opdock._schema import FROM_ARG, INPLACE, INTERMEDIATE, VIEW, ArgInfo
from opdock._vjp import original_of


def items(value: Any) -> Sequence[Any]:
    return value if isinstance(value, list | tuple) else (value,)


def run(op: Op, args: list[Any], wanted: list[Any] | None = None) -> list[Any]:
    """All outputs, with None for those that are not wanted: by default, the intermediate ones."""
    info = op._handle.describe()
    if wanted is None:
        wanted = [not output.flags & INTERMEDIATE for output in info.outputs]
    if not paddle.is_grad_enabled() or not any(map(_needs_gradient, _tensors(args))):
        return _call(op, args, wanted)
    if any(output.flags & INPLACE for output in info.outputs):
        return _run_in_place(op, args)
    return _record(op, args, wanted)


def _tensors(values: Sequence[Any]) -> list[Any]:
    return [item for value in values for item in items(value) if isinstance(item, paddle.Tensor)]


def _replace_tensors(values: Sequence[Any], tensors: Sequence[Any]) -> list[Any]:
    """`values` with `tensors` in the places that hold a tensor or an ellipsis."""
    remaining = iter(tensors)

    def replace(value: Any) -> Any:
        if isinstance(value, list | tuple):
            return [replace(item) for item in value]
        return next(remaining) if value is ... or isinstance(value, paddle.Tensor) else value

    return [replace(value) for value in values]


def _is_inexact(tensor: Any) -> bool:
    return bool(tensor.is_floating_point() or tensor.is_complex())


def _needs_gradient(value: Any) -> bool:
    return isinstance(value, paddle.Tensor) and not value.stop_gradient and _is_inexact(value)


def _call(op: Op, args: list[Any], wanted: list[Any]) -> list[Any]:
    results, like = op._handle.call(tuple(args), wanted)
    like = paddle.empty([0]) if like is None else like

    def convert(result: Any, output: ArgInfo) -> Any:
        if result is None or output.flags & INPLACE:
            return result
        if isinstance(result, list):
            return [convert(item, output) for item in result]
        tensor = export(result.to_dense(), like)
        # Paddle would not know that two tensors share memory, and would miss a write to either.
        return tensor.clone() if output.flags & VIEW else tensor

    return list(map(convert, results, op._handle.describe().outputs))


def _run_in_place(op: Op, args: list[Any]) -> list[Any]:
    """Records the op that is not in place, and then Paddle's own assignment."""
    original, outputs = original_of(op), op._handle.describe().outputs
    if original is None:
        message = "it writes in place and has no gradient; call it under paddle.no_grad()"
        raise Error(f"{op.name}: {message}", "unimplemented")
    written = {i: args[out.alias] for i, out in enumerate(outputs) if out.flags & INPLACE}
    old = _tensors(list(written.values()))
    if any(_needs_gradient(x) and x.is_leaf for x in old):
        raise Error(f"{op.name}: it would write over a leaf tensor that needs a gradient")
    # The gradient may need the old values, also of an argument that is passed twice.
    copies = [x.clone() if any(x is y for y in old) else x for x in _tensors(args)]
    results = run(original, _replace_tensors(args, copies))
    pairs = list(zip(old, _tensors([results[index] for index in written]), strict=True))
    for x, new in pairs:
        if (x.shape, x.dtype) != (new.shape, new.dtype):
            raise Error(
                f"{op.name}: the result is {new.dtype} {list(new.shape)}, and can't be written "
                f"over {x.dtype} {list(x.shape)}"
            )
    for x, new in pairs:
        paddle.assign(new, x)
    return [written.get(index, result) for index, result in enumerate(results)]


def _record(op: Op, args: list[Any], wanted: list[Any]) -> list[Any]:
    plan = op._backward_plan
    if plan is None or plan.info is not op._handle.describe():
        plan = op._backward_plan = BackwardPlan(op._handle)
    if not plan.refusal:
        wanted = [out.is_needed or each for out, each in zip(plan.outputs, wanted, strict=True)]
    with paddle.no_grad():
        outputs = _call(op, args, wanted)
        # The caller may change a list or a tensor that is an attribute before the backward pass.
        pairs = zip(args, plan.info.args, strict=True)
        args = [value if arg.is_tensor else copy.deepcopy(value) for value, arg in pairs]
    if not any(map(_is_inexact, _tensors(outputs))):
        return outputs
    return _attach(plan, args, outputs)


def _attach(plan: BackwardPlan, args: list[Any], outputs: list[Any]) -> list[Any]:
    """Returns the outputs as those of a new node.

    paddle.grad fails on a PyLayer with several inputs unless it is asked for all their gradients.
    So each input has a PyLayer of its own, and these reach the call's through one of Paddle's ops.
    """
    inputs = {i: x for i, x in enumerate(_tensors(args)) if _needs_gradient(x)}
    found = OrderedDict.fromkeys(inputs)  # their gradients, on the way from _Call to _Input
    link = paddle.add_n([_Input.apply(x, found, i) for i, x in inputs.items()])
    results = items(_Call.apply(link, found, lambda: (plan, args, outputs)))
    # Tensor.backward frees a PyLayer's context even with retain_graph, and crashes on the next
    # pass. Hooks run before that, and only the contexts keep `found` alive.
    alive = weakref.ref(found)  # which a plain dict does not allow

    def refuse_second_pass(gradient: Any) -> None:
        if alive() is None:
            raise plan.error(
                "Paddle frees this call in backward(), even with retain_graph",
                "add the losses up first, or use paddle.grad with retain_graph",
            )

    for y in filter(_needs_gradient, results):
        y.register_hook(refuse_second_pass)
    return _replace_tensors(outputs, results)


def _versions(plan: BackwardPlan, args: list[Any], outputs: list[Any]) -> dict[str, list[int]]:
    """How often each tensor that the backward op reads has been written to."""
    versions = {}
    for kind, index in plan.saved:
        infos, values = (plan.info.args, args) if kind == FROM_ARG else (plan.info.outputs, outputs)
        versions[infos[index].name] = [x.inplace_version for x in _tensors([values[index]])]
    return versions


class _Input(paddle.autograd.PyLayer):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: Any, x: Any, found: dict[int, Any], position: int) -> Any:
        ctx.found, ctx.position = found, position
        return paddle.zeros([], "float32")

    @staticmethod
    def backward(ctx: Any, link_gradient: Any) -> Any:
        gradient, ctx.found[ctx.position] = ctx.found[ctx.position], None
        return gradient


class _Call(paddle.autograd.PyLayer):  # type: ignore[misc]
    """Paddle takes each tensor among the arguments for an input, so the call is in a function."""

    @staticmethod
    def forward(ctx: Any, link: Any, found: dict[int, Any], get_call: Any) -> tuple[Any, ...]:
        plan, args, outputs = get_call()
        inputs, results = _tensors(args), _tensors(outputs)
        ctx.plan, ctx.found, ctx.versions = plan, found, _versions(plan, args, outputs)
        ctx.needs = [position in found for position in range(len(inputs))]
        ctx.values = _replace_tensors([args, outputs], [...] * (len(inputs) + len(results)))
        ctx.save_for_backward(*inputs, *results)
        ctx.set_materialize_grads(False)
        # A saved output would keep its own node alive, in a cycle that no collector sees.
        results = [y.detach() for y in results]
        ctx.mark_non_differentiable(*(y for y in results if not _is_inexact(y)))
        return tuple(results)

    @staticmethod
    def backward(ctx: Any, *gradients: Any) -> Any:
        plan = ctx.plan
        if plan.refusal:
            raise plan.error(plan.refusal)
        plan.require_current()
        args, outputs = _replace_tensors(ctx.values, ctx.saved_tensor())
        for name, versions in _versions(plan, args, outputs).items():
            if versions > ctx.versions[name]:  # saved_tensors_hooks may make new tensors
                raise plan.error(f"its gradient needs {name}, which has been written over since")
        if paddle.is_grad_enabled():  # for a second derivative, which may go through an output
            outputs = _attach(plan, args, outputs)
        needs = _replace_tensors(args, ctx.needs)
        results = _pull_back(plan, args, needs, outputs, _replace_tensors(outputs, gradients))
        pairs = [
            (gradient, x)
            for index, arg in enumerate(args)
            for x, gradient in zip_longest(items(arg), items(results.get(index)))
            if isinstance(x, paddle.Tensor)
        ]
        ctx.found.update({position: _fit(*pairs[position]) for position in ctx.found})
        return paddle.zeros([], "float32")


def _pull_back(
    plan: BackwardPlan, args: list[Any], needs: list[Any], outputs: list[Any], gradients: list[Any]
) -> dict[int, Any]:
    """The gradients by the index of their arguments. `run` records them for a second derivative."""
    wanted: dict[int, Any] = {}
    for index, arg in enumerate(args):
        pairs = zip(items(arg), items(needs[index]), strict=True)
        each = [isinstance(x, paddle.Tensor) and need for x, need in pairs]
        if any(each) and plan.inputs[index].refusal:
            raise plan.error(plan.inputs[index].refusal, "set its stop_gradient")
        if any(each):
            wanted[index] = each if isinstance(arg, list) else True
    for output, gradient in zip(plan.outputs, gradients, strict=True):
        if output.refusal and _tensors([gradient]):
            raise plan.error(output.refusal, "detach it")

    def gradient_of(index: int, is_optional: bool) -> Any:
        gradient, output = gradients[index], outputs[index]
        if output is None or (gradient is None and is_optional):
            return None
        is_list = isinstance(output, list)
        return list(map(_fit, gradient, output)) if is_list else _fit(gradient, output)

    targets = plan.info.backward_outputs
    if wanted.keys().isdisjoint(targets):
        return {}
    assert plan.info.backward is not None
    results = run(
        default_runtime.ops[plan.info.backward],
        plan.arguments(args, outputs, gradient_of),
        [wanted.get(index, False) for index in targets],
    )
    plan.require_current()  # another thread may have reloaded meanwhile
    return dict(zip(targets, results, strict=True))


def _fit(gradient: Any, tensor: Any) -> Any:
    """The gradient in the dtype of its tensor. None stands for zeros."""
    if tensor is None:
        return None
    if gradient is None:
        return paddle.zeros_like(tensor)
    return gradient if gradient.dtype == tensor.dtype else gradient.astype(tensor.dtype)
