"""The package's modules import each other in one direction.

Every import counts, within a function or under TYPE_CHECKING too. The stubs of the extensions do
not, as they name the Python classes that C++ is given.
"""

import ast
import graphlib

import pytest


@pytest.fixture(scope="module")
def files(root):
    """By the name of the module."""
    folders = [root / "hosts/python", *(root / "hosts/engines").iterdir()]
    return {
        ".".join(file.relative_to(folder).with_suffix("").parts).removesuffix(".__init__"): file
        for folder in folders
        for file in folder.glob("opdock/**/*.py*")
        if file.suffix in (".py", ".pyi")
    }


@pytest.fixture(scope="module")
def imports(files):
    def imported_by(file):
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                assert node.level == 0, f"{file} has a relative import"
                for name in (f"{node.module}.{alias.name}" for alias in node.names):
                    yield name if name in files else node.module

    return {
        name: set(imported_by(file)) & files.keys()
        for name, file in files.items()
        if file.suffix == ".py"
    }


def test_no_modules_import_each_other_in_a_circle(imports):
    assert "opdock._op" in imports["opdock._namespace"]
    assert "opdock.torch._operator" in imports["opdock.torch._kernels"]
    graphlib.TopologicalSorter(imports).prepare()  # a CycleError lists the modules


def test_a_folder_imports_only_itself_the_base_package_and_what_engines_share(files, imports):
    def folder_of(module):
        parts = files[module].parts
        return parts[len(parts) - parts[::-1].index("opdock") - 2]

    wrong = [
        f"{module} imports {other}"
        for module, others in imports.items()
        for other in others
        if folder_of(other) not in ("python", folder_of(module))
        and (folder_of(other) not in ("node", "substitution") or folder_of(module) == "python")
    ]
    assert {"python", "node", "torch", "jax", "onnxruntime"} <= set(map(folder_of, imports))
    assert wrong == []
