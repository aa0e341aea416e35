"""One op of opdock's as the ops of torch's dispatcher that stand for it."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from opdock import _native
from opdock._op import Op
from opdock._schema import BACKWARD, EFFECTFUL, INPLACE, INTERMEDIATE, LIST, VIEW, OpInfo, pack
from opdock._vjp import Plan, original_of
from opdock.torch import _fake, _onnx, _shortcut, _vmap
from opdock.torch._autograd import Gradient, needs_recording
from opdock.torch._signature import Form, Signature, default_of, scalar_args, written_args
from opdock.torch._values import copy_back, each, flatten, unpack

_SCALAR_DTYPES = {bool: torch.bool, int: torch.int64, float: torch.float64}
_SCALAR_DTYPES[complex] = torch.complex128


def _is_pure_view(info: OpInfo) -> bool:
    has_code = bool(info.kernels or info.invoke or not info.outputs)
    return not has_code and all(output.flags & VIEW for output in info.outputs)


def _has_gradient_of_view(op: Op) -> bool:
    """Unlike a view that reverses its gradient, say."""
    return bool(op._handle.describe().backward) and _is_pure_view(Plan.of(op).backward_info)


def _signatures_of(info: OpInfo) -> list[Signature]:
    """The one that users call comes first."""
    outputs = info.outputs
    if written_args(info):
        forms = [Form.ALIASING, Form.WRITING]
    elif _is_pure_view(info):
        forms = [Form.ALIASING]
    else:
        is_several = len(outputs) > 1 or any(output.flags & LIST for output in outputs)
        has_intermediates = any(output.flags & INTERMEDIATE for output in outputs)
        is_masked = has_intermediates or (is_several and info.flags & BACKWARD)
        forms = [Form.PLAIN, Form.MASKED] if is_masked else [Form.PLAIN]
    return [Signature(info, form) for form in forms]


def _to_tensor(scalar: Any) -> torch.Tensor:
    return torch.scalar_tensor(scalar, dtype=_SCALAR_DTYPES[type(scalar)], device="cpu")


class Operator:
    """It follows the op through reloads, and defines its torch ops anew if the schema changes."""

    def __init__(self, op: Op, operators: Mapping[str, Operator]) -> None:
        self.op = op
        self.handle = op._handle
        self.info = self.handle.describe()
        self.overloads: dict[Form, torch._ops.OpOverload] = {}
        self.signatures: list[Signature] = []
        self._operators = operators
        self._library: torch.library.Library | None = None
        self._slots: dict[str, _native.TorchSlot] = {}
        self._attached: list[_native.TorchSlot] = []
        self._anchors: dict[str, torch.library.Library] = {}
        self._declared: dict[str, torch._ops.OpOverload] = {}
        self._definition: object = None

    def refresh(self) -> None:
        self.info = info = self.handle.describe()
        self._defaults = tuple(map(default_of, info.args))
        self._written = written_args(info)
        self._output_count = len(info.outputs)
        self._is_reshape = _is_pure_view(info) and _has_gradient_of_view(self.op)
        self._list_outputs = [i for i, output in enumerate(info.outputs) if output.flags & LIST]
        for cached in ("gradient", "backward"):
            vars(self).pop(cached, None)
        signatures = _signatures_of(info)
        definition = (
            [(s.schema(), s.layout()) for s in signatures],
            info.flags & EFFECTFUL,
            self._is_reshape,
        )
        if definition != self._definition:
            self._definition = definition
            self._undefine()
            try:
                self._define(signatures)
            except BaseException:
                self._undefine()
                raise
            self._public = self.overloads[signatures[0].form]
            self._masked = self.overloads.get(Form.MASKED)
        for slot in self._attached:
            slot.bind(self.handle)

    @functools.cached_property
    def gradient(self) -> Gradient:
        return Gradient(self)

    @property
    def original(self) -> Operator:
        """The op whose gradient this one has."""
        original = original_of(self.op)
        return self._operators[original.name] if original else self

    @functools.cached_property
    def backward(self) -> Operator:
        backward = self._operators[str(self.original.info.backward)]
        if not backward.overloads:
            raise RuntimeError(f"{self.info.name}: {backward.info.name} is left out of torch.ops")
        return backward

    def split(self, args: tuple[Any, ...]) -> tuple[tuple[Any, ...], tuple[Any, ...]]:
        """The op's arguments, with the defaults that the dispatcher drops; and any masks."""
        count = len(self._defaults)
        return args[:count] + self._defaults[len(args) :], args[count:]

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
        if self._written:
            return self._write(self._with_copies(args, self._written))
        count = self._output_count
        if self._masked is None:
            result = self._public(*args)
            return (result,) if count == 1 else result or ()
        if not self._list_outputs:
            result = self._masked(*args, *(wanted or [True] * count))
            return (result,) if count == 1 else result

        masks = list(wanted or [True] * count)
        for index in self._list_outputs:
            masks[index] = masks[index] if isinstance(masks[index], list) else []
        results = list(unpack(self._masked(*args, *masks), count))
        for index in self._list_outputs:
            if mask := masks[index]:
                rest = iter(results[index])
                results[index] = [next(rest, None) if is_wanted else None for is_wanted in mask]
        return tuple(results)

    # ---- Definition --------------------------------------------------------------------------

    def _define(self, signatures: list[Signature]) -> None:
        self._library = library = torch.library.Library(signatures[0].namespace, "FRAGMENT")
        for signature in signatures:
            op = self.overloads[signature.form] = self._declare(library, signature)
            self.signatures.append(signature)
            if self._is_reshape:
                # It is torch's own reshape under every transform, and so may be written to.
                for key in ("CompositeImplicitAutograd", "FuncTorchBatched", "Functionalize"):
                    library.impl(op, functools.partial(self._view_kernel, signature), key)
                continue
            torch.library.register_vmap(
                op, functools.partial(_vmap.loop, signature, op), lib=library
            )
            if signature.form is Form.ALIASING:
                kernel = self._in_place_kernel if self._written else self._view_kernel
                library.impl(op, functools.partial(kernel, signature), "CompositeImplicitAutograd")
                continue
            self._add_backend_kernel(library, signature)
            library.impl(op, self._autograd_kernel(signature, op), "Autograd")
            fake = functools.partial(self._fake_kernel, signature)
            torch.library.register_fake(op, fake, lib=library)
            _onnx.add_translation(self, signature, op, library)
            if self.info.flags & EFFECTFUL and not self._written:
                ordered = torch._library.effects.EffectType.ORDERED
                torch.library._register_effectful_op(op, ordered, lib=library)

    def _declare(
        self, library: torch.library.Library, signature: Signature
    ) -> torch._ops.OpOverload:
        namespace = getattr(torch.ops, signature.namespace)
        if hasattr(namespace, signature.name):
            raise ValueError(f"torch.ops.{signature.namespace}.{signature.name} exists already")
        library.define(signature.schema(), tags=torch.Tag.pt2_compliant_tag)
        new = getattr(namespace, signature.name).default
        op = self._declared.setdefault(signature.name, new)
        if op is new:
            _shortcut.install(op)
        else:
            # The dispatcher remembers the first object, as do users and graphs.
            vars(op).update(vars(new), _op=op._op, _overloadpacket=op.overloadpacket)
            setattr(namespace, signature.name, op.overloadpacket)
        return op

    def _undefine(self) -> None:
        # Torch frees an op with no schema and no kernel, though users and graphs still point to it.
        for name, op in self._declared.items():
            if name not in self._anchors:
                self._anchors[name] = anchor = torch.library.Library(op.namespace, "IMPL")
                anchor.impl(name, torch.library.fallthrough_kernel, "BackendSelect")
        for slot in self._attached:
            slot.detach()
        if self._library is not None:
            self._library._destroy()
        self._library, self._attached, self.overloads, self.signatures = None, [], {}, []

    def _add_backend_kernel(self, library: torch.library.Library, signature: Signature) -> None:
        if scalars := scalar_args(self.info):
            name, signature = signature.name, Signature(self.info, signature.form, is_carrier=True)
            carrier = self._declare(library, signature)

            def kernel(*given: Any) -> Any:
                args = [*given, *self._defaults[len(given) :]]
                for index in scalars:
                    args[index] = each(_to_tensor, args[index])
                return carrier(*args)

            library.impl(name, kernel, "CompositeExplicitAutograd")
            library.impl(carrier, torch.library.fallthrough_kernel, "Autograd")
        if signature.name not in self._slots:
            self._slots[signature.name] = _native.TorchSlot()
        slot = self._slots[signature.name]
        self._attached.append(slot)
        slot.attach(signature.namespace, signature.name, self.handle, *signature.layout())

    # ---- Kernels -----------------------------------------------------------------------------

    def _fake_kernel(self, signature: Signature, *given: Any) -> Any:
        args, masks = self.split(given)
        outputs = self.select(signature, _fake.infer(self.handle, args), masks)
        return pack(_fake.make_tensors(self.info, args, outputs))

    def _autograd_kernel(
        self, signature: Signature, op: torch._ops.OpOverload
    ) -> Callable[..., Any]:
        is_first_output = signature.form is Form.PLAIN and signature.returned == [0]

        def kernel(*given: Any) -> Any:
            if not needs_recording(given):
                with torch._C._AutoDispatchBelowAutograd():
                    return op(*given)
            if is_first_output:
                return self.gradient.record(given + self._defaults[len(given) :])[0]
            args, masks = self.split(given)
            record = self._record_write if self._written else self.gradient.record
            return pack(self.select(signature, record(args), masks))

        return kernel

    def _view_kernel(self, signature: Signature, *given: Any) -> Any:
        args, _ = self.split(given)
        if not self._is_reshape and needs_recording(args):
            return pack(self.select(signature, self.gradient.record(args), ()))
        inferred = _fake.infer(self.handle, args)
        pairs = zip(self.info.outputs, inferred, strict=True)
        views = [shape and args[output.alias].reshape(shape[0]) for output, shape in pairs]
        return pack(self.select(signature, views, ()))

    def _in_place_kernel(self, signature: Signature, *given: Any) -> Any:
        return pack(self.select(signature, self._write(self.split(given)[0]), ()))

    def _record_write(self, args: Sequence[Any]) -> Sequence[Any]:
        """Records a call on copies, and leaves the rules of writing in place to torch's copy_."""
        # The gradient may need what is about to be written over.
        read = [index for index in self._written if self.gradient.reads(index)]
        outputs = self.gradient.record(self._with_copies(args, read))
        copy_back(self.info, args, outputs)
        return outputs

    @staticmethod
    def _with_copies(args: Sequence[Any], indices: Sequence[int]) -> list[Any]:
        return [each(torch.clone, arg) if i in indices else arg for i, arg in enumerate(args)]

    def _write(self, args: Sequence[Any]) -> tuple[Any, ...]:
        """Runs an op that is in place, and returns all its outputs."""
        outputs = self.info.outputs
        result = self.overloads[Form.WRITING](*args)
        written = [t for t in flatten(args[index] for index in self._written) if t is not None]
        torch.autograd.graph.increment_version(written)
        others = iter(unpack(result, len(outputs) - len(self._written)))
        return tuple(args[out.alias] if out.flags & INPLACE else next(others) for out in outputs)
