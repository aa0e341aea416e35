"""The README's plugin, in every engine at once."""

import os
import subprocess
import sys

import numpy as np

import opdock


def test_one_file_serves_numpy_pytorch_jax_and_onnx_runtime(build_plugin, root):
    plugin = build_plugin(root / "samples/scale_rows/scale_rows.cc")
    printed = subprocess.check_output(
        [sys.executable, root / "samples/scale_rows/in_engines.py"],
        env={**os.environ, "OPDOCK_PLUGIN_PATH": str(plugin.parent)},
        text=True,
    )
    assert printed.splitlines() == [
        "NumPy [1. 2. 3. 4. 5. 6.]",
        "PyTorch [4. 4. 4. 4. 4. 4.]",
        "JAX [4. 4. 4. 4. 4. 4.]",
        "ONNX Runtime [1. 2. 3. 4. 5. 6.]",
    ]


def test_the_formula_is_a_whole_plugin(build_plugin, root):
    plugin = build_plugin(root / "samples/swiglu/swiglu.cc")
    a = np.linspace(-3, 3, 7)
    swiglu = opdock.Runtime(plugin.parent, isolated=True).ops.gates.swiglu
    np.testing.assert_allclose(swiglu(a, a + 1), a / (1 + np.exp(-a)) * (a + 1))
