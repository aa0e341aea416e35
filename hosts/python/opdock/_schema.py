"""OpdockOpInfo in Python, and what it says of an op's signature and documentation."""

from __future__ import annotations

import keyword
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    import inspect

# OPDOCK_ARG_*
LIST, OPTIONAL, TAKES_TENSOR, NO_DATA, INTERMEDIATE, INPLACE, VIEW = (1 << bit for bit in range(7))
KERNEL_ONLY = 1 << 8
# OPDOCK_OP_*
EFFECTFUL, BACKWARD = 1, 2
# OPDOCK_SOURCE_*
FROM_DEFAULT, FROM_ARG, FROM_OUTPUT, FROM_OUTPUT_GRAD = range(4)


class ArgInfo(NamedTuple):
    name: str
    type_name: str
    is_tensor: bool
    flags: int
    has_default: bool
    default: Any
    alias: int  # of an output that is in place or a view: the index of its argument


class OpInfo(NamedTuple):
    name: str
    schema: str
    doc: str
    rule: str
    invoke: str
    plugin: str
    plugin_version: str
    args: tuple[ArgInfo, ...]
    outputs: tuple[ArgInfo, ...]
    kernels: tuple[tuple[str, str, str], ...]  # key, label, plugin
    backward: str | None
    backward_args: tuple[tuple[int, int], ...]  # FROM_*, index
    backward_outputs: tuple[int, ...]
    flags: int
    file: str
    properties: tuple[tuple[str, str], ...]  # key, value
    plugin_serial: int  # changes when a reload replaces the plugin
    plugin_digest: str


def keyword_for(name: str, names: Sequence[str]) -> str:
    """What an argument is called in Python, where `out` and reserved words are taken."""
    if name != "out" and not keyword.iskeyword(name):
        return name
    while name in names:
        name += "_"
    return name


def visible_outputs(info: OpInfo) -> list[int]:
    return [index for index, output in enumerate(info.outputs) if not output.flags & INTERMEDIATE]


def pack(results: Sequence[Any]) -> Any:
    """As a call returns them: None, the only one, or a tuple."""
    return tuple(results) if len(results) > 1 else next(iter(results), None)


class _TypeName(str):
    def __repr__(self) -> str:
        return str(self)


def signature(info: OpInfo) -> inspect.Signature:
    from inspect import Parameter, Signature

    names = [arg.name for arg in info.args]
    parameters = [Parameter("out", Parameter.KEYWORD_ONLY, default=None)]
    # Python allows no default before a parameter that has none.
    has_default = True
    for arg in reversed(info.args):
        has_default = has_default and (arg.has_default or bool(arg.flags & OPTIONAL))
        parameter = Parameter(
            keyword_for(arg.name, names),
            Parameter.POSITIONAL_OR_KEYWORD,
            default=arg.default if has_default else Parameter.empty,
            annotation=_TypeName(arg.type_name),
        )
        parameters.insert(0, parameter)
    results = [info.outputs[index].type_name for index in visible_outputs(info)]
    returns = f"tuple[{', '.join(results)}]" if len(results) > 1 else str(pack(results))
    return Signature(parameters, return_annotation=_TypeName(returns))


def docstring(info: OpInfo) -> str:
    kernels: dict[str, list[str]] = {}
    for key, label, plugin in info.kernels:
        kernels.setdefault(plugin, []).append(f"{key} ({label})" if label else key)
    facts = {
        "Schema": info.schema,
        "Rule": info.rule,
        "Calls": info.invoke,
        "Backward": info.backward,
        "Plugin": f"{info.plugin} {info.plugin_version}",
        **{f"Kernels from {plugin}": "; ".join(keys) for plugin, keys in kernels.items()},
    }
    table = "\n".join(f"{name}: {value}" for name, value in facts.items() if value)
    return f"{info.doc.strip()}\n\n{table}".lstrip()
