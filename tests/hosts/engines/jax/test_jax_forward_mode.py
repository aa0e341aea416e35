"""Forward mode, held against JAX's own functions."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from opdock.jax import ops

assert_close = partial(np.testing.assert_allclose, rtol=1e-4, atol=1e-4)
X, Y, T = np.random.default_rng(0).standard_normal((3, 3, 3)).astype(np.float32)

# Ours and JAX's, on two square matrices.
PAIRS = {
    "gelu": (lambda x, y: ops.gelu(x), lambda x, y: jax.nn.gelu(x, approximate=False)),
    "relu_": (lambda x, y: ops.relu_(x), lambda x, y: jax.nn.relu(x)),
    "add": (lambda x, y: ops.add(x, y[0]), lambda x, y: x + y[0]),
    "divide": (lambda x, y: ops.divide(x[:, :1], y[0]), lambda x, y: x[:, :1] / y[0]),
    "complex": (lambda x, y: ops.divide(x, y + 1j * x), lambda x, y: x / (y + 1j * x)),
    "scale": (lambda x, y: ops.scale(x, 2, 3), lambda x, y: 2 * x + 3),
    "linear": (lambda x, y: ops.fused_linear(x, y, y[0]), lambda x, y: x @ y + y[0]),
    "concat": (lambda x, y: ops.concat([x, X, y]), lambda x, y: jnp.concatenate([x, X, y])),
    "split": (lambda x, y: ops.split(x, [1, 2], 0)[1], lambda x, y: x[1:]),
    "embedding": (lambda x, y: ops.embedding(np.int32([2, 0]), x), lambda x, y: x[::-2]),
}


@pytest.mark.parametrize("name", PAIRS)
def test_tangents_match_those_of_jax(name):
    ours, theirs = (partial(jax.jvp, f, tangents=(T, T.T)) for f in PAIRS[name])
    assert_close(jax.jit(ours)((X, Y)), theirs((X, Y)))


def ours(w):
    h = ops.relu(ops.scale(ops.matmul(X, w), 2, 1))
    return ops.sum(ops.multiply(ops.einsum([h, w, w], "ij,jk,kl->il"), ops.add(h, w[0])))


def theirs(w):
    h = jax.nn.relu(X @ w * 2 + 1)
    return (h @ w @ w * (h + w[0])).sum()


@pytest.mark.parametrize(
    "transform",
    [
        jax.hessian,
        lambda f: jax.jacfwd(jax.jacfwd(f)),
        lambda f: jax.jacrev(jax.jacfwd(f)),
    ],
)
def test_second_order_mixes_match_those_of_jax(transform):
    assert_close(jax.jit(transform(ours))(Y), jax.hessian(theirs)(Y), atol=1e-3)


def test_forward_mode_works_eagerly_under_vmap_and_linearized():
    assert_close(jax.vmap(jax.jacfwd(ops.silu))(X), jax.vmap(jax.jacfwd(jax.nn.silu))(X))
    assert_close(jax.linearize(ops.silu, X)[1](T), jax.jvp(jax.nn.silu, (X,), (T,))[1])


def test_a_traced_attribute_does_not_count_as_its_condition():
    def push(bias):
        return jax.jvp(lambda x: ops.scale(x, 2, bias), (X,), (T,))[1]

    assert_close(jax.jit(push)(3.0), 2 * T)
