"""What freeze.py has stored with a release still opens. The folder of 0.1.0 has none of these."""

import hashlib
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest

import opdock

X = np.arange(6, dtype=np.float32).reshape(2, 3)


def each(name):
    files = sorted(Path(__file__).parent.glob(f"*/{name}"))
    assert files
    return pytest.mark.parametrize("stored", files, ids=lambda file: file.parent.name)


@each("opdock.lock")
def test_a_lock_still_loads_the_plugin_that_was_built_with_it(stored, tmp_path):
    for file in (stored, stored.with_name("demo.so")):
        shutil.copyfile(file, tmp_path / file.name).chmod(0o644)
    op = opdock.Runtime(lock=tmp_path / stored.name).ops.demo.scale_rows
    assert op.plugin_digest == hashlib.sha256((tmp_path / "demo.so").read_bytes()).hexdigest()
    np.testing.assert_array_equal(op(X, X[1], bias=1.0), X * X[1] + 1)


@each("export.jax")
def test_an_exported_jax_function_still_runs_and_has_its_gradient(stored):
    jax = pytest.importorskip("jax")
    import opdock.jax  # noqa: F401

    def reference(x):
        joined = jax.numpy.hstack([x, 2 * x + 1])
        return (joined.T @ joined).sum(0)

    def gradient(function):
        return jax.grad(lambda x: function(x).sum())(X)

    exported = jax.export.deserialize(bytearray(stored.read_bytes()))
    np.testing.assert_allclose(exported.call(X), reference(X), rtol=1e-6)
    np.testing.assert_allclose(gradient(exported.call), gradient(reference), rtol=1e-6)


@each("tensors.pickle")
def test_pickled_tensors_still_have_all_that_they_had(stored):
    tensors = pickle.loads(stored.read_bytes())
    for tensor in tensors.values():
        np.testing.assert_array_equal(tensor.to(dtype="float32").numpy().ravel(), X.ravel())
    assert [list(level) for level in tensors["lod"].lod] == [[0, 1, 3]]
    rows = tensors["selected rows"]
    assert (rows.rows.numpy().tolist(), rows.height) == ([4, 0, 4], 5)
    assert tensors["layout"].layout == "NHWC"
    assert tensors["bfloat16 constant"].is_constant
    assert tensors["bfloat16 constant"].dtype == "bfloat16"
