"""Installs conda packages with micromamba, mamba or conda, fetching micromamba if need be."""

from __future__ import annotations

import os
import shutil
import sys
from importlib.util import find_spec
from pathlib import Path
from typing import Sequence

from dev.checkout import SHARED_STATE
from dev.process import DevError, run_step, say

HOME = SHARED_STATE / "mamba"


def install(prefix: Path, specs: Sequence[str]) -> None:
    """Adds to `prefix` whatever it lacks of `specs`, also after an interrupted attempt."""
    program = _find_program()
    # This file makes a directory an environment, so the first installation is like any other.
    (prefix / "conda-meta").mkdir(parents=True, exist_ok=True)
    (prefix / "conda-meta/history").touch()
    options = ["--yes", "--quiet", "--override-channels", "--channel", "conda-forge"]
    run_step([program, "install", "--prefix", prefix, *options, *specs], _variables())


def _variables() -> dict[str, str]:
    """Gives the installer a home of its own, since it writes there whatever it is told."""
    variables = {
        **os.environ,
        "HOME": str(HOME),
        "XDG_CACHE_HOME": str(HOME / "cache"),
        "MAMBA_ROOT_PREFIX": str(HOME),
        "CONDA_PKGS_DIRS": str(HOME / "pkgs"),
    }
    # The user's mirrors and proxies still apply.
    for name, file in (("CONDARC", ".condarc"), ("MAMBARC", ".mambarc")):
        if (Path.home() / file).is_file():
            variables.setdefault(name, str(Path.home() / file))
    return variables


def _find_program() -> Path:
    for name in ("micromamba", "mamba", "conda"):
        if program := shutil.which(name):
            return Path(program)
    directory = HOME / "bootstrap"
    if not (directory / "complete").exists():
        shutil.rmtree(directory, ignore_errors=True)
        _bootstrap(directory)
        (directory / "complete").touch()
    return directory / "env/bin/micromamba"


def _bootstrap(directory: Path) -> None:
    say("found no micromamba, mamba or conda on PATH; fetching micromamba")
    python: str | Path = sys.executable
    if not find_spec("pip"):
        if not find_spec("ensurepip"):
            raise DevError(
                f"{python} has neither pip nor ensurepip. Install one (on Debian and Ubuntu, "
                "python3-pip or python3-venv), or put micromamba, mamba or conda on PATH."
            )
        run_step([python, "-m", "venv", directory / "venv"])
        python = directory / "venv/bin/python"
    modules = directory / "modules"
    options = ["--quiet", "--no-cache-dir", "--only-binary=:all:", f"--target={modules}"]
    run_step([python, "-m", "pip", "install", *options, "py-rattler>=0.9,<1"])
    run_step(
        [python, Path(__file__).with_name("fetch_micromamba.py"), directory / "env"],
        {**_variables(), "PYTHONPATH": str(modules)},
    )
