"""The extension, built from ../../native."""

from collections.abc import Callable
from typing import Any

from opdock._native import RuntimeHandle

def find_torch() -> None:
    """Looks up the stable C interface of the torch that has been imported."""

def prepare_shortcut(runtime: RuntimeHandle, config: dict[str, Any], /) -> bool:
    """Whether `shortcut` can be used."""

def shortcut(entry: object, /) -> object:
    """Calls `entry`, with autograd switched off where it would have nothing to do."""

def has_dual_level() -> bool:
    """Whether forward-mode autograd is in use. False if this PyTorch can't tell."""

def has_free_slot() -> bool:
    """Whether Kernel.attach can be used once more."""

def attach_carrier(namespace: str, name: str, /) -> None:
    """Makes an op of torch's one that Kernel.carry can call."""

class Declaration:
    """An op as it is now; see ../../native/declaration.h. A form is the value of a Form."""

    namespace: str
    forms: list[int]
    is_repeatable: bool
    is_reshape: bool
    autocast: list[tuple[str, str]]
    digest: str
    def __init__(self, runtime: RuntimeHandle, name: str, /) -> None: ...
    def name(self, form: int, digest: str, is_twin: bool, /) -> str: ...
    def schema(self, form: int, is_carrier: bool, is_twin: bool, /) -> str: ...
    def has_twin(self, form: int, /) -> bool: ...
    def returned(self, form: int, /) -> list[int]: ...
    def is_mutable(self, form: int, /) -> bool: ...
    def is_conservative(self, form: int, /) -> bool: ...
    def is_optional(self, arg: int, /) -> bool: ...
    def take_over(self, digest: str, /) -> bool:
        """Whether libopdock_torch.so has defined these ops. If so, it drops its kernels."""

class Kernel:
    """A native kernel for torch's dispatcher."""

    def __init__(self, declaration: Declaration, form: int, /) -> None: ...
    def bind(self, op: int, /) -> None:
        """Makes it call the OpdockOp at that address."""
    def attach(self, namespace: str, name: str, /) -> None:
        """Registers it for an op of torch's. That can't be undone."""
    def carry(self, carrier: object, args: tuple[Any, ...], /) -> Any:
        """Calls a carrier op, which runs this kernel."""

def probe_dispatcher(call_probe: Callable[[], object], /) -> None:
    """Raises unless this PyTorch's dispatcher is as ../../native/dispatcher.h expects."""

class Interception:
    """A substitution. One at a time is active, and serves the ops that are intercepted."""

    def __init__(
        self,
        runtime: RuntimeHandle,
        engine: str,
        policy: str,
        ops: list[str] | None,
        verifies: bool,
        /,
    ) -> None: ...
    def activate(self, composite_ops: list[str], /) -> None:
        """Also starts to time the other ops, where the composite ones count as their parts."""
    def deactivate(self) -> None:
        """Gives all ops back to PyTorch."""
    def intercept(self, target: Any, /) -> None:
        """Takes a _targets.Target. It must be active."""
    def leave(self, title: str, reason: str, /) -> None:
        """Says why the calls of an op that has a mapping are not intercepted."""
    def declare_constant(self, tensor: int, /) -> None:
        """Takes the address of a TensorImpl, and keeps a reference until `close`."""
    def close(self) -> None: ...
    def report(self, lacks_kernel: Callable[[str], bool], /) -> bytes:
        """As JSON. The function chooses among the ops that have been timed."""
