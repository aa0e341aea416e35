"""The page of all ops, from what the installed plugins say of them."""

from __future__ import annotations

import itertools
import json
import re
import subprocess
from typing import Any

from manual.comments import fenced, markdown

_INTRODUCTION = """# All ops

These are the ops that come with opdock, by plugin. [The standard ops](standard-ops.md) says what
holds for all of them. `opdock show OP` also lists an op's kernels, and describes backward ops too.

An op whose name ends in `_` works in place. These facts follow an op's schema, where they apply:

- **Dtypes** are those that the op's kernels take for its first tensor. "float" stands for float16,
  bfloat16, float32 and float64.
- **Rule** gives the shapes of the outputs, in [the rule language](rules.md).
- **Calls** is the call of another op that does the work.
- **Gradient** names the backward op.
- **Derivatives** is how many times the op can be differentiated."""

_FAMILIES = {
    "bool": {"bool"},
    "integer": {f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)},
    "float": {"float16", "bfloat16", "float32", "float64"},
    "complex": {"complex64", "complex128"},
}


def _dtypes_of(op: dict[str, Any]) -> str:
    """From keys such as "cpu float16, any -> float16", with a whole family under its name."""
    keys = [kernel["key"] for kernel in op["kernels"] if kernel["plugin"] == op["plugin"]]
    dtypes = {re.findall(r"\w+", key)[1] for key in keys}
    if "any" in dtypes or dtypes >= set().union(*_FAMILIES.values()):
        return "all"
    names = []
    for family, members in _FAMILIES.items():
        names += [family] if members <= dtypes else sorted(members & dtypes)
    return ", ".join(names)


def _derivative_count(name: str, backward_of: dict[str, str]) -> int:
    return 1 + _derivative_count(backward_of[name], backward_of) if backward_of[name] else 0


def _entry(op: dict[str, Any], backward_of: dict[str, str]) -> str:
    code = {"Rule": op["rule"], "Calls": op["invoke"], "Gradient": op["backward"]}
    facts = {
        # The kernels of other plugins take any dtype, and pass it on to an op that may refuse it.
        "Dtypes": op["plugin"] == "standard" and _dtypes_of(op),
        **{label: f"`{value}`" for label, value in code.items() if value},
        "Derivatives": _derivative_count(op["name"], backward_of),
    }
    known = " ".join(f"**{label}:** {value}." for label, value in facts.items() if value)
    parts = [f"### `{op['name']}`", fenced(op["schema"]), markdown(op["doc"] or "", ""), known]
    return "\n\n".join(filter(None, parts))


def page() -> str:
    ops = json.loads(subprocess.check_output(["opdock", "list", "--json"]))
    backward_of = {op["name"]: op["backward"] for op in ops}
    forward = [op for op in ops if op["name"] not in backward_of.values()]
    # Those of compat are only what its mappings lead to, and change with them.
    forward = [op for op in forward if op["plugin"] != "compat"]
    forward.sort(key=lambda op: (op["plugin"] != "standard", op["plugin"]))
    parts = [_INTRODUCTION]
    for plugin, its_ops in itertools.groupby(forward, lambda op: op["plugin"]):
        parts += [f"## The plugin `{plugin}`", *(_entry(op, backward_of) for op in its_ops)]
    return "\n\n".join(parts)
