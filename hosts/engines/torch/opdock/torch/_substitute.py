"""Runs a model that knows nothing of opdock on opdock's kernels."""

from __future__ import annotations

import functools
from collections.abc import Iterable
from typing import Any, Self

import torch

from opdock._errors import Error, warn
from opdock._runtime import default_runtime
from opdock._substitution import Report, check_ops, check_policy, mapped_types
from opdock.torch import _exclusive, _native, _private
from opdock.torch._targets import MAKES_VIEW, Target, find_target

_ENGINE = f"PyTorch {torch.__version__}"

# Those that have not been undone. The last is the active one.
_started: list[Substitution] = []
_targets: dict[str, Target | None] = {}


class Substitution:
    """What `substitute` returns. It is active until `undo`, or the end of its `with` block."""

    __module__ = "opdock.torch"

    def __init__(self, native: _native.Interception) -> None:
        self._native = native
        self._intercepted: set[str] = set()

    def report(self) -> Report:
        """For each of PyTorch's ops: which kernel has served its calls, or why none has."""
        mapped = {target.title for target in _known_targets()}

        def lacks_kernel(title: str) -> bool:
            is_unmapped = title.startswith("aten::") and title not in mapped
            target = find_target(title) if is_unmapped else None
            return target is not None and target.refusal != MAKES_VIEW

        return Report.from_json(self._native.report(lacks_kernel))

    def undo(self) -> None:
        """Gives the ops back to PyTorch, or to the substitution that was active before."""
        _exclusive.run_exclusively(self._stop)
        self._native.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_exception: object) -> None:
        self.undo()

    def _start(self) -> None:
        if _started:
            _started[-1]._deactivate()
        _started.append(self)
        self._activate()

    def _stop(self) -> None:
        if self not in _started:
            return
        is_active = self is _started[-1]
        _started.remove(self)
        if is_active:
            self._deactivate()
            if _started:
                _started[-1]._activate()

    def _activate(self) -> None:
        self._native.activate(_composite_ops())
        self._intercept_new()

    def _deactivate(self) -> None:
        self._native.deactivate()
        self._intercepted.clear()

    def _intercept_new(self) -> None:
        for target in _known_targets():
            if target.title in self._intercepted:
                continue
            self._intercepted.add(target.title)
            if target.refusal:
                self._native.leave(target.title, target.refusal)
            else:
                self._native.intercept(target)


def substitute(
    ops: Iterable[Any] | str | None = None,
    policy: str = "faster",
    *,
    constants: torch.nn.Module | Iterable[torch.Tensor] = (),
    verify: bool = True,
) -> Substitution:
    """Runs PyTorch's own ops on opdock's kernels, on all threads, from now on.

        with opdock.torch.substitute() as substitution:
            model(x)
        print(substitution.report())

    Each kernel's results are first compared with PyTorch's on a call's inputs. A kernel whose
    results differ is never used.

    ops: limits this to some of PyTorch's ops, such as "addmm", or of opdock's, such as "matmul".
    policy: "faster" uses a kernel only if it also beats PyTorch's in a timed run. "always" uses
        every kernel that is right.
    constants: a module whose parameters will not change, or such tensors. Kernels may then keep a
        packed copy of each.
    verify: False skips the comparison, to test a mapping on its own.
    """
    _find_targets()
    if isinstance(ops, Iterable) and not isinstance(ops, str):
        ops = [str(op) if callable(op) else op for op in ops]
    names = check_ops(ops, {name for target in _known_targets() for name in target.names})
    native = _native.Interception(
        default_runtime._handle, _ENGINE, check_policy(policy), names, bool(verify)
    )
    tensors = _constant_tensors(constants)
    substitution = Substitution(native)
    if obstacle := _prepare():
        warn(f"nothing is substituted in {_ENGINE}: {obstacle}")
        return substitution
    for tensor in tensors:
        native.declare_constant(_private.impl_address(tensor))
    _exclusive.run_exclusively(substitution._start)
    return substitution


def _constant_tensors(constants: object) -> list[torch.Tensor]:
    """Aliases, which keep the memory even if a parameter is given other data."""
    if isinstance(constants, torch.nn.Module):
        constants = constants.parameters()
    is_collection = isinstance(constants, Iterable) and not isinstance(constants, torch.Tensor)
    given: Any = constants
    tensors: list[Any] = list(given) if is_collection else [given]
    if not all(isinstance(tensor, torch.Tensor) for tensor in tensors):
        raise Error(f"constants must be a module or tensors, not {type(constants).__name__}")
    dtypes = (torch.float16, torch.bfloat16, torch.float32, torch.float64, torch.int8, torch.uint8)
    return [
        tensor.detach()
        for tensor in tensors
        if type(tensor) in (torch.Tensor, torch.nn.Parameter)
        and (tensor.is_cpu and tensor.layout == torch.strided and not tensor.is_nested)
        and (tensor.dtype in dtypes and tensor.numel() > 0)
    ]


def _find_targets() -> None:
    default_runtime._catalog.refresh()
    for name in mapped_types("aten") if _private.substitution else []:
        if _targets.get(name) is None:
            is_new = name not in _targets
            _targets[name] = find_target(name)
            if is_new and _targets[name] is None:
                warn(f'a plugin maps "{name}" of the dialect aten, but {_ENGINE} has no such op')


def _known_targets() -> list[Target]:
    return [target for target in list(_targets.values()) if target]


def _follow_plugins(_names: object) -> None:
    if _started:
        _find_targets()
        _exclusive.run_exclusively(lambda: _started[-1]._intercept_new() if _started else None)


@functools.cache
def _composite_ops() -> list[str]:
    return _private.composite_ops()


@functools.cache
def _prepare() -> str:
    """Why this PyTorch's ops can't be intercepted, or nothing."""
    if not _private.substitution:
        return "it lacks " + ", ".join(_private.substitution.missing)

    def probe() -> None:
        arguments = torch.empty(0, device="cpu"), 0.5, 3, True, "text", [7], None
        _native.probe_dispatcher(lambda: torch.ops.opdock_private.probe(*arguments))

    try:
        # On a thread of its own, where none of the caller's modes are active.
        _exclusive.run_exclusively(probe)
    except Error as error:
        return str(error)
    default_runtime._catalog.watch(_follow_plugins)
    return ""
