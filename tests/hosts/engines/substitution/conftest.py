import os
import shutil
import warnings
from pathlib import Path

import numpy as np
import pytest
import torch

import opdock


@pytest.fixture(scope="session")
def strangers(build_plugin):
    """strangers("right"), "wrong" or "slow" is the path of that build of strangers.cc."""
    flags = {"right": [], "wrong": ["-DFACTOR=1.02"], "slow": ["-DSLEEP=5"]}
    source = Path(__file__).with_name("strangers.cc")
    return lambda build: build_plugin(source, "-O0", *flags[build])


@pytest.fixture(autouse=True)
def _fresh_start():
    """No test finds the decisions of another."""
    torch.manual_seed(0)
    for path in Path(os.environ["XDG_CACHE_HOME"]).glob("opdock/*.decisions"):
        path.unlink()


@pytest.fixture
def drop_in(strangers, tmp_path):
    """drop_in("wrong") puts that build in a plugin directory, in place of any other."""
    path = tmp_path / "plugins/strangers.so"
    path.parent.mkdir()
    # Other tests share the runtime, and a scan warns once of any bad file in their folders.
    with warnings.catch_warnings(action="ignore", category=opdock.Warning):
        opdock.reload()

    def drop(build):
        is_first = not path.exists()
        path.unlink(missing_ok=True)
        shutil.copy(strangers(build), path)
        opdock.load(path.parent) if is_first else opdock.reload()

    yield drop
    path.unlink(missing_ok=True)
    opdock.reload()


@pytest.fixture
def runs():
    """How many times the kernels of strangers.cc have run."""
    return lambda: int(opdock.ops.strangers.runs(np.zeros(1, np.float32))[0])


@pytest.fixture(scope="session")
def served():
    """served(report, plugin=None) counts the calls that kernels have served, by the engine's op."""

    def count(report, plugin=None):
        calls = {}
        for row in report.rows:
            if not row.reason and plugin in (None, row.plugin):
                calls[row.op] = calls.get(row.op, 0) + row.calls
        return calls

    return count
