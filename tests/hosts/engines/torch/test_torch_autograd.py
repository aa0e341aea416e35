"""Gradients, and torch's own checks of an op, on the standard ops and the samples."""

import weakref

import numpy as np
import pytest
import torch
from op_examples import standard_examples
from torch._dynamo import compiled_autograd
from torch.autograd import forward_ad, gradcheck, gradgradcheck
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_flatten, tree_map, tree_unflatten
from torch.utils.flop_counter import FlopCounterMode

import opdock


class R:
    """Stands for a random tensor that requires grad."""

    def __init__(self, *shape, dtype=torch.float64):
        self.shape, self.dtype = shape, dtype


def R32(*shape):
    return R(*shape, dtype=torch.float32)


def C(*shape):
    return R(*shape, dtype=torch.complex128)


def backward_of(name):
    """A variant in place has that of the op that it stands for."""
    original = name.removesuffix("_")
    return opdock.ops[original if original in opdock.ops else name]._handle.describe().backward


def case_of(example):
    """In double precision. Float tensors require grad if the op has a gradient."""

    def convert(arg):
        if not isinstance(arg, np.ndarray):
            return getattr(torch, arg) if arg in dtypes else arg
        tensor = torch.from_numpy(arg)
        return tensor.requires_grad_(arg.dtype.kind in "fc" and bool(backward_of(example.name)))

    info = opdock.ops[example.name]._handle.describe()
    dtypes = {example.given[arg.name] for arg in info.args if arg.type_name == "DataType"} - {None}
    return example.name, *tree_map(convert, example.arguments("float64"))


CASES = [
    *[case_of(example) for example in standard_examples() if example.is_dense],
    *[(name, R(2, 3), R(3)) for name in ("greater_than", "less_than")],
    ("multiply", C(2), C(2)),
    # With a number for a list, and with optional tensors left out.
    ("sum", R(2, 3), 1),
    ("fused_linear", R(2, 3), R(3, 4)),
    ("sgd_", torch.ones(3), torch.tensor(0.5), torch.ones(3)),
    ("demo.scale_rows", R32(2, 3), R32(3), 1.0),
    ("sample.rms_norm", R(2, 3), R(3)),
    ("plain_c.leaky_relu", torch.tensor([-1.0, 2])),
    ("tour.total", [torch.ones(2), torch.ones(2)], torch.ones(2)),
    ("tour.powers", torch.ones(2, dtype=torch.float64), 3),
    ("tour.diagonal", torch.eye(3)),
    ("tour.positives", torch.tensor([-1.0, 2])),
    ("tour.decode_srgb", torch.tensor([0, 128], dtype=torch.uint8)),
    ("tour.residual", torch.ones(2, 3), torch.eye(3)),
    ("probe.signs", R(3)),
    ("probe.grow_", R(3), R(3)),
]
each_case = pytest.mark.parametrize("case", CASES, ids=lambda case: case[0])


def prepare(ops, case):
    namespace, _, name = case[0].rpartition(".")

    def make(arg):
        if isinstance(arg, R):
            return torch.randn(arg.shape, dtype=arg.dtype, requires_grad=True)
        if isinstance(arg, torch.Tensor):
            return arg.detach().clone().requires_grad_(arg.requires_grad)
        return arg

    return getattr(getattr(ops, namespace or "opdock"), name), tree_map(make, case[1:])


def test_the_cases_cover_the_standard_ops():
    runtime = opdock.Runtime()
    infos = [runtime.ops[name]._handle.describe() for name in runtime.ops]
    names = {info.name for info in infos if info.plugin == "standard" and "_grad" not in info.name}
    # sequence_pool needs LoD, which torch lacks.
    assert names - {"sequence_pool"} <= {case[0] for case in CASES}


@each_case
def test_opcheck(ops, case):
    op, args = prepare(ops, case)
    if case[0].endswith("_") and args[0].requires_grad:
        # opcheck writes to leaves. Gradients in place are compiled in test_torch_compile.py.
        args = tree_map(lambda arg: arg.detach() if isinstance(arg, torch.Tensor) else arg, args)
    torch.library.opcheck(op, args)


@each_case
def test_gradcheck(ops, case):
    op, args = prepare(ops, case)
    leaves, structure = tree_flatten(args)
    if not (backward := backward_of(case[0])):
        assert "than" in case[0] or not any(getattr(leaf, "requires_grad", 0) for leaf in leaves)
        return

    def function(first, *others):
        result = op(*tree_unflatten([first.clone(), *others], structure))
        return tuple(result) if isinstance(result, list) else result

    coarse = {"eps": 1e-2, "atol": 1e-3} if leaves[0].dtype == torch.float32 else {}
    with pytest.warns(UserWarning, match="double") if coarse else torch.enable_grad():
        assert gradcheck(function, leaves, **coarse)
    if backward_of(backward):
        assert gradgradcheck(function, leaves)


@pytest.fixture
def x():
    return torch.randn(3, dtype=torch.float64, requires_grad=True)


@pytest.mark.parametrize(
    ("loss", "message"),
    [
        (lambda o, x: o.probe.copy(x), "probe.copy: it has no backward op"),
        (lambda o, x: o.probe.flatten(x[None]), "probe.flatten: it has no backward op"),
        (lambda o, x: o.opdock.less_than_(x * 1, x), "less_than_: it has no backward op"),
        (lambda o, x: o.probe.weigh(x, x), "weigh_grad gives no gradient for weight"),
        (lambda o, x: o.probe.survey(x)[1], "survey_grad takes no gradient of minus"),
        (
            lambda o, x: torch.autograd.grad(o.opdock.gelu(x).sum(), x, create_graph=True)[0],
            "gelu_grad: it has no backward op",
        ),
        (
            lambda o, x: torch.autograd.grad(o.probe.square(x).sum(), x, create_graph=True)[0],
            "square_grad takes no gradient of slope",
        ),
        (
            lambda o, x: o.opdock.embedding(torch.tensor([0]), x[:, None], sparse=True),
            "weight_grad: it is selected rows",
        ),
    ],
)
def test_a_missing_gradient_is_an_error_and_never_zeros(ops, x, loss, message):
    y = loss(ops, x)
    with pytest.raises(RuntimeError, match=message):
        y.sum().backward()


def test_forward_mode_of_an_undeclared_op_is_an_error_and_never_zeros(ops, x):
    x, refused = x.detach(), pytest.raises(NotImplementedError, match="no forward-mode derivative")
    for function in (ops.opdock.max, ops.extra.reverse_gradient, ops.probe.copy):
        with refused:
            torch.func.jvp(function, (x,), (x,))
        with refused:
            torch.func.jacfwd(function)(x)
        with forward_ad.dual_level(), torch.no_grad(), refused:
            function(forward_ad.make_dual(x, x))
    with refused:
        torch.func.hessian(lambda x: ops.probe.square(x).sum())(x)

    def gated(y):
        return y * ops.opdock.greater_than(y, x * 0) * ops.opdock.scale(x, 2)

    assert_close(torch.func.jvp(gated, (x,), (x,))[1], x * (x > 0) * 2 * x)


def test_grad_computes_only_the_gradients_that_it_is_asked_for(ops):
    class Masks(TorchDispatchMode):
        def __torch_dispatch__(self, op, types, args, keywords=None):
            if op is ops.opdock.matmul_grad__masked.default:
                seen.append(args[-2:])
            return op(*args, **keywords or {})

    seen, x, w = [], torch.randn(2, 3, requires_grad=True), torch.randn(3, 4, requires_grad=True)
    inner = x * 1
    y = ops.opdock.matmul(inner, w).sum()
    with Masks():
        for inputs in (x, inner, w, (x, w)):
            found = torch.autograd.grad(y, inputs, retain_graph=True)
            assert_close(found, torch.autograd.grad((inner @ w).sum(), inputs, retain_graph=True))
        y.backward(inputs=[w], retain_graph=True)
        y.backward()
    first, second, both = (True, False), (False, True), (True, True)
    assert seen == [first, first, second, both, second, both]


def test_reverse_mode_transforms_and_vmap_nest(ops, x):
    def ours(x, w):
        pair = ops.opdock.einsum([ops.opdock.multiply(x, x), w], "i,j->ij")
        return ops.opdock.sum(ops.opdock.multiply_(ops.opdock.reshape(pair, [-1]) * 1, x[0]))

    def theirs(x, w):
        return (torch.outer(x * x, w) * x[0]).sum()

    f, w, batch = torch.func, torch.randn(2, dtype=x.dtype), torch.randn(4, 3, dtype=x.dtype)
    for transform in (f.grad, lambda g: f.jacrev(f.grad(g))):
        assert_close(transform(ours)(x, w), transform(theirs)(x, w))
    per_sample = [f.vmap(f.grad(g), (0, None))(batch, w) for g in (ours, theirs)]
    assert_close(*per_sample)
    mapped = [
        f.grad(lambda b, g=g: f.vmap(g, (1, None))(b, w).sum())(batch.T) for g in (ours, theirs)
    ]
    assert_close(*mapped)


def test_a_pullback_of_functorch_stays_differentiable(ops, x):
    ones = torch.ones_like(x)
    _, pullback = torch.func.vjp(lambda y: ops.opdock.multiply(y, x), ones)
    assert_close(torch.autograd.grad(pullback(2 * ones)[0].sum(), x)[0], 2 * ones)


def test_only_the_needed_gradients_are_computed(ops, x):
    counts = torch.tensor([1, 2, 3])
    assert_close(torch.autograd.grad(ops.opdock.multiply(x, counts).sum(), x)[0], counts.double())
    asked = []

    class Watch(torch.utils._python_dispatch.TorchDispatchMode):
        def __torch_dispatch__(self, op, types, args, kwargs):
            asked.extend([args[-1]] if "einsum_grad" in op.name() else [])
            return op(*args, **kwargs)

    y = ops.opdock.einsum([x.detach(), x], "i,i->")
    with Watch():
        y.backward()
    assert asked == [[False, True]]
    assert_close(x.grad, x.detach())


def test_only_what_the_backward_op_reads_is_saved(ops, x):
    unread, read = x * 1, x * 1
    total, product = ops.opdock.add(unread, x), ops.opdock.multiply(read, x)
    unread, memory = None, weakref.ref(unread.untyped_storage())
    assert memory() is None
    total.sum().backward()
    ops.opdock.scale_(read.detach(), 2)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        product.sum().backward()


def test_writing_in_place_follows_torchs_rules(ops, x):
    with pytest.raises(RuntimeError, match="leaf Variable"):
        ops.opdock.relu_(x)
    y = x * 1
    ops.opdock.scale_(y[1:], 3)
    assert torch.autograd.grad(y.sum(), x)[0].tolist() == [1, 3, 3]
    with torch.no_grad():
        assert ops.opdock.relu_(x) is x


def test_a_view_has_the_gradient_that_its_op_declares(ops, x):
    y = ops.extra.reverse_gradient(x)
    assert y.data_ptr() == x.data_ptr()
    assert torch.autograd.grad(y.sum(), x)[0].tolist() == [-1] * 3
    mapped = torch.vmap(ops.extra.reverse_gradient)(x)
    assert torch.autograd.grad(mapped.sum(), x)[0].tolist() == [-1] * 3


@pytest.mark.parametrize("transform", [lambda f: f, torch.vmap, torch.func.functionalize])
@pytest.mark.parametrize("requires_grad", [False, True])
def test_a_write_to_a_reshaped_tensor_reaches_its_base(ops, transform, requires_grad):
    def double(x):
        base = x.clone()
        ops.opdock.reshape(base, [-1]).mul_(2)
        return base

    x = torch.randn(2, 3, 4, requires_grad=requires_grad)
    y = transform(double)(x)
    assert_close(y, 2 * x)
    if requires_grad:
        assert_close(torch.autograd.grad(y.sum(), x)[0], torch.full_like(x, 2))


def test_reshape_has_torchs_forward_mode_derivative(ops, x):
    _, tangent = torch.func.jvp(lambda x: ops.opdock.reshape(x, [1, -1]), (x,), (2 * x,))
    assert_close(tangent, 2 * x[None])


def test_under_vmap_an_op_that_is_in_place_returns_its_argument(ops):
    x = torch.tensor([[-1.0, 2.0], [3.0, -4.0]])
    torch.vmap(lambda column: ops.opdock.relu_(column).mul_(2), 1)(x)
    assert x.tolist() == [[0, 4], [6, 0]]


def is_sized_by_kernel(example):
    metas = tree_flatten(opdock.infer(opdock.ops[example.name], *example.arguments()))[0]
    return any(meta and None in meta.shape for meta in metas)


SIZED_BY_KERNEL = {e.name for e in standard_examples() if is_sized_by_kernel(e)}
SIZED_BY_KERNEL.add("tour.positives")


@each_case
def test_vmap_of_an_empty_batch_is_empty_and_has_gradients(ops, case):
    op, args = prepare(ops, case)
    leaves, structure = tree_flatten(args)
    places = [i for i, leaf in enumerate(leaves) if isinstance(leaf, torch.Tensor)]

    def function(count, *tensors):
        given = dict(zip(places, map(torch.clone, tensors), strict=True))
        result = op(*tree_unflatten([given.get(i, x) for i, x in enumerate(leaves)], structure))
        return [output for output in tree_flatten(result)[0] if output is not None]

    batch = [torch.ones(1), *(leaves[i][None] for i in places)]
    empty, one = torch.vmap(function)(*(x[:0] for x in batch)), torch.vmap(function)(*batch)
    for got, expected in zip(empty, one, strict=True):
        assert (len(got), got.ndim, got.dtype) == (0, expected.ndim, expected.dtype)
        assert got.shape[1:] == expected.shape[1:] or case[0] in SIZED_BY_KERNEL
        assert got.requires_grad == expected.requires_grad


def test_under_vmap_a_write_to_a_view_reaches_its_base_or_is_refused(ops):
    def double(item):
        ops.extra.reverse_gradient(item).mul_(2)
        return item

    x = torch.ones(2, 3, 4, dtype=torch.float64)
    torch.vmap(double, 1)(x)
    torch.vmap(torch.vmap(double))(x)
    assert_close(x, torch.full_like(x, 4))
    with pytest.raises(RuntimeError, match="is a view and is being modified inplace"):
        torch.vmap(double)(x.requires_grad_() * 1)


def test_compiled_autograd_gives_the_same_gradients(ops):
    losses, leaves = [], []
    for name in ("add", "multiply_", "scale", "layer_norm", "split", "einsum"):
        op, args = prepare(ops, next(case for case in CASES if case[0] == name))
        first = tree_map(torch.clone, args[0])
        losses.append(tree_flatten(op(first, *args[1:]))[0][0].abs().sum())
        leaves += [x for x in tree_flatten(args)[0] if isinstance(x, torch.Tensor)]
    expected = torch.autograd.grad(losses, leaves, retain_graph=True)
    with compiled_autograd._enable(torch.compile(backend="eager", fullgraph=True)):
        torch.autograd.backward(losses)
    assert_close([leaf.grad for leaf in leaves], expected)


def test_a_view_is_tracked_under_a_dispatch_mode(ops, x):
    plain = torch.ones(2, 3)
    with FlopCounterMode(display=False):
        assert ops.opdock.reshape(plain, [-1])._base is plain
        assert ops.extra.reverse_gradient(x)._base is x


def test_a_backward_op_gets_the_forwards_defaults(ops, x):
    assert torch.autograd.grad(ops.probe.scale(x).sum(), x)[0].tolist() == [2] * 3


def test_code_that_runs_before_the_dispatcher_keeps_its_gradient(ops, x):
    class Scaled(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            return function(args[0] * x)

    ones = torch.ones_like(x)
    with Scaled():
        y = ops.probe.square(ones)
    assert_close(torch.autograd.grad(y.sum(), x)[0], 2 * x)


def test_checkpointing_recomputes_the_same_gradient(ops, x):
    y = torch.utils.checkpoint.checkpoint(ops.probe.square, x, use_reentrant=False)
    assert_close(torch.autograd.grad(y.sum(), x)[0], 2 * x)
