"""The ops that look rows up, update them, or pool them: selected rows and LoD."""

import itertools
import math

import numpy as np
import pytest
import torch
from torch.nn import functional

import opdock
from opdock import Meta, Tensor

FLOATS = [torch.float16, torch.bfloat16, torch.float32, torch.float64]
POOLS = {
    "SUM": lambda rows: rows.sum(0),
    "AVERAGE": lambda rows: rows.mean(0),
    "SQRT": lambda rows: rows.sum(0) / math.sqrt(len(rows)),
    "MAX": lambda rows: rows.max(0).values,
    "FIRST": lambda rows: rows[0],
    "LAST": lambda rows: rows[-1],
}


def embedding(x, weight, padding_idx):
    return weight[x.long()] * (x != padding_idx)[..., None]


@pytest.mark.parametrize("dtype", [*FLOATS, torch.complex64, torch.int8], ids=str)
def test_embedding(check, draw, dtype):
    for shape in draw.shapes():
        height, width = (
            draw.randint(1, 20),
            draw.choice([0, 1, 5, 70 if math.prod(shape) < 1000 else 3]),
        )
        x = draw.tensor(shape, draw.choice([torch.int32, torch.int64])).remainder_(height)
        weight = draw.tensor((height, width), dtype)
        check("embedding", embedding, x, weight, draw.randrange(-1, height), dtype=dtype)


@pytest.mark.parametrize("shape", [(), (0,), (4, 9)])
@pytest.mark.parametrize("padding_idx", [-1, 2])
def test_a_sparse_gradient_has_a_row_for_each_index(ops, draw, shape, padding_idx):
    x, weight = draw.tensor(shape, torch.int64) % 5, draw.tensor((1000, 3))
    out_grad = draw.tensor((*shape, 3))
    _, pullback = opdock.vjp(ops.embedding, x, weight, padding_idx, sparse=True)
    _, grad = pullback(out_grad)

    padding = None if padding_idx < 0 else padding_idx
    functional.embedding(x, weight.requires_grad_(), padding).backward(out_grad)
    assert grad.height == 1000
    assert grad.rows.numpy().tolist() == x[x != padding_idx].tolist()
    np.testing.assert_allclose(grad.to_dense().numpy(), weight.grad, atol=1e-5)


def test_inference_knows_the_kind_of_an_embedding_gradient(ops):
    tensors = Meta(("n",), "int64"), Meta((9, 4), "float32"), Meta(("n", 4), "float32")
    for sparse, kind in [(False, "dense"), (True, "selected_rows")]:
        result = opdock.infer(ops.embedding_grad, *tensors, sparse=sparse)
        assert result == Meta((9, 4), "float32", kind=kind)


def test_a_row_of_half_floats_gathers_many_gradients(ops):
    _, pullback = opdock.vjp(ops.embedding, np.ones(5000, np.int64), np.ones((2, 1), np.float16))
    assert pullback(np.ones((5000, 1), np.float16))[1].tolist() == [[0], [5000]]


@pytest.mark.parametrize("dtype", [*FLOATS, torch.complex64], ids=str)
def test_sgd_steps_in_place(ops, draw, dtype):
    for shape in draw.shapes(6):
        param, grad = draw.tensor(shape, dtype), draw.tensor(shape, dtype)
        expected = param.add(grad, alpha=-0.25)
        assert ops.sgd_(param, torch.tensor([0.25]), grad, None)[0] is param
        torch.testing.assert_close(param, expected)


@pytest.mark.parametrize("stored", [0, 7, 3000])
@pytest.mark.parametrize("trailing", [(), (0,), (2, 35)])
def test_sgd_adds_up_selected_rows(ops, draw, stored, trailing):
    param = draw.tensor((50, *trailing), torch.float64)
    rows = draw.tensor((stored,), torch.int64) % 40
    values = draw.tensor((stored, *trailing), torch.float64)
    expected = param.index_add(0, rows, values, alpha=-0.5)
    ops.sgd_(param, torch.tensor(0.5), Tensor(values, rows=rows, height=50), None)
    torch.testing.assert_close(param, expected)


@pytest.mark.parametrize("is_sparse", [False, True])
def test_small_steps_add_up_in_the_master_copy(ops, is_sparse):
    param, master = np.ones((1, 2), np.float16), np.ones((1, 2), np.float32)
    grad = np.ones((1, 2), np.float16)
    grad = Tensor(grad, rows=[0], height=1) if is_sparse else grad
    for _ in range(64):
        ops.sgd_(param, np.array(2.0**-14, np.float32), grad, master, multi_precision=True)
    assert param.tolist() == master.tolist() == [[1 - 2.0**-8] * 2]


def test_sgd_changes_nothing_if_a_row_is_out_of_range(ops):
    param = np.zeros((3, 2))
    with pytest.raises(opdock.Error, match=r"row 3\b.* out of range"):
        ops.sgd_(param, np.array(1.0), Tensor(np.ones((2, 2)), rows=[0, 3], height=3), None)
    assert not param.any()


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("pooltype", POOLS)
def test_sequence_pool(ops, draw, pooltype, dtype):
    for count, trailing in [(1, ()), (5, (3,)), (4, (2, 0)), (0, (2,)), (300, (4, 9))]:
        lengths = [draw.choice([0, 1, 2, 7]) for _ in range(count)]
        x = draw.tensor((sum(lengths), *trailing), dtype)
        x[9::31] = math.nan
        out_grad = draw.tensor((count, *trailing), dtype)
        ragged = Tensor(x, lod=[[0, *itertools.accumulate(lengths)]])
        out, pullback = opdock.vjp(ops.sequence_pool, ragged, pooltype=pooltype, pad_value=-3.0)
        (x_grad,) = pullback(out_grad)
        assert not out.lod
        assert x_grad.lod == ragged.lod

        precise = x.double().requires_grad_()
        expected = torch.full(out_grad.shape, -3.0).double() + precise[:0].sum()
        for i, rows in enumerate(precise.split(lengths) if count else []):
            if len(rows):
                expected[i] = POOLS[pooltype](rows)
        (expected_grad,) = torch.autograd.grad(expected, precise, out_grad.double())
        torch.testing.assert_close(torch.from_dlpack(out), expected.to(dtype), equal_nan=True)
        torch.testing.assert_close(torch.from_dlpack(x_grad), expected_grad.to(dtype))


def test_sequence_pool_takes_the_finest_level_and_keeps_the_rest(ops):
    x = Tensor(np.arange(6.0), lod=[[0, 2, 3], [0, 1, 3, 6]])
    once = ops.sequence_pool(x, pooltype="SUM")
    assert once.numpy().tolist() == [0, 3, 12]
    assert ops.sequence_pool(once).numpy().tolist() == [1.5, 12]


def test_sequence_pool_infers_a_row_for_each_sequence(ops):
    x = Meta(("tokens", 8), "float32", lod_levels=1, sequences="batch")
    assert opdock.infer(ops.sequence_pool, x) == Meta(("batch", 8), "float32")
