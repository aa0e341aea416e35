"""Every private name of PyTorch that the adapter uses, by the feature that needs it.

PyTorch may drop any of them in a release. Each section says what happens then.
"""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import sys
from collections.abc import Callable, Iterator, Sequence
from types import FrameType
from typing import Any

import torch
from torch.autograd import forward_ad

from opdock._feature import Feature
from opdock.torch._native import has_dual_level
from opdock.torch._values import flatten

_ENGINE = f"PyTorch {torch.__version__}"

# What `torch.ops.NAMESPACE.NAME.default` is. Its `overloadpacket` is `torch.ops.NAMESPACE.NAME`.
OpOverload = Any


# ---- Every op needs these. Without one, the import fails.

_ops = Feature(_ENGINE)
below_autograd = _ops.find("torch._C:_AutoDispatchBelowAutograd")
is_in_transform = _ops.find("torch._C:_are_functorch_transforms_active")
_is_forward_grad_enabled = _ops.find("torch._C:_is_fwd_grad_enabled")
FakeTensor = _ops.find("torch._subclasses:FakeTensor")
FunctionalTensor = _ops.find("torch._subclasses.functional_tensor:FunctionalTensor")
FunctionalTensorMode = _ops.find("torch._subclasses.functional_tensor:FunctionalTensorMode")
assume = _ops.find("torch:_check")
_ops.find("torch.autograd.forward_ad:_current_level")
_ops.find("torch:ops.aten.relu._op")
_ops.find("torch:ops.aten.relu.default._op")
_ops.find("torch:ops.aten.relu.default._overloadpacket")
if not _ops:
    raise ImportError(", ".join(_ops.missing))


def is_in_forward_mode() -> bool:
    """A graph of Dynamo's enters the dual level without setting Python's variable."""
    return has_dual_level() or forward_ad._current_level >= 0


def is_compiling_a_package() -> bool:
    """Whether AOTInductor is at work on this thread."""
    state = getattr(sys.modules.get("torch._inductor.virtualized"), "V", None)
    return getattr(state, "aot_compilation", False) is True


def entry_of(op: OpOverload) -> Any:
    """The function that calls the dispatcher. It stays the same when `op` gets another state."""
    return op._op


def set_tags(op: OpOverload, tags: list[torch.Tag]) -> None:
    """For an op that was defined without them. Only Python's side of torch sees them."""
    op._tags = tags
    op._nondeterministic_seeded = torch.Tag.nondeterministic_seeded in tags


def state_of(op: OpOverload, packet: Any) -> dict[str, Any]:
    """The attributes that make an overload of `packet` stand for `op`."""
    return vars(op) | {"_overloadpacket": packet}


# ---- These only save time. Without them, calls are slower.


def _any_requires_grad_in_python(*args: Any) -> bool:
    return any(isinstance(arg, torch.Tensor) and arg.requires_grad for arg in flatten(args))


_any_requires_grad = (
    Feature(_ENGINE).find("torch._C:_any_requires_grad") or _any_requires_grad_in_python
)
_is_grad_enabled = torch.is_grad_enabled


def needs_recording(args: Sequence[Any]) -> bool:
    """Whether autograd, in either mode, must see a call with these arguments."""
    if _is_grad_enabled() and _any_requires_grad(*args):
        return True
    return bool((has_dual_level() or forward_ad._current_level >= 0) and _is_forward_grad_enabled())


_will_run = Feature(_ENGINE).find("torch._C:_will_engine_execute_node")


def is_asked_for(node: Any) -> bool:
    """Whether the running backward pass uses a gradient for this node. True if in doubt."""
    try:
        return _will_run is None or bool(_will_run(node))
    except RuntimeError:  # it is a leaf that torch.autograd.grad asks for, or no pass is running
        return True


_shortcut = Feature(_ENGINE)
_parse_dispatch_key = _shortcut.find("torch._C:_dispatch_key_parse")
_REGISTER_BUILTIN = "torch.jit._builtins:_register_builtin"
_register_builtin = _shortcut.find(_REGISTER_BUILTIN)


def shortcut_config() -> dict[str, Any] | None:
    """The private part of what native/shortcut.cc reads, or None if there can be no shortcut."""
    if not _shortcut:
        return None
    keys = {
        "autograd": "AutogradFunctionality",
        "functorch": "FuncTorchDynamicLayerFrontMode",
        "vmap": "VmapMode",
        "dispatch_mode": "Python",
    }
    try:
        numbers = {role: int(_parse_dispatch_key(key)) for role, key in keys.items()}
    except RuntimeError:  # a key has been renamed
        return None
    return {**numbers, "forward_ad": vars(forward_ad), "forward_ad_level": "_current_level"}


def wrap_entries(op: OpOverload, wrap: Callable[[Any], Any]) -> None:
    """Sends each call from Python through wrap(entry). For the shortcut and for effectful ops."""
    for holder in (op, op.overloadpacket):
        holder._op = wrap(holder._op)
    # TorchScript knows an op by its packet's entry.
    _register_builtin(op.overloadpacket._op, op.name())


# ---- Substitution. Without one of these, it substitutes nothing and says so.

substitution = Feature(_ENGINE)
_ops_with_key = substitution.find("torch._C:_dispatch_get_registrations_for_dispatch_key")
_has_kernel = substitution.find("torch._C:_dispatch_has_computed_kernel_for_dispatch_key")
_has_own_kernel = substitution.find("torch._C:_dispatch_has_kernel_for_dispatch_key")
_DispatchKey = substitution.find("torch._C:DispatchKey")
_DispatchKeySet = substitution.find("torch._C:DispatchKeySet")
substitution.find("torch._C:DispatchKeySet.raw_repr")
substitution.find("torch:ops.aten.relu.default._schema")
substitution.find("torch:Tensor._cdata")

COMPOSITE = "CompositeImplicitAutograd"


def schema_of(op: OpOverload) -> Any:
    return op._schema


def composite_ops() -> list[str]:
    """The ops that are made of others, for autograd too."""
    return [name for name in _ops_with_key(COMPOSITE) if not _has_own_kernel(name, "CPU")]


def is_composite(name: str, backend: str) -> bool:
    explicit = (backend, "CompositeExplicitAutograd", "CompositeExplicitAutogradNonFunctional")
    return _has_own_kernel(name, COMPOSITE) and not any(_has_own_kernel(name, k) for k in explicit)


def has_kernel(name: str, backend: str) -> bool:
    return bool(_has_kernel(name, backend))


def key_set_of(*keys: str) -> int:
    """The bits of a DispatchKeySet."""
    bits = 0
    for key in keys:
        bits |= _DispatchKeySet(getattr(_DispatchKey, key)).raw_repr()
    return bits


def impl_address(tensor: torch.Tensor) -> int:
    return int(tensor._cdata)


# ---- Forward mode, and gradients under torch.func. Without these, such a call is refused.

transforms = Feature(_ENGINE)
SingleLevelFunction = transforms.find("torch.autograd.function:_SingleLevelFunction")
allow_single_level_function = transforms.find(
    "torch._functorch.utils:enable_single_level_autograd_function"
)
set_forward_grad_enabled = transforms.find("torch.autograd.forward_ad:_set_fwd_grad_enabled")


# ---- AOTInductor. Without these, a package treats an op's failure as that PyTorch does.


@functools.cache
def make_packages_stop_at_a_failed_op() -> None:
    """PyTorch 2.10's packages ignore an op's status, and go on with what it has not written."""
    wrapper = Feature(_ENGINE).find("torch._inductor.codegen.cpp_wrapper_cpu:CppWrapperCpu")
    write_call = getattr(wrapper, "generate_fallback_kernel_with_runtime_lookup_aot", None)
    if write_call is None:
        return

    def write_checked_call(self: Any, *args: Any, **keywords: Any) -> None:
        write = self.writeline

        def write_checked(line: object) -> None:
            if isinstance(line, str) and line.startswith("aoti_torch_proxy_executor_call_function"):
                line = f"AOTI_TORCH_ERROR_CODE_CHECK({line.removesuffix(';')});"
            write(line)

        self.writeline = write_checked
        try:
            write_call(self, *args, **keywords)
        finally:
            self.writeline = write

    wrapper.generate_fallback_kernel_with_runtime_lookup_aot = write_checked_call


# ---- torch.compile. If a compiled function hides its graph, any reload refuses its backward pass.


def compiled_backward_passes() -> Iterator[tuple[Any, str | None]]:
    """The autograd Function of each compiled graph, and the code of its backward pass if known."""
    for function in torch.autograd.Function.__subclasses__():
        if hasattr(function, "_lazy_backward_info") or function.__name__ == "CompiledFunction":
            # A function from the cache on disk has no module either.
            module = getattr(getattr(function, "_lazy_backward_info", None), "bw_module", None)
            yield function, module and module.print_readable(print_output=False)


# ---- DTensor. Without the handlers, a warning says that ops take no DTensors. Without is_fake, a
# call gathers the shards that a compiled graph would gather.

_is_fake = Feature(_ENGINE).find("torch._subclasses.fake_tensor:is_fake")


def may_be_fake(tensor: torch.Tensor) -> bool:
    return _is_fake is None or bool(_is_fake(tensor))


def dtensor_handlers() -> tuple[Feature, dict[OpOverload, Any]]:
    """DTensor's handlers for single ops. This imports DTensor, which takes seconds."""
    feature = Feature(_ENGINE)
    name = "torch.distributed.tensor:DTensor._op_dispatcher._custom_op_handlers"
    return feature, feature.find(name)


# ---- Effectful ops. Without one of these, they are left out of torch.ops with a warning.

effects = Feature(_ENGINE)
below_inplace_or_view = effects.find("torch._C:_AutoDispatchBelowADInplaceOrView")
disable_dispatch_modes = effects.find("torch.utils._python_dispatch:_disable_current_modes")
current_vmap = effects.find("torch._functorch.pyfunctorch:retrieve_current_functorch_interpreter")
transform_level_of = effects.find("torch._C:_functorch.maybe_get_level")
_backward_pass_id = effects.find("torch._C:_current_graph_task_id")
_get_dispatch_mode = effects.find("torch._C:_get_dispatch_mode")
_FAKE_MODE = effects.find("torch._C:_TorchDispatchModeKey.FAKE")
_register_effect = effects.find("torch.library:_register_effectful_op")
_ORDERED = effects.find("torch._library.effects:EffectType.ORDERED")
_exclude_keys = effects.find("torch._C:_ExcludeDispatchKeyGuard")
_key_set = effects.find("torch._C:DispatchKeySet")
_VMAP_MODE = effects.find("torch._C:DispatchKey.FuncTorchVmapMode")
effects.find(_REGISTER_BUILTIN)
# The functions below look for these on the stack, and would miss them under other names.
effects.find("torch.autograd.graph:_engine_run_backward")
effects.find("torch.jit._trace:_get_trace_graph")
effects.find("torch._higher_order_ops.cond:cond")

# The functions that run a program to record it. Torch has no flag for all of them and one thread.
_TRACERS = {"Tracer.trace", "trace", "trace_module", "_get_trace_graph", "export"}
_TRACER_MODULES = ("torch.fx.", "torch.jit.", "torch.onnx", "torch.export")
# The operators whose subgraphs drop an effectful call, or its gradient.
_SUBGRAPH_MODULES = {
    f"torch._higher_order_ops.{name}"
    for name in (
        "cond",
        "switch",
        "while_loop",
        "map",
        "scan",
        "associative_scan",
        "invoke_subgraph",
    )
}


def declare_ordered_effect(op: OpOverload, library: torch.library.Library) -> None:
    _register_effect(op, _ORDERED, lib=library)


def refuse_in_torchscript(op: OpOverload, reason: str) -> None:
    """Registers the op under a name that TorchScript can't find, and quotes in its error."""
    _register_builtin(op.overloadpacket.op, f"{op.name()} ({reason})")


def below_vmap_mode() -> contextlib.AbstractContextManager[None]:
    guard: contextlib.AbstractContextManager[None] = _exclude_keys(_key_set(_VMAP_MODE))
    return guard


def is_in_fake_mode() -> bool:
    return _get_dispatch_mode(_FAKE_MODE) is not None


def is_in_backward() -> bool:
    return bool(_backward_pass_id() != -1)


def _frames() -> Iterator[FrameType]:
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        yield frame
        frame = frame.f_back


def is_in_tracer() -> bool:
    for frame in _frames():
        is_named_so = frame.f_code.co_qualname in _TRACERS
        if is_named_so and frame.f_globals.get("__name__", "").startswith(_TRACER_MODULES):
            return True
    return False


def is_in_subgraph() -> bool:
    return any(frame.f_globals.get("__name__") in _SUBGRAPH_MODULES for frame in _frames())


def is_tracing_backward() -> bool:
    """A graph may itself be compiled within a backward pass, so the innermost frame decides."""
    candidates = ("Tracer.trace", "_engine_run_backward")
    names = (frame.f_code.co_qualname for frame in _frames())
    return next((name for name in names if name in candidates), None) == "_engine_run_backward"


@dataclasses.dataclass
class Regions:
    """The checkpointed regions around a call, each as torch's own object for it."""

    recording: list[Any] = dataclasses.field(default_factory=list)  # those in their forward pass
    recomputed: Any = None  # the one that is being recomputed, around all of those
    backward_pass: Any = None  # the id of the pass that recomputes it, or None


def checkpoint_regions() -> Regions:
    """Reads the local variables of torch.utils.checkpoint, which has no interface for this.

    If they are renamed, a recomputation finds no recorded result or counts as another library's.
    Both cases are refused.
    """
    regions = Regions()
    for frame in _frames():
        if frame.f_globals.get("__name__") != "torch.utils.checkpoint":
            continue
        function, variables = frame.f_code.co_qualname, frame.f_locals
        if function == "CheckpointFunction.forward":
            regions.recording.append(variables.get("ctx"))
        elif generator := getattr(variables.get("gen"), "gi_frame", None):
            regions.recording.append(generator.f_locals.get("new_frame"))
        elif function == "CheckpointFunction.backward" and "outputs" not in variables:
            regions.recomputed, regions.backward_pass = variables.get("ctx"), _backward_pass_id()
        elif function.endswith(".unpack_hook"):
            regions.recomputed = variables.get("frame")
            regions.backward_pass = variables.get("gid", -1)
        if regions.backward_pass is not None:
            break
    return regions
