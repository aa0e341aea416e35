"""ONNX nodes through run_node: against ONNX's own tests, ONNX Runtime, and the specification."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper, numpy_helper
from onnx.helper import make_node

import opdock
from opdock import Meta
from opdock.onnx import infer_node, run_node

FAMILIES = "einsum split concat tile matmul softmax gelu relu transpose reshape add sub mul div"
FAMILIES += " reduce_sum reduce_mean reduce_max gemm cast greater less nonzero swish"
TYPES = {family.replace("_", "") for family in FAMILIES.split()}
DATA = Path(onnx.__file__).parent / "backend/test/data"


def node_tests():
    """Those with one node of a mapped type, among the node tests and the exported old models."""
    folders = [
        path for family in FAMILIES.split() for path in DATA.glob(f"node/test_{family}*/model.onnx")
    ]
    for path in sorted({*folders, *DATA.glob("pytorch-*/*/model.onnx")}):
        model = onnx.load(path)
        types = {x.type.tensor_type.elem_type for x in [*model.graph.input, *model.graph.output]}
        has_dtypes = (
            max(types) <= onnx.TensorProto.BFLOAT16 and onnx.TensorProto.STRING not in types
        )
        if (
            has_dtypes
            and len(model.graph.node) == 1
            and model.graph.node[0].op_type.lower() in TYPES
        ):
            yield pytest.param(model, path.parent / "test_data_set_0", id=path.parent.name)


NODE_TESTS = list(node_tests())


def read(folder, role):
    return [numpy_helper.to_array(onnx.load_tensor(p)) for p in sorted(folder.glob(f"{role}_*.pb"))]


def check(node, inputs, opset, expected, **tolerance):
    """The results, and what is inferred from the values, from the shapes, and from less."""
    results = run_node(node, inputs, opset)
    for result, value in zip(results, expected, strict=True):
        assert (result.shape, result.dtype) == (value.shape, value.dtype)
        np.testing.assert_allclose(result, value, **{"rtol": 1e-5, "atol": 1e-6, **tolerance})

    data_count = len(inputs) if node.op_type in ("Concat", "Einsum", "MatMul") else 1
    known = [Meta(x.shape, x.dtype) for x in inputs[:data_count]] + inputs[data_count:]
    if node.op_type != "NonZero":
        assert infer_node(node, known, opset) == [Meta(y.shape, y.dtype) for y in expected]
    for hide in (tuple, lambda shape: [None] * len(shape), lambda shape: None):
        metas = infer_node(node, [Meta(hide(x.shape), x.dtype) for x in inputs], opset)
        for meta, value in zip(metas, expected, strict=True):
            assert meta.dtype == value.dtype.name
            if meta.shape is not None:
                pairs = zip(meta.shape, value.shape, strict=True)
                assert all(size in (None, actual) for size, actual in pairs)


@pytest.mark.parametrize(("model", "folder"), NODE_TESTS)
def test_onnx_s_own_test_passes(model, folder):
    (node,) = model.graph.node
    values = {each.name: numpy_helper.to_array(each) for each in model.graph.initializer}
    names = [each.name for each in model.graph.input if each.name not in values]
    values |= dict(zip(names, read(folder, "input"), strict=True))
    inputs = [values[name] for name in node.input if name]
    check(node, inputs, model.opset_import[0].version, read(folder, "output"), rtol=1e-3)


def test_onnx_has_its_own_tests_for_each_mapped_type(cli):
    mapped = {line.split()[1] for line in cli("list", "--mappings", "onnx ").stdout.splitlines()}
    # Only some forms of these are mapped. Their tests run under substitution.
    layers = {"Attention", "Gather", "LayerNormalization", "RMSNormalization"}
    mapped -= {*layers, "SimplifiedLayerNormalization", "opdock.Linear"}
    assert {case.values[0].graph.node[0].op_type for case in NODE_TESTS} == mapped
    assert len(mapped) == len(TYPES)
    assert len(NODE_TESTS) >= 170


def data(*shape, dtype="float32"):
    values = np.random.default_rng(shape).uniform(1, 9, shape) * (-1) ** np.indices(shape).sum(0)
    return np.asarray(values).astype(dtype)


def ints(*values):
    return np.array(values, np.int64)


def node_for(op_type, inputs, outputs=1, **attributes):
    names = [f"in{i}" for i in range(len(inputs))]
    return make_node(op_type, names, [f"out{i}" for i in range(outputs)], **attributes)


def in_onnx_runtime(node, inputs, opset):
    declared = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        for name, x in zip(node.input, inputs, strict=True)
    ]
    results = [helper.make_empty_tensor_value_info(name) for name in node.output]
    graph = helper.make_graph([node], "one", declared, results)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=9)
    session = onnxruntime.InferenceSession(model.SerializeToString())
    return session.run(None, dict(zip(node.input, inputs, strict=True)))


X = data(2, 3, 4)

# The type, the opsets, the inputs, and the attributes and number of outputs.
VERSIONED = [
    ("Softmax", [7, 11, 13], [X], {}),
    ("Softmax", [7, 11, 13], [X], {"axis": 0}),
    ("Softmax", [11, 13], [X.transpose(2, 0, 1)], {"axis": -2}),
    ("Softmax", [11], [data(3, 0, 2)], {}),
    ("Split", [7, 11, 13], [X], {"axis": 2, "outputs": 2}),
    ("Split", [7, 11], [X], {"axis": 1, "split": [1, 0, 2], "outputs": 3}),
    ("Split", [13, 18], [X, ints(3, 1)], {"axis": -1, "outputs": 2}),
    ("Split", [18], [data(11)], {"num_outputs": 4, "outputs": 4}),
    ("Reshape", [7, 13, 14], [X, ints(0, -1)], {}),
    ("Reshape", [14], [X, ints(4, -1)], {"allowzero": 1}),
    ("Reshape", [14], [data(0, 3), ints(3, 0)], {"allowzero": 1}),
    ("Tile", [7, 13], [X, ints(2, 0, 1)], {}),
    ("Concat", [7, 11, 13], [X, data(2, 0, 4), X], {"axis": 1}),
    ("Transpose", [7, 13], [X], {}),
    ("MatMul", [9, 13], [data(2, 3, dtype="int32"), data(3, dtype="int32")], {}),
    ("Div", [7, 14], [data(5, 4, dtype="int32") * 3, data(4, dtype="int32")], {}),
    ("Relu", [14], [data(7, dtype="int8")], {}),
    ("Einsum", [12], [data(2, 3), data(4, 3)], {"equation": "bA, aA"}),
    *[
        case
        for op_type, last in [("ReduceSum", 11), ("ReduceMean", 13), ("ReduceMax", 13)]
        for x in (X, data(2, 3, 4, dtype="int32"))
        for case in [
            (op_type, [7, last, 18], [x], {}),
            (op_type, [11, last], [x], {"axes": [0, -1], "keepdims": 0}),
            (op_type, [18], [x, ints(-2)], {"keepdims": 0}),
            (op_type, [18], [x, ints()], {"noop_with_empty_axes": 1}),
            (op_type, [18], [x, ints(1)], {"noop_with_empty_axes": 1}),
        ]
    ],
]


@pytest.mark.parametrize(
    ("op_type", "opset", "inputs", "more"),
    [(op_type, opset, *rest) for op_type, opsets, *rest in VERSIONED for opset in opsets],
)
def test_each_version_agrees_with_onnx_runtime(op_type, opset, inputs, more):
    node = node_for(op_type, inputs, **more)
    check(node, inputs, opset, in_onnx_runtime(node, inputs, opset))


# ONNX Runtime starts at opset 7.
ARITHMETIC = {"Add": np.add, "Sub": np.subtract, "Mul": np.multiply, "Div": np.divide}


@pytest.mark.parametrize("op_type", ARITHMETIC)
@pytest.mark.parametrize(
    ("shape", "axis", "lined_up"),
    [
        ((), None, ()),
        ((1, 1), None, ()),
        ((4, 5), None, (4, 5)),
        ((3, 4), 1, (3, 4, 1)),
        ((2,), 0, (2, 1, 1, 1)),
        ((4,), -2, (4, 1)),
    ],
)
def test_broadcasting_before_opset_7_lines_up_at_an_axis(op_type, shape, axis, lined_up):
    a, b = data(2, 3, 4, 5), data(*shape)
    node = node_for(op_type, [a, b], broadcast=1, axis=axis)
    check(node, [a, b], 6, [ARITHMETIC[op_type](a, b.reshape(lined_up))])


@pytest.mark.parametrize(
    ("op_type", "inputs", "more", "expected"),
    [
        ("Concat", [X, X], {}, [np.concatenate([X, X], 1)]),
        ("Reshape", [X], {"shape": [0, -1], "consumed_inputs": [0]}, [X.reshape(2, 12)]),
        ("Tile", [X, np.float32([2]), np.float32([1])], {}, [np.tile(X, (1, 2, 1))]),
        ("Split", [X, np.float32([1, 2])], {"axis": 1, "outputs": 2}, [X[:, :1], X[:, 1:]]),
    ],
)
def test_opset_1_has_forms_of_its_own(op_type, inputs, more, expected):
    check(node_for(op_type, inputs, **more), inputs, 1, expected)


def test_a_split_into_more_than_there_is_ends_with_empty_sections():
    x = data(5)
    check(node_for("Split", [x], 4, num_outputs=4), [x], 18, [x[:2], x[2:4], x[4:], x[5:]])


@pytest.mark.parametrize(
    ("op_type", "opset", "inputs", "more", "message"),
    [
        ("Add", 14, [X, ints(1)], {}, "input 1 is int64, but input 0 is float32"),
        ("Add", 14, [X, X, X], {}, "it has 3 inputs, but takes at most 2"),
        ("Add", 6, [X, data(4)], {}, "set broadcast to 1"),
        ("Add", 6, [data(4), X], {"broadcast": 1}, "does not fit A"),
        ("Div", 14, [ints(1), ints(0)], {}, "integer division by zero"),
        ("Concat", 13, [X], {}, "the attribute axis is missing"),
        ("Concat", 13, [X], {"axis": "last"}, "the attribute axis has the wrong type"),
        ("Gelu", 19, [X], {}, "it is not in opset 19"),
        ("Gelu", 20, [X], {"approximate": "fast"}, "must be none or tanh"),
        ("ReduceSum", 13, [X], {"axes": [0]}, "axes is an input and not an attribute"),
        ("Reshape", 14, [X, ints(0, -1)], {"allowzero": 1}, "could be any size"),
        ("Split", 18, [X, ints(1, 1)], {"num_outputs": 2, "outputs": 2}, "and not both"),
        ("Split", 18, [X], {"num_outputs": 3, "outputs": 2}, "but it has 2 outputs"),
        ("Split", 13, [data(5)], {"outputs": 2}, "does not divide"),
        ("Tile", 13, [X, ints(2)], {}, "one for each axis"),
        ("Conv", 13, [X, X], {}, "no plugin has a mapping for it"),
    ],
)
def test_a_bad_node_is_refused_by_name(op_type, opset, inputs, more, message):
    with pytest.raises(opdock.Error, match=f"^onnx {op_type}: .*{message}"):
        run_node(node_for(op_type, inputs, **more), inputs, opset)


def test_inputs_go_by_name_or_in_order_and_empty_names_are_left_out():
    node = make_node("ReduceSum", ["x", ""], ["y"], keepdims=0)
    for inputs in ([X], [X, None], {"x": X, "other": 1}):
        np.testing.assert_allclose(run_node(node, inputs)[0], X.sum(), rtol=1e-5)
    assert run_node(make_node("Split", ["x"], ["", "b"], num_outputs=2), [X])[0] is None
    for inputs, message in [
        ([], "got 0 values"),
        ({}, "no value for the input 'x'"),
        (X, "a list"),
    ]:
        with pytest.raises(opdock.Error, match=message):
            run_node(node, inputs)
    with pytest.raises(opdock.Error, match=r"onnx ReduceSum: input\[0\]: expected an array"):
        run_node(node, [Meta((2,), "float32")])


def test_numpy_scalars_are_inputs_too():
    node = make_node("Sub", ["a", "b"], ["c"])
    assert run_node(node, [np.float32(5), np.float32(2)]) == [3]


def test_symbols_pass_through_a_node():
    x = Meta(("batch", 3, 4), "float32")
    reshape = make_node("Reshape", ["x", "shape"], ["y"])
    assert infer_node(reshape, [x, ints(-1, 4)])[0].shape == ("3*batch", 4)
    assert infer_node(reshape, [x, Meta((2,), "int64")])[0].shape == (None, None)
    parts = infer_node(make_node("Split", ["x"], ["a", "b"], num_outputs=2), [x])
    assert [part.shape for part in parts] == [(None, 3, 4)] * 2


@pytest.mark.parametrize("op_type", ["ReduceSum", "ReduceMean", "ReduceMax"])
@pytest.mark.parametrize(
    ("count", "shape"), [(0, (2, 3, 4)), (1, (None, None)), (None, None), ("n", None)]
)
def test_a_reduction_that_may_do_nothing_has_a_rank_once_its_axes_are_counted(
    op_type, count, shape
):
    node = make_node(op_type, ["x", "axes"], ["y"], keepdims=0, noop_with_empty_axes=1)
    (out,) = infer_node(node, [Meta(X.shape, "float32"), Meta((count,), "int64")], 18)
    assert out.shape == shape


def test_a_node_is_one_call_through_a_mapping(stage):
    node = make_node("Relu", ["x"], ["y"])
    runtime = opdock.Runtime(isolated=True)
    runtime.load(stage / "lib/opdock/plugins/standard.so")
    with pytest.raises(opdock.Error, match="no plugin has a mapping"):
        run_node(node, [X], runtime=runtime)
    runtime.load(stage / "lib/opdock/plugins/compat.so")
    with runtime.profile() as profile:
        run_node(node, [X], runtime=runtime)
    assert [line.split()[0] for line in profile.table().splitlines()[1:]] == ["relu"]


def test_importing_it_imports_no_engine():
    code = "import sys, opdock.onnx; assert not {'onnx', 'onnxruntime'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize(("dtype", "value"), [(np.int32, 2_000_000_000), (np.int8, 100)])
def test_an_integer_mean_does_not_wrap_around(dtype, value):
    (mean,) = run_node(make_node("ReduceMean", ["x"], ["y"]), [np.full(200, value, dtype)], 18)
    assert (mean.dtype, mean.tolist()) == (dtype, [value])
