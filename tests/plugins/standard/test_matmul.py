"""matmul, fused_linear and their gradients against PyTorch."""

import functools
import itertools

import numpy as np
import pytest
import torch
from torch.nn import functional

import opdock

FLOATS = [torch.float16, torch.bfloat16, torch.float32, torch.float64]
ACTIVATIONS = {
    "none": lambda x: x,
    "relu": functional.relu,
    "gelu": functional.gelu,
    "gelu_tanh": functools.partial(functional.gelu, approximate="tanh"),
    "silu": functional.silu,
}
SHAPES = [
    ((7,), (7,)),
    ((7,), (2, 7, 3)),
    ((2, 5, 7), (7,)),
    ((1, 1), (1, 1)),
    ((5, 0), (0, 3)),
    ((0, 4, 2), (1, 2, 3)),
    ((2, 1, 5, 9), (3, 9, 4)),
    ((3, 37, 130), (130, 75)),
    ((1, 1, 300), (300, 700)),
]


def transposed(x, transpose):
    return x.mT if transpose and x.dim() > 1 else x


def matmul(x, y, transpose_x, transpose_y):
    return transposed(x, transpose_x) @ transposed(y, transpose_y)


def fused_linear(x, weight, bias, activation, transpose_weight):
    linear = functional.linear(x, transposed(weight, not transpose_weight), bias)
    return ACTIVATIONS[activation](linear)


@pytest.mark.parametrize("dtype", [*FLOATS, torch.complex64, torch.complex128, torch.int32])
def test_matmul_broadcasts_transposes_and_takes_vectors(check, draw, dtype):
    for shapes in SHAPES:
        for transposes in itertools.product([False, True], repeat=2):
            tensors = map(transposed, [draw.tensor(shape, dtype) for shape in shapes], transposes)
            check("matmul", matmul, *tensors, *transposes)


def test_matmul_promotes(check, draw):
    x, y = draw.tensor((3, 4), torch.float32), draw.tensor((4, 5), torch.float64)
    check("matmul", torch.matmul, x, y, dtype=torch.float64)


def test_matmul_spreads_nan_and_infinity_to_their_rows_and_columns_alone(check, draw):
    for size in (5, 40):
        x, y = draw.tensor((size, size)), draw.tensor((size, size))
        x[1, 2], x[3, 3], y[4, 4] = torch.nan, torch.inf, -torch.inf
        check("matmul", torch.matmul, x, y)


@pytest.mark.parametrize("dtype", [torch.float64, torch.complex128])
def test_the_gradient_of_matmul_is_differentiable(ops, draw, dtype):
    x, y, out_grad = (
        draw.tensor(shape, dtype) for shape in [(2, 1, 4, 3), (5, 4, 2), (2, 5, 3, 2)]
    )
    seeds = [draw.tensor(each.shape, dtype) for each in (x, y)]
    *operands, gradient = variables = [each.clone().requires_grad_() for each in (x, y, out_grad)]
    first = torch.autograd.grad(matmul(*operands, True, False), operands, gradient, True, True)
    _, pullback = opdock.vjp(ops.matmul_grad, x, y, out_grad, True, False)
    torch.testing.assert_close(pullback(*seeds), torch.autograd.grad(first, variables, seeds, True))
    only_x = torch.autograd.grad(first[0], variables, seeds[0], materialize_grads=True)
    torch.testing.assert_close(pullback(seeds[0], None), only_x)


@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize("dtype", FLOATS)
def test_fused_linear_is_a_product_a_bias_and_an_activation(check, draw, dtype, activation):
    for shape, columns in [
        ((6,), 3),
        ((0, 4), 5),
        ((3, 0), 2),
        ((2, 45, 70), 133),
        ((1, 300), 500),
    ]:
        for has_bias, transpose in itertools.product([False, True], repeat=2):
            weight = transposed(draw.tensor((shape[-1], columns), dtype), transpose) / 8
            bias = draw.tensor((columns,), dtype) if has_bias else None
            x = draw.tensor(shape, dtype)
            check("fused_linear", fused_linear, x, weight, bias, activation, transpose)


@pytest.mark.parametrize(
    ("name", "shapes", "attributes", "message"),
    [
        ("matmul", [(2, 3), (4, 5)], [], r"\bk\b"),
        ("matmul", [(2, 2, 3), (3, 3, 5)], [], "broadcast"),
        ("matmul", [(3,), ()], [], "y is a scalar"),
        ("fused_linear", [(2, 3), (3, 4), (3,)], [], "bias"),
        ("fused_linear", [(2, 3), (3, 4), (4,)], ["tanh"], 'activation is "tanh"; there are none'),
    ],
)
def test_a_mistake_is_named(ops, name, shapes, attributes, message):
    with pytest.raises(opdock.Error, match=f"^{name}: .*{message}"):
        ops[name](*map(torch.ones, shapes), *attributes)


@pytest.mark.parametrize(
    ("x_shape", "y_shape", "transpose_x", "keeps_rows"),
    [
        ((3, 3), (3, 3), False, True),
        ((3, 3), (3,), False, True),
        ((3, 3, 3), (3, 3), True, True),
        ((3, 3), (3, 3), True, False),
        ((3, 3), (3, 3, 3), False, False),
        ((3,), (3, 3), False, False),
    ],
)
def test_a_product_has_the_lod_of_x_if_it_keeps_its_first_axis(
    ops, x_shape, y_shape, transpose_x, keeps_rows
):
    x = opdock.Tensor(np.ones(x_shape), lod=[[0, 1, 3]])
    assert ops.matmul(x, np.ones(y_shape), transpose_x).lod == (x.lod if keeps_rows else [])
