"""Prints docs/op-reference.md, from what the installed plugins say of their ops."""

import itertools
import json
import subprocess

INTRODUCTION = """# Op reference

Every op that comes with opdock, by plugin. `opdock show OP` adds an op's kernels, and describes
backward ops too. [The standard ops](ops.md) has what holds for all of them.

<!-- Written by: ./dev exec python tests/docs/op_reference.py > docs/op-reference.md -->
"""


def entry(op):
    facts = {"Rule": op["rule"], "Calls": op["invoke"], "Gradient": op["backward"]}
    known = " ".join(f"{label}: `{value}`." for label, value in facts.items() if value)
    parts = [f"### `{op['name']}`", f"```\n{op['schema']}\n```", op["doc"], known]
    return "\n\n".join(filter(None, parts))


def page():
    ops = json.loads(subprocess.check_output(["opdock", "list", "--json"]))
    backward = {op["backward"] for op in ops}
    forward = [op for op in ops if op["name"] not in backward]
    forward.sort(key=lambda op: (op["plugin"] != "standard", op["plugin"]))
    parts = [INTRODUCTION.strip()]
    for plugin, its_ops in itertools.groupby(forward, lambda op: op["plugin"]):
        parts += [f"## {plugin}", *map(entry, its_ops)]
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    print(page(), end="")
