"""Defines the ops of torch's for one schema of an op, with a kernel for each dispatch key."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch

from opdock._failed_calls import CountingFailure
from opdock._libraries import is_hidden_copy
from opdock._schema import BACKWARD, EFFECTFUL, OpInfo, pack
from opdock.torch import (
    _autocast,
    _checkpoint,
    _effects,
    _fake,
    _names,
    _native,
    _onnx,
    _private,
    _shortcut,
    _vmap,
)
from opdock.torch._autograd import Gradient
from opdock.torch._operator import Operator
from opdock.torch._private import needs_recording
from opdock.torch._signature import Form, Signature, from_twin, scalar_args, to_twin
from opdock.torch._values import copy_back, each, flatten, items, unpack, with_copies

Kernel = Callable[..., Any]

_SCALAR_DTYPES = {bool: torch.bool, int: torch.int64, float: torch.float64}
_SCALAR_DTYPES[complex] = torch.complex128
_PLAIN_TYPES = {torch.Tensor, _private.FakeTensor, _private.FunctionalTensor}


def _to_tensor(scalar: Any) -> torch.Tensor:
    return torch.scalar_tensor(scalar, dtype=_SCALAR_DTYPES[type(scalar)], device="cpu")


def _resolved(arg: Any) -> Any:
    """Applies a lazy conjugation or negation to the tensor's memory."""
    return arg.resolve_conj().resolve_neg() if isinstance(arg, torch.Tensor) else arg


class Definition:
    """The ops of torch's for an Operator, and their kernels.

    It must never be freed: torch would then drop the kernels, even while threads run them.
    """

    def __init__(self, operator: Operator, digest: str, is_first: bool) -> None:
        self._operator = operator
        self._name = operator.info.name
        self._is_effectful = bool(operator.info.flags & EFFECTFUL)
        self._is_repeatable = operator.declaration.is_repeatable
        self._natives: list[_native.Kernel] = []
        self._latest_gradient: Gradient | None = None
        self._twins: dict[Form, _private.OpOverload] = {}
        if self._is_effectful and not _private.effects:
            raise RuntimeError(_private.effects.refusal("effectful ops"))
        signatures = [form if is_first else form.renamed(digest) for form in operator.forms]
        # libopdock_torch.so may have declared the same ops. It then leaves their kernels to us.
        self._is_declared = operator.declaration.take_over(signatures[0].digest)
        for signature in () if self._is_declared else signatures:
            _names.require_free(signature)
            torch.parse_schema(signature.schema())
        self._library = torch.library.Library(signatures[0].namespace, "FRAGMENT")
        self._bindings = {
            signature.form: _names.Binding(signature, self._define(signature), digest)
            for signature in reversed(signatures)
        }
        operator.use(signatures, self._bindings)

    def activate(self, info: OpInfo) -> None:
        """Puts it in force, after each change of the plugins."""
        for native in self._natives:
            self._bind(native, info)
        for binding in self._bindings.values():
            binding.activate()
            if self._is_effectful:
                # Dynamo's graphs hold the packet, if that is what the program calls.
                torch.fx.node.has_side_effect(binding.overload.overloadpacket)

    def _define(self, signature: Signature) -> _private.OpOverload:
        operator, library = self._operator, self._library
        # Another thread can call the op as soon as it is declared, so its kernels come first.
        for key, kernel in self._kernels(signature).items():
            library.impl(signature.name, kernel, key)
        op = self._declare(signature)
        if self._is_effectful:
            _effects.keep_calls(op, signature, library)
        if signature.declaration.has_twin(signature.form.value):
            self._define_twin(signature)
        if operator.is_reshape:
            return op
        loop = functools.partial(_vmap.loop, operator, signature)
        torch.library.register_vmap(op, loop, lib=library)
        if signature.form is not Form.ALIASING:
            torch.library.register_fake(op, functools.partial(self._fake, signature), lib=library)
            rule = functools.partial(self._functionalize, signature)
            mode = _private.FunctionalTensorMode
            torch.library.register_torch_dispatch(op, mode, rule, lib=library)
        return op

    def _define_twin(self, signature: Signature) -> None:
        """The op that an AOTInductor package calls; see Caller in ../../native/declaration.h."""

        def adapted(kernel: Kernel) -> Kernel:
            infos = signature.info.args
            return lambda *given: kernel(*map(from_twin, infos, given), *given[len(infos) :])

        twin, library = dataclasses.replace(signature, is_twin=True), self._library
        call = adapted(functools.partial(self._call, signature.form))
        library.impl(twin.name, call, "CompositeExplicitAutograd")
        op = self._twins[signature.form] = self._declare(twin)
        fake = adapted(functools.partial(self._fake, signature))
        torch.library.register_fake(op, fake, lib=library)
        if self._is_effectful:
            _effects.keep_calls(op, twin, library)

    def _for_package(self, signature: Signature, op: Any, given: Any) -> tuple[Any, Any]:
        """The op and the arguments with which an AOTInductor package must make a call."""
        args, masks = self._operator.split(given)
        if not any(isinstance(x, torch.dtype) or (isinstance(x, list) and not x) for x in args):
            return op, given
        return self._twins[signature.form], (*map(to_twin, signature.info.args, args), *masks)

    def _declare(self, signature: Signature) -> _private.OpOverload:
        tags = [torch.Tag.pt2_compliant_tag]
        if self._is_effectful:
            # Tracers run any other op whose inputs are constants, and keep its result.
            tags.append(torch.Tag.nondeterministic_seeded)
        is_new = signature.is_carrier or not self._is_declared
        if is_new:
            is_conservative = signature.declaration.is_conservative(signature.form.value)
            analysis = "CONSERVATIVE" if is_conservative else ""
            self._library.define(signature.schema(), analysis, tags=tags)
        op = getattr(getattr(torch.ops, signature.namespace), signature.name).default
        if not is_new:
            _private.set_tags(op, tags)
        _shortcut.install(op)
        if self._is_effectful and not signature.is_carrier:
            _private.wrap_entries(op, self._counting_failures)
        return op

    def _counting_failures(self, entry: Kernel) -> Kernel:
        """Other ranks make a call even if torch refuses its arguments here, before any kernel."""

        @functools.wraps(entry)
        def call(*args: Any, **kwargs: Any) -> Any:
            # An error while compiling skips every collective of the function.
            name = None if torch.compiler.is_compiling() else self._name
            with CountingFailure(self._operator.handle.runtime, name):
                return entry(*args, **kwargs)

        return call

    def _kernels(self, signature: Signature) -> dict[str, Kernel]:
        """By dispatch key. The backend kernel is left out where it is a native one."""
        operator, form = self._operator, signature.form
        kernels: dict[str, Kernel] = {}
        if operator.is_reshape:
            # It is torch's own reshape under every transform, and so may be written to.
            keys = ("CompositeImplicitAutograd", "FuncTorchBatched", "Functionalize")
            return dict.fromkeys(keys, functools.partial(self._view, signature))
        if form is Form.ALIASING:
            composite = self._in_place if operator.written else self._view
            kernels["CompositeImplicitAutograd"] = functools.partial(composite, signature)
            kernels["Conjugate"] = kernels["Negative"] = torch.library.fallthrough_kernel
        else:
            kernels["Autograd"] = self._autograd_kernel(signature)
            if form is Form.COPYING:
                kernels["CompositeExplicitAutograd"] = lambda *args: pack(operator.call(args))
            elif backend := self._add_native_kernel(signature):
                kernels["CompositeExplicitAutograd"] = backend
        if form is Form.PLAIN:
            for device, policy in operator.declaration.autocast:
                kernels[_autocast.DISPATCH_KEYS[device]] = functools.partial(
                    _autocast.call_with_casts, device, policy, functools.partial(self._call, form)
                )
        if form is Form.WRITING:
            kernels["Conjugate"] = kernels["Negative"] = self._write_resolved
        if not self._is_repeatable:
            call = functools.partial(self._call, form)
            kernels["FuncTorchVmapMode"] = functools.partial(_effects.check_vmap, self._name, call)
            if form not in (Form.ALIASING, Form.WRITING):
                # Unlike Autograd, this key is also there in a call that has no tensor.
                kernels["ADInplaceOrView"] = functools.partial(self._call_once, signature)
        return kernels

    def _add_native_kernel(self, signature: Signature) -> Kernel | None:
        """Registers the native kernel directly, or else returns a Python kernel that calls it."""
        operator = self._operator
        native = _native.Kernel(operator.declaration, signature.form.value)
        self._bind(native, operator.info)
        self._natives.append(native)
        scalars = scalar_args(operator.info)
        written = operator.written if signature.form is Form.WRITING else ()
        if not (scalars or written or self._is_effectful) and _native.has_free_slot():
            native.attach(signature.namespace, signature.name)
            return None

        signature = dataclasses.replace(signature, is_carrier=True)
        _native.attach_carrier(signature.namespace, signature.name)
        self._library.impl(signature.name, torch.library.fallthrough_kernel, "Autograd")
        carrier = _private.entry_of(self._declare(signature))

        def kernel(*given: Any) -> Any:
            args = [*given, *operator.defaults[len(given) :]]
            for index in scalars:
                args[index] = each(_to_tensor, args[index])
            if any(t is not None and is_hidden_copy(t) for t in flatten(args[i] for i in written)):
                raise RuntimeError(f"{self._name}: a view that had to be a copy is read-only")
            return native.carry(carrier, tuple(args))

        def effectful_kernel(*given: Any) -> Any:
            _effects.refuse_tracing(self._name)
            if not self._is_repeatable:
                _checkpoint.refuse_recomputation(self._name)
            # The other ranks make this call even if an argument is refused here.
            with CountingFailure(operator.handle.runtime, self._name):
                return kernel(*given)

        return effectful_kernel if self._is_effectful else kernel

    def _bind(self, native: _native.Kernel, info: OpInfo) -> None:
        # If a reload has outdated `info`, the update for that reload binds the kernel.
        if address := self._operator.handle.address(info):
            native.bind(address)

    def _gradient(self) -> Gradient:
        operator = self._operator
        if self._latest_gradient is None or self._latest_gradient.version != operator.version:
            operator.wait_for_reload()
            operator.require_version(operator.version)
            self._latest_gradient = Gradient(operator)
        return self._latest_gradient

    def _record_write(self, args: Sequence[Any]) -> Sequence[Any]:
        """Records a call on copies, and leaves the rules of writing in place to torch's copy_."""
        gradient = self._gradient()
        # The gradient may need what is about to be written over.
        read = [index for index in self._operator.written if gradient.reads(index)]
        outputs = gradient.record(with_copies(args, read))
        copy_back(self._operator.info, args, outputs)
        return outputs

    def _call(self, form: Form, *args: Any) -> Any:
        return self._operator.binding(form).call(*args)

    def _autograd_kernel(self, signature: Signature) -> Kernel:
        operator, form, defaults = self._operator, signature.form, self._operator.defaults
        is_first_output = form is Form.PLAIN and signature.returned == [0]

        def kernel(*given: Any) -> Any:
            if not needs_recording(given):
                with _private.below_autograd():
                    return operator.binding(form).call(*given)
            if is_first_output:
                return self._gradient().record(given + defaults[len(given) :])[0]
            args, masks = operator.split(given)
            record = self._record_write if form is Form.WRITING else self._gradient().record
            return pack(operator.select(signature, record(args), masks))

        def guarded_kernel(*given: Any) -> Any:
            self._refuse_foreign_recomputation()
            return kernel(*given)

        return kernel if self._is_repeatable else guarded_kernel

    def _refuse_foreign_recomputation(self) -> None:
        if not self._operator.info.flags & BACKWARD:
            _checkpoint.refuse_foreign_recomputation(self._name)

    def _call_once(self, signature: Signature, *given: Any) -> Any:
        operator = self._operator
        self._refuse_foreign_recomputation()
        if signature.form is Form.PLAIN and operator.is_masked and _checkpoint.is_within():
            # A reentrant checkpoint asks for the intermediates only when it recomputes.
            return pack(operator.select(signature, operator.call(operator.split(given)[0]), ()))
        call = operator.binding(signature.form).call
        with _private.below_inplace_or_view():
            return _checkpoint.call_once(self._name, signature.name, call, given)

    def _fake(self, signature: Signature, *given: Any) -> Any:
        if _private.is_compiling_a_package():
            _private.make_packages_stop_at_a_failed_op()
        operator = self._operator
        args, masks = operator.split(given)
        outputs = operator.select(signature, _fake.infer(operator.handle, args), masks)
        return pack(_fake.make_tensors(operator.info, args, outputs))

    def _functionalize(
        self, signature: Signature, mode: Any, op: Any, types: Any, given: Any, keywords: Any
    ) -> Any:
        """Every graph passes through here on its way to a compiler or to ONNX."""
        operator = self._operator
        if _onnx.is_exporting():
            with mode:
                return _onnx.emit(operator, signature, *operator.split(given))
        if not _PLAIN_TYPES.issuperset(types):
            return mode.__torch_dispatch__(op, types, given, keywords)
        # Torch's functionalization may drop an effectful write, and fails on a lazy conjugation.
        is_complex = any(isinstance(x, torch.Tensor) and x.is_complex() for x in flatten(given))
        if signature.form is Form.WRITING and (self._is_effectful or is_complex):
            with mode:
                outputs = unpack(self._call(Form.COPYING, *given), len(operator.info.outputs))
                copy_back(operator.info, given, outputs)
            return pack(operator.select(signature, outputs, ()))
        if signature.form in self._twins and _private.is_compiling_a_package():
            op, given = self._for_package(signature, op, given)
        if not self._is_effectful:
            return mode.__torch_dispatch__(op, types, given, keywords)
        _effects.refuse_subgraph(self._name)
        with _effects.kept_in_its_pass():
            return mode.__torch_dispatch__(op, types, given, keywords)

    def _view(self, signature: Signature, *given: Any) -> Any:
        operator = self._operator
        args, _ = operator.split(given)
        if not operator.is_reshape and needs_recording(args):
            return pack(operator.select(signature, self._gradient().record(args), ()))
        inferred = _fake.infer(operator.handle, args)
        pairs = zip(operator.info.outputs, inferred, strict=True)
        views = [shape and args[output.alias].reshape(shape[0]) for output, shape in pairs]
        return pack(operator.select(signature, views, ()))

    def _in_place(self, signature: Signature, *given: Any) -> Any:
        operator = self._operator
        return pack(operator.select(signature, operator.write(operator.split(given)[0]), ()))

    def _write_resolved(self, *given: Any) -> Any:
        """For lazily conjugated tensors. Torch's fallback needs an op that returns them."""
        resolved = [each(_resolved, arg) for arg in given]
        result = self._call(Form.WRITING, *resolved)
        for index in self._operator.written:
            for target, written in zip(items(given[index]), items(resolved[index]), strict=True):
                if written is not target:
                    target.copy_(written)
        return result
