"""Ops of other systems, from Python. Their mappings are tested with plugins/compat."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import opdock
from opdock import ForeignOp, dist

X = np.array([-1.0, 2, -3, 4])


def test_a_slot_may_be_one_array_and_an_attribute_a_dtype_or_a_tuple():
    attributes = {"axis": (0,), "dtype": np.float32, "keepdim": None}
    (total,) = ForeignOp("any", "sum", {"x": X.reshape(2, 2)}, {"out": 1}, attributes).call()["out"]
    assert_array_equal(total, np.float32([-4, 6]), strict=True)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([X], {"out": 1}), "inputs must be a dict, not list"),
        (({"x": X}, {"out": ["y"]}), "out: expected a number of variables"),
        (({"x": "X"}, {"out": 1}), r"x\[0\]: expected an array"),
        (({"x": X}, {"out": 1}, {"dtype": str}), "dtype: expected a dtype"),
    ],
)
def test_a_bad_description_is_refused_by_name(arguments, message):
    with pytest.raises(opdock.Error, match=f"any relu: {message}"):
        ForeignOp("any", "relu", *arguments).call()


def call_on_shards():
    x = dist.shard(X, dist.Mesh([2]), [0])
    for op_type in ("relu", "relu_"):
        (out,) = ForeignOp("any", op_type, {"x": [x]}, {"out": [True]}).call()["out"]
        assert out.dims_mapping == [0]
        assert np.shares_memory(out.local, x.local) == (op_type == "relu_")
        assert_array_equal(out.full(), np.maximum(X, 0))
    del x  # the output holds a reference of its own
    assert_array_equal(out.full(), np.maximum(X, 0))


def test_a_distributed_output_keeps_its_sharding_and_in_place_its_memory(ranks):
    ranks(2)(call_on_shards)
