"""opdock.paddle against NumPy calls, opdock.vjp and Paddle's own ops.

test_paddle.py runs this file in a process of its own.
"""

import gc
import pickle
import weakref

import numpy as np
import paddle
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from op_examples import derivative_count, standard_examples

import opdock
import opdock.paddle

ops = opdock.paddle.ops
X = np.random.default_rng(0).normal(size=(3, 4)).astype("float32")
pytestmark = pytest.mark.usefixtures("plugins")


def leaf(array):
    return paddle.to_tensor(array, stop_gradient=np.asarray(array).dtype.kind not in "fc")


def nested(function, value):
    if isinstance(value, list | tuple):
        return [nested(function, item) for item in value]
    return function(value) if isinstance(value, np.ndarray | paddle.Tensor) else value


def flat(value):
    found = []
    nested(found.append, value)
    return found


def assert_same(got, expected):
    for ours, theirs in zip(flat(got), flat(expected), strict=True):
        assert_allclose(np.asarray(ours), np.asarray(theirs), 1e-5, 1e-6, strict=True)


@pytest.mark.parametrize("example", [e for e in standard_examples() if e.is_dense], ids=str)
def test_every_standard_op_has_the_values_and_gradients_that_it_has_in_numpy(example):
    op, args = opdock.ops[example.name], example.arguments()
    tensors = nested(leaf, args)
    with paddle.no_grad():
        assert_same(ops[example.name](*nested(leaf, args)), op(*example.arguments()))
    inputs = [x for x in flat(tensors) if not x.stop_gradient]
    if derivative_count(example.name) and inputs:
        results = flat(ops[example.name](*tensors))
        expected, pullback = opdock.vjp(op, *args)
        if not results[0].stop_gradient:
            seeds = [y.detach().clone() for y in results]
            gradients = [g for g in flat(pullback(expected)) if g.dtype.kind in "fc"]
            assert_same(paddle.grad(results, inputs, seeds), gradients)


@pytest.mark.parametrize(
    "dtype", ["bool", "int8", "uint8", "int64", "float16", "bfloat16", "float64", "complex64"]
)
def test_paddle_s_dtypes_and_places_are_attributes(dtype):
    dtype = getattr(paddle, dtype)
    made = ops.full([2], 1, dtype, paddle.CPUPlace())
    assert (made.dtype, made.place.is_cpu_place()) == (dtype, True)
    assert ops.cast(made, paddle.int32).tolist() == [1, 1]
    assert ops.full([], 2, place=made.place).item() == 2


def test_a_gradient_in_bfloat16_has_that_dtype():
    x = paddle.to_tensor([1, -2], "bfloat16", stop_gradient=False)
    ops.multiply(x, x).backward()
    assert x.grad.dtype == paddle.bfloat16
    assert x.grad.astype("float32").tolist() == [2, -4]


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (lambda x: ops.matmul(x.T, x[:, 1:]), lambda x: x.T @ x[:, 1:]),
        (lambda x: ops.multiply(x, 3.0), lambda x: x * 3),
        (lambda x: ops.split(x, [1, 3], 1)[1], lambda x: x[:, 1:] * 1),
        (lambda x: ops.concat((x, x.detach(), x)), lambda x: paddle.concat([x, x.detach(), x])),
        (
            lambda x: ops.layer_norm(x, None, x[0]),
            lambda x: paddle.nn.functional.layer_norm(x, 4, None, x[0]),
        ),
        (lambda x: ops.reshape(x.T, [-1]), lambda x: x.T.reshape([-1])),
        (lambda x: ops.graph.signs(x)[1], lambda x: -x),
        (lambda x: ops.graph.largest(x[0])[0], lambda x: x[0].max()),
        (lambda x: ops.embedding(paddle.to_tensor([2, 2]), x, sparse=True), lambda x: x[[2, 2]]),
        (lambda x: ops.relu_(x * 2), lambda x: (x * 2).clip(0)),
        (lambda x: ops.multiply_(y := x * 1, y), lambda x: x * x),
        (lambda x: (ops.add_(y := paddle.ones([3, 4]), x), y)[1], lambda x: x + 1),
        (lambda x: (ops.softmax_(y := x * 1, 1), y)[1], paddle.nn.functional.softmax),
        (lambda x: (ops.scale_(y := x.sum(), 2.0), y)[1], lambda x: x.sum() * 2),
    ],
)
def test_a_gradient_is_that_of_paddle_s_own_ops(ours, theirs):
    results = []
    for function in (ours, theirs):
        x = leaf(X)
        y = function(x)
        y.sin().sum().backward()
        results.append([y.detach(), x.grad])
    assert_same(*results)


def test_only_what_needs_a_gradient_is_recorded():
    x, constant = leaf(X), paddle.to_tensor(X)
    assert ops.relu(constant).stop_gradient
    assert ops.greater_than(x, constant).stop_gradient
    assert ops.graph.largest(x[0])[1].stop_gradient
    with paddle.no_grad():
        assert ops.relu(x).stop_gradient
        assert ops.scale_(x, 2.0) is x
    ops.multiply(x, constant).backward()
    assert constant.grad is None
    assert_same([x.detach(), x.grad], [2 * X, X])


def test_each_gradient_can_be_asked_for_alone_and_again():
    x, y = leaf(X), leaf(X + 1)
    product = ops.multiply(x, y)
    for wanted, expected in [(x, X + 1), (y, X), (x, X + 1)]:
        assert_same(paddle.grad(product, wanted, retain_graph=True), expected)


@pytest.mark.parametrize("retain_graph", [True, False])
def test_a_second_backward_is_an_error_and_no_crash(retain_graph):
    first, second = ops.split(leaf(X), [1, 3], 1)
    first.backward(retain_graph=retain_graph)
    with pytest.raises(Exception, match=r"split: Paddle frees this call|backward twice"):
        second.backward()


def test_saved_tensors_may_be_packed():
    x = leaf(X)
    with paddle.autograd.saved_tensors_hooks(lambda tensor: tensor.numpy(), paddle.to_tensor):
        y = ops.multiply(x, (x * 1).scale_(2.0))
    y.backward()
    assert_same(x.grad, 4 * X)


def test_a_second_derivative_is_right_or_refused():
    x = leaf(X)
    (first,) = paddle.grad(ops.multiply(ops.multiply(x, x), ops.relu(x)), x, create_graph=True)
    assert_same(paddle.grad(first, x), 6 * X.clip(0))
    (first,) = paddle.grad(ops.gelu(x), x, create_graph=True)
    with pytest.raises(Exception, match=r"gelu_grad: .*no backward"):
        paddle.grad(first, x)


def overwrite_input(x):
    y = x * 1
    result = ops.silu(y)
    y.scale_(2.0)
    result.backward()


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (overwrite_input, "silu: its gradient needs x, which has been written over"),
        (lambda x: ops.relu(x).scale_(-1.0).backward(), "needs out, which has been written over"),
        (lambda x: ops.relu_(x), "relu_: it would write over a leaf"),
        (lambda x: ops.add_(x[0] * 1, x), r"add_: the result is .* \[3, 4\], and can't be written"),
        (lambda x: ops.sgd_(x, 0.1, x, None), "sgd_: .* under paddle.no_grad"),
        (lambda x: ops.graph.weigh(x[0], x[1]).backward(), "weigh: .*weight.*stop_gradient"),
        (lambda x: ops.graph.heedless(x)[1].backward(), "heedless: .*minus.*detach it"),
        (lambda x: ops.scale(x, x[0, 0]), "scale: scale: the tensor needs a gradient"),
        (lambda x: ops.add(x, X), "add: y: expected a paddle.Tensor or a number, but got ndarray"),
        (lambda x: ops.relu(x.to_sparse_coo(2)), "relu: x: expected a dense tensor"),
        (lambda x: opdock.ops.relu(x), "import opdock.paddle"),
    ],
)
def test_what_would_be_wrong_is_refused(function, message):
    x = leaf(X)
    with pytest.raises(Exception, match=message):
        function(x)
    assert_array_equal(x.numpy(), X)


def test_an_attribute_may_change_before_the_backward_pass():
    x, factor = leaf(X), paddle.to_tensor(2.0)
    y = ops.scale(x, factor)
    factor.scale_(5.0)
    y.backward()
    assert_array_equal(x.grad, np.full_like(X, 2))


def test_a_graph_that_is_dropped_frees_its_tensors():
    memory = X.copy()
    x = paddle.from_dlpack(memory)
    x.stop_gradient = False
    ops.softmax(ops.silu(x), 0)
    alive = weakref.ref(memory)
    del x, memory
    gc.collect()
    assert alive() is None


def test_to_static_leaves_the_call_in_python_and_a_full_graph_is_refused():
    def model(x):
        return ops.silu(x * 2) + x

    static = paddle.jit.to_static(model, full_graph=False)
    for values in (X, X + 1):
        results = []
        for function in (static, lambda x: paddle.nn.functional.silu(x * 2) + x):
            x = leaf(values)
            y = function(x)
            y.backward()
            results.append([y.detach(), x.grad])
        assert_same(*results)
    plain = paddle.jit.to_static(lambda x: opdock.ops.relu(x * 2) + 1, full_graph=False)
    assert_same(plain(paddle.to_tensor(X)), 2 * X.clip(0) + 1)
    with pytest.raises(Exception, match="a static graph of Paddle can't hold this op"):
        paddle.jit.to_static(model, full_graph=True)(leaf(X))


def test_a_function_can_be_pickled():
    assert pickle.loads(pickle.dumps(ops.demo.scale_rows)) is ops.demo.scale_rows


def test_the_rms_norm_sample_trains_as_paddle_s_own_ops_do():
    def train(norm):
        paddle.seed(1)
        layer, weight = paddle.nn.Linear(4, 4), paddle.create_parameter([4], "float32")
        optimizer = paddle.optimizer.SGD(0.3, [weight, *layer.parameters()])
        x, losses = paddle.to_tensor(X), []
        for _ in range(40):
            loss = (norm(layer(x), weight) - x.tanh()).square().mean()
            loss.backward()
            optimizer.step()
            optimizer.clear_grad()
            losses.append(loss.item())
        return losses

    losses = train(ops.sample.rms_norm)
    assert losses[-1] < losses[0] / 5
    expected = train(lambda x, w: x * (x.square().mean(-1, keepdim=True) + 1e-6).rsqrt() * w)
    assert_allclose(losses, expected, 1e-3, 1e-6)
