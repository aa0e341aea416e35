"""Runs clang-tidy in parallel on the translation units that changed since they last passed.

A unit is a source file, or a file of CMake's unity build that includes several of them.
"""

from __future__ import annotations

import json
import os
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Sequence

from dev.build_tree import BuildTree
from dev.checkout import PREFIX, ROOT, source_files
from dev.process import say

UNIT_SUFFIXES = (".c", ".cc")

# Clang stops at these instead of ignoring them.
_GCC_ONLY_FLAGS = re.compile(r" -f(no-gnu-unique|sched[\w-]+|tree-[\w-]+|vect-cost-model=[\w-]+)")


def check(files: Sequence[Path]) -> bool:
    """Checks the C and C++ `files`. A header is checked through the units that include it."""
    tree = BuildTree()
    tree.build()
    if any(file.suffix not in UNIT_SUFFIXES for file in files):
        files = source_files()
    sources = [file for file in files if file.suffix in UNIT_SUFFIXES]

    objects = _write_database(tree.directory)
    unit_of = {source: unit for unit in objects for source in _sources_in(unit)}
    orphans = [source for source in sources if source not in unit_of]
    for source in orphans:
        say(f"{os.path.relpath(source)} is in no compile command; add it to a CMake target")
    # The largest come first, so that no core is left idle at the end.
    units = sorted(
        {unit_of[source] for source in sources if source in unit_of},
        key=lambda unit: -sum(source.stat().st_size for source in _sources_in(unit)),
    )

    # An object's time stands for all its inputs only if it is current, and the default build
    # leaves some out.
    tree.build(*(os.path.relpath(objects[unit], tree.directory) for unit in units))
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        passed = list(pool.map(lambda unit: _check_unit(tree, unit, objects[unit]), units))
    return all(passed) and not orphans


def _sources_in(unit: Path) -> list[Path]:
    if unit.parent.name != "Unity":
        return [unit]
    names = re.findall(r'#include "(.+)"', unit.read_text())
    return [Path(os.path.normpath(unit.parent / name)) for name in names]


def _write_database(build: Path) -> dict[Path, Path]:
    """Writes one command for each unit, however often it is built, and returns its object.

    The sources within a unity build get their unit's command too, for clangd.
    """
    # The environment's GCC has these paths built in, so the compile commands don't name them.
    sysroot = next(PREFIX.glob("*/sysroot"))
    flags = f" --sysroot={sysroot} --gcc-toolchain={PREFIX} -isystem{PREFIX}/include"
    units = {
        Path(entry["file"]): entry
        for entry in reversed(json.loads((build / "compile_commands.json").read_text()))
    }
    entries = {
        file: {
            "directory": entry["directory"],
            "file": str(file),
            "command": _GCC_ONLY_FLAGS.sub("", entry["command"]).replace(
                f" -c {unit}", f" -c {file}"
            )
            + flags,
        }
        for unit, entry in units.items()
        for file in (unit, *_sources_in(unit))
    }
    draft = build / f"tidy/{os.getpid()}.json"
    draft.parent.mkdir(exist_ok=True)
    draft.write_text(json.dumps(list(entries.values())))
    draft.replace(build / "tidy/compile_commands.json")
    return {unit: build / entry["output"] for unit, entry in units.items()}


def _check_unit(tree: BuildTree, unit: Path, object_file: Path) -> bool:
    inputs = [object_file, Path(__file__), ROOT / ".clang-tidy"]
    times = str([path.stat().st_mtime_ns for path in inputs])
    stamp = object_file.with_suffix(".tidy")
    if stamp.exists() and stamp.read_text() == times:
        return True

    options = ["--quiet", f"--config-file={ROOT}/.clang-tidy", f"-p={tree.directory}/tidy"]
    result = subprocess.run(
        ["clang-tidy", *options, unit],
        cwd=ROOT,
        env=tree.variables(),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    if result.returncode == 0:
        stamp.write_text(times)
    else:
        print(result.stdout, end="", flush=True)
    return result.returncode == 0
