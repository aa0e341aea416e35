"""The plugin as nvcc has built it, on a machine whose GPUs, if it has any, are hidden."""

import json
import re
import shutil
import subprocess

import numpy as np
import pytest

HIDDEN = {"CUDA_VISIBLE_DEVICES": "-1"}
ABSENCE = r"there is no CUDA device: (no NVIDIA driver is installed|the NVIDIA driver)"
FLOATS = ["float16", "bfloat16", "float32", "float64"]


@pytest.fixture(autouse=True)
def plugin(stage):
    file = stage / "lib/opdock/plugins/cuda.so"
    if not file.exists():
        pytest.skip("the cuda plugin is not built")
    return file


def serves(kernels, device, dtype):
    """For each kernel that takes the dtype, whether it has selected rows."""
    keys = [re.findall(r"\w+", kernel["key"]) for kernel in kernels]
    return {
        "rows" in words
        for first, *words in keys
        if first == device and next((w for w in words if "float" in w), words[0]) in (dtype, "any")
    }


def test_every_standard_op_has_cuda_kernels_for_the_floats(cli):
    ops = [op for op in json.loads(cli("list", "--json").stdout) if op["plugin"] == "standard"]
    assert len([op for op in ops if op["kernels"]]) > 40
    missing = {
        (op["name"], dtype)
        for op in ops
        for dtype in FLOATS
        if not serves(op["kernels"], "cpu", dtype) <= serves(op["kernels"], "cuda", dtype)
    }
    assert missing == set()


def test_the_plugins_need_no_library_of_nvidias(plugin, stage):
    files = [plugin, *stage.glob("lib/opdock/communicators/nccl.so")]
    headers = subprocess.check_output(["readelf", "--dynamic", *files], text=True)
    needed = re.findall(r"NEEDED.*\[(.*)\]", headers)
    assert "libc.so.6" in needed
    assert [name for name in needed if name.startswith(("libcu", "libnccl", "libnv"))] == []


def test_doctor_says_why_there_is_no_device_and_finds_no_fault(cli):
    output = cli("doctor", env=HIDDEN).stdout
    assert re.search(r"^ok +cuda\.so", output, re.MULTILINE)
    assert re.search(f"\ndevices: cpu\ncuda: {ABSENCE}", output)
    assert "cuda: no plugin serves the device cuda" in cli("doctor", "--isolated").stdout


def test_doctor_lists_the_gpus_that_work(cli, stage):
    emulated = stage.parent / "emulated/plugins/cuda.so"
    if not emulated.exists():
        pytest.skip("the emulated GPU is not built")
    assert cli("doctor", "-p", emulated).stdout.endswith("\ndevices: cpu, cuda, cuda:1\n")
    output = cli("doctor", "-p", emulated, env={"EMULATED_GPU_0_LAUNCHES_NOTHING": "1"}).stdout
    assert "\ndevices: cpu, cuda:1\ncuda: launching a kernel: " in output


def test_asking_for_the_gpu_is_an_error_that_says_why(cli):
    result = cli("run", "full", "shape=2", "value=1", "place=cuda", env=HIDDEN, status=1)
    assert re.search(ABSENCE, result.stderr)


def test_a_call_on_the_cpu_does_not_open_the_plugin(cli):
    command = ("run", "full", "shape=2", "value=1")
    cli(*command)
    opened = cli(*command, env={"LD_DEBUG": "files"}).stderr
    assert "standard.so" in opened
    assert "cuda" not in re.sub(r"\S*/", "", opened)


def test_the_documented_command_builds_one_plugin_for_both_devices(cli, root, stage, tmp_path):
    if shutil.which("nvcc") is None:
        pytest.skip("nvcc is not on PATH")
    command = re.search(
        r"^nvcc (.*\\\n)*.*", (root / "docs/guide/gpu.md").read_text(), re.MULTILINE
    )[0]
    for name in ("rms_norm.cc", "rms_norm.cu"):
        shutil.copy(root / "samples/rms_norm" / name, tmp_path)
    subprocess.run(command, shell=True, check=True, cwd=tmp_path)
    plugin = ("-p", tmp_path / "rms_norm.so", "--isolated")

    kernels = json.loads(cli("show", "sample.rms_norm", "--json", *plugin).stdout)["kernels"]
    assert {kernel["key"] for kernel in kernels} == {
        f"{device} {dtype}" for device in ("cpu", "cuda") for dtype in ("float32", "float64")
    }
    np.save(tmp_path / "x.npy", np.array([3.0, 4.0]))
    arguments = ("x=x.npy", "weight=x.npy", "epsilon=0", "-o", "out.npy")
    cli("run", "sample.rms_norm", *arguments, *plugin, cwd=tmp_path, env=HIDDEN)
    np.testing.assert_allclose(np.load(tmp_path / "out.npy"), np.array([9, 16]) / 12.5**0.5)
