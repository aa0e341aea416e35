"""samples/tour/shapes.cc, whose shape and shard functions docs/reference/rules.md quotes."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import opdock
from opdock import sharding

X = np.arange(24.0).reshape(2, 3, 4)


@pytest.fixture(scope="module")
def plugin(build_plugin, root):
    return build_plugin(root / "samples/tour/shapes.cc")


@pytest.fixture(scope="module")
def shapes(plugin):
    return opdock.Runtime([plugin.parent], isolated=True).ops.shapes


@pytest.mark.parametrize("axis", [0, 1, -1])
def test_a_rule_function_keeps_the_axis_of_an_attribute_whole(shapes, axis):
    assert_array_equal(shapes.cumsum(X, axis), X.cumsum(axis))
    spec = sharding.Spec(X.shape, [0, 1, 2])
    (out,) = sharding.infer_forward(shapes.cumsum, [2, 2, 2], [spec], axis=axis).outputs
    assert out.dims_mapping == [-1 if dim == axis % 3 else dim for dim in range(3)]


def test_an_infer_function_adds_numbers_and_symbols(shapes):
    assert_array_equal(shapes.join(X[0], X[1, :, :1]), np.hstack([X[0], X[1, :, :1]]))
    meta = opdock.Meta((3, "n"), "float64")
    assert opdock.infer(shapes.join, meta, meta).shape == (3, "2*n")


def test_a_shard_function_fits_an_attribute_to_one_rank(shapes):
    x = X.ravel()
    assert_array_equal(shapes.bin(x, 6), x.reshape(6, 4).sum(1))
    (part,) = sharding.run_shard(
        shapes.bin, [2], 1, [sharding.Spec([24], [0], dtype="float64")], [x[12:]], bins=6
    )
    assert_array_equal(part, x.reshape(6, 4).sum(1)[3:])


def test_a_shape_function_may_be_a_lambda(build_plugin):
    source = """#include <opdock/plugin.h>
    using namespace opdock;
    OPDOCK_PLUGIN(lambdas, "1", p) {
      p.op("head(Tensor x, int count) -> Tensor(out)")
          .rule([](RuleWriter& rule, Meta, int) { rule << "!n -> _"; })
          .infer([](InferContext&, Meta, int count, MetaOut out) { out.set_dim(0, count); });
    }"""
    ops = opdock.Runtime(build_plugin(source, "-O0").parent, isolated=True).ops
    assert opdock.infer(ops.lambdas.head, np.zeros(5), 3).shape == (3,)
