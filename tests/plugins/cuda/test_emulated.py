"""Runs tests/gpu on the emulated GPU, in processes of their own, since a fault there is a crash.

That checks indices, barriers, alignment, arithmetic and the order of streams. It can't check what
nvcc makes of the code, nor what a real driver does.
"""

import subprocess
import sys
from pathlib import Path

import pytest

FOLDER = Path(__file__).resolve().parents[2] / "gpu"


@pytest.mark.parametrize("tests", ["kernels", "test_device.py", "test_nccl.py", "test_streams.py"])
def test_on_the_emulated_gpu(stage, tests):
    emulator = stage.parent / "emulated"
    if not (emulator / "plugins/cuda.so").exists():
        pytest.skip("the emulated GPU is not built")
    command = [sys.executable, "-m", "pytest", FOLDER / tests, f"--emulator={emulator}"]
    # What the emulator says before it aborts must not be captured.
    options = ["--capture=sys", "--tb=short", "-p", "no:cacheprovider"]
    result = subprocess.run([*command, *options], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout[-6000:] + result.stderr[:3000]
    assert " passed" in result.stdout.splitlines()[-1]
