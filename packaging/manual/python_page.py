"""The page of the Python API. It reads the source, so it needs neither a build nor an engine."""

from __future__ import annotations

import ast
import copy
import functools
import itertools
import subprocess
from collections.abc import Iterator

from dev.checkout import ROOT
from manual.comments import fenced, inline, markdown

_INTRODUCTION = """# Python API

These are all the public names of the package `opdock`. The [guide](../guide/python.md) shows them
in use, [another page](arrays.md) says which arrays a call takes and returns, and the
[glossary](glossary.md) explains the terms. In a signature, `Path` stands for a `str` or an
`os.PathLike`, and a `runtime` of `None` for the default runtime. `opdock.__version__`
is the release."""

_REPORTS = """## Reports of substitution

`opdock.onnx.report` and `Substitution.report` return these objects. Their classes have no public
name to import."""


@functools.cache
def _modules() -> dict[str, ast.Module]:
    """The package is put together from several folders."""
    modules = {}
    for folder in ROOT.glob("hosts/**/opdock"):
        for file in folder.rglob("*.py*"):
            if file.suffix in (".py", ".pyi"):
                name = ".".join(file.relative_to(folder.parent).with_suffix("").parts)
                modules[name.removesuffix(".__init__")] = ast.parse(file.read_text())
    return modules


def _definitions(body: list[ast.stmt]) -> Iterator[tuple[str, ast.stmt, str]]:
    """Names, their statements and their docstrings. A variable's is the string after it."""
    for node, after in itertools.pairwise([*body, ast.Pass()]):
        match node:
            case ast.FunctionDef(name) | ast.ClassDef(name):
                yield name, node, ast.get_docstring(node) or ""
            case ast.Assign([ast.Name(name)]) | ast.AnnAssign(ast.Name(name)):
                match after:
                    case ast.Expr(ast.Constant(str(doc))):
                        yield name, node, " ".join(doc.split())
                    case _:
                        yield name, node, ""


def _find(module: str, name: str) -> tuple[ast.stmt, str]:
    """Follows imports, and the names that stand for methods of the default runtime."""
    for defined, node, doc in _definitions(_modules()[module].body):
        if defined == name:
            if ast.unparse(node) == f"{name} = default_runtime.{name}" and not doc:
                return _members(_find(module, "Runtime")[0])[name]
            return node, doc
    for each in ast.walk(_modules()[module]):
        if isinstance(each, ast.ImportFrom) and name in (alias.name for alias in each.names):
            return _find(each.module or "", name)
    raise LookupError(f"{module} does not define {name}")


def _exports(module: str) -> list[str]:
    """The names of __all__, and those that are exported by `import name as name`."""
    listed = _find(module, "__all__")[0]
    assert isinstance(listed, ast.Assign)
    aliases = [node for node in ast.walk(_modules()[module]) if isinstance(node, ast.alias)]
    names = [*ast.literal_eval(listed.value), *(a.name for a in aliases if a.name == a.asname)]
    return sorted(names, key=lambda name: (name[0].isupper(), name.lower()))


def _members(cls: ast.stmt) -> dict[str, tuple[ast.stmt, str]]:
    """With those of a base class in the native module, which users don't see."""
    assert isinstance(cls, ast.ClassDef)
    members: dict[str, tuple[ast.stmt, str]] = {}
    for base in map(ast.unparse, cls.bases):
        if base.startswith("_native."):
            members |= _members(_find("opdock._native", base.removeprefix("_native."))[0])
            members.pop("__init__", None)
    for name, node, doc in _definitions(cls.body):
        if f"{name}.setter" not in _decorators(node):
            members[name] = node, doc
    return members


def _decorators(node: ast.stmt) -> list[str]:
    return list(map(ast.unparse, getattr(node, "decorator_list", ())))


def _signature(function: ast.FunctionDef, keep_self: bool = False) -> str:
    args = copy.deepcopy(function.args)
    first = args.posonlyargs or args.args
    if first and first[0].arg in ("self", "cls") and not keep_self:
        del first[0]
    returns = f" -> {ast.unparse(function.returns)}" if function.returns else ""
    return f"def {function.name}({ast.unparse(args)}){returns}: ..."


def _class_code(cls: ast.ClassDef) -> str:
    """Its public bases, its fields, and its constructor if that is for users."""
    lines = []
    for name, (node, doc) in _members(cls).items():
        if isinstance(node, ast.AnnAssign) and not name.startswith("_"):
            lines += [f"# {doc}"] * bool(doc) + [f"{name}: {ast.unparse(node.annotation)}"]
        elif isinstance(node, ast.FunctionDef) and name in ("__init__", "__new__"):
            signature = _signature(node, keep_self=True)
            if not any(mark in signature for mark in (", _", "_native.", "Handle", "*args")):
                lines.append(signature)
    bases = ", ".join(base for base in map(ast.unparse, cls.bases) if not base.startswith("_"))
    return "\n    ".join([f"class {cls.name}({bases}):", *(lines or ["..."])])


def _entry(name: str, node: ast.stmt, doc: str, level: int = 3) -> Iterator[str]:
    yield f"{'#' * level} `{name}`"
    if isinstance(node, ast.FunctionDef) and "property" not in _decorators(node):
        marks = [f"@{mark}\n" for mark in _decorators(node) if mark.endswith("method")]
        yield fenced("".join(marks) + _signature(node), "python")
    elif isinstance(node, ast.ClassDef):
        yield fenced(_class_code(node), "python")
    yield markdown(_required(name, doc), "python")
    if not isinstance(node, ast.ClassDef):
        return
    rows = []
    methods: list[str] = []
    for key, (member, text) in _members(node).items():
        if isinstance(member, ast.FunctionDef) and member.returns and not key.startswith("_"):
            if "property" in _decorators(member):
                cells = f"`{key}`", f"`{ast.unparse(member.returns)}`"
                meaning = inline(_required(f"{name}.{key}", text))
                rows.append(
                    " | ".join(cell.replace("|", r"\|") for cell in (*cells, meaning)) + " |"
                )
            else:
                methods += _entry(f"{node.name}.{key}", member, text, level + 1)
    if rows:
        yield "\n| ".join(["| Property | Type | Meaning |\n|---|---|---|", *rows])
    yield from methods


def _required(name: str, doc: str) -> str:
    if not doc:
        raise LookupError(f"{name} is public, so it needs a docstring")
    return doc


def _section(module: str) -> Iterator[str]:
    yield f"## `{module}`"
    yield markdown(ast.get_docstring(_modules()[module]) or "", "python")
    ops = []
    for name in _exports(module):
        node, doc = _find(module, name)
        if ast.unparse(node) == f"{name}: Op":
            ops.append(f"[`{name}`](ops.md#collective{name})")
        else:
            yield from _entry(f"{module}.{name}", node, doc)
    if ops:
        yield "### The collective ops"
        yield "The module also has these ops of `opdock.ops.collective`:"
        yield "\n".join(f"- {link}" for link in ops)


def page() -> str:
    public = sorted(
        name
        for name, tree in _modules().items()
        if "._" not in name and any(key == "__all__" for key, _, _ in _definitions(tree.body))
    )
    rows = [
        f"| [`{name}`](#{name.replace('.', '')}) "
        f"| {inline((ast.get_docstring(_modules()[name]) or '').splitlines()[0])} |"
        for name in public
    ]
    parts = [_INTRODUCTION, "\n".join(["| Module | Holds |", "|---|---|", *rows])]
    parts += [part for name in public for part in _section(name)]
    parts.append(_REPORTS)
    for name in ("Report", "Row", "UnmappedOp"):
        # The heading, the fields and the docstring. The methods are for opdock's own use.
        parts += itertools.islice(_entry(name, *_find("opdock._substitution", name)), 3)
    # ruff formats the blocks of Python in a page.
    command = ["ruff", "format", "--stdin-filename=page.md"]
    text = subprocess.check_output(command, input="\n\n".join(parts), text=True, cwd=ROOT)
    return text.strip()
