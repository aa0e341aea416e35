"""How pip builds opdock: with scikit-build-core, and the environment that ./dev installs."""

from __future__ import annotations

import os
import platform
from typing import Mapping

from packaging.tags import sys_tags
from scikit_build_core import build
from scikit_build_core.build import build_sdist as build_sdist
from scikit_build_core.build import (
    prepare_metadata_for_build_wheel as prepare_metadata_for_build_wheel,
)

from dev import environment
from dev.checkout import PREFIX

# The wheel's tag, for every hook. It needs this Python, and the glibc of the environment's sysroot.
_PYTHON = next(sys_tags())
_PLATFORM = f"manylinux_2_28_{platform.machine()}"
os.environ["SKBUILD_WHEEL_TAGS"] = f"{_PYTHON.interpreter}-{_PYTHON.abi}-{_PLATFORM}"


def build_wheel(
    wheel_directory: str,
    config_settings: Mapping[str, list[str] | str] | None = None,
    metadata_directory: str | None = None,
) -> str:
    environment.update("build", "package")
    variables = environment.variables()
    os.environ.clear()
    os.environ.update(
        variables,
        CMAKE_EXECUTABLE=str(PREFIX / "bin/cmake"),
        # The Python that pip builds for need not have jaxlib.
        CMAKE_INCLUDE_PATH=str(next(PREFIX.glob("lib/python*/site-packages/jaxlib/include"))),
    )
    return build.build_wheel(wheel_directory, dict(config_settings or {}), metadata_directory)
