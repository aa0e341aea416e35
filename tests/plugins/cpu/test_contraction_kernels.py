"""Each tuned contraction kernel, at sizes that cross the edges of its vectors, tiles and boxes.

The values are small integers, so that every order of summation gives NumPy's result exactly.
"""

import ctypes
import itertools
import math
import mmap
import platform
import random

import numpy as np
import pytest

import opdock

DTYPES = [np.float32, np.float64, np.complex64, np.complex128]


@pytest.fixture(scope="module")
def runtimes(plugins, target):
    """New ones for each instruction set, for a cached plan keeps its kernels."""
    return [opdock.Runtime([plugins], threads=count, isolated=True) for count in (1, 2, 5)]


def integers(generator, shape, dtype):
    parts = 2 if np.issubdtype(dtype, np.complexfloating) else 1
    values = generator.integers(-2, 3, [*shape, parts], np.int8)
    return values.astype(np.finfo(dtype).dtype).view(dtype)[..., 0]


def check(runtimes, equation, operands, generator):
    """For equations without diagonals or one-sided sums, whose gradients are einsums too."""
    inputs, output = equation.split("->")
    terms = inputs.split(",")
    expected = np.einsum(equation, *operands, optimize=True)
    out_grad = integers(generator, expected.shape, expected.dtype)
    grads = []
    for i, term in enumerate(terms):
        others = [(terms[j], x.conj()) for j, x in enumerate(operands) if j != i]
        others = others or [(term, np.ones_like(operands[i]))]
        adjoint = ",".join([output, *(labels for labels, _ in others)]) + "->" + term
        grads.append(np.einsum(adjoint, out_grad, *(x for _, x in others), optimize=True))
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
        ("packed", "dabf,fc->cdba", {"d": 13, "a": 21, "b": 19, "f": 7, "c": 23}),
        ("packed", "afe,fc->eca", {"a": 203, "f": 18, "e": 61, "c": 11}),
        ("packed", "zij,zjk->kiz", {"z": 3, "i": 211, "j": 45, "k": 27}),
        ("packed", "ik,jk->ij", {"i": 37, "j": 301, "k": 3}),
        ("packed", "ik,jlk->ijl", {"i": 37, "j": 301, "k": 2, "l": 3}),
        ("packed, split sum", "dac,bcd->ba", {"a": 13, "b": 25, "c": 83, "d": 101}),
        ("map", "i,j->ij", {"i": 131, "j": 5003}),
        ("map", "ij,ji->ij", {"i": 301, "j": 167}),
        ("map, split sum", "k,kn->n", {"k": 301, "n": 1013}),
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
    assert opdock.einsum_path(equation, *operands, runtime=runtimes[1]).steps[0].kernel == kernel
    check(runtimes, equation, operands, generator)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="oneDNN's sgemm is tuned for x86 alone")
@pytest.mark.parametrize(("batch", "length"), [(1, 515), (2, 128)])
def test_attention_scores_in_float32_run_on_onednn(runtimes, batch, length):
    generator = np.random.default_rng(1)
    equation = "bshd,bthd->bhst"
    sizes = {"b": batch, "s": length, "t": length, "h": batch, "d": 64}
    operands = operands_of(equation, sizes, np.float32, generator)
    assert opdock.einsum_path(equation, *operands, runtime=runtimes[1]).steps[0].kernel == "onednn"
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
    for (equation, sizes), at_end in itertools.product(cases, [False, True]):
        operands = [fenced(x, at_end) for x in operands_of(equation, sizes, dtype, generator)]
        expected = np.asarray(np.einsum(equation, *operands, optimize=True))
        out = fenced(np.full_like(expected, np.nan), at_end)
        runtimes[1].einsum(equation, *operands, out=out)
        assert np.array_equal(out, expected), (equation, sizes)
