"""How pip builds opdock: as ./dev does, and then with scikit-build-core to pack the files."""

from __future__ import annotations

import os
import platform
import re
import shutil
import sys
import tempfile
from pathlib import Path
from typing import Mapping

from packaging.tags import sys_tags
from scikit_build_core import build
from scikit_build_core.build import build_sdist as build_sdist

from dev import environment
from dev.build_tree import BuildTree
from dev.bundle import bundle
from dev.checkout import PREFIX
from dev.process import DevError, run_step

# The wheel's tag, for every hook. It needs the glibc of the environment's sysroot, and the stable
# ABI of Python 3.12. A Python that lacks that ABI, such as 3.11, gets a wheel for itself alone.
_TAGS = list(sys_tags())
_PYTHON = next((tag for tag in _TAGS if (tag.interpreter, tag.abi) == ("cp312", "abi3")), _TAGS[0])
_PLATFORM = f"manylinux_2_28_{platform.machine()}"
os.environ["SKBUILD_WHEEL_TAGS"] = f"{_PYTHON.interpreter}-{_PYTHON.abi}-{_PLATFORM}"

# `./dev package` passes this setting. Any other caller has a Python of its own to build for.
# scikit-build-core refuses settings that it doesn't know, so each hook removes this one.
_USE_CHECKOUTS_BUILD = "use-checkouts-build"


def prepare_metadata_for_build_wheel(
    metadata_directory: str, config_settings: Mapping[str, list[str] | str] | None = None
) -> str:
    settings = dict(config_settings or {})
    settings.pop(_USE_CHECKOUTS_BUILD, None)
    return build.prepare_metadata_for_build_wheel(metadata_directory, settings)


def build_wheel(
    wheel_directory: str,
    config_settings: Mapping[str, list[str] | str] | None = None,
    metadata_directory: str | None = None,
) -> str:
    settings = dict(config_settings or {})
    environment.update("build", "package")
    tree = (
        BuildTree()
        if settings.pop(_USE_CHECKOUTS_BUILD, None)
        else BuildTree(python=sys.executable)
    )
    tree.build()
    variables = environment.variables()
    os.environ.clear()
    os.environ.update(variables, CMAKE_EXECUTABLE=str(PREFIX / "bin/cmake"))
    with tempfile.TemporaryDirectory() as folder:
        _assemble(tree, Path(folder))
        os.environ["OPDOCK_WHEEL_CONTENTS"] = folder
        return build.build_wheel(wheel_directory, settings, metadata_directory)


def _assemble(tree: BuildTree, package: Path) -> None:
    """In a wheel, the Python package is also the prefix that holds bin, include and lib."""
    command = ["cmake", "--install", str(tree.directory), "--strip", "--prefix", str(package)]
    run_step(command, environment.variables(), hide=re.compile("-- "))
    if not (package / "python").is_dir():
        raise DevError("the build has left out the Python package; its output above says why")
    for entry in (package / "python/opdock").iterdir():
        entry.rename(package / entry.name)
    shutil.rmtree(package / "python")
    bundle(package)
