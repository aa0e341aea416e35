"""How pip builds a plugin's wheel: with scikit-build-core, and then tagged by what it needs.

A project names this module as its `build-backend`.
"""

from __future__ import annotations

import json
import subprocess
import sys
from pathlib import Path
from typing import Any

from packaging.tags import platform_tags
from scikit_build_core import build
from scikit_build_core.build import *  # noqa: F403 (the hooks that stay as they are)


def get_requires_for_build_wheel(  # type: ignore[no-redef]
    config_settings: dict[str, Any] | None = None,
) -> list[str]:
    return [
        *build.get_requires_for_build_wheel(config_settings),
        "auditwheel>=6.8.2",
        "wheel>=0.40",
    ]


def build_wheel(  # type: ignore[no-redef]
    wheel_directory: str,
    config_settings: dict[str, Any] | None = None,
    metadata_directory: str | None = None,
) -> str:
    name = build.build_wheel(wheel_directory, config_settings, metadata_directory)
    wheel = Path(wheel_directory, name)
    try:
        tag = json.loads(_run("auditwheel", "show", "--json", wheel))["overall_tag"]
        # pip refuses a wheel that it has just built if its tag asks for a newer system than this.
        if tag.startswith("manylinux") and tag in platform_tags():
            return _run("wheel", "tags", "--remove", f"--platform-tag={tag}", wheel).strip()
        reason = f"`auditwheel show` finds it fit only for {tag}"
    except subprocess.CalledProcessError as error:
        # Without build isolation, those two tools may be absent.
        reason = (error.stderr + error.stdout).strip()
    print(f"opdock: {name} gets no manylinux tag: {reason}", file=sys.stderr)
    return name


def _run(module: str, *arguments: str | Path) -> str:
    command = [sys.executable, "-m", module, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout
