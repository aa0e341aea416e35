"""The bundle, the runner and the benchmarks of tests/gpu, as far as they go without a GPU."""

import importlib.util
import os
import re
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

FOLDER = Path(__file__).resolve().parents[2] / "gpu"


def test_the_bundle_runs_from_anywhere_and_says_that_there_is_no_gpu(stage, tmp_path):
    if not (stage / "lib/opdock/plugins/cuda.so").exists():
        pytest.skip("the cuda plugin is not built")
    archive = tmp_path / "bundle.tar.gz"
    subprocess.run([sys.executable, FOLDER / "bundle.py", archive], check=True)
    assert archive.stat().st_size < 50e6
    subprocess.run(["tar", "xf", archive, "-C", tmp_path], check=True)
    top = tmp_path / "opdock-gpu"
    libraries = " ".join(file.name for file in top.rglob("lib*"))
    assert "dnnl" not in libraries
    assert "libcu" not in libraries

    def run(*arguments, **variables):
        variables |= {"PATH": os.defpath, "HOME": tmp_path, "CUDA_VISIBLE_DEVICES": "-1"}
        command = [sys.executable, *arguments]
        return subprocess.run(command, cwd=tmp_path, env=variables, capture_output=True, text=True)

    result = run(top / "run.py")
    assert result.returncode == 3, result.stdout + result.stderr
    assert f"{top}/build/stage/lib/opdock/plugins" in result.stdout
    assert "there is no CUDA device" in result.stdout
    rows = [line for line in result.stdout.splitlines() if line.startswith("| ")][2:]
    assert len(rows) > 10
    assert all("skipped" in row for row in rows)
    with tarfile.open(tmp_path / "gpu-logs.tar.gz") as logs:
        assert logs.getnames() == ["gpu-logs/summary.md"]

    # What a stage would do there, with the bundle's own pytest and opdock.
    build = top / "build"
    result = run(
        "-m", "pytest", top / "tests/gpu", PYTHONPATH=build / "stage/python", OPDOCK_BUILD_DIR=build
    )
    assert result.returncode == 0, result.stdout + result.stderr
    assert "there is no CUDA device" in result.stdout
    assert " passed" not in result.stdout


@pytest.fixture
def runner():
    spec = importlib.util.spec_from_file_location("gpu_runner", FOLDER / "run.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def test_an_old_python_hands_the_runner_over_to_a_newer_one(runner, tmp_path, monkeypatch):
    started = []
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(os, "execv", lambda program, _: started.append(program))
    (tmp_path / "python3.14").symlink_to(sys.executable)
    with monkeypatch.context() as patch:
        patch.setattr(sys, "version_info", (3, 11))
        runner.switch_to_supported_python()
        (tmp_path / "python3.14").unlink()
        with pytest.raises(SystemExit, match=r"needs Python 3\.12 or later"):
            runner.switch_to_supported_python()
    assert started == [str(tmp_path / "python3.14")]


def test_the_sanitizer_is_given_our_kernels_and_no_others(runner, stage):
    files = [stage / "lib/opdock/plugins/cuda.so", stage.parent / "tests/gpu/rms_norm.so"]
    if not files[0].exists():
        pytest.skip("the cuda plugin is not built")
    command = runner.find_stages(FOLDER, "compute-sanitizer")["sanitizer"][0].command
    parts = [word[4:] for word in map(str, command) if word.startswith("kns=")]
    # nvcc registers each kernel under its mangled name.
    names = {
        name.decode()
        for file in files
        for name in re.findall(rb"(?<=\0)_Z\w+(?:_kernel|Kernel)\w*(?=\0)", file.read_bytes())
    }
    # These are variables of libcu++ in a file whose name has "kernel", and of nvcc's stubs.
    names = {
        name
        for name in names
        if not re.search(r"_kernel_cu_\w*(cuda3std|thrust|ignore)|^_Z(GV)?Z", name)
    }
    theirs = {name for name in names if name.startswith("_ZN3cub")}
    assert len(names - theirs) > 100
    assert {name for name in names if not any(part in name for part in parts)} == theirs


def test_the_runner_goes_on_past_every_kind_of_failure(runner, tmp_path):
    (tmp_path / "kernels").mkdir()
    files = {
        "kernels/test_fine.py": "def test(): pass",
        "test_crash.py": "import os\ndef test(): os.kill(os.getpid(), 9)",
        "test_skip.py": "import pytest\ndef test(): pytest.skip()",
        "test_wrong.py": "def test_a(): pass\ndef test_b(): assert False",
        "bench_error.py": "raise SystemExit('no good')",
        "bench_fine.py": "print('1.5 times')",
    }
    for name, text in files.items():
        (tmp_path / name).write_text(text)

    phases = runner.find_stages(tmp_path, "no-such-sanitizer").values()
    outcomes = [o for stages in phases for o in runner.run_phase(stages, tmp_path, 600, 2)]
    assert [(outcome.name, outcome.verdict, outcome.detail) for outcome in outcomes] == [
        ("kernels/test_fine", "passed", "1 passed, 0 failed, 0 skipped"),
        ("test_crash", "CRASHED", "Killed"),
        ("test_skip", "skipped", "0 passed, 0 failed, 1 skipped"),
        ("test_wrong", "FAILED", "1 passed, 1 failed, 0 skipped"),
        ("memcheck kernels/test_fine", "skipped", "no-such-sanitizer is not installed"),
        ("racecheck kernels/test_fine", "skipped", "no-such-sanitizer is not installed"),
        ("bench_error", "FAILED", "no good"),
        ("bench_fine", "passed", "1.5 times"),
    ]
    endless = runner.Stage("endless", ["sleep", "infinity"], is_pytest=False)
    assert runner.run_phase([endless], tmp_path, 0, 1)[0].verdict == "TIMED OUT"


@pytest.mark.parametrize(
    ("script", "pattern", "verdict"),
    [("bench_einsum", "tiny|3x3", "ratio to PyTorch"), ("bench_bandwidth", "", "of a copy")],
)
def test_a_benchmark_runs_on_the_cpu_too(root, script, pattern, verdict):
    path = os.pathsep.join([str(root / "tests/benchmarks"), os.environ.get("PYTHONPATH", "")])
    options = ["--device=cpu", "--megabytes=0.1", "--batch=0"]
    command = [sys.executable, FOLDER / f"{script}.py", pattern, *options]
    output = subprocess.check_output(command, env={**os.environ, "PYTHONPATH": path}, text=True)
    assert verdict in output.splitlines()[-1]
