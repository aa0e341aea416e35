"""Forward mode, held against finite differences and torch's own ops."""

import pytest
import torch
import torch.nn.functional as F
from op_examples import standard_examples
from torch.autograd import forward_ad, gradcheck, gradgradcheck
from torch.func import hessian, jacfwd, jacrev, jvp
from torch.testing import assert_close
from torch.utils._pytree import tree_flatten, tree_map, tree_unflatten

import opdock

FORWARD_ONLY = {"check_undefined_grad": False, "check_batched_grad": False, "fast_mode": True}


def properties_of(example):
    return dict(opdock.ops[example.name.removesuffix("_")]._handle.describe().properties)


def has_forward_mode(example):
    if example.name.removesuffix("_") not in opdock.ops or not example.is_dense:
        return False
    is_declared = bool({"linear", "elementwise"} & properties_of(example).keys())
    return is_declared and example.given.get("activation", "none") == "none"


@pytest.mark.parametrize("example", filter(has_forward_mode, standard_examples()), ids=str)
def test_tangents_of_linear_and_elementwise_ops_match_finite_differences(ops, example):
    dtype = example.given.get("dtype")
    leaves, structure = tree_flatten(
        tree_map(
            lambda x: getattr(torch, x) if x is dtype and x else x, example.arguments("float64")
        )
    )
    leaves = [torch.from_numpy(x) if hasattr(x, "__array_interface__") else x for x in leaves]
    floats = [i for i, x in enumerate(leaves) if torch.is_tensor(x) and x.dtype != torch.int64]

    def function(*tensors):
        own = dict(zip(floats, map(torch.clone, tensors), strict=True))
        args = tree_unflatten([own.get(i, x) for i, x in enumerate(leaves)], structure)
        return tuple(tree_flatten(getattr(ops.opdock, example.name)(*args))[0])

    inputs = [leaves[i].requires_grad_() for i in floats]
    gradcheck(function, inputs, check_forward_ad=True, check_backward_ad=False, **FORWARD_ONLY)
    if example.name.removesuffix("_") not in ("gelu", "silu", "divide"):
        modes = {"check_fwd_over_rev": True, "check_rev_over_rev": False}
        gradgradcheck(function, inputs, **modes, **FORWARD_ONLY)


@pytest.mark.parametrize("outer", [jacfwd, jacrev])
@pytest.mark.parametrize("inner", [jacfwd, jacrev])
def test_every_second_order_mix_matches_torch(ops, outer, inner):
    o, x = ops.opdock, torch.randn(3, 2, dtype=torch.float64)

    def ours(w):
        h = o.relu(o.scale(o.matmul(x, w), 2, 1))
        return o.sum(o.multiply(o.matmul(h, w), o.add(h, w[0])))

    def theirs(w):
        h = (x @ w * 2 + 1).relu()
        return (h @ w * (h + w[0])).sum()

    w = torch.randn(2, 2, dtype=torch.float64)
    assert_close(outer(inner(ours))(w), hessian(theirs)(w))


@pytest.mark.parametrize(
    "dtypes",
    [
        (torch.complex128, torch.complex128),
        (torch.float64, torch.complex128),
        (torch.complex128, torch.float64),
        (torch.float64, torch.bfloat16),
    ],
)
def test_a_quotient_broadcasts_and_promotes_its_tangents(ops, dtypes):
    def pair():
        return torch.randn(2, 1, dtype=dtypes[0]), torch.randn(3, dtype=dtypes[1])

    def theirs(x, y):
        return x / y.to(torch.promote_types(*dtypes))

    primals, tangents = pair(), pair()
    assert_close(jvp(ops.opdock.divide, primals, tangents), jvp(theirs, primals, tangents))


def test_dual_tensors_work_without_grad_mode_and_in_place(ops):
    x, t = torch.randn(2, 5)
    with forward_ad.dual_level(), torch.no_grad():
        y = ops.opdock.silu(forward_ad.make_dual(x, t))
        ops.opdock.multiply_(y, y.clone())
        found = tuple(forward_ad.unpack_dual(y))
    assert_close(found, jvp(lambda x: F.silu(x) ** 2, (x,), (t,)))


@pytest.mark.parametrize("backend", ["eager", "aot_eager"])
def test_a_compiled_function_keeps_its_tangents(ops, backend):
    def transformed(x, t):
        return jvp(lambda x: ops.opdock.gelu(x) + x, (x,), (t,))

    def dual(x, t):
        with forward_ad.dual_level():
            y = forward_ad.make_dual(x, t)
            return tuple(forward_ad.unpack_dual(ops.opdock.gelu(y) + y))

    x, t = torch.randn(5), torch.randn(5)
    for function in (transformed, dual):
        compiled = torch.compile(function, backend=backend, fullgraph=True)
        assert_close(compiled(x, t), jvp(lambda x: F.gelu(x) + x, (x,), (t,)))


def test_a_condition_of_linearity_that_fails_is_a_refusal(ops):
    x = torch.randn(2, 2)
    with pytest.raises(NotImplementedError, match="neither elementwise nor linear in x"):
        jvp(lambda x: ops.opdock.fused_linear(x, x.detach(), None, "relu"), (x,), (x,))
