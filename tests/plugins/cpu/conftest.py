"""The cpu plugin, and each instruction set that its vector code can run with here."""

import ctypes

import pytest
import torch

# The instruction sets that this processor can run, each with Highway's bits for those above it.
AVX512, AVX2 = 1 << 8, 1 << 9
TARGETS = {
    "AVX512": {"avx512": 0, "avx2": AVX512, "sse2": AVX512 | AVX2},
    "AVX2": {"avx2": 0, "sse2": AVX2},
}.get(torch.backends.cpu.get_cpu_capability(), {"native": 0})


@pytest.fixture(scope="module")
def plugins(stage):
    directory = stage / "lib/opdock/plugins"
    if not (directory / "cpu.so").exists():
        pytest.skip("the cpu plugin is not built")
    return directory


@pytest.fixture(scope="module", params=TARGETS)
def target(request, plugins):
    disable_targets = ctypes.CDLL(plugins / "cpu.so")._ZN3hwy14DisableTargetsEl
    disable_targets(ctypes.c_int64(TARGETS[request.param]))
    yield request.param
    disable_targets(ctypes.c_int64(0))
