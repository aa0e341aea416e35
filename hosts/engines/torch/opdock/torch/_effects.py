"""Makes an effectful op run once for each call and in program order, or refuses to trace it."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.fx import traceback as fx_traceback

from opdock.torch import _private
from opdock.torch._signature import Signature
from opdock.torch._values import flatten


def keep_calls(
    op: _private.OpOverload, signature: Signature, library: torch.library.Library
) -> None:
    """Tells torch's graphs and compilers that no call of `op` may be merged, moved or dropped."""
    if signature.declaration.is_mutable(signature.form.value):
        _private.refuse_in_torchscript(
            op, "effectful and in place; use the op that is not in place"
        )
    else:
        _private.declare_ordered_effect(op, library)


def refuse_tracing(name: str) -> None:
    """For a call on real tensors. A tracer would run it, and may make a constant of its result."""
    if _private.is_in_tracer():
        raise RuntimeError(
            f"{name}: it is effectful, and tracing on real tensors would run it; use "
            'torch.compile, torch.export.export, or make_fx with tracing_mode="fake"'
        )


def refuse_subgraph(name: str) -> None:
    if _private.is_in_subgraph():
        raise RuntimeError(
            f"{name}: it is effectful, which PyTorch can't compile within torch.cond, a loop "
            "operator or nested_compile_region; call it outside that"
        )


@contextlib.contextmanager
def kept_in_its_pass() -> Iterator[None]:
    """Keeps the partitioner from moving the nodes that are traced here to the other pass."""
    from torch.utils.checkpoint import CheckpointPolicy

    meta = fx_traceback.get_current_meta()
    previous = dict(meta)
    if not _private.is_tracing_backward():
        meta["recompute"] = CheckpointPolicy.MUST_SAVE
    else:  # torch 2.10 forgets this tag in the backward of an autograd.Function
        meta["partitioner_tag"] = "is_backward"
    try:
        yield
    finally:
        meta.clear()
        meta.update(previous)


def check_vmap(name: str, call: Callable[..., Any], *args: Any) -> Any:
    """Holds a call under torch.vmap to that vmap's `randomness`.

    With a mapped input each item gets its own call. Without one, all items share a single call.
    """
    vmap = _private.current_vmap()
    is_mapped = any(
        isinstance(arg, torch.Tensor) and _private.transform_level_of(arg) == vmap.level()
        for arg in flatten(args)
    )
    if is_mapped and vmap.randomness() == "same":
        raise RuntimeError(
            f"{name}: it is effectful, so each item gets its own call, but vmap has "
            'randomness="same"'
        )
    if not is_mapped and vmap.randomness() != "same":
        raise RuntimeError(
            f"{name}: it is effectful and vmap maps none of its inputs, so all items would share "
            'one call; map an input, or pass randomness="same"'
        )
    with _private.below_vmap_mode():
        return call(*args)
