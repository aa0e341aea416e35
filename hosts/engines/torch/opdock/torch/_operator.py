"""One schema of an op of opdock's, as the ops of torch's dispatcher that stand for it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import torch

from opdock._errors import Error
from opdock._op import Op
from opdock._runtime import default_runtime
from opdock._schema import INPLACE, LIST, OpInfo
from opdock._vjp import original_of
from opdock.torch import _exclusive, _private
from opdock.torch._names import Binding
from opdock.torch._native import Declaration
from opdock.torch._signature import Form, Signature, default_of, written_args
from opdock.torch._values import flatten, unpack, with_copies


class Operator:
    """Calls an op through the dispatcher. It lasts through reloads that keep the op's digest."""

    def __init__(
        self, op: Op, info: OpInfo, declaration: Declaration, operators: Mapping[str, Operator]
    ) -> None:
        self.op = op
        self.handle = op._handle
        self.info = info
        self.declaration = declaration
        # Changes with the op's code. None while the op has another digest.
        self.version: str | None = None
        self.is_reshape = declaration.is_reshape
        self.defaults = tuple(map(default_of, info.args))
        self.written = written_args(info)
        self.signatures: list[Signature] = []
        self.overloads: dict[Form, _private.OpOverload] = {}
        self._operators = operators
        self._bindings: dict[Form, Binding] = {}
        # The one that users call comes first.
        self.forms = [Signature(info, declaration, Form(form)) for form in declaration.forms]
        self.is_masked = self.forms[-1].form is Form.MASKED
        self._output_count = len(info.outputs)
        self._list_outputs = [i for i, output in enumerate(info.outputs) if output.flags & LIST]

    def use(self, signatures: list[Signature], bindings: dict[Form, Binding]) -> None:
        """Takes the ops of torch's that have been defined for `forms`."""
        self._bindings = bindings
        self.overloads = {form: binding.overload for form, binding in bindings.items()}
        self.signatures = signatures

    def binding(self, form: Form) -> Binding:
        if form not in self._bindings:
            with _exclusive.lock:  # a call has come while the op is being defined
                pass
        return self._bindings[form]

    def require_version(self, version: str | None) -> None:
        """Refuses to mix two versions of the op, such as in a call and in its gradient."""
        if not torch.compiler.is_dynamo_compiling():
            self.wait_for_reload()
        if version is None or version != self.version:
            raise RuntimeError(
                f"{self.info.name}: a reload has changed its schema or its code; call it again"
            )

    def wait_for_reload(self) -> None:
        """Waits for a reload that is in force, but has yet to reach torch."""
        try:
            if self.handle.describe() is not self.info:
                default_runtime._catalog.settle()
        except Error as error:
            raise RuntimeError(str(error)) from None

    @property
    def original(self) -> Operator:
        """The op whose gradient this one has."""
        original = original_of(self.op)
        return self._operators[original.name] if original else self

    def backward(self, name: str) -> Operator:
        backward = self._operators[name]
        if not backward.overloads:
            raise RuntimeError(f"{self.info.name}: {backward.info.name} is left out of torch.ops")
        return backward

    def split(self, args: tuple[Any, ...]) -> tuple[tuple[Any, ...], tuple[Any, ...]]:
        """The op's arguments, with the defaults that the dispatcher drops; and any masks."""
        count = len(self.defaults)
        return args[:count] + self.defaults[len(args) :], args[count:]

    def with_defaults(self, args: Sequence[Any]) -> list[Any]:
        """All the op's arguments, with the default in the place of None."""
        return [default if x is None else x for x, default in zip(args, self.defaults, strict=True)]

    def select(self, signature: Signature, outputs: Sequence[Any], masks: Sequence[Any]) -> Any:
        """What a form returns of all the op's outputs."""

        def masked(output: Any, mask: Any) -> Any:
            if not isinstance(mask, list):
                return output if mask else None
            return [item for i, item in enumerate(output or ()) if not mask or mask[i]]

        if signature.form is Form.MASKED:
            return list(map(masked, outputs, masks))
        return [outputs[index] for index in signature.returned]

    def call(self, args: Sequence[Any], wanted: Sequence[Any] | None = None) -> tuple[Any, ...]:
        """Returns all outputs and writes to no argument. What is not `wanted` may be None."""
        if self.written:
            return self.write(with_copies(args, self.written))
        count = self._output_count
        form = Form.MASKED if self.is_masked else self.forms[0].form
        # Under compiled autograd Dynamo traces this, and knows an op only as torch's object.
        is_traced = torch.compiler.is_dynamo_compiling()
        op = self.overloads[form] if is_traced else self.binding(form).call
        if not self.is_masked:
            result = op(*args)
            return (result,) if count == 1 else result or ()
        if not self._list_outputs:
            result = op(*args, *(wanted or [True] * count))
            return (result,) if count == 1 else result

        masks = list(wanted or [True] * count)
        for index in self._list_outputs:
            masks[index] = masks[index] if isinstance(masks[index], list) else []
        results = list(unpack(op(*args, *masks), count))
        for index in self._list_outputs:
            if mask := masks[index]:
                rest = iter(results[index])
                results[index] = [next(rest, None) if is_wanted else None for is_wanted in mask]
        return tuple(results)

    def write(self, args: Sequence[Any]) -> tuple[Any, ...]:
        """Runs an op that is in place, and returns all its outputs."""
        outputs = self.info.outputs
        result = self.binding(Form.WRITING).call(*args)
        written = [t for t in flatten(args[index] for index in self.written) if t is not None]
        torch.autograd.graph.increment_version(written)
        others = iter(unpack(result, len(outputs) - len(self.written)))
        return tuple(args[out.alias] if out.flags & INPLACE else next(others) for out in outputs)
