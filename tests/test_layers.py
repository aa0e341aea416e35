"""Includes run one way: hosts -> loader -> core -> sdk <- plugins."""

import json
import re
import subprocess

import pytest

MAY_INCLUDE = {
    "sdk": {"sdk"},
    "core": {"core", "sdk"},
    "loader": {"loader", "core", "sdk"},
    "hosts": {"hosts", "loader", "core", "sdk"},
    "plugins": {"plugins", "sdk"},
    "samples": {"samples", "sdk", "hosts/api/include"},
    "hosts/api/include": {"hosts/api/include", "sdk"},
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
        root / "hosts/api/include",
        root / "plugins",
    ]
    for name in re.findall(r'^\s*#\s*include\s*["<](.+?)[">]', file.read_text(), re.MULTILINE):
        yield from [(path / name).resolve() for path in folders if (path / name).is_file()][:1]


@pytest.mark.parametrize("layer", MAY_INCLUDE)
def test_a_layer_includes_only_those_below_it(root, layer):
    upward = [
        f"{file.relative_to(root)} includes {header.relative_to(root)}"
        for file in sources(root / layer)
        for header in included_by(root, file)
        if not any(header.is_relative_to(root / allowed) for allowed in MAY_INCLUDE[layer])
    ]
    assert upward == []


def test_abi_h_includes_only_the_c_library(root):
    names = re.findall(r"#include <(.+)>", (root / "sdk/include/opdock/abi.h").read_text())
    assert set(names) <= {"stddef.h", "stdint.h"}


def test_the_library_exports_exactly_the_functions_of_c_api_h(root, stage):
    header = "".join(map(code_of, sources(root / "hosts/api/include")))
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
        assert "opdock" not in undefined.lower()


def test_the_core_names_no_engine_and_opens_no_library(root):
    banned = r"torch|onnx|jax|xla|numpy|python|dnnl|onednn|dlfcn|dlopen|dlsym|boost(::|/)dll"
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
