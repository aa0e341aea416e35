"""Fixtures for all tests, and an environment that keeps them apart from the user's own opdock."""

import functools
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from ranks import Ranks, mpirun_command

ROOT = Path(__file__).resolve().parents[1]
BUILD = Path(os.environ.get("OPDOCK_BUILD_DIR", ROOT / ".dev/build"))


def pytest_configure(config):
    """Runs before any test module is imported, and so before `import opdock`."""
    home = Path(tempfile.mkdtemp(prefix="opdock-tests-"))
    config.add_cleanup(lambda: shutil.rmtree(home, ignore_errors=True))
    # Downloaded models stay in the user's cache.
    user_cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    os.environ.setdefault("HF_HOME", str(user_cache / "huggingface"))
    for name in [name for name in os.environ if name.startswith("OPDOCK_")]:
        del os.environ[name]
    os.environ["OPDOCK_BUILD_DIR"] = str(BUILD)
    # PyTorch's threads spin for each other, which takes many times as long on a busy machine.
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    for kind in ("cache", "config", "data"):
        os.environ[f"XDG_{kind.upper()}_HOME"] = str(home / kind)


@pytest.fixture(scope="session")
def root():
    """The checkout."""
    return ROOT


@pytest.fixture(scope="session")
def stage():
    """The build's staged installation: bin/, include/, lib/. Its parent is the build directory."""
    return BUILD / "stage"


@pytest.fixture(scope="session")
def shared():
    """The folder of outside test cases beside the checkout."""
    folder = ROOT.parent / "shared"
    if not folder.is_dir():
        pytest.skip(f"{folder} is missing; its cases are not part of the repository")
    return folder


@pytest.fixture(scope="session")
def run_tests_apart():
    """Runs a file of tests in a process of its own, as those that import Paddle need.

    Paddle puts its libraries in the global scope, where the other engines would meet them.
    """

    def run(file):
        command = [sys.executable, "-m", "pytest", "-q", "--tb=short", "-pno:cacheprovider", file]
        result = subprocess.run(command, capture_output=True, text=True, timeout=600)
        assert result.returncode == 0, result.stdout + result.stderr

    return run


@pytest.fixture(scope="session")
def cli(stage):
    """cli("list", "--json") runs the program, which must exit with `status`.

    `env` adds to the environment, and other keywords go to subprocess.run.
    """

    def run(*arguments, status=0, env=None, program=stage / "bin/opdock", **keywords):
        result = subprocess.run(
            [program, *map(str, arguments)],
            env={**os.environ, **{name: str(value) for name, value in (env or {}).items()}},
            capture_output=True,
            encoding="utf-8",
            errors="surrogateescape",
            **{"timeout": 300, **keywords},
        )
        assert result.returncode == status, result.stdout + result.stderr
        return result

    return run


@pytest.fixture(scope="session")
def build_plugin(cli, tmp_path_factory):
    """build_plugin(source, *flags) compiles with the documented command, and returns NAME.so.

    `source` is a Path, or the text of a file that ends in `suffix`. The result is alone in its
    directory. It is built once for the same arguments, so copy it before you change it.
    """
    cflags = shlex.split(cli("config", "--cflags").stdout)

    @functools.cache
    def build(source, *flags, name=None, compiler=None, suffix=".cc"):
        if isinstance(source, str):
            text, source = source, tmp_path_factory.mktemp("source") / f"{name or 'plugin'}{suffix}"
            source.write_text(text)
        default, standard = ("cc", "c11") if source.suffix == ".c" else ("c++", "c++17")
        plugin = tmp_path_factory.mktemp("plugins") / f"{name or source.stem}.so"
        command = [compiler or default, f"-std={standard}", "-O2", "-shared", "-fPIC", *cflags]
        result = subprocess.run(
            [*command, source, "-o", plugin, *flags], capture_output=True, text=True
        )
        assert result.returncode == 0, result.stderr
        return plugin

    return build


@pytest.fixture(scope="session")
def mpirun(stage):
    """mpirun(4, program, *arguments) runs a job, and gives the CompletedProcess.

    The job must succeed unless `check` is false. `env` adds to the environment.
    """
    if not shutil.which("mpirun") or not (stage / "lib/opdock/communicators/mpi.so").exists():
        pytest.skip("Open MPI is missing, or the build has left out the mpi plugin")

    def run(count, *command, env=None, check=True):
        result = subprocess.run(
            [*mpirun_command(count), *map(str, command)],
            env={"OPDOCK_NUM_THREADS": "1", **os.environ, **(env or {})},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=600,
        )
        assert result.returncode == 0 or not check, result.stdout + result.stderr
        return result

    return run


@pytest.fixture(scope="session")
def ranks(mpirun, tmp_path_factory):
    """ranks(4)(function, *args) calls a top-level function on 4 ranks, and gives their results.

    The processes have called dist.init(), and serve the whole session. They import the function's
    module, so keep engines out of its imports. Arguments and results are pickled.
    """
    pools = {}

    def pool(count):
        if count not in pools:
            pools[count] = Ranks(count, tmp_path_factory.mktemp("ranks"))
        return pools[count]

    yield pool
    for each in pools.values():
        each.close()
