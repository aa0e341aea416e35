"""Includes run one way, as docs/internals/architecture.md says."""

import json
import re
import subprocess

import pytest

C_API, NODE = "hosts/api/include", "hosts/engines/node/include"
SUBSTITUTION = "hosts/engines/substitution"
# Each may also include itself and sdk/.
MAY_INCLUDE = {
    "sdk": [],
    "core": [],
    "loader": ["core"],
    "hosts/distributed": ["core", "loader"],
    "hosts/api": ["core", "loader", "hosts/distributed"],
    C_API: [],
    "hosts/python": [C_API],
    "hosts/engines/node": [C_API],
    SUBSTITUTION: [C_API],
    "hosts/engines/torch": [C_API, SUBSTITUTION, "hosts/python"],
    "hosts/engines/jax": [C_API, NODE],
    "hosts/engines/onnxruntime": [C_API, NODE, SUBSTITUTION],
    "hosts/command": [C_API],
    "hosts/gen": ["hosts/command", "core/base", "core/schema"],
    "hosts/check": [
        C_API,
        "hosts/command",
        "core/base",
        "core/schema",
        "loader/base",
        "loader/elf",
    ],
    "hosts/cli": [C_API, "hosts/command"],
    "plugins": [],
    "samples": [C_API, NODE],
}
# Within these, a folder includes only the folders before it, and not the files beside them.
FOLDER_ORDER = {
    "core": ["base", "schema", "tensor", "registry", "infer", "call", "mapping", "sharding"],
    "loader": ["base", "elf", "cache", "probe", "search"],
    "hosts/distributed": ["world", "collectives", "tensors"],
    "hosts/check": ["report", "call", "sandbox", "cases", "stages"],
}
COMMENT_OR_STRING = re.compile(r"""//.*|/\*[\s\S]*?\*/|'(?:\\.|[^'\\\n])'|"(?:\\.|[^"\\\n])*\"""")


def sources(folder):
    files = [
        path for path in folder.rglob("*") if path.suffix in (".h", ".c", ".cc", ".cu", ".cuh")
    ]
    assert files
    return files


def code_of(file):
    """Without comments."""
    return COMMENT_OR_STRING.sub(lambda m: "" if m[0][0] == "/" else m[0], file.read_text())


def included_by(root, file):
    """The files of the checkout that `file` includes."""
    folders = [
        file.parent,
        root,
        root / "sdk/include",
        root / C_API,
        root / NODE,
        root / "plugins",
    ]
    for name in re.findall(r'^\s*#\s*include\s*["<](.+?)[">]', file.read_text(), re.MULTILINE):
        yield from [(path / name).resolve() for path in folders if (path / name).is_file()][:1]


def includes_under(root, folder):
    return [
        (file.relative_to(root), header.relative_to(root))
        for file in sources(root / folder)
        for header in included_by(root, file)
    ]


@pytest.mark.parametrize("layer", MAY_INCLUDE)
def test_a_layer_includes_only_those_below_it(root, layer):
    allowed = ["sdk", layer, *MAY_INCLUDE[layer]]
    upward = [
        f"{file} includes {header}"
        for file, header in includes_under(root, layer)
        if not any(map(header.is_relative_to, allowed))
    ]
    assert upward == []


def test_every_host_is_in_a_layer(root):
    files = [file.relative_to(root) for file in sources(root / "hosts")]
    assert [file for file in files if not any(map(file.is_relative_to, MAY_INCLUDE))] == []


@pytest.mark.parametrize("parent", FOLDER_ORDER)
def test_the_folders_of_a_layer_include_each_other_in_one_direction(root, parent):
    order = FOLDER_ORDER[parent]

    def place(path):
        name, *rest = path.relative_to(parent).parts
        return order.index(name) if rest else len(order)

    upward = [
        f"{file} includes {header}"
        for file, header in includes_under(root, parent)
        if header.is_relative_to(parent) and place(header) > place(file)
    ]
    assert upward == []


def test_abi_h_includes_only_the_c_library(root):
    names = re.findall(r"#include <(.+)>", (root / "sdk/include/opdock/abi.h").read_text())
    assert set(names) <= {"stddef.h", "stdint.h"}


def test_the_library_exports_exactly_the_functions_of_c_api_h(root, stage):
    header = "".join(map(code_of, sources(root / C_API)))
    declared = re.findall(r"OPDOCK_EXPORT[^;(]*\b(opdock_\w+)\(", header)
    command = ["nm", "-Dj", "--defined-only", stage / "lib/libopdock.so"]
    assert sorted(subprocess.check_output(command, text=True).split()) == sorted(declared)


def test_our_plugins_export_their_entry_alone_and_import_nothing_of_opdock(stage):
    folder = stage / "lib/opdock"
    plugins = [*folder.glob("plugins/*.so"), *folder.glob("communicators/*.so")]
    assert plugins
    for plugin in plugins:
        defined, undefined = (
            subprocess.check_output(["nm", "-Dj", flag, plugin], text=True)
            for flag in ("--defined-only", "--undefined-only")
        )
        assert defined.split() == ["opdock_plugin_init"]
        # The suffix marks a symbol of a bundled library.
        assert "opdock" not in undefined.lower().replace(".opdock", "")


def test_the_core_names_no_engine_or_world_and_opens_no_library(root):
    banned = r"world_of|mpi|nccl|torch|onnx|jax|xla|numpy|python|"
    banned += r"dnnl|onednn|dlfcn|dlopen|dlsym|boost(::|/)dll"
    found = {
        (file.name, match[0])
        for file in sources(root / "core")
        for match in re.finditer(rf"\b({banned})", code_of(file), re.IGNORECASE)
    }
    assert found == set()


def test_the_core_names_no_op(root, cli):
    # The grammar of rules has these as its reducers.
    reducers = {"sum", "mean", "prod", "max", "min", "any", "all"}
    names = {op["name"] for op in json.loads(cli("list", "--json").stdout)} - reducers
    assert {"add", "einsum", "matmul"} <= names
    found = {
        (file.name, literal)
        for file in sources(root / "core")
        for literal in COMMENT_OR_STRING.findall(code_of(file))
        if literal.strip('"') in names
    }
    assert found == set()
