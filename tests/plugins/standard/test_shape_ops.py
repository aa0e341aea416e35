import math

import numpy as np
import pytest
import torch

import opdock
from opdock import Meta

# One for each size of element, and each way to add up.
DTYPES = [torch.bool, torch.float16, torch.float32, torch.int64, torch.float64, torch.complex128]


def tile(x, repeats):
    return x.tile(repeats)


def split(x, sections, axis):
    rest = x.shape[axis] - sum(sections) - 1
    return x.split([rest if size == -1 else size for size in sections], axis)


def cut(draw, size):
    ends = sorted(draw.randint(0, size) for _ in range(draw.randint(0, 3)))
    return np.diff([0, *ends, size]).tolist()


def regroup(draw, shape):
    """Another shape with as many elements, and a way to write it with 0 and -1."""
    sizes = [1] * draw.randint(1, 4)
    for size in shape:
        factor = draw.choice([n for n in range(1, size + 1) if size % n == 0])
        for part in (factor, size // factor):
            sizes[draw.randrange(len(sizes))] *= part
    written = [0 if (size,) == shape[i : i + 1] else size for i, size in enumerate(sizes)]
    if draw.random() < 0.7:
        written[draw.randrange(len(sizes))] = -1
    return sizes, written


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_reshape(check, draw, dtype):
    for shape in filter(math.prod, draw.shapes(25)):
        sizes, written = regroup(draw, shape)
        check("reshape", lambda x, _, s=sizes: x.reshape(s), draw.tensor(shape, dtype), written)


@pytest.mark.parametrize(
    ("shape", "written", "sizes"),
    [
        ((1, 1), [], []),
        ((3, 0, 2), [-1, 6], [0, 6]),
        ((3, 0, 2), [6, 0], [6, 0]),
        ((0, 6), [0, -1, 2], [0, 3, 2]),
        ((0,), [2, 3, 0], [2, 3, 0]),
    ],
)
def test_reshape_of_scalars_and_empty_tensors(check, shape, written, sizes):
    check("reshape", lambda x, _: x.reshape(sizes), torch.ones(shape), written)


def test_reshape_is_a_view(ops):
    x = np.arange(12.0).reshape(3, 4)
    ops.reshape(x, [2, -1])[1, 0] = -1
    assert x[1, 2] == -1


def test_reshape_keeps_lod_only_with_the_rows(ops):
    x = opdock.Tensor(np.ones((4, 6)), lod=[[0, 1, 4]])
    assert ops.reshape(x, [-1, 2, 3]).lod == x.lod
    assert not ops.reshape(x, [2, 12]).lod
    assert not ops.reshape(x, [8, 3]).lod


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_transpose(check, draw, dtype):
    for shape in draw.shapes():
        perm = draw.axes(len(shape), len(shape))
        check("transpose", torch.permute, draw.tensor(shape, dtype), perm)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_tile(check, draw, dtype):
    for shape in draw.shapes():
        repeats = draw.choices([0, 1, 2, 3], [1, 8, 6, 3], k=draw.randint(0, 4))
        check("tile", tile, draw.tensor(shape, dtype), repeats)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_split(check, draw, dtype):
    for shape in draw.shapes(min_rank=1):
        axis = draw.axis(shape)
        sections = cut(draw, shape[axis])
        if draw.random() < 0.5:
            sections[draw.randrange(len(sections))] = -1
        check("split", split, draw.tensor(shape, dtype), sections, axis)
        num = draw.choice([n for n in range(1, 9) if shape[axis] % n == 0])
        check("split_with_num", torch.tensor_split, draw.tensor(shape, dtype), num, axis)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_concat(check, draw, dtype):
    for shape in draw.shapes(min_rank=1):
        axis = draw.axis(shape)
        shapes = [part.shape for part in torch.empty(shape).split(cut(draw, shape[axis]), axis)]
        check("concat", torch.cat, [draw.tensor(part, dtype) for part in shapes], axis)


def test_concat_promotes(check, draw):
    parts = [draw.tensor((2, 3), dtype) for dtype in (torch.int32, torch.float16, torch.float32)]
    check("concat", torch.cat, parts, 1, dtype=torch.float32)


def test_sizes_and_axes_may_be_tensors(ops):
    x = np.arange(12).reshape(2, 6)
    _, right = ops.split(x, np.array([2, -1]), np.array(1))
    np.testing.assert_array_equal(right, x[:, 2:])


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_nonzero(check, draw, dtype):
    for shape in draw.shapes():
        x = draw.tensor(shape, dtype) * draw.tensor(shape, torch.bool)
        check("nonzero", torch.nonzero, x, dtype=torch.int64, gradient=False)


def test_nan_is_nonzero_and_negative_zero_is_not(ops):
    for dtype in (np.float16, np.float32, np.complex64):
        assert ops.nonzero(np.array([-0.0, math.nan, 0, math.inf], dtype)).tolist() == [[1], [3]]


@pytest.mark.parametrize(
    ("name", "shape", "attributes", "expected"),
    [
        ("reshape", ("b", "s", 768), [[0, 0, 12, -1]], ("b", "s", 12, 64)),
        ("reshape", ("b", "s", 768), [[-1, 768]], ("b*s", 768)),
        ("reshape", (None, 6), [[0, -1, 2]], (None, 3, 2)),
        ("reshape", None, [[-1, 4]], (None, 4)),
        ("tile", ("n", 2), [[4, 3, 1]], (4, "3*n", 2)),
        ("transpose", None, [[1, 0]], (None, None)),
        ("sum", ("n", None, 5), [[1], None, True], ("n", 1, 5)),
        ("nonzero", ("n", 5), [], (None, 2)),
    ],
)
def test_inference_says_what_it_can(ops, name, shape, attributes, expected):
    result = opdock.infer(ops[name], Meta(shape, "float32"), *attributes)
    assert result.shape == Meta(expected, "float32").shape


def test_more_than_two_to_the_31_elements(reference_directory):
    """One tensor of 2 GiB goes through the loops that copy, map, reduce and search."""
    ops = opdock.Runtime([reference_directory], isolated=True).ops
    row = np.zeros(1 << 16, np.int8)
    row[-1] = 1
    rows = (1 << 15) + 1
    x = ops.tile(row, [rows])
    assert x.shape == (rows << 16,)
    assert ops.scale_(x, 3) is x
    x[-2] = 5
    assert x[-3:].tolist() == [0, 5, 3]
    assert ops.sum(x) == 3 * rows + 5
    found = ops.nonzero(ops.reshape(x, [rows, -1]))
    assert len(found) == rows + 1
    assert found[-2:].tolist() == [[rows - 1, row.size - 2], [rows - 1, row.size - 1]]
