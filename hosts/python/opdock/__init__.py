"""Tensor operators from plugins, on the arrays of NumPy, PyTorch, JAX or any DLPack library.

>>> opdock.load("demo.so")
>>> opdock.ops.demo.scale_rows(x, w, bias=1.0)
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from opdock import _native, _numpy_version
from opdock._errors import Error
from opdock._errors import Warning as Warning  # not in __all__, where it would hide the built-in
from opdock._files import Changes, PluginFile
from opdock._namespace import Namespace
from opdock._op import Op
from opdock._profile import Profile
from opdock._runtime import Runtime, default_runtime
from opdock._tensor import ReplicaSharding, Tensor, constant
from opdock._vjp import vjp

if TYPE_CHECKING:
    from opdock._check import CheckError, CheckReport, Finding, check
    from opdock._compile import compile as compile  # not in __all__, like Warning
    from opdock._einsum_path import EinsumPath, EinsumStep, einsum_path
    from opdock._foreign import ForeignOp
    from opdock._infer import Meta, infer

__all__ = [
    "Changes",
    "CheckError",
    "CheckReport",
    "EinsumPath",
    "EinsumStep",
    "Error",
    "Finding",
    "ForeignOp",
    "Meta",
    "Namespace",
    "Op",
    "PluginFile",
    "Profile",
    "ReplicaSharding",
    "Runtime",
    "Tensor",
    "check",
    "constant",
    "default_runtime",
    "einsum",
    "einsum_path",
    "files",
    "infer",
    "load",
    "ops",
    "profile",
    "reload",
    "unload",
    "vjp",
]
__version__ = _native.version

_numpy_version.refuse_old_numpy()

ops = default_runtime.ops
"""The ops of the default runtime, as a Namespace: `ops.add`, `ops.demo.scale_rows`."""
load = default_runtime.load
reload = default_runtime.reload
unload = default_runtime.unload
files = default_runtime.files
profile = default_runtime.profile
einsum = default_runtime.einsum

# These take longer to import than all the rest together.
_IMPORTED_ON_USE = {"Meta": "opdock._infer", "infer": "opdock._infer"}
_IMPORTED_ON_USE["compile"] = "opdock._compile"
_IMPORTED_ON_USE["ForeignOp"] = "opdock._foreign"
_IMPORTED_ON_USE |= dict.fromkeys(
    ["EinsumPath", "EinsumStep", "einsum_path"], "opdock._einsum_path"
)
_IMPORTED_ON_USE |= dict.fromkeys(
    ["CheckError", "CheckReport", "Finding", "check"], "opdock._check"
)


def __dir__() -> list[str]:
    return [*__all__, "Warning", "__version__", "compile"]


if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _IMPORTED_ON_USE:
            raise AttributeError(f"module 'opdock' has no attribute {name!r}")
        return getattr(importlib.import_module(_IMPORTED_ON_USE[name]), name)
