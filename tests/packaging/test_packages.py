"""What `./dev package` made works outside the checkout, with our environment on no path."""

import os
import re
import shlex
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import numpy as np
import pytest

MAIN_JOB = """
import numpy as np, opdock
x, w = np.array([[3, 4]], np.float32), np.array([1, 2], np.float32)
expected = x / np.sqrt(12.5 + 1e-5) * w
assert np.allclose(opdock.ops.sample.rms_norm(x, w), expected)
a = np.arange(4096, dtype=np.float32).reshape(64, 64) % 7
assert (opdock.einsum("ij,jk", a, a) == a @ a).all()
"""

ENGINE_JOBS = {
    "torch": "import torch; assert torch.ops.opdock.relu(torch.tensor([-1.0, 2])).sum() == 2",
    "jax": "import jax; assert jax.jit(opdock.jax.ops.relu)(jax.numpy.array([-1.0, 2])).sum() == 2",
    "onnx": "import onnxruntime; opdock.onnx.register(onnxruntime.SessionOptions())",
}


def drop_in(user, source):
    folder = user.home / ".local/share/opdock/plugins"
    folder.mkdir(parents=True, exist_ok=True)
    flags = shlex.split(user.run("opdock", "config", "--cflags"))
    compiler = "c++" if Path("/usr/bin/c++").exists() else Path(sys.prefix, "bin/c++")
    user.run(compiler, "-std=c++17", "-shared", "-fPIC", *flags, source, "-o", folder / "a.so")


@pytest.fixture(scope="module")
def with_archive(new_user, package, root):
    user = new_user("opdock/bin")
    with tarfile.open(package("opdock-*.tar.gz")) as archive:
        archive.extractall(user.home, filter="data")
    next(user.home.glob("opdock-*")).rename(user.home / "opdock")
    drop_in(user, root / "samples/rms_norm/rms_norm.cc")
    return user


@pytest.fixture(scope="module")
def with_wheel(new_user, package, root):
    """The virtual environment borrows NumPy and the engines from ours, to download nothing."""
    user = new_user("venv/bin")
    user.run(sys.executable, "-m", "venv", "--system-site-packages", "--without-pip", "venv")
    user.pip("install", "--no-index", package("opdock-*.whl"))
    drop_in(user, root / "samples/rms_norm/rms_norm.cc")
    return user


@pytest.fixture(params=["with_archive", "with_wheel"])
def user(request):
    return request.getfixturevalue(request.param)


def test_the_program_runs_a_plugin_that_is_dropped_in(user):
    np.save(user.home / "x.npy", np.array([[3, 4]], np.float32))
    np.save(user.home / "w.npy", np.array([1, 2], np.float32))
    user.run("opdock", "run", "sample.rms_norm", "x=x.npy", "weight=w.npy", "-o", "y.npy")
    np.testing.assert_allclose(np.load(user.home / "y.npy"), [[3, 8]] / np.sqrt(12.5), rtol=1e-5)
    assert "rejected" not in user.run("opdock", "doctor")


def test_the_program_generates_a_plugin_from_yaml(user, root):
    user.run("opdock", "gen", root / "samples/op_library/audio.yaml", "-o", "generated")
    assert list((user.home / "generated").glob("*.cc"))


def test_the_program_checks_a_plugin(user):
    plugin = user.home / ".local/share/opdock/plugins/a.so"
    case = "x=float32[2, 4], weight=float32[4]"
    assert "rms_norm" in user.run("opdock", "check", plugin, "rms_norm", "--case", case)


@pytest.mark.parametrize("engine", ENGINE_JOBS)
def test_the_wheel_serves_each_engine(with_wheel, engine):
    script = f"import opdock.{engine}\n{ENGINE_JOBS[engine]}\nprint(opdock.{engine}.__file__)"
    assert Path(with_wheel.run("python", "-c", script).strip()).is_relative_to(with_wheel.home)


def test_no_file_needs_a_library_from_our_environment(user):
    prefix = Path(user.run("opdock", "config", "--prefix").strip())
    files = [prefix / "bin/opdock", *prefix.rglob("*.so*"), *prefix.glob("libexec/*/*")]
    listing = subprocess.check_output(["ldd", *files], env=user.variables, text=True)
    assert "libglog-opdock" in listing
    assert "libgflags-opdock" in listing
    assert os.path.realpath(sys.prefix) not in listing
    missing = {line.split(".")[0].strip() for line in listing.splitlines() if "not found" in line}
    assert missing <= {"libmpi", "libnccl"}


def test_it_has_the_parts_that_a_build_may_leave_out_and_the_licences(user):
    prefix = Path(user.run("opdock", "config", "--prefix").strip())
    names = {file.name for file in prefix.rglob("*")}
    assert {"libopdock_onnxruntime.so", "libopdock_xla.so", "cpu.so", "mpi.so"} <= names
    assert {"libopdock_torch.so", "libminiz-opdock.so.3"} <= names
    assert {"LICENSE", "NOTICE"} <= {file.name for file in prefix.glob("share/opdock/*")}
    assert (prefix / "share/opdock/licenses/glog/COPYING").exists()


def test_no_file_needs_a_newer_system_than_manylinux_2_28(user):
    prefix = Path(user.run("opdock", "config", "--prefix").strip())
    files = [prefix / "bin/opdock", *prefix.rglob("*.so*"), *prefix.glob("libexec/*/*")]
    listing = subprocess.check_output(["readelf", "--version-info", *files], text=True)
    assert max(map(int, re.findall(r"GLIBC_2\.(\d+)", listing))) <= 28
    unwinder = "".join(re.findall(r"File: libgcc_s\.so\.1 .*\n(?:.* Name: .*\n)+", listing))
    assert max(map(int, re.findall(r"GCC_(\d+)", unwinder))) <= 7


def test_the_wheel_and_its_extensions_are_for_the_stable_abi(package):
    wheel = package("opdock-*.whl")
    assert "-cp312-abi3-manylinux_2_28_" in wheel.name
    with zipfile.ZipFile(wheel) as archive:
        modules = {name for name in archive.namelist() if re.search(r"/_native.*\.so", name)}
    assert modules == {"opdock/_native.abi3.so", "opdock/torch/_native.abi3.so"}


def test_the_wheel_runs_the_main_job_beside_another_glog_and_cpp_runtime(with_wheel):
    others = [f"{sys.prefix}/lib/{name}" for name in ("libglog.so", "libstdc++.so.6")]
    preload = f"import ctypes\nfor name in {others}: ctypes.CDLL(name, ctypes.RTLD_GLOBAL)"
    printed = with_wheel.run("python", "-c", f"{preload}\n{MAIN_JOB}\nprint(opdock.__file__)")
    package = Path(printed.strip()).parent
    assert package.is_relative_to(with_wheel.home)
    assert {"py.typed", "_native.pyi"} <= {file.name for file in package.iterdir()}
