"""opdock's ops under JAX's transformations, held against JAX's own functions."""

import inspect
import os
import pickle
import runpy
import subprocess
import sys
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.test_util import check_grads
from op_examples import derivative_count, standard_examples

import opdock
import opdock.jax
from opdock.jax import ops

pytestmark = pytest.mark.usefixtures("plugins")

assert_close = partial(np.testing.assert_allclose, rtol=1e-5, atol=1e-5)


def normal(*shape, dtype=np.float32):
    generator = np.random.default_rng(shape)
    values = generator.standard_normal(shape)
    if np.issubdtype(dtype, np.complexfloating):
        values = values + 1j * generator.standard_normal(shape)
    return np.asarray(values, dtype)


X, W = normal(4, 6), normal(6)


def rms_norm(x, weight):
    return x * jax.lax.rsqrt(jnp.mean(x * x, -1, keepdims=True) + 1e-6) * weight


def test_an_op_runs_eagerly_and_under_jit():
    scale_rows = ops.demo.scale_rows
    for function in (scale_rows, jax.jit(scale_rows, static_argnames="bias")):
        for bias in (0.5, 2):
            out = function(X, w=W, bias=bias)
            assert isinstance(out, jax.Array)
            assert_close(out, X * W + bias)


def test_an_op_looks_like_a_function():
    assert list(inspect.signature(ops.demo.scale_rows).parameters) == ["x", "w", "bias"]
    assert "... c, c -> ... c" in ops.demo.scale_rows.__doc__
    assert ops["demo.scale_rows"] is ops.demo.scale_rows
    assert {"add", "demo"} <= set(dir(ops))
    assert_close(pickle.loads(pickle.dumps(ops.relu))(X), X.clip(0))
    with pytest.raises(AttributeError, match="did you mean"):
        _ = ops.demo.scale_row


def test_every_attribute_type_arrives_exactly(every_attribute, lines_of):
    values, lines = every_attribute
    assert lines_of(ops.graph.show(**values)) == lines
    scalars = [lines_of(ops.graph.show(scalar=one))[6] for one in (1, 1.0, True, 0.0, -0.0)]
    assert scalars == ["int:1", "float:1", "bool:1", "float:0", "float:-0"]


def test_lists_optional_tensors_and_several_outputs():
    @jax.jit
    def all_kinds(x, w):
        parts = ops.split(x, [2, -1], 1)
        return parts, ops.tour.total([x, x]), ops.tour.total([x], start=w), ops.graph.signs(x)

    parts, twice, shifted, signs = all_kinds(X, W)
    assert (type(parts), type(signs)) == (list, tuple)
    expected = [X[:, :2], X[:, 2:], 2 * X, X + W, X, -X]
    for found, wanted in zip([*parts, twice, shifted, *signs], expected, strict=True):
        assert_close(found, wanted)


def test_numbers_take_the_arrays_dtype_and_results_take_jaxs():
    half = jnp.asarray(X, jnp.bfloat16)
    assert ops.multiply(half, 2.0).dtype == ops.add(half, 1).dtype == jnp.bfloat16
    assert_close(ops.embedding(3, X), X[3])
    total = ops.sum(np.arange(5, dtype=np.int32))
    assert (total, total.dtype) == (10, jnp.int32)


def test_a_number_is_not_rounded_to_sixteen_bits():
    half = np.float16([1024, 3000])
    for divide in (ops.divide, jax.jit(ops.divide)):
        np.testing.assert_array_equal(
            divide(half, 65536), np.float16(half / np.float32(65536)), strict=True
        )
    gradient = jax.grad(lambda x: ops.multiply(x, 1e-8).astype(np.float32).sum() * 1e4)(half)
    np.testing.assert_array_equal(gradient, np.float16([1e-4, 1e-4]), strict=True)
    param = ops.sgd_(np.zeros_like(half), 1e-8, half)[0]
    np.testing.assert_array_equal(param, np.float16(np.float32(half) * -1e-8), strict=True)


def test_a_scalar_may_be_traced():
    scale = jax.jit(lambda x, factor: ops.scale(x, factor, 1.0))
    assert_close(scale(X, 3.0), 3 * X + 1)
    assert_close(jax.grad(lambda x: scale(x, 3.0).sum())(X), np.full_like(X, 3))
    assert_close(jax.vmap(scale, (None, 0))(W, X[:, 0]), X[:, :1] * W + 1)


def test_an_op_that_works_in_place_returns_a_new_array_or_reuses_a_donated_one():
    x = jnp.asarray(X)
    assert_close(ops.add_(x, W), X + W)
    assert_close(x, X)
    param, master = ops.sgd_(x, np.float32([0.5]), x)
    assert master is None
    assert_close(param, X / 2)
    address = param.unsafe_buffer_pointer()
    assert jax.jit(ops.add_, donate_argnums=0)(param, W).unsafe_buffer_pointer() == address


def test_an_in_place_variant_has_the_gradient_of_its_op():
    found = jax.grad(lambda x, w: ops.multiply_(x, w).sum(), (0, 1))(X, W)
    assert_close(found[0], np.broadcast_to(W, X.shape))
    assert_close(found[1], X.sum(0))


def test_a_backward_op_gets_a_narrowed_result_and_its_gradient_in_64_bits():
    def largest(w):
        return ops.graph.largest(w)[0]

    assert ops.graph.largest(W)[1].dtype == jnp.int32
    for function in (largest, jax.checkpoint(largest)):
        assert_close(jax.vjp(function, W)[1](1.0)[0], jax.grad(jnp.max)(W))
    hessian = jax.jacrev(jax.grad(lambda w: ops.sum(w, dtype="float64") ** 2))(W)
    assert_close(hessian, np.full((6, 6), 2))


def test_the_kernel_reads_and_writes_the_engines_own_memory():
    x = jnp.asarray(X)
    out = ops.graph.addresses(x)
    assert out.tolist() == [array.unsafe_buffer_pointer() % 2**32 for array in (x, out)]


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="it needs two CPUs")
def test_loops_run_on_xlas_threads():
    assert ops.graph.meet(X).tolist() == [2, 0]


def test_many_calls_at_once_do_not_starve_the_pool():
    a = normal(128, 128) / 16
    powers = jax.jit(lambda a: [ops.matmul(ops.matmul(a + i, a), a) for i in range(8)])
    for i, found in enumerate(powers(a)):
        assert_close(found, (a + i) @ a @ a, atol=1e-3)


def test_a_reload_reaches_compiled_functions(change_to):
    change_to(1)
    function = jax.jit(jax.value_and_grad(lambda x: ops.changing.which(x)[0]))
    for version in (1, 2, 1):
        change_to(version)
        value, gradient = function(W)
        assert (value, gradient[0]) == (version, version)
    change_to(3)
    assert [out[0] for out in ops.changing.which(W)] == [3, 4]
    with pytest.raises((jax.errors.JaxRuntimeError, ValueError), match=r"changing\.which"):
        jax.block_until_ready(function(W))


def assert_refused(function, x, message):
    with pytest.raises((jax.errors.JaxRuntimeError, ValueError), match=message):
        jax.block_until_ready(function(x))


@pytest.mark.parametrize(
    ("name", "transform", "x", "message"),
    [
        ("size", None, W, r"redefined\.size: .*\[4\]"),
        ("dtype", None, W, r"redefined\.dtype: .*int32"),
        ("effect", None, W, r"redefined\.effect: whether it is effectful has changed"),
        ("rule", jax.vmap, X, r"redefined\.rule: its rule has changed"),
        ("times", jax.jacrev, W, r"the schema of redefined\.times has changed"),
    ],
)
def test_a_compiled_function_refuses_a_definition_that_it_was_not_traced_with(
    change_to, name, transform, x, message
):
    change_to(1, "redefined")
    op = ops.redefined[name]
    function = jax.jit(transform(op) if transform else op).lower(x).compile()
    before = np.asarray(function(x))
    change_to(2, "redefined")
    assert_refused(function, x, message)
    change_to(1, "redefined")
    assert_close(function(x), before)


def test_a_compiled_function_follows_a_new_default_rule_or_write_that_it_did_not_rely_on(change_to):
    change_to(1, "redefined")
    own, x = ops.redefined, jnp.asarray(W)
    function = jax.jit(lambda x: [own.times(x), own.rule(x), own.written_(x), x]).lower(x).compile()
    assert_close(function(x), [2 * W, W, 2 * W, W])
    change_to(2, "redefined")
    assert_close(function(x), [3 * W, W + W[0], 2 * W, W])


def test_a_pullback_refuses_a_definition_that_has_changed(change_to):
    change_to(1, "redefined")
    _, pullback = jax.vjp(ops.redefined.times, W)
    change_to(2, "redefined")
    with pytest.raises(opdock.Error, match=r"redefined\.times: a reload has changed"):
        pullback(W)
    assert_close(jax.vjp(ops.redefined.times, W)[1](W)[0], 3 * W)


def test_a_release_of_jax_that_is_too_old_is_refused(monkeypatch):
    monkeypatch.setattr(jax, "__version__", "0.9.2")
    with pytest.raises(ImportError, match=r"needs JAX 0\.10 or newer, but this is 0\.9\.2"):
        runpy.run_path(opdock.jax.__file__)


DIFFERENTIABLE = [e for e in standard_examples() if e.is_dense and derivative_count(e.name)]
COMPLEX = [e for e in DIFFERENTIABLE if e.name in ("multiply", "divide", "matmul", "einsum")]


def check_example(example, floats):
    """Differentiates with respect to each float or complex tensor, as often as the op allows."""
    leaves, structure = jax.tree.flatten(example.arguments(floats))
    places = [i for i, x in enumerate(leaves) if isinstance(x, np.ndarray) and x.dtype.kind in "fc"]

    def function(*variables):
        given = dict(zip(places, variables, strict=True))
        args = structure.unflatten([given.get(i, leaf) for i, leaf in enumerate(leaves)])
        return ops[example.name](*args)

    order = derivative_count(example.name)
    with jax.enable_x64():
        check_grads(function, [leaves[i] for i in places], order, modes=["rev"], eps=1e-6)


def check_gradients(function, shapes, order, dtype):
    args = jax.tree.map(
        lambda s: normal(*s, dtype=dtype), shapes, is_leaf=lambda s: type(s) is tuple
    )
    with jax.enable_x64():
        check_grads(function, args, order, modes=["rev"], eps=1e-6 if dtype != np.float32 else None)


@pytest.mark.parametrize("example", DIFFERENTIABLE, ids=str)
def test_gradients_agree_with_differences(example):
    check_example(example, "float64")


@pytest.mark.parametrize("example", COMPLEX, ids=str)
def test_complex_gradients_follow_jaxs_convention(example):
    check_example(example, "complex128")


def test_gradients_of_calls_with_a_number_for_a_list_or_with_tensors_left_out():
    check_gradients(partial(ops.mean, axis=0, keepdim=True), [(2, 3)], 2, np.float64)
    check_gradients(ops.layer_norm, [(3, 4)], 1, np.float64)


def test_gradients_of_the_samples_agree_with_differences():
    check_gradients(ops.sample.rms_norm, [(3, 4), (4,)], 1, np.float64)
    check_gradients(partial(ops.demo.scale_rows, bias=1.0), [(3, 4), (4,)], 1, np.float32)


def test_a_model_trains_as_with_jaxs_own_functions():
    def losses(norm, einsum):
        def loss(weights):
            def layer(x, weight):
                return jnp.tanh(einsum("bi,ij->bj", norm(x, weights[0]), weight)), None

            return jnp.mean(jax.lax.scan(jax.checkpoint(layer), X, weights[1])[0] ** 2)

        def step(weights, _):
            value, gradients = jax.value_and_grad(loss)(weights)
            return jax.tree.map(lambda w, g: w - 0.1 * g, weights, gradients), value

        return jax.lax.scan(step, (W, normal(2, 6, 6)), length=5)[1]

    assert_close(losses(ops.sample.rms_norm, opdock.jax.einsum), losses(rms_norm, jnp.einsum))


def test_only_the_gradients_that_are_asked_for_are_computed():
    y = normal(6, 5)
    gradient = jax.grad(lambda y: opdock.jax.einsum("ij,jk->ik", X, y).sum())
    assert_close(gradient(y), np.tile(X.sum(0)[:, None], 5))
    assert '"-x_grad x_grad"' in jax.jit(gradient).lower(y).as_text()
    assert_close(jax.grad(lambda x: ops.graph.signs(x)[1].sum())(W), -np.ones(6))
    assert_close(jax.grad(lambda x: ops.graph.weigh(x, W).sum())(W), W)


def test_what_has_no_gradient_may_stand_beside_what_has():
    def loss(x):
        return jnp.where(ops.greater_than(x, 0.0), x, 0).sum(), ops.tour.total([x])

    assert_close(jax.grad(loss, has_aux=True)(X)[0], X > 0)


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: ops.nonzero(X), "nonzero: the shape of out depends on the data"),
        (lambda: jax.jvp(ops.max, (X,), (X,)), "max: .* no forward-mode derivative"),
        (lambda: jax.jit(lambda x: jax.jvp(ops.max, (x,), (x,)))(X), "no forward-mode"),
        (lambda: jax.jacfwd(ops.max)(W), "no forward-mode"),
        (lambda: jax.hessian(ops.max)(W), "no forward-mode"),
        (lambda: jax.jvp(ops.graph.tick, (W,), (W,)), "no forward-mode .* effectful"),
        (lambda: jax.jacfwd(lambda s: ops.scale(W, s))(1.0), "no gradient for scale"),
        (lambda: jax.grad(lambda x: ops.tour.total([x]).sum())(X), r"tour\.total: .* no backward"),
        (lambda: jax.grad(jax.grad(ops.silu))(1.0), "silu_grad: it has no backward op"),
        (lambda: jax.grad(lambda w: ops.graph.weigh(W, w).sum())(W), "no gradient for weight"),
        (lambda: jax.grad(lambda x: ops.graph.heedless(x)[1].sum())(W), "no gradient of minus"),
        (lambda: jax.grad(lambda s: ops.scale(X, s).sum())(1.0), "no gradient for scale"),
        (lambda: jax.grad(lambda w: ops.embedding(1, w, sparse=True).sum())(X), "selected rows"),
        (lambda: jax.jit(ops.softmax)(X, 1), "softmax: axis: it must be known when"),
        (lambda: ops.demo.scale_rows(X, W[:5]), r"demo\.scale_rows: .*5"),
        (lambda: ops.demo.scale_rows(X, W, bias="a"), r"demo\.scale_rows: bias: "),
        (lambda: ops.demo.scale_rows(X, [1.0]), "w: expected an array, but got list"),
        (lambda: ops.demo.scale_rows(X), "the argument w is missing"),
        (lambda: ops.relu(X, out=X), "there is no out="),
        (lambda: ops.relu(jax.random.key(0)), "relu: x: expected a dtype"),
        (lambda: ops.concat(X), "concat: x: expected a list or tuple"),
    ],
)
def test_what_jax_cannot_express_is_a_clear_error(attempt, message):
    with pytest.raises(opdock.Error, match=message):
        attempt()


def test_a_kernels_error_is_jaxs_exception():
    with pytest.raises(jax.errors.JaxRuntimeError, match=r"graph\.explode: boom"):
        ops.graph.explode(X).block_until_ready()
    with pytest.raises(jax.errors.JaxRuntimeError, match="no kernel for cpu int32"):
        ops.graph.signs(np.int32([1]))[0].block_until_ready()


# The function, its arguments' shapes with the batch of 3, vmap's in_axes, and whether it loops.
BATCHED = {
    "rows": (lambda x, w: ops.sample.rms_norm(x, w), [(4, 3, 6), (6,)], (1, None), False),
    "weights": (lambda x, w: ops.sample.rms_norm(x, w), [(4, 6), (3, 6)], (None, 0), True),
    "lower rank": (lambda x, y: ops.subtract(x, y), [(3, 2), (3, 2)], (0, None), False),
    "last axis": (lambda x: ops.softmax(x, -1), [(3, 3, 3)], (0,), False),
    "counted axis": (lambda x: ops.softmax(x, 1), [(3, 3, 3)], (0,), True),
    "all axes": (lambda x: ops.sum(x), [(3, 3)], (0,), True),
    "vectors": (lambda x, y: ops.matmul(x, y), [(3, 3), (3, 3)], (0, 0), None),
    "matrices": (lambda x, y: ops.matmul(x, y), [(2, 4), (3, 4, 5)], (None, 0), False),
    "lists": (
        lambda x, y: ops.split(ops.concat([x, y], -1), [1, -1], -1),
        [(3, 2), (4,)],
        (0, None),
        False,
    ),
    "einsum": (lambda x, y: opdock.jax.einsum("ij,j", x, y), [(3, 2, 3), (3,)], (0, None), True),
    "view": (lambda x: ops.reshape(x, [-1]), [(3, 2, 2)], (0,), None),
}


@pytest.mark.parametrize("case", BATCHED)
def test_vmap_is_one_call_where_the_rule_allows_and_else_a_loop(case):
    function, shapes, axes, does_loop = BATCHED[case]
    args = [normal(*shape) + i for i, shape in enumerate(shapes)]
    examples = [
        function(
            *(x if axis is None else x.take(i, axis) for x, axis in zip(args, axes, strict=True))
        )
        for i in range(3)
    ]
    batched = jax.jit(jax.vmap(function, axes))
    jax.tree.map(assert_close, batched(*args), jax.tree.map(lambda *x: np.stack(x), *examples))
    assert does_loop in (None, "while" in batched.lower(*args).as_text())


def test_an_attribute_that_is_an_array_counts_with_the_value_that_it_had():
    axis, factor = np.array([0]), np.array([3.0])
    _, pullback = jax.vjp(lambda x: ops.scale(x, factor), W)
    factor[0] = 5
    assert_close(pullback(np.ones_like(W))[0], np.full_like(W, 3))
    for each in (axis, jnp.array(0), [axis], 0):
        assert_close(jax.vmap(partial(ops.sum, axis=each))(X), X.sum(1))


def test_vmap_and_grad_nest_in_any_order():
    x = normal(2, 3, 4, 6)

    def nested(norm):
        def loss(x, w):
            return (norm(x, w) ** 3).sum()

        of_batch = jax.grad(lambda w: jax.vmap(jax.vmap(loss, (0, None)), (0, None))(x, w).sum())
        for_each = jax.vmap(jax.grad(loss, (0, 1)), (0, None))
        return of_batch, [of_batch(W), for_each(x, W), jax.jacrev(norm)(X, W)]

    of_batch, found = nested(ops.sample.rms_norm)
    jax.tree.map(partial(assert_close, atol=1e-4), found, nested(rms_norm)[1])
    assert "while" not in jax.jit(of_batch).lower(W).as_text()


def test_an_export_with_symbolic_shapes_runs_in_another_process(plugins, tmp_path):
    def model(x, w):
        doubled = ops.concat([x, ops.add(x, x[:1])], 0)
        return ops.reshape(jax.vmap(ops.sample.rms_norm, (0, None))(doubled, w), [-1, 3])

    b, c = jax.export.symbolic_shape("b, c")
    spec = partial(jax.ShapeDtypeStruct, dtype=np.float32)
    exported = jax.export.export(jax.jit(model))(spec((b, 3 * c)), spec((3 * c,)))
    assert exported.out_avals[0].shape == (2 * b * c, 3)
    gradient = jax.export.export(jax.jit(jax.grad(lambda x: model(x, W).sum())))(spec((b, 6)))

    def reference(x, w):
        return rms_norm(jnp.vstack([x, x + x[:1]]), w).reshape(-1, 3)

    assert_close(gradient.call(X), jax.grad(lambda x: reference(x, W).sum())(X))
    (tmp_path / "saved").write_bytes(
        pickle.dumps((exported.serialize(), X[:3], W, reference(X[:3], W)))
    )
    script = f"""if True:
        import pickle, sys, numpy, opdock
        assert not {{"jax", "onnxruntime", "torch"}} & sys.modules.keys()
        import jax, opdock.jax
        opdock.load({str(plugins[1])!r})
        saved, x, w, expected = pickle.load(open("saved", "rb"))
        found = jax.export.deserialize(saved).call(x, w)
        numpy.testing.assert_allclose(found, expected, 1e-5, 1e-5)
    """
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True, timeout=300)


def test_the_saved_form_of_a_call_stays_as_it_is():
    text = jax.jit(partial(ops.demo.scale_rows, bias=0.1)).lower(X, W).as_text()
    attributes = 'opdock.inputs = "x w", opdock.op = "demo.scale_rows", opdock.outputs = "out"'
    assert all(part in text for part in ["custom_call @opdock(", 'bias = "0.1"', attributes])


def test_sharded_runs_match_whole_ones(request):
    """JAX fixes its devices when it starts, so these tests have a process of their own."""
    tests = request.path.with_name("jax_on_four_devices.py")
    result = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", tests],
        env={**os.environ, "JAX_NUM_CPU_DEVICES": "4", "JAX_PLATFORMS": "cpu"},
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert result.returncode == 0, result.stdout + result.stderr


@pytest.mark.parametrize(("precision", "is_allowed"), [("default", True), ("highest", False)])
def test_a_call_allows_tf32_when_jaxs_products_do(precision, is_allowed):
    with jax.default_matmul_precision(precision):
        lowered = jax.jit(ops.matmul).lower(normal(2, 2), normal(2, 2))
    assert ("opdock.tf32" in lowered.as_text()) == is_allowed
