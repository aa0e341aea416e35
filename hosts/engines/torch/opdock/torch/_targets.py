"""The op of PyTorch's that a mapping of the dialect "aten" is for."""

from __future__ import annotations

import dataclasses

import torch

from opdock.torch import _private

MAKES_VIEW = "it makes a view"
_BACKENDS = ["CPU", "CUDA"] if torch.version.cuda else ["CPU"]


@dataclasses.dataclass
class Hook:
    key: str  # the dispatch key whose kernel it takes the place of
    backend: str  # a backend's key that reaches that kernel
    # For a composite op, the sets of keys of a call that has at most autograd above its backend.
    plain_keys: list[int]


@dataclasses.dataclass
class Target:
    """../../substitute/interception.cc reads these."""

    type: str  # as the mapping has it
    name: str
    overload: str
    title: str  # as PyTorch has it: "aten::add.Tensor"
    names: list[str]  # by which `ops` may choose it
    args: list[tuple[str, bool]]  # each name, and whether it is a dtype
    result_count: int
    dropout: int | None  # the argument that says whether it draws random numbers
    refusal: str  # why it is never intercepted, if that is so
    hooks: list[Hook]


def find_target(type_name: str) -> Target | None:
    """For "addmm", "add.Tensor" or "torchvision::nms". None if PyTorch has no such op."""
    namespace, _, own_name = type_name.rpartition("::")
    base, _, overload = own_name.partition(".")
    packet = getattr(getattr(torch.ops, namespace or "aten"), base, None)
    op = getattr(packet, overload or "default", None)
    if op is None:
        return None
    schema, title = _private.schema_of(op), op.name()
    short = title.removeprefix("aten::")
    names = [argument.name for argument in schema.arguments]
    is_random = torch.Tag.nondeterministic_seeded in op.tags

    refusal = ""
    if schema.is_mutable:
        refusal = "it writes in place"
    elif any(result.alias_info for result in schema.returns):
        refusal = MAKES_VIEW
    elif is_random and "dropout_p" not in names:
        refusal = "it draws random numbers"
    elif not schema.returns or any(str(result.type) != "Tensor" for result in schema.returns):
        refusal = "it returns something other than tensors"
    return Target(
        type_name,
        schema.name,
        schema.overload_name,
        title,
        [type_name, title, schema.name, short, base, f"aten.{short}", str(op), str(packet)],
        [(arg.name, "ScalarType" in str(arg.real_type)) for arg in schema.arguments],
        len(schema.returns),
        names.index("dropout_p") if is_random and not refusal else None,
        refusal,
        [] if refusal else _hooks_of(title),
    )


def _hooks_of(title: str) -> list[Hook]:
    """A composite op must stay one, since autograd and the tracers see it as its parts."""
    backends = [backend for backend in _BACKENDS if _private.has_kernel(title, backend)]
    composite = [backend for backend in backends if _private.is_composite(title, backend)]
    hooks = [Hook(backend, backend, []) for backend in backends if backend not in composite]
    if composite:
        plain = [_private.key_set_of(b, key) for b in composite for key in (b, "Autograd" + b)]
        hooks.append(Hook(_private.COMPOSITE, composite[0], plain))
    return hooks
