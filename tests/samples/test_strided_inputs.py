"""The rms_norm sample knows nothing of strides, and gets any view as if it were dense."""

import numpy as np
import pytest

import opdock

VIEWS = {
    "transposed": lambda base: base[:4, :6].T.copy().T,
    "sliced": lambda base: base[1:9:2, 3:15:2],
    "with gaps between rows": lambda base: base[2:6, 1:7],
    "reversed": lambda base: base[3::-1, 5::-1],
    "broadcast down": lambda base: np.broadcast_to(base[0, :6], (4, 6)),
    "broadcast across": lambda base: np.broadcast_to(base[:4, :1], (4, 6)),
}


@pytest.fixture(scope="module")
def sample(stage):
    opdock.load(stage.parent / "tests/samples/sample_rms_norm.so")
    return opdock.ops.sample


@pytest.mark.parametrize("view", VIEWS)
def test_a_view_gives_the_bits_that_its_dense_copy_gives(sample, view):
    x, other, dy = map(VIEWS[view], np.random.default_rng(0).standard_normal((3, 9, 15), "f"))
    weight = other[1]
    assert not x.flags.c_contiguous
    dense = [array.copy(order="C") for array in (x, weight, dy)]

    out = sample.rms_norm(x, weight)
    np.testing.assert_array_equal(out, sample.rms_norm(*dense[:2]), strict=True)
    np.testing.assert_allclose(out, x / np.sqrt((x * x).mean(-1)[:, None] + 1e-6) * weight, 1e-6)
    gradients = sample.rms_norm_grad(x, weight, dy)
    for gradient, expected in zip(gradients, sample.rms_norm_grad(*dense), strict=True):
        np.testing.assert_array_equal(gradient, expected, strict=True)
