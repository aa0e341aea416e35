"""The C headers keep every offset, size, constant and prototype of every release."""

import functools
import json
import re
import shutil
import subprocess
from typing import NamedTuple

import pytest


class Interface(NamedTuple):
    facts: dict[str, object]  # "OpdockTensor.rank" -> (16, "int32_t")
    sizes: dict[str, int]
    functions: set[str]


def clang(include, source, *flags):
    command = ["clang", "-std=c11", f"-I{include}", "-xc", "-", *flags]
    return subprocess.check_output(command, input=source, text=True)


@functools.cache
def interface_of(include):
    """Clang lists the declarations, and then works out the numbers for them."""
    headers = [path for path in include.rglob("*.h") if 'extern "C" {' in path.read_text()]
    source = "".join(f"#include <{path.relative_to(include)}>\n" for path in headers)
    tree = json.loads(clang(include, source, "-fsyntax-only", "-Xclang", "-ast-dump=json"))
    types, numbers, functions = {}, {}, set()

    def add_fields(struct, record, path=""):
        for node in record.get("inner", ()):
            if node["kind"] == "RecordDecl" and "inner" in node:
                union = node
            elif node["kind"] == "FieldDecl" and "unnamed" in node["type"]["qualType"]:
                add_fields(struct, union, f"{node['name']}.")
            elif node["kind"] == "FieldDecl":
                field = f"{path}{node['name']}"
                types[f"{struct}.{field}"] = node["type"]["qualType"]
                numbers[f"{struct}.{field}"] = f"offsetof(struct {struct}, {field})"

    for node in tree["inner"]:
        name = node.get("name", "")
        if node["kind"] == "EnumDecl":
            numbers |= {item["name"]: item["name"] for item in node["inner"] if "name" in item}
        elif not name.lower().startswith("opdock"):
            continue
        elif node["kind"] != "RecordDecl":
            types[name] = node["type"]["qualType"]
            functions |= {name} if node["kind"] == "FunctionDecl" else set()
        elif node.get("completeDefinition"):
            add_fields(name, node)
            numbers[f"sizeof {name}"] = f"sizeof(struct {name})"

    table = f"{source}const int64_t numbers[] = {{{', '.join(numbers.values())}}};"
    found = re.findall(r"i64 (-?\d+)", clang(include, table, "-S", "-emit-llvm", "-o-"))
    values = dict(zip(numbers, map(int, found), strict=True))
    sizes = {name[7:]: values.pop(name) for name in numbers if name.startswith("sizeof ")}
    facts = {name: (values.get(name), types.get(name)) for name in values | types}
    facts |= re.findall(r"#define (OPDOCK_\w+) (.+)", clang(include, source, "-E", "-dM"))
    del facts["OPDOCK_ABI_VERSION"]
    return Interface(facts, sizes, functions - {"opdock_plugin_init"})


def breaks(old, new):
    changed = [name for name, fact in old.facts.items() if new.facts.get(name) != fact]
    for struct, size in old.sizes.items():
        may_grow = f"{struct}.struct_size" in old.facts or struct == "OpdockParam"
        if new.sizes.get(struct) != size and not may_grow:
            changed.append(f"sizeof {struct}")
        # An older writer leaves anything in its padding, so a new field must lie past all of it.
        changed += [
            name
            for name, fact in new.facts.items()
            if name.startswith(f"{struct}.") and name not in old.facts and fact[0] < size
            if may_grow
        ]
    return changed


def test_the_headers_keep_all_that_a_release_declared(release, stage):
    assert breaks(interface_of(release / "include"), interface_of(stage / "include")) == []


def test_the_libraries_keep_every_function_of_a_release(release, stage):
    command = ["nm", "-Dj", "--defined-only", *stage.glob("lib/libopdock*.so")]
    exported = set(subprocess.check_output(command, text=True).split())
    functions = interface_of(release / "include").functions
    assert "opdock_op_call" in functions
    assert functions - exported == set()


def test_a_tensor_and_a_value_have_the_layout_of_a_64_bit_c_compiler(stage):
    interface = interface_of(stage / "include")
    fields = ["data", "device", "rank", "dtype", "shape", "strides", "byte_offset", "struct_size"]
    offsets = [interface.facts[f"OpdockTensor.{field}"][0] for field in fields]
    assert offsets == [0, 8, 16, 20, 24, 32, 40, 48]
    assert interface.facts["OpdockValue.as.tensor"][0] == 8
    assert interface.sizes["OpdockValue"] == 24


@pytest.mark.parametrize(
    ("before", "after", "broken"),
    [
        ("  void* stream;", "  void* first;\n  void* stream;", "OpdockContext.stream"),
        ("  int32_t priority;", "  float priority;", "OpdockKernelDef.priority"),
        ("} OpdockShard;", "  void* more;\n} OpdockShard;", "sizeof OpdockShard"),
        ("OPDOCK_KIND_DENSE = 0", "OPDOCK_KIND_DENSE = 5", "OPDOCK_KIND_DENSE"),
        ("OPDOCK_MAX_LIST_SIZE 4096", "OPDOCK_MAX_LIST_SIZE 16", "OPDOCK_MAX_LIST_SIZE"),
    ],
)
def test_a_break_is_noticed(stage, tmp_path, before, after, broken):
    include = shutil.copytree(stage / "include", tmp_path / "include")
    header = include / "opdock/abi.h"
    header.write_text(header.read_text().replace(before, after))
    assert broken in breaks(interface_of(stage / "include"), interface_of(include))
