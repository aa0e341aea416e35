"""The one conda environment, which grows by layers: the files in packaging/environments."""

from __future__ import annotations

import json
import os
from pathlib import Path
from typing import Mapping, NamedTuple

from dev import installer
from dev.checkout import PREFIX, ROOT, SHARED_STATE
from dev.process import locked, run_step, say

LAYERS = ROOT / "packaging/environments"

# Maps each installed layer to the requirements that it is known to meet.
STAMP = PREFIX / "opdock-layers.json"

# What an activated conda environment exports would mix its toolchain into ours.
_FOREIGN_VARIABLES = {
    *("CC", "CXX", "CPP", "AR", "AS", "LD", "NM", "RANLIB", "STRIP"),
    *("CFLAGS", "CXXFLAGS", "CPPFLAGS", "LDFLAGS", "CMAKE_PREFIX_PATH", "CONDA_BUILD_SYSROOT"),
    *("CONDA_PREFIX", "VIRTUAL_ENV", "PYTHONHOME", "_CONDA_PYTHON_SYSCONFIGDATA_NAME"),
}


class Requirements(NamedTuple):
    conda: list[str]
    pip: list[str]


def parse_requirements(text: str) -> Requirements:
    """Reads an environment file that has one entry a line, and its `pip:` list last."""
    lines = (line.partition("#")[0].strip() for line in text.splitlines())
    requirements = Requirements([], [])
    section = None
    for line in lines:
        if line.endswith(":"):
            section = {"dependencies:": requirements.conda, "- pip:": requirements.pip}.get(line)
        elif line.startswith("- ") and section is not None:
            section.append(line[2:])
    return requirements


def installed_layers() -> dict[str, list[str]]:
    return dict(json.loads(STAMP.read_text())) if STAMP.exists() else {}


def packages_with_headers() -> list[str]:
    """The installed conda packages that a build can depend on, each with its version and build."""
    return sorted(
        record.stem
        for record in PREFIX.glob("conda-meta/*.json")
        if any("include/" in file for file in json.loads(record.read_text())["files"])
    )


def update(*layers: str) -> None:
    """Installs `layers`, and keeps those that are already there up to date."""
    if _pending(layers):
        with locked(SHARED_STATE / "env.lock"):
            # The run that held the lock may have done the work.
            if pending := _pending(layers):
                _install(pending)


def variables() -> dict[str, str]:
    """The caller's environment variables, with our tools first on PATH."""
    kept = {name: value for name, value in os.environ.items() if name not in _FOREIGN_VARIABLES}
    return {
        "CCACHE_DIR": str(SHARED_STATE / "ccache"),
        **kept,
        "PATH": os.pathsep.join([str(PREFIX / "bin"), *os.get_exec_path()]),
        "PYTHONNOUSERSITE": "1",
    }


def _pending(layers: tuple[str, ...]) -> dict[str, Requirements]:
    """Nothing if all is in place; otherwise every layer, because they are solved together."""
    installed = installed_layers()
    wanted = {
        layer: parse_requirements((LAYERS / f"{layer}.yml").read_text())
        for layer in sorted({*layers, *installed})
    }
    # A superset will do, so that a worktree on an older commit leaves a shared prefix alone.
    met = all(
        {*conda, *pip} <= set(installed.get(layer, ())) for layer, (conda, pip) in wanted.items()
    )
    return {} if met else wanted


def _install(layers: Mapping[str, Requirements]) -> None:
    say(f"installing the {' and '.join(layers)} environment in {PREFIX}; this can take minutes")
    # An interrupted installation may leave any layer incomplete.
    _write_stamp({layer: [] for layer in installed_layers()})
    installer.install(PREFIX, [spec for layer in layers.values() for spec in layer.conda])
    if specs := [spec for layer in layers.values() for spec in layer.pip]:
        options = ["--quiet", "--no-cache-dir", "--no-deps", "--root-user-action=ignore"]
        run_step([PREFIX / "bin/python", "-m", "pip", "install", *options, *specs], variables())
        share_openmp(PREFIX)
    _write_stamp({layer: conda + pip for layer, (conda, pip) in layers.items()})


def share_openmp(prefix: Path) -> None:
    """Points Paddle's OpenMP runtime at conda's. With both loaded, the process may hang at exit."""
    for bundled in prefix.glob("lib/python*/site-packages/paddle/libs/libiomp5.so"):
        bundled.unlink()
        bundled.symlink_to(os.path.relpath(prefix / "lib/libiomp5.so", bundled.parent))


def _write_stamp(layers: Mapping[str, list[str]]) -> None:
    PREFIX.mkdir(parents=True, exist_ok=True)
    draft = STAMP.with_suffix(".tmp")
    draft.write_text(json.dumps(layers, indent=2))
    draft.replace(STAMP)
