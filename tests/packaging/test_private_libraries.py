"""A source build shares no library but glibc and the unwinder with the process that loads it."""

import importlib.util
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

BESIDE_ENGINE = Path(__file__).with_name("beside_engine.py")


def succeed(*command, **keywords):
    result = subprocess.run(command, capture_output=True, text=True, **keywords)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.mark.parametrize("first", ["opdock", "the engine"])
@pytest.mark.parametrize("engine", ["torch", "jax", "onnxruntime", "paddle"])
def test_the_fast_kernels_serve_beside_an_engine_whichever_comes_first(engine, first):
    order = ["opdock", engine] if first == "opdock" else [engine, "opdock"]
    succeed(sys.executable, BESIDE_ENGINE, *order)


@pytest.mark.parametrize("order", [1, -1], ids=["paddle first", "opdock first"])
def test_a_library_may_link_both_paddle_and_opdock(stage, tmp_path, order):
    """Both then start in one scope, where Paddle's glog and oneDNN are visible to all."""
    paddle = Path(importlib.util.find_spec("paddle").origin).parent / "base/libpaddle.so"
    flags = ["-shared", "-Wl,--no-as-needed", f"-Wl,-rpath,{paddle.parent}:{stage}/lib"]
    libraries = [paddle, stage / "lib/libopdock.so"][::order]
    succeed("cc", *flags, *libraries, "-o", tmp_path / "both.so")
    script = f"""if True:
        import ctypes, runpy
        ctypes.CDLL("{tmp_path}/both.so", ctypes.RTLD_GLOBAL)
        runpy.run_path("{BESIDE_ENGINE}")
    """
    succeed(sys.executable, "-c", script, "opdock")


def test_the_fast_kernels_serve_after_an_older_cpp_runtime(cli, tmp_path):
    """This one has only the oldest symbol version, and an operator new that must not be called."""
    (tmp_path / "old.c").write_text("void _Znwm(void) { __builtin_trap(); }")
    (tmp_path / "old.map").write_text("GLIBCXX_3.4 { *; };")
    flags = ["-shared", "-fPIC", "-Wl,-soname,libstdc++.so.6,--version-script=old.map"]
    succeed("cc", *flags, "old.c", "-o", "old.so", cwd=tmp_path)
    np.save(tmp_path / "x.npy", np.zeros((2, 64), np.float32))
    command = ["run", "softmax", "x=x.npy", "axis=-1", "-o", "y.npy", "--profile"]
    result = cli(*command, cwd=tmp_path, env={"LD_PRELOAD": tmp_path / "old.so"})
    assert "highway" in result.stdout + result.stderr
    np.testing.assert_allclose(np.load(tmp_path / "y.npy"), 1 / 64)


def test_no_file_asks_the_process_for_a_symbol_of_a_bundled_library(stage):
    def symbols(flag, *files):
        return set(re.findall(r"^[^@\s]+", succeed("nm", "-Dj", flag, *files), re.MULTILINE))

    copies = [file for file in stage.glob("lib/opdock/bundled/*") if "libgcc_s" not in file.name]
    private = symbols("--defined-only", *copies)
    assert {"_Znwm.opdock", "dnnl_engine_create.opdock"} <= private
    public = {symbol.removesuffix(".opdock") for symbol in private if symbol.endswith(".opdock")}
    for file in [stage / "bin/opdock", *stage.rglob("*.so*"), *stage.glob("libexec/*/*")]:
        assert symbols("--undefined-only", file) & public == set(), file


def test_glog_traces_loading_when_its_variables_ask(cli):
    variables = {"GLOG_v": 1, "GLOG_logtostderr": 1}
    assert "published" in cli("list", env=variables).stderr
