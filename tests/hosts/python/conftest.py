import subprocess
import sys
import textwrap

import pytest

import opdock


@pytest.fixture(scope="session")
def built(stage):
    """The folder with this directory's plugins."""
    return stage.parent / "tests/hosts/python"


@pytest.fixture(scope="session")
def runtime(built):
    runtime = opdock.Runtime(threads=2, isolated=True)
    runtime.load(built / "python_test_ops.so")
    return runtime


@pytest.fixture(scope="session")
def probe(runtime):
    """The ops of ops.cc."""
    return runtime.ops.probe


@pytest.fixture(scope="session")
def run_python(built):
    """Runs a script, which must succeed in silence, with the path of ops.cc's plugin in argv[1]."""

    def run(script):
        command = [sys.executable, "-c", textwrap.dedent(script), built / "python_test_ops.so"]
        result = subprocess.run(command, capture_output=True, text=True, timeout=300)
        assert (result.returncode, result.stderr) == (0, "")

    return run
