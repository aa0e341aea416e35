"""Keeps torch.compile from serving a graph that it traced through another version of a plugin.

Its caches know an op only by name, while a graph also holds the op's shapes and its backward op.
"""

from __future__ import annotations

import hashlib
from collections.abc import Mapping
from typing import Any

import torch

from opdock._schema import OpInfo
from opdock.torch import _private

_MARK = "+opdock-"
_versions: dict[str, str] = {}  # of each op that has ever been loaded
_tag = ""
_has_traced = False
_outdated: set[str] = set()  # the ops that have changed since they may have been traced


def versions_of(ops: Mapping[str, OpInfo]) -> dict[str, str]:
    """For each op, a text that tells its versions apart, in other processes too."""

    def version_of(op: OpInfo, callers: tuple[str, ...]) -> str:
        # The plugin's digest stands for the op's code. Other plugins' kernels compute the same.
        own = str(op._replace(kernels=(), file="", plugin_serial=0))
        target, callers = op.invoke.partition("(")[0].strip(), (*callers, op.name)
        names = {target, f"{op.name.rpartition('.')[0]}.{target}"}.difference(callers)
        return own + "".join(version_of(ops[n], callers) for n in sorted(names) if n in ops)

    return {name: version_of(op, ()) for name, op in ops.items()}


def note_versions(versions: Mapping[str, str]) -> None:
    """`versions` has all ops that are loaded now."""
    global _tag
    if _has_traced:
        _outdated.update(name for name, now in versions.items() if _versions.get(name, now) != now)
    _versions.update(versions)
    _tag = hashlib.sha256(ascii(sorted(versions.values())).encode()).hexdigest()[:32]


def drop_outdated_graphs() -> None:
    """It waits for a thread that is compiling, so the caller must hold no lock."""
    global _has_traced
    if names := _outdated.copy():
        torch.compiler.reset()
        _refuse_pending_backward(names)
        _has_traced = False
        _outdated.difference_update(names)


def _refuse_pending_backward(names: set[str]) -> None:
    """A result of an old graph holds that graph's backward pass, which would run the new code."""

    def refuse(*_: Any) -> None:
        raise RuntimeError(
            f"a reload has changed {', '.join(sorted(names))} since this graph was compiled; call "
            "the compiled function again"
        )

    namespaces = {name.rpartition(".")[0] or "opdock" for name in names}
    for function, code in _private.compiled_backward_passes():
        if not code or any(f"torch.ops.{namespace}." in code for namespace in namespaces):
            function.backward = staticmethod(refuse)


def note_tracing() -> None:
    """Puts the plugins' versions in the keys of the caches on disk, after the user's own tag.

    Dynamo traces an op before it looks into any of those caches, so this comes early enough.
    """
    global _has_traced
    _has_traced = True
    config = torch.compiler.config
    config.cache_key_tag = config.cache_key_tag.partition(_MARK)[0] + _MARK + _tag
