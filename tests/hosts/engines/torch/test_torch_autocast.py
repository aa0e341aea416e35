"""The property `autocast`, held against torch's policy for its own ops."""

import contextlib

import pytest
import torch
import torch.nn.functional as F
from torch._subclasses import FakeTensorMode
from torch.testing import assert_close

# Ours and torch's, on two square matrices.
PAIRS = {
    "matmul": (lambda o, x, y: o.matmul(x, y), torch.matmul),
    "einsum": (lambda o, *xs: o.einsum(xs, "ij,jk"), lambda *xs: torch.einsum("ij,jk", *xs)),
    "linear": (lambda o, x, y: o.fused_linear(x, y, y[0]), lambda x, y: F.linear(x, y.T, y[0])),
    "attention": (
        lambda o, x, y: o.attention(x, y, y),
        lambda x, y: F.scaled_dot_product_attention(x, y, y),
    ),
    "softmax": (lambda o, x, y: o.softmax(x, 1), lambda x, y: x.softmax(1)),
    "sum": (lambda o, x, y: o.sum(x), lambda x, y: x.sum()),
    "mean": (lambda o, x, y: o.mean(x), lambda x, y: x.mean()),
    "layer_norm": (lambda o, x, y: o.layer_norm(x, y[0]), lambda x, y: F.layer_norm(x, [4], y[0])),
    "gelu": (lambda o, x, y: o.gelu(x), lambda x, y: F.gelu(x)),
    "add": (lambda o, x, y: o.add(x, y), torch.add),
    "concat": (lambda o, *xs: o.concat(xs), lambda *xs: torch.cat(xs)),
}


@contextlib.contextmanager
def cuda_autocast():
    """torch.autocast turns itself off on a machine without a GPU."""
    torch.set_autocast_enabled("cuda", True)
    try:
        yield
    finally:
        torch.set_autocast_enabled("cuda", False)


@pytest.mark.parametrize("name", PAIRS)
def test_standard_ops_follow_torch_on_the_cpu(ops, name):
    ours, theirs = PAIRS[name]
    for dtype in (torch.bfloat16, torch.float32):
        x, y = torch.randn(4, 4, dtype=dtype), torch.randn(4, 4)
        with torch.autocast("cpu"):
            assert_close(ours(ops.opdock, x, y), theirs(x, y), atol=0.05, rtol=0.05)


@pytest.mark.parametrize("name", PAIRS)
def test_standard_ops_have_a_policy_for_cuda_where_torch_has(ops, name):
    own_name = {"linear": "fused_linear"}.get(name, name)
    their_name = {
        "attention": "scaled_dot_product_attention",
        "softmax": "softmax.int",
        "add": "add.Tensor",
        "concat": "cat",
    }.get(name, name)
    has_kernel = torch._C._dispatch_has_kernel_for_dispatch_key
    expected = has_kernel(f"aten::{their_name}", "AutocastCUDA")
    assert has_kernel(f"opdock::{own_name}", "AutocastCUDA") == expected


def test_cuda_tensors_are_cast_by_the_policy_for_cuda(ops):
    with FakeTensorMode(), cuda_autocast():
        x = torch.empty(4, 4, device="cuda")
        half = ops.opdock.matmul(x, x)
        assert (half.dtype, ops.opdock.softmax(half, 1).dtype) == (torch.float16, torch.float32)
        assert ops.opdock.matmul(torch.empty(4, 4), torch.empty(4, 4)).dtype == torch.float32


def test_a_policy_casts_floats_other_than_doubles(ops):
    x = torch.ones(2, 2)
    with torch.autocast("cpu", torch.float16):
        assert ops.opdock.matmul(x, x).dtype == torch.float16
        for dtype in (torch.float64, torch.int64):
            assert ops.opdock.matmul(x.to(dtype), x.to(dtype)).dtype == dtype
        with pytest.raises(RuntimeError):
            ops.opdock.matmul(x, torch.ones(3))
        assert torch.is_autocast_enabled("cpu")
        assert ops.extra.lowered(x).dtype == torch.float16
        assert ops.extra.widened([x.half(), x.half()]).dtype == torch.float32


@pytest.mark.parametrize("is_compiled", [False, True])
def test_gradients_have_the_dtypes_of_the_inputs(ops, is_compiled):
    def run(function):
        with torch.autocast("cpu"):
            y = function(x, w)
        return y, torch.autograd.grad(y.sum(), (x, w))

    def ours(x, w):
        return ops.opdock.relu(ops.opdock.matmul(x, w))

    x, w = (torch.randn(4, 4, requires_grad=True) for _ in range(2))
    ours = torch.compile(ours, backend="aot_eager", fullgraph=True) if is_compiled else ours
    assert_close(run(ours), run(lambda x, w: (x @ w).relu()), atol=0.02, rtol=0.02)
