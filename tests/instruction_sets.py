"""The instruction sets that the cpu plugin's vector code can run with on this processor."""

import contextlib
import ctypes

import torch

# Each has Highway's bits for those above it.
AVX512, AVX2 = 1 << 8, 1 << 9
TARGETS = {
    "AVX512": {"avx512": 0, "avx2": AVX512, "sse2": AVX512 | AVX2},
    "AVX2": {"avx2": 0, "sse2": AVX2},
}.get(torch.backends.cpu.get_cpu_capability(), {"native": 0})


@contextlib.contextmanager
def running_with(target, plugin):
    # The plugin's private copy of Highway has a suffix on each name.
    disable_targets = ctypes.CDLL(plugin)["_ZN3hwy14DisableTargetsEl.opdock"]
    disable_targets(ctypes.c_int64(TARGETS[target]))
    try:
        yield
    finally:
        disable_targets(ctypes.c_int64(0))
