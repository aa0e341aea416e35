"""Each tuned contraction kernel, at sizes that cross the edges of its vectors, tiles and boxes.

The values are small integers, so that every order of summation gives NumPy's result exactly. A
16-bit result must be that exact sum, rounded once.
"""

import ctypes
import itertools
import math
import mmap
import os
import platform
import random
import re
import subprocess
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
import torch
from ml_dtypes import bfloat16
from torch.nn import functional

import opdock

HALVES = [bfloat16, np.float16]
FLOATS = [*HALVES, np.float32, np.float64]
DTYPES = [*FLOATS, np.complex64, np.complex128]
ACTIVATIONS = {
    "none": lambda x: x,
    "relu": functional.relu,
    "gelu": functional.gelu,
    "gelu_tanh": lambda x: functional.gelu(x, approximate="tanh"),
    "silu": functional.silu,
}


@pytest.fixture(scope="module")
def runtimes(plugins, target):
    """New ones for each instruction set, for a cached plan keeps its kernels."""
    return [opdock.Runtime([plugins], threads=count, isolated=True) for count in (1, 2, 5)]


def integers(generator, shape, dtype):
    parts = 2 if np.issubdtype(dtype, np.complexfloating) else 1
    values = generator.integers(-2, 3, [*shape, parts], np.int8)
    return values.astype(np.finfo(dtype).dtype if parts == 2 else dtype).view(dtype)[..., 0]


def exact_einsum(equation, *operands):
    dtype = operands[0].dtype
    wide = [x.astype(np.float32) if dtype in HALVES else x for x in operands]
    return np.asarray(np.einsum(equation, *wide, optimize=True)).astype(dtype)


def kernel_of(runtime, equation, *operands):
    """Without what tells which bfloat16 instructions this processor has."""
    name = opdock.einsum_path(equation, *operands, runtime=runtime).steps[0].kernel
    is_bfloat16 = operands[0].dtype == bfloat16
    return name.replace(" pairs", "").replace("onednn", "packed") if is_bfloat16 else name


def check(runtimes, equation, operands, generator):
    """For equations without diagonals or one-sided sums, whose gradients are einsums too."""
    inputs, output = equation.split("->")
    terms = inputs.split(",")
    expected = exact_einsum(equation, *operands)
    out_grad = integers(generator, expected.shape, expected.dtype)
    grads = []
    for i, term in enumerate(terms):
        others = [(terms[j], x.conj()) for j, x in enumerate(operands) if j != i]
        others = others or [(term, np.ones_like(operands[i]))]
        adjoint = ",".join([output, *(labels for labels, _ in others)]) + "->" + term
        grads.append(exact_einsum(adjoint, out_grad, *(x for _, x in others)))
    for runtime in runtimes:
        out, pullback = opdock.vjp(runtime.ops.einsum, operands, equation)
        for found, value in zip([out, *pullback(out_grad)[0]], [expected, *grads], strict=True):
            assert np.array_equal(found, value), (equation, [x.shape for x in operands])


def operands_of(equation, sizes, dtype, generator):
    terms = equation.split("->")[0].split(",")
    return [integers(generator, [sizes[label] for label in term], dtype) for term in terms]


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    ("kernel", "equation", "sizes"),
    [
        ("packed", "ij,jk->ik", {"i": 59, "j": 811, "k": 533}),
        ("packed", "ji,kj->ik", {"i": 1501, "j": 1000, "k": 205}),
        ("packed", "dabf,fc->cdba", {"d": 13, "a": 21, "b": 19, "f": 7, "c": 23}),
        ("packed", "afe,fc->eca", {"a": 203, "f": 18, "e": 61, "c": 11}),
        ("packed", "zij,zjk->kiz", {"z": 3, "i": 211, "j": 45, "k": 27}),
        ("packed", "ik,jk->ij", {"i": 37, "j": 301, "k": 3}),
        ("packed", "ik,jlk->ijl", {"i": 37, "j": 301, "k": 2, "l": 3}),
        ("packed, split sum", "dac,bcd->ba", {"a": 13, "b": 25, "c": 83, "d": 101}),
        ("map", "i,j->ij", {"i": 131, "j": 5003}),
        ("map", "ij,ji->ij", {"i": 301, "j": 167}),
        ("map, split sum", "k,kn->n", {"k": 3001, "n": 53}),
        ("few rows", "k,kn->n", {"k": 301, "n": 1013}),
        ("few rows", "mk,kn->mn", {"m": 8, "k": 86, "n": 2111}),
        ("few rows", "nk,mk->mn", {"m": 7, "k": 1030, "n": 203}),
        ("few rows", "bkgd,btkd->bkgt", {"b": 2, "k": 3, "g": 5, "d": 64, "t": 601}),
        ("map, rearranged", "nxc,mxc->nmx", {"n": 11, "m": 23, "x": 403, "c": 2}),
        ("packed, rearranged", "nxc,mxc->nmx", {"n": 11, "m": 23, "x": 37, "c": 70}),
        ("map, split sum", "abcd->bd", {"a": 17, "b": 9, "c": 35, "d": 55}),
        ("map, split sum", "kn->n", {"k": 2111, "n": 523}),
        ("dot", "ij,ij->i", {"i": 67, "j": 9001}),
        ("dot, split sum", "i,i->", {"i": 300007}),
        ("transpose", "ncs->nsc", {"n": 3, "c": 37, "s": 1001}),
        ("lane batch", "bij,bj->bi", {"b": 20011, "i": 3, "j": 3}),
        ("lane batch", "bij,bkj->bki", {"b": 1283, "i": 3, "j": 4, "k": 2}),
        ("lane batch", "abij,ajk->abik", {"a": 19, "b": 67, "i": 2, "j": 3, "k": 3}),
        ("lane batch", "bk,jk->bj", {"b": 1283, "j": 3, "k": 3}),
        ("lane batch", "bi,bi->b", {"b": 523, "i": 2}),
    ],
)
def test_each_kernel_is_chosen_for_its_kind_and_is_exact(runtimes, kernel, equation, sizes, dtype):
    generator = np.random.default_rng(0)
    operands = operands_of(equation, sizes, dtype, generator)
    if kernel != "few rows" or dtype in FLOATS:
        assert kernel_of(runtimes[1], equation, *operands) == kernel
    check(runtimes, equation, operands, generator)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="oneDNN's sgemm is tuned for x86 alone")
@pytest.mark.parametrize(("batch", "length"), [(1, 1027), (2, 128)])
def test_attention_scores_in_float32_run_on_onednn(runtimes, batch, length):
    generator = np.random.default_rng(1)
    equation = "bshd,bthd->bhst"
    sizes = {"b": batch, "s": length, "t": length, "h": batch, "d": 64}
    operands = operands_of(equation, sizes, np.float32, generator)
    assert kernel_of(runtimes[1], equation, *operands) == "onednn"
    check(runtimes, equation, operands, generator)


def random_case(draw):
    """Labels of each role in any order, with sizes that multiply to a bounded amount of work."""
    counts = [draw.choice([0, 0, 1]), *(draw.choice([0, 1, 1, 1, 2, 3]) for _ in range(3))]
    labels = iter("abcdefghij")
    batch, m, n, k = ([next(labels) for _ in range(count)] for count in counts)
    terms = [batch + m + k, batch + n + k] if draw.random() < 0.8 else [batch + m + n + k]
    choices = [2, 3, 4, 5, 7, 8, 12, 16, 17, 20, 33, 48, 100, 257, 1030]
    sizes = {label: draw.choice(choices) for label in batch + m + n + k}

    def volume(term):
        return math.prod(sizes[label] for label in term)

    while volume(sizes) > 4e6 or max(map(volume, [*terms, batch + m + n])) > 1e5:
        sizes[draw.choice(list(sizes))] = draw.choice(choices[:6])
    *inputs, output = ("".join(draw.sample(term, len(term))) for term in [*terms, batch + m + n])
    return f"{','.join(inputs)}->{output}", sizes


@pytest.mark.parametrize("dtype", DTYPES)
def test_random_layouts_are_exact(runtimes, dtype):
    draw = random.Random(np.dtype(dtype).name)
    generator = np.random.default_rng(2)
    for _ in range(120):
        equation, sizes = random_case(draw)
        operands = operands_of(equation, sizes, dtype, generator)
        if operands[0].ndim > 0 and draw.random() < 0.3:
            wide = np.repeat(operands[0], 2, axis=-1)
            operands[0] = draw.choice([wide[..., ::2], wide[::-1][..., : wide.shape[-1] // 2]])
        check(runtimes, equation, operands, generator)


@pytest.mark.parametrize("dtype", HALVES)
def test_intermediate_results_are_not_rounded(runtimes, dtype):
    generator = np.random.default_rng(4)
    for equation, sizes in [
        ("ab,bc,cd->ad", {"a": 37, "b": 1500, "c": 30, "d": 70}),
        ("ab,bc,cd->ad", {"a": 3, "b": 1500, "c": 70, "d": 130}),
        ("zi,zij,zj->z", {"z": 523, "i": 3, "j": 3}),
        ("ab,ab,b->a", {"a": 67, "b": 9001}),
    ]:
        operands = operands_of(equation, sizes, dtype, generator)
        operands[0] *= dtype(13)
        check(runtimes, equation, operands, generator)


@pytest.mark.parametrize("dtype", HALVES)
def test_a_transposition_keeps_every_16_bit_pattern(runtimes, dtype):
    bits = np.arange(1 << 16).astype(np.uint16).reshape(256, 256)
    assert np.array_equal(runtimes[1].einsum("ij->ji", bits.view(dtype)).view(np.uint16), bits.T)


@pytest.mark.parametrize(("rows", "depth"), [(2, 64), (5, 64), (20, 64), (200, 1400)])
@pytest.mark.parametrize(
    ("left", "right"),
    [
        ([2.0**-130, 0], [2.0**100, 0]),  # a subnormal factor
        ([2.0**-65, 2.0**-65], [2.0**-65, 2.0**-65]),  # subnormal products
        ([2.0**-60 * 129, -(2.0**-60) * 128], [2.0**-70, 2.0**-70]),  # a subnormal difference
        ([2.0**64 * 3, -(2.0**64) * 2.75], [2.0**65, 2.0**65]),  # products that overflow
        ([2.0**-130, 2.0**-20], [2.0**110, 1]),  # a subnormal factor beside an ordinary product
        ([math.inf, 1], [2, 1]),
    ],
)
def test_bfloat16_products_are_right_at_the_ends_of_the_range(runtimes, left, right, rows, depth):
    x, y = np.zeros((rows, depth), bfloat16), np.zeros((depth, 130), bfloat16)
    x[-1, -2:], y[-2:] = left, np.array(right)[:, None]
    expected = np.zeros((rows, 130), bfloat16)
    expected[-1] = left[0] * right[0] + left[1] * right[1]
    assert expected[-1, 0] != 0
    for runtime in runtimes:
        assert np.array_equal(runtime.ops.matmul(x, y), expected)
        assert np.array_equal(runtime.ops.matmul(x, opdock.constant(y)).numpy(), expected)
        assert np.array_equal(runtime.ops.matmul(y.T.copy(), x.T.copy()), expected.T)
        assert np.array_equal(runtime.ops.fused_linear(x, y.T.copy(), None, "relu", True), expected)


@pytest.mark.parametrize("special", [math.nan, math.inf])
@pytest.mark.parametrize(("rows", "size"), [(4, 64), (16, 32), (70, 130)])
def test_a_special_value_beside_subnormal_bfloat16s_changes_only_its_row(
    runtimes, rows, size, special
):
    y = np.full((size, size), 2.0**-130, bfloat16)
    for row in range(min(rows, 13)):
        x = np.full((rows, size), 2.0**100, bfloat16)
        expected = np.full((rows, size), size * 2.0**-30, bfloat16)
        x[row, 0] = expected[row] = special
        found = runtimes[1].ops.matmul(x, y, transpose_y=True)
        assert np.array_equal(found, expected, equal_nan=True), row


@pytest.mark.parametrize("rows", [5, 50])
def test_tiny_bfloat16_products_count_where_a_sum_has_no_others(runtimes, rows):
    generator = np.random.default_rng(10)
    x, y = (integers(generator, shape, bfloat16) for shape in [(rows, 700), (200, 700)])
    x[::3] *= bfloat16(2.0**-65)
    y[7::100] *= bfloat16(2.0**-65)
    expected = (x.astype(float) @ y.astype(float).T).astype(bfloat16)
    for weight in (y, opdock.constant(y)):
        assert np.array_equal(runtimes[1].ops.matmul(x, weight, transpose_y=True), expected)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("transposes", [False, True])
def test_fused_linear_and_its_gradients_are_rounded_once(runtimes, transposes, dtype):
    generator = np.random.default_rng(5)
    shapes = [(1, 301, 1013), (8, 70, 900), (45, 70, 133), (210, 1402, 270), (9, 20011, 9)]
    shapes += [(70, 33, 1), (33, 1, 70), (5, 0, 3)]
    rounding = float(ml_dtypes.finfo(dtype).eps) / 2
    of_sums = 200 * float(np.finfo(np.float32 if dtype in HALVES else dtype).eps)
    for (m, k, n), activation in zip(shapes, itertools.cycle(reversed(ACTIVATIONS))):
        sizes = [(m, k), (n, k) if transposes else (k, n), (n,), (m, n)]
        x, weight, bias, out_grad = (integers(generator, size, dtype) for size in sizes)
        inputs = [x, weight * dtype(1 / 64), bias * dtype(0.375)]
        x, weight, bias = variables = [
            torch.tensor(each.astype(np.float64), requires_grad=True) for each in inputs
        ]
        result = ACTIVATIONS[activation](x @ (weight.T if transposes else weight) + bias)
        grads = torch.autograd.grad(result, variables, torch.tensor(out_grad.astype(np.float64)))
        for runtime in runtimes:
            out, pullback = opdock.vjp(runtime.ops.fused_linear, *inputs, activation, transposes)
            for found, value in zip([out, *pullback(out_grad)[:3]], [result, *grads], strict=True):
                expected = value.numpy(force=True)
                bound = rounding * abs(expected) + of_sums * abs(expected).max(initial=0)
                assert (abs(found.astype(np.float64) - expected) <= bound).all(), (m, k, n)


@pytest.mark.parametrize("dtype", FLOATS)
def test_fused_linear_takes_broadcast_and_reversed_operands(runtimes, dtype):
    generator = np.random.default_rng(6)
    for rows in (3, 20):
        x, weight, bias = (integers(generator, s, dtype) for s in [(2, rows, 70), (70, 90), (90,)])
        xs = [x[:, ::-1, ::-1], *(np.broadcast_to(v, x.shape) for v in (x[0], x[..., :1], x[0, 0]))]
        ws = [weight[::-1], *(np.broadcast_to(v, weight.shape) for v in (weight[0], weight[:, :1]))]
        for left, right in itertools.product([x, *xs], [weight, *ws]):
            expected = (left.astype(float) @ right.astype(float) + bias.astype(float)).astype(dtype)
            assert np.array_equal(runtimes[1].ops.fused_linear(left, right, bias), expected)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(("depth", "columns"), [(16, 16), (70, 133), (33, 1030), (1402, 270)])
def test_a_constant_matrix_is_packed_once_for_any_number_of_rows(runtimes, depth, columns, dtype):
    generator = np.random.default_rng(7)
    weight, bias = (integers(generator, shape, dtype) for shape in [(depth, columns), (columns,)])
    for runtime, transposes in itertools.product(runtimes[1:], [False, True]):
        constant = opdock.constant(weight.T.copy() if transposes else weight)
        with runtime.profile() as profile:
            for rows in (1, 8, 9, 13, 50, 211):
                x = integers(generator, (rows, depth), dtype)
                sums = x.astype(float) @ weight.astype(float)
                product = runtime.ops.matmul(x, constant, transpose_y=transposes)
                assert np.array_equal(product.numpy(), sums.astype(dtype)), rows
                linear = runtime.ops.fused_linear(x, constant, bias, "relu", transposes)
                expected = np.maximum(sums + bias.astype(float), 0).astype(dtype)
                assert np.array_equal(linear.numpy(), expected), rows
        packings = re.findall(r"packed (once|at each call) +\w+ +(\d+)", profile.table())
        assert {how_often for how_often, _ in packings} == {"once"}
        # oneDNN has a form of its own, and takes only the larger products.
        assert sum(int(count) for _, count in packings) <= (2 if dtype == bfloat16 else 1)


@pytest.mark.parametrize("dtype", DTYPES)
def test_random_layouts_with_constants_are_exact(runtimes, dtype):
    draw, generator = random.Random(8), np.random.default_rng(8)
    cases = [random_case(draw) for _ in range(40)]
    for equation in ["kn,mk->mn", "nk,km->mn", "nk,mk->nm", "amk,kn->man", "mk,kn,nj->mj"]:
        cases.append((equation, {"a": 3, "m": 45, "k": 386, "n": 150, "j": 40}))
    for equation, sizes in cases:
        operands = operands_of(equation, sizes, dtype, generator)
        expected = exact_einsum(equation, *operands)
        for chosen in ([0], [1], [0, 1, 2]):
            given = [opdock.constant(x) if i in chosen else x for i, x in enumerate(operands)]
            found = runtimes[1].einsum(equation, *given)
            assert np.array_equal(np.asarray(found), expected), (equation, sizes, chosen)


def test_bfloat16_is_exact_on_the_path_for_amx(plugins, tmp_path):
    """oneDNN runs the same primitives with AVX-512 BF16, so a shim only has to report AMX."""
    if "avx512_bf16" not in Path("/proc/cpuinfo").read_text():
        pytest.skip("this processor has no bfloat16 instructions")
    (tmp_path / "amx.c").write_text(
        'int isa(void) __asm__("dnnl_get_effective_cpu_isa.opdock"); int isa(void) { return -1; }'
    )
    subprocess.run(["cc", "-shared", "-fPIC", "amx.c", "-o", "amx.so"], cwd=tmp_path, check=True)
    variables = {**os.environ, "LD_PRELOAD": str(tmp_path / "amx.so"), "REPORTS_AMX": "1"}
    chosen = "avx512 and bfloat16"
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", __file__]
    subprocess.run([*command, "-k", chosen], env=variables, check=True)


@pytest.mark.parametrize("dtype", [bfloat16])
@pytest.mark.parametrize(
    ("equation", "sizes"),
    [
        ("mk,nk->mn", {"m": 9, "k": 513, "n": 333}),
        ("km,kn->nm", {"m": 150, "k": 70, "n": 333}),
        ("bmhk,bnhk->bhmn", {"b": 2, "h": 3, "m": 150, "k": 64, "n": 130}),
        ("bmk,bkn->bmn", {"b": 3, "m": 150, "k": 64, "n": 130}),
    ],
)
def test_plain_products_run_on_onednn_with_amx(runtimes, target, equation, sizes, dtype):
    if "REPORTS_AMX" not in os.environ or target != "avx512":
        pytest.skip("the test of the path for AMX runs this one")
    generator = np.random.default_rng(9)
    operands = operands_of(equation, sizes, dtype, generator)
    assert opdock.einsum_path(equation, *operands, runtime=runtimes[1]).steps[0].kernel == "onednn"
    check(runtimes, equation, operands, generator)


def fenced(array, at_end):
    """A copy that touches a page which faults, at its start or at its end."""
    size = -(-array.nbytes // mmap.PAGESIZE) * mmap.PAGESIZE
    memory = np.frombuffer(mmap.mmap(-1, size + 2 * mmap.PAGESIZE), np.uint8)
    for fence in (memory, memory[-mmap.PAGESIZE :]):
        assert ctypes.CDLL(None).mprotect(fence.ctypes, ctypes.c_size_t(mmap.PAGESIZE), 0) == 0
    start = mmap.PAGESIZE + (size - array.nbytes if at_end else 0)
    copy = memory[start : start + array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


@pytest.mark.parametrize("dtype", DTYPES)
def test_nothing_outside_the_tensors_is_read_or_written(runtimes, dtype):
    draw, generator = random.Random(3), np.random.default_rng(3)
    cases = [random_case(draw) for _ in range(60)]
    for items, size in itertools.product([64, 67, 1024], [2, 3, 5]):
        cases.append(("bij,bj->bi", {"b": items, "i": size, "j": size}))
    for equation, depth in itertools.product(["mk,kn->mn", "mk,nk->mn"], [67, 70]):
        cases += [(equation, {"m": rows, "k": depth, "n": 269}) for rows in (3, 19)]
    for (equation, sizes), at_end in itertools.product(cases, [False, True]):
        operands = [fenced(x, at_end) for x in operands_of(equation, sizes, dtype, generator)]
        expected = exact_einsum(equation, *operands)
        out = fenced(np.full_like(expected, np.nan), at_end)
        runtimes[1].einsum(equation, *operands, out=out)
        assert np.array_equal(out, expected), (equation, sizes)
