"""Ops of other systems on distributed tensors. Their mappings are tested with plugins/compat."""

import numpy as np
from numpy.testing import assert_array_equal

from opdock import dist
from opdock._foreign import ForeignOp

X = np.array([-1.0, 2, -3, 4])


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
