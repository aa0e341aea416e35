import itertools
import math

import numpy as np
import pytest
import torch
from torch.nn import functional

import opdock

FLOATS = [torch.float16, torch.bfloat16, torch.float32, torch.float64]
INEXACT = [*FLOATS, torch.complex64, torch.complex128]
INTEGERS = [torch.int8, torch.uint8, torch.int16, torch.int32, torch.int64]
ALL = [torch.bool, *INTEGERS, torch.uint16, torch.uint32, torch.uint64, *INEXACT]
SPECIAL = [math.nan, math.inf, -math.inf, 0.0, -0.0, 1.5, -2.0, 100.0, -100.0]


def divide(x, y):
    is_exact = not (x.is_floating_point() or x.is_complex())
    return torch.div(x, y, rounding_mode="trunc" if is_exact else None)


def scale(x, factor, bias, bias_after_scale):
    return x * factor + bias if bias_after_scale else (x + bias) * factor


def gelu(x, approximate):
    return functional.gelu(x, approximate="tanh" if approximate else "none")


ARITHMETIC = {"add": torch.add, "subtract": torch.sub, "multiply": torch.mul, "divide": divide}
COMPARISONS = {"greater_than": torch.gt, "less_than": torch.lt}
ACTIVATIONS = [
    ("relu", torch.relu, ()),
    ("silu", functional.silu, ()),
    ("gelu", gelu, (False,)),
    ("gelu", gelu, (True,)),
]


def broadcasting_pairs(draw, dtype, count):
    """Each axis is whole in both tensors or is 1 in one of them, and one may lack the first."""
    for shape in draw.shapes(count):
        sizes = [draw.choice([(size, size), (size, size), (size, 1), (1, size)]) for size in shape]
        x, y = [size for size, _ in sizes], [size for _, size in sizes[draw.randint(0, 1) :]]
        yield [draw.tensor(part, dtype) for part in draw.sample([x, y], 2)]


@pytest.mark.parametrize("dtype", INTEGERS + INEXACT, ids=str)
@pytest.mark.parametrize("name", ARITHMETIC)
def test_arithmetic_broadcasts(check, draw, name, dtype):
    for x, y in broadcasting_pairs(draw, dtype, 12 if dtype == torch.float32 else 3):
        if name == "divide":
            y[y.abs() < 0.25] = 3
        check(name, ARITHMETIC[name], x, y)


@pytest.mark.parametrize("dtype", [torch.bool, *INTEGERS, *FLOATS], ids=str)
@pytest.mark.parametrize("name", COMPARISONS)
def test_comparisons_broadcast(check, draw, name, dtype):
    for x, y in broadcasting_pairs(draw, dtype, 3):
        check(name, COMPARISONS[name], x, y, dtype=torch.bool, gradient=False)


@pytest.mark.parametrize("name", ["add", "multiply"])
def test_mixed_dtypes_promote_and_gradients_convert_back(check, draw, name):
    for a, b in itertools.product([torch.bool, *INTEGERS, *INEXACT], repeat=2):
        x, y = draw.tensor((2, 3), a), draw.tensor((3,), b)
        check(name, ARITHMETIC[name], x, y, dtype=torch.promote_types(a, b))


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("name", [*ARITHMETIC, *COMPARISONS])
def test_binary_ops_on_nan_and_infinities(check, name, dtype):
    x, y = torch.cartesian_prod(*[torch.tensor(SPECIAL, dtype=dtype)] * 2).unbind(1)
    if name in ARITHMETIC:
        check(name, ARITHMETIC[name], x.contiguous(), y.contiguous())
    else:
        check(name, COMPARISONS[name], x, y, dtype=torch.bool, gradient=False)


@pytest.mark.parametrize("dtype", [f"{u}int{bits}" for u in ("", "u") for bits in (8, 16, 32, 64)])
def test_integers_wrap_around(ops, dtype):
    info = np.iinfo(dtype)
    edges = [info.min, info.max, info.max - 1, 1, 2, *([-1] if info.min else [])]
    pairs = list(itertools.product(edges, repeat=2))
    for name, exact in [
        ("add", lambda a, b: a + b),
        ("subtract", lambda a, b: a - b),
        ("multiply", lambda a, b: a * b),
        ("divide", lambda a, b: abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)),
    ]:
        used = [(a, b) for a, b in pairs if b or name != "divide"]
        expected = [(exact(a, b) - info.min) % 2**info.bits + info.min for a, b in used]
        assert ops[name](*np.array(used, dtype).T).tolist() == expected, name


@pytest.mark.parametrize("size", [3, 200_000])
def test_integer_division_by_zero_is_an_error(ops, size):
    x, y = np.full(size, 6, np.int32), np.full(size, 2, np.int32)
    y[-1] = 0
    with pytest.raises(opdock.Error, match=r"^divide: integer division by zero: y holds a 0$"):
        ops.divide(x, y)
    with pytest.raises(opdock.Error, match="integer division by zero"):
        ops.divide_(x, y)
    assert (x == 6).all()


def test_negative_strides(ops):
    x = np.arange(24, dtype=np.float32).reshape(4, 6)
    np.testing.assert_array_equal(
        ops.subtract(x[::-1, ::-2], x[:, 1::2]), x[::-1, ::-2] - x[:, 1::2]
    )


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize(("name", "reference", "attributes"), ACTIVATIONS)
def test_activations(check, draw, name, reference, attributes, dtype):
    for shape in draw.shapes(4):
        check(name, reference, draw.tensor(shape, dtype) * 3, *attributes)
    check(name, reference, torch.tensor(SPECIAL, dtype=dtype), *attributes)


@pytest.mark.parametrize("dtype", INTEGERS, ids=str)
def test_relu_on_integers(check, draw, dtype):
    check("relu", torch.relu, draw.tensor((5, 7), dtype))


@pytest.mark.parametrize("dtype", INTEGERS + INEXACT, ids=str)
def test_scale_and_conj(check, draw, dtype):
    factor = 2 - 0.5j if dtype.is_complex else -1.5 if dtype.is_floating_point else 3
    for shape in draw.shapes(3):
        check("scale", scale, draw.tensor(shape, dtype), factor, 2, draw.random() < 0.5)
        check("conj", torch.conj_physical, draw.tensor(shape, dtype))


def test_scale_keeps_all_bits_of_an_integer(ops):
    assert ops.scale(np.array([1]), 2**62 + 1, 2).tolist() == [2**62 + 3]
    assert ops.scale(np.array([2**62 + 1])).tolist() == [2**62 + 1]


@pytest.mark.parametrize("source", ALL, ids=str)
def test_cast_between_all_dtypes(ops, draw, source):
    x = draw.tensor((4, 5), source)
    for target in ALL:
        # A negative float has no defined unsigned value in PyTorch.
        values = x.abs().to(source) if source in INEXACT and not target.is_signed else x
        keeps_imaginary = target.is_complex or target == torch.bool
        real = values if keeps_imaginary else values.real
        result = ops.cast(values, target)
        assert result.dtype == target
        assert result.tolist() == real.to(target).tolist(), target


def test_cast_has_a_gradient(check, draw):
    for shape in draw.shapes():
        target = draw.choice(INEXACT)
        x = draw.tensor(shape, draw.choice(INEXACT if target.is_complex else FLOATS))
        wide = torch.complex128 if target.is_complex else torch.float64
        check("cast", lambda x, _, wide=wide: x.to(wide), x, target, dtype=target)


@pytest.mark.parametrize("dtype", ALL, ids=str)
def test_full(ops, draw, dtype):
    for shape in draw.shapes(2):
        result = torch.from_dlpack(opdock.Tensor(ops.full(shape, 7, dtype)))
        assert result.dtype == dtype
        assert torch.equal(result, torch.full(shape, 7).to(dtype))


def test_full_keeps_its_value_exact(ops):
    assert ops.full([2], 0.5).dtype == np.float32
    assert ops.full([], 2**63 - 1, "int64") == 2**63 - 1
    assert ops.full([], 1 - 2j, "complex64") == 1 - 2j
    assert ops.full([], -math.inf, "float16") == -math.inf


@pytest.mark.parametrize(
    ("name", "others"),
    [
        *[(name, [torch.tensor([1.0, -2.0, 4.0])]) for name in [*ARITHMETIC, *COMPARISONS]],
        ("scale", [2.0, 1.0]),
        ("relu", []),
        ("softmax", [0]),
        ("softmax", [-1]),
    ],
)
@pytest.mark.parametrize("step", [1, 2])
def test_in_place_variants_write_over_x_and_nothing_else(ops, name, others, step):
    memory = torch.linspace(-5, 5, 12 * step).reshape(4, 3 * step)
    expected = memory.clone()
    x = memory[:, ::step]
    expected[:, ::step] = ops[name](x, *others)
    assert ops[f"{name}_"](x, *others) is x
    torch.testing.assert_close(memory, expected)
