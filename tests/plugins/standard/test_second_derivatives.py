"""A backward op is held against PyTorch's backward pass, and its gradient against that pass's."""

import pytest
import torch


def backward(function, *shapes_of, cotangent):
    """The gradients of a linear function, for which its inputs' values don't count."""
    inputs = [torch.zeros_like(x).requires_grad_() for x in shapes_of]
    return torch.autograd.grad(function(*inputs), inputs, cotangent, create_graph=True)


@pytest.fixture(params=[torch.float32, torch.complex128], ids=str)
def tensor(request, draw):
    return lambda *shape: draw.tensor(shape, request.param)


@pytest.mark.parametrize(("name", "function"), [("add", torch.add), ("subtract", torch.sub)])
def test_add_and_subtract(check, tensor, name, function):
    def reference(x, y, grad):
        return backward(function, x, y, cotangent=grad)

    check(f"{name}_grad", reference, tensor(4, 1), tensor(3), tensor(4, 3))


def test_multiply(check, tensor):
    def reference(x, y, grad):
        return torch.autograd.grad(x * y, [x, y], grad, create_graph=True)

    check("multiply_grad", reference, tensor(4, 1), tensor(3), tensor(4, 3))


@pytest.mark.parametrize(
    ("name", "function", "attributes"),
    [
        ("sum", lambda x: x.sum(1), [[1], False]),
        ("mean", lambda x: x.mean([0, 2], True), [[0, -1], True]),
        ("reshape", lambda x: x.reshape(4, 6), []),
        ("tile", lambda x: x.tile(2, 1, 3, 1), [[2, 1, 3, 1]]),
        ("cast", torch.clone, []),
    ],
)
def test_linear_ops_that_need_the_shape_of_x(check, tensor, name, function, attributes):
    def reference(x, grad, *_):
        return backward(function, x, cotangent=grad)

    x = tensor(2, 3, 4)
    check(f"{name}_grad", reference, x, tensor(*function(x).shape), *attributes)


def test_the_second_derivative_of_a_mean_of_nothing_is_zero(check, tensor):
    def reference(x, grad, _):
        return backward(lambda x: x.mean(1), x, cotangent=grad)

    check("mean_grad", reference, tensor(3, 0), tensor(3), [1])


def test_linear_ops_that_need_only_the_gradient(check, tensor):
    grad = tensor(2, 3, 4)
    factor = 2 + 1j if grad.is_complex() else 2.0
    check("scale_grad", lambda g, factor: g * factor.conjugate(), grad, factor)
    check("conj_grad", torch.conj_physical, grad)
    check("transpose_grad", lambda g, _: g.permute(1, 2, 0), grad, [2, 0, 1])
    check("split_grad", torch.cat, [tensor(2, 3), tensor(2, 1)], 1)
    check("split_with_num_grad", torch.cat, [tensor(2, 3), tensor(2, 3)], 0)


def test_concat(check, tensor):
    parts = [tensor(2, 3), tensor(2, 1)]
    check("concat_grad", lambda _, g, axis: g.split([3, 1], axis), parts, tensor(2, 4), 1)


def test_relu(check, draw):
    check("relu_grad", lambda out, g: g * (out > 0), draw.tensor([9]).relu(), draw.tensor([9]))


def test_embedding(check, tensor):
    def reference(x, weight, grad):
        return backward(lambda table: table[x], weight, cotangent=grad)

    weight = tensor(5, 3)
    x = torch.tensor([4, 0, 4])
    check("embedding_grad", reference, x, weight, tensor(3, 3), dtype=weight.dtype)
