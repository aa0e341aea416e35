"""Only one file for each engine uses names that PyTorch or JAX does not promise to keep."""

import ast
import re

import pytest

# Of NamedTuple, sys and Paddle.
OF_OTHER_LIBRARIES = {"_make", "_replace", "_asdict", "_getframe", "_bump_inplace_version"}
PRIVATE_PATH = re.compile(r"\b(?<!\.)(torch|jax|jaxlib)([.:]\w+)*[.:]_(?!_)")


def is_private(name):
    return name.startswith("_") and not name.endswith("__")


def is_on_self(attribute):
    return isinstance(attribute.value, ast.Name) and attribute.value.id == "self"


def defined_in(tree):
    """The names of functions, classes, variables, and attributes that are set on self."""
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            yield node.name
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            yield node.id
        elif isinstance(node, ast.Attribute) and is_on_self(node):
            yield node.attr


def private_uses(tree, own_names):
    """Private imports, paths in code and in strings, and attributes that are not our own."""
    for node in ast.walk(tree):
        texts, attribute = [], ""
        if isinstance(node, ast.Import):
            texts = [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            texts = [f"{node.module}.{alias.name}" for alias in node.names]
        elif isinstance(node, ast.Constant) and isinstance(node.value, str):
            texts = [node.value]
        elif isinstance(node, ast.Attribute) and not is_on_self(node):
            texts, attribute = [ast.unparse(node)], node.attr
        elif isinstance(node, ast.Call) and re.fullmatch(
            "(get|has|set)attr", ast.unparse(node.func)
        ):
            attribute = getattr(node.args[1], "value", "")
        yield from filter(PRIVATE_PATH.search, texts)
        if isinstance(attribute, str) and is_private(attribute) and attribute not in own_names:
            yield attribute


@pytest.fixture(scope="module")
def trees(root):
    files = [*root.glob("hosts/**/opdock/**/*.py"), *root.glob("hosts/**/opdock/**/*.pyi")]
    return {str(file.relative_to(root)): ast.parse(file.read_text()) for file in files}


@pytest.fixture(scope="module")
def own_names(trees):
    names = {name for tree in trees.values() for name in defined_in(tree)}
    # Some of our classes have an `_op` too, but read it only through self.
    return names - {"_op"} | OF_OTHER_LIBRARIES


def test_only_one_python_file_for_each_engine_uses_private_names(trees, own_names):
    uses = {file: list(private_uses(tree, own_names)) for file, tree in trees.items()}
    assert uses.pop("hosts/engines/torch/opdock/torch/_private.py")
    assert uses.pop("hosts/engines/jax/opdock/jax/_private.py")
    # The base package can't import an engine's adapter, and works without this name too.
    assert uses.pop("hosts/python/opdock/_libraries.py") == ["_current_level"]
    assert {file: names for file, names in uses.items() if names} == {}


@pytest.mark.parametrize(
    "line",
    [
        "import jax._src.core",
        "from torch.utils._pytree import tree_map",
        "from torch.library import _register_effectful_op",
        "torch._C.parse_schema(text)",
        "forward_ad._current_level",
        "overload._op",
        "hasattr(function, '_lazy_backward_info')",
        "sys.modules['jax._src.export']",
    ],
)
def test_each_way_to_use_a_private_name_is_noticed(own_names, line):
    assert list(private_uses(ast.parse(line), own_names))


def test_only_the_cpp_files_that_the_architecture_names_look_up_mangled_names(root):
    files = [*root.glob("hosts/python/**/*.cc"), *root.glob("hosts/engines/**/*.cc")]
    found = {file.name for file in files if '"_ZN' in file.read_text()}
    assert found == {"private_symbols.cc", "dispatcher.cc", "op_times.cc"}
