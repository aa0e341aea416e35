"""Prints the public names of Python, the command line and our ops: a release's surface.txt.

Each line is a name and its parts, separated by tabs. A part whose place matters is numbered.
"""

import importlib
import inspect
import json
import pkgutil
import re
import subprocess

import opdock


def parameters(function):
    try:
        all_of_them = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return []
    return [
        f"{place if each.kind < each.VAR_POSITIONAL else '*'} {each.name}"
        for place, each in enumerate(all_of_them)
        if not each.name.startswith("_")
    ]


def public(names):
    return sorted({name for name in names if not name.startswith("_")})


def members(cls):
    """Without those that it has from Python's own classes, which change with Python."""
    ours = [base for base in cls.__mro__ if base.__module__.startswith("opdock")]
    return public(name for base in ours for name in vars(base))


def python_names():
    found = pkgutil.iter_modules(opdock.__path__, "opdock.")
    for name in ["opdock", *(module.name for module in found if "._" not in module.name)]:
        module = importlib.import_module(name)
        yield name, []
        for key in public(
            dir(module) if "__dir__" in vars(module) else vars(module).get("__all__", ())
        ):
            value = getattr(module, key)
            yield f"{name}.{key}", parameters(value) if callable(value) else []
            for member in members(value) if inspect.isclass(value) else ():
                part = inspect.getattr_static(value, member)
                yield f"{name}.{key}.{member}", parameters(part) if callable(part) else []


def output(*words):
    return subprocess.check_output(["opdock", *words], text=True)


def commands():
    listed = output("--help").lower().partition("subcommands:")[2]
    for command in re.findall(r"^  (\w+) ", listed, re.MULTILINE):
        options = re.findall(r"^ +(?:(-\w), +)?(--[\w-]+)", output(command, "--help"), re.MULTILINE)
        yield f"opdock {command}", [flag for pair in options for flag in pair if flag]


def ops():
    for op in json.loads(output("list", "--json")):
        args = [
            " ".join(str(word) for word in (i, arg["type"], arg["name"], arg.get("default", "")))
            for i, arg in enumerate(op["args"])
        ]
        outputs = ", ".join(each["name"] for each in op["outputs"])
        yield f"op {op['name']}", [*map(str.strip, args), f"-> {outputs}"]


if __name__ == "__main__":
    for name, parts in [*python_names(), *commands(), *ops()]:
        print(name, *parts, sep="\t")
