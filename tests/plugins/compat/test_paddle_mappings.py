"""Paddle's descriptions of the standard ops, against NumPy, finite differences and Paddle."""

import math
from pathlib import Path

import numpy as np
import pytest

import opdock
from opdock import ForeignOp, Meta


def describe(op_type, inputs, outputs, attributes):
    """A slot of inputs holds an array or a list of them, and one of outputs a count."""
    return ForeignOp("paddle", op_type, inputs, outputs, attributes)


def run(op_type, inputs, outputs, **attributes):
    op = describe(op_type, inputs, outputs, attributes)
    results = op.call()
    for slot, metas in op.infer().items():
        for meta, result in zip(metas, results[slot], strict=True):
            if op_type != "where_index":
                assert (meta and meta.shape) == (None if result is None else result.shape)
    return results


def data(*shape):
    return np.random.default_rng(shape).uniform(0.5, 2, shape) * (-1) ** np.indices(shape).sum(0)


def ints(*values):
    return np.array(values, np.int32)


def normalized(x):
    return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)


X, Y, ROW = data(2, 3, 4), data(3, 4), data(3)
LARGE = np.float16([512])  # its square overflows
IDS = np.array([2, 0, 2])
ELEMENTWISE = {"add": np.add, "sub": np.subtract, "mul": np.multiply, "div": np.divide}

# The type, its inputs, its attributes, and the value of Out.
DIFFERENTIABLE = [
    *[
        case
        for end, f in ELEMENTWISE.items()
        for case in [
            (f"elementwise_{end}", {"X": X, "Y": Y}, {"axis": -1}, f(X, Y)),
            (f"elementwise_{end}", {"X": X, "Y": Y}, {"axis": 1}, f(X, Y)),
            (f"elementwise_{end}", {"X": X, "Y": ROW}, {"axis": 1}, f(X, ROW[:, None])),
            (f"elementwise_{end}", {"X": ROW, "Y": X}, {"axis": 1}, f(ROW[:, None], X)),
            (f"elementwise_{end}", {"X": X, "Y": Y[:1].T}, {"axis": 2}, f(X, Y[0])),
        ]
    ],
    *[
        case
        for end, f in {"sum": np.sum, "mean": np.mean, "max": np.max}.items()
        for case in [
            (f"reduce_{end}", {"X": X}, {}, f(X, 0)),
            (f"reduce_{end}", {"X": X}, {"dim": [1], "reduce_all": True, "out_dtype": -1}, f(X)),
            (f"reduce_{end}", {"X": X}, {"dim": [-1], "keep_dim": True}, f(X, -1, keepdims=True)),
        ]
    ],
    ("concat", {"X": [X, X[:, :1]]}, {"axis": 1}, np.concatenate([X, X[:, :1]], 1)),
    ("concat", {"X": [Y, Y], "AxisTensor": ints(1)}, {"axis": 0}, np.concatenate([Y, Y], 1)),
    ("conj", {"X": X}, {}, X),
    ("einsum", {"Operands": [X, Y]}, {"equation": "bij,ij->b"}, (X * Y).sum((1, 2))),
    ("gelu", {"X": Y}, {"approximate": False}, Y * (1 + np.vectorize(math.erf)(Y / 2**0.5)) / 2),
    ("lookup_table_v2", {"Ids": IDS, "W": Y}, {"padding_idx": 0}, Y[IDS] * (IDS != 0)[:, None]),
    ("matmul", {"X": X, "Y": Y}, {"transpose_Y": True, "alpha": 1.0}, X @ Y.T),
    ("matmul", {"X": X, "Y": Y}, {"transpose_Y": True, "alpha": 0.125}, X @ Y.T / 8),
    ("matmul", {"X": ROW, "Y": X}, {"alpha": -2.0}, -2 * ROW @ X),
    ("matmul_v2", {"X": X, "Y": Y}, {"trans_x": True, "trans_y": False}, X.swapaxes(1, 2) @ Y),
    ("mean", {"X": X}, {}, X.mean()),
    ("relu", {"X": X}, {"use_mkldnn": False}, np.maximum(X, 0)),
    ("reshape", {"X": X}, {"shape": [0, -1]}, X.reshape(2, 12)),
    ("reshape2", {"X": X, "Shape": ints(4, 6)}, {"shape": [24]}, X.reshape(4, 6)),
    ("reshape2", {"X": X, "ShapeTensor": [ints(-1), ints(8)]}, {"shape": []}, X.reshape(3, 8)),
    ("scale", {"X": X}, {"scale": 2.0, "bias": 1.0, "bias_after_scale": False}, 2 * (X + 1)),
    ("scale", {"X": X, "ScaleTensor": np.float32([3])}, {"scale": 2.0}, 3 * X),
    ("silu", {"X": X}, {}, X / (1 + np.exp(-X))),
    ("softmax", {"X": Y}, {"axis": 0}, np.exp(Y) / np.exp(Y).sum(0)),
    ("split", {"X": X}, {"num": 2, "sections": [], "axis": 2}, np.split(X, 2, 2)),
    ("split", {"X": X}, {"num": 0, "sections": [1, -1], "axis": 1}, np.split(X, [1], 1)),
    ("split", {"X": X, "AxisTensor": ints(1)}, {"num": 3, "axis": 0}, np.split(X, 3, 1)),
    (
        "split",
        {"X": X, "AxisTensor": ints(2), "SectionsTensorList": [ints(3), ints(-1)]},
        {"num": 0, "sections": [-1, -1], "axis": 0},
        np.split(X, [3], 2),
    ),
    ("tile", {"X": Y}, {"repeat_times": [2, 1]}, np.tile(Y, (2, 1))),
    ("tile", {"X": Y, "RepeatTimes": ints(1, 2)}, {"repeat_times": [9]}, np.tile(Y, (1, 2))),
    ("tile", {"X": Y, "repeat_times_tensor": [ints(3), ints(1)]}, {}, np.tile(Y, (3, 1))),
    ("transpose", {"X": Y}, {"axis": [1, 0]}, Y.T),
    ("transpose2", {"X": X}, {"axis": [2, 0, 1]}, X.transpose(2, 0, 1)),
]
OTHERS = [
    ("cast", {"X": X}, {"in_dtype": 6, "out_dtype": 2}, X.astype("int32")),
    ("reduce_sum", {"X": ints(1, 2)}, {"out_dtype": 5}, np.float32(3)),
    ("fill_constant", {}, {"shape": [2], "value": 1.5, "dtype": 4}, np.float16([1.5, 1.5])),
    (
        "fill_constant",
        {"ShapeTensorList": [ints(1), ints(1)]},
        {"value": 9e15, "str_value": "9007199254740993", "dtype": 3},
        np.array([[2**53 + 1]]),
    ),
    (
        "fill_constant",
        {"ShapeTensor": ints(2), "ValueTensor": np.float64([7])},
        {"shape": [], "dtype": 6},
        np.float64([7, 7]),
    ),
    ("matmul", {"X": LARGE, "Y": LARGE}, {"alpha": 0.125}, np.float16(2**15)),
    *(
        ("matmul", {"X": x, "Y": x.dtype.type([0.25])}, {"alpha": 2.0}, x[0] / 2)
        for x in (np.finfo(dtype).max[None] for dtype in ("float16", "float32", "float64"))
    ),
    ("greater_than", {"X": X, "Y": Y}, {"axis": -1}, np.greater(X, Y)),
    ("less_than", {"X": X, "Y": ROW}, {"axis": 1}, np.less(X, ROW[:, None])),
    ("where_index", {"Condition": Y > 0}, {}, np.argwhere(Y > 0)),
]


def listed(value):
    return value if isinstance(value, list) else [value]


@pytest.mark.parametrize(("op_type", "inputs", "attributes", "expected"), DIFFERENTIABLE + OTHERS)
def test_a_description_gives_numpy_s_result(op_type, inputs, attributes, expected):
    results = run(op_type, inputs, {"Out": len(listed(expected))}, **attributes)["Out"]
    for result, value in zip(results, listed(expected), strict=True):
        np.testing.assert_allclose(result, value, strict=True)
        assert value.dtype.kind == "f" or (result == value).all()


def check_gradients(op_type, inputs, attributes, outputs, slot="Out"):
    """The backward description gets all of the forward's variables, as Paddle's may."""
    results = run(op_type, inputs, outputs, **attributes)
    weights = [data(*y.shape) for y in results[slot]]
    floats = {name: listed(x) for name, x in inputs.items() if listed(x)[0].dtype == "float64"}
    given = inputs | results | {f"{slot}@GRAD": weights}
    wanted = {f"{name}@GRAD": len(items) for name, items in floats.items()}
    grads = run(f"{op_type}_grad", given, wanted, **attributes)

    def loss(changed):
        values = run(op_type, inputs | changed, outputs, **attributes)[slot]
        return sum((y * w).sum() for y, w in zip(values, weights, strict=True))

    for name, items in floats.items():
        steps = [np.random.default_rng(i).normal(size=x.shape) * 1e-6 for i, x in enumerate(items)]
        ahead, behind = (
            loss({name: [x + sign * step for x, step in zip(items, steps, strict=True)]})
            for sign in (1, -1)
        )
        slope = sum((g * step).sum() for g, step in zip(grads[f"{name}@GRAD"], steps, strict=True))
        assert slope == pytest.approx((ahead - behind) / 2, rel=1e-5)


@pytest.mark.parametrize(("op_type", "inputs", "attributes", "expected"), DIFFERENTIABLE)
def test_a_backward_description_gives_the_gradient(op_type, inputs, attributes, expected):
    check_gradients(op_type, inputs, attributes, {"Out": len(listed(expected))})


def test_layer_norm_has_optional_inputs_and_three_outputs():
    outputs = {"Y": 1, "Mean": 1, "Variance": 1}
    results = run("layer_norm", {"X": Y, "Bias": Y[0]}, outputs, begin_norm_axis=1)
    np.testing.assert_allclose(results["Y"][0], normalized(Y) + Y[0])
    np.testing.assert_allclose(results["Variance"][0], Y.var(1))
    check_gradients("layer_norm", {"X": Y, "Scale": Y[1], "Bias": Y[0]}, {}, outputs, "Y")


def test_reshape2_keeps_the_shape_for_its_gradient_in_xshape():
    results = run("reshape2", {"X": X}, {"Out": 1, "XShape": 1}, shape=[0, -1])
    assert results["XShape"][0].shape == (0, 2, 3, 4)
    np.testing.assert_array_equal(results["Out"][0], X.reshape(2, 12))
    given = {"XShape": results["XShape"], "Out@GRAD": results["Out"]}
    np.testing.assert_array_equal(run("reshape2_grad", given, {"X@GRAD": 1})["X@GRAD"][0], X)

    x = Meta(("n", 3, 4), "float32", lod_levels=1)
    metas = describe("reshape2", {"X": x}, {"Out": 1, "XShape": 1}, {"shape": [0, -1]}).infer()
    assert metas["Out"] == [Meta(("n", 12), "float32", lod_levels=1)]
    assert metas["XShape"][0].shape == (0, "n", 3, 4)


# Paddle 2.6.2 and 3.0.0 give each tie the whole gradient, and 3.1.1 shares it.
@pytest.mark.parametrize(
    ("dialect", "version", "share"),
    [("paddle", 0, 6), ("paddle", 3_001_001, 3), ("pir", 3_000_000, 6), ("pir", 0, 3)],
)
def test_the_gradient_of_equal_maxima_follows_paddle_s_release(dialect, version, share):
    x, out, grad = np.array([[-2.0, -1, -1], [0, 5, 2]]), np.array([-1.0, 5]), np.array([6.0, 7])
    if dialect == "pir":
        op = (
            "pd_op.max_grad",
            {"x": x, "out": out, "out_grad": grad, "axis": ints(1)},
            {"x_grad": 1},
            {},
        )
    else:
        op = "reduce_max_grad", {"X": x, "Out": out, "Out@GRAD": grad}, {"X@GRAD": 1}, {"dim": [1]}
    ((result,),) = ForeignOp(dialect, *op, version).call().values()
    assert result.tolist() == [[0, share, share], [0, 7, 0]]


def test_pir_infers_with_named_sizes_and_attributes_that_are_tensors():
    (shape,) = ForeignOp("pir", "pd_op.full_int_array", {}, {"out": 1}, {"value": [0, -1]}).call()[
        "out"
    ]
    x = Meta(("n", 3, 4), "float32")
    for given, expected in [(shape, ("n", 12)), (Meta((2,), "int64"), (None, None))]:
        op = ForeignOp("pir", "pd_op.reshape", {"x": x, "shape": given}, {"out": 1})
        assert op.infer()["out"][0].shape == expected
    inputs, outputs = {"x": [x, Meta((1, 4, 5), "float32")]}, {"out": 1, "xshape": 2}
    metas = ForeignOp("pir", "pd_op.einsum", inputs, outputs, {"equation": "...j,...jk"}).infer()
    assert metas == {"out": [Meta(("n", 3, 5), "float32")], "xshape": inputs["x"]}


@pytest.mark.parametrize("name", ["add", "subtract", "multiply", "divide"])
def test_an_in_place_op_of_pir_writes_over_its_input(name):
    x = X.copy()
    ForeignOp("pir", f"pd_op.{name}_", {"x": x, "y": Y}, {"out": 1}).call()
    np.testing.assert_allclose(x, getattr(np, name)(X, Y))


def test_real_paddle_s_programs_give_its_values(run_tests_apart):
    run_tests_apart(Path(__file__).with_name("paddle_programs.py"))


def test_a_ragged_input_gives_a_sparse_update():
    ids = opdock.Tensor(IDS, lod=[[0, 2, 3]])
    (vectors,) = run("lookup_table_v2", {"Ids": ids, "W": Y}, {"Out": 1})["Out"]
    pooled = run("sequence_pool", {"X": vectors}, {"Out": 1, "MaxIndex": 1}, pooltype="SUM")
    np.testing.assert_allclose(pooled["Out"][0], [Y[2] + Y[0], Y[2]])
    assert pooled["MaxIndex"] == [None]

    given = {"Ids": IDS, "W": Y, "Out@GRAD": np.ones((3, 4))}
    backward = describe("lookup_table_v2_grad", given, {"W@GRAD": 1}, {"is_sparse": True})
    assert backward.infer()["W@GRAD"] == [Meta((3, 4), "float64", kind="selected_rows")]
    given = {"Param": Y.copy(), "LearningRate": np.ones(1), "Grad": backward.call()["W@GRAD"]}
    run("sgd", given, {"ParamOut": 1})
    np.testing.assert_allclose(given["Param"], Y - np.array([[1], [0], [2]]))


@pytest.mark.parametrize(
    ("inputs", "attributes", "shapes"),
    [
        ({}, {"num": 2, "axis": 1}, [("n", 3, 5)] * 2),
        ({"AxisTensor": Meta((1,), "int32")}, {"num": 2}, [(None, None, None)] * 2),
        (
            {"SectionsTensorList": [ints(2), Meta((1,), "int32"), ints(-1)]},
            {"axis": 1},
            [("n", 2, 5), ("n", None, 5), ("n", None, 5)],
        ),
    ],
)
def test_a_split_by_tensors_hides_only_what_depends_on_them(inputs, attributes, shapes):
    x = Meta(("n", 6, 5), "float32")
    metas = describe("split", {"X": x, **inputs}, {"Out": len(shapes)}, attributes).infer()
    assert [meta.shape for meta in metas["Out"]] == shapes


@pytest.mark.parametrize(
    ("op_type", "inputs", "attributes", "message"),
    [
        ("split", {}, {"num": 2, "sections": [1, 1]}, "both num and sections"),
        ("split", {"SectionsTensorList": [ints(2)]}, {"num": 2}, "both num and sections"),
        ("split", {}, {"num": 0, "sections": []}, "neither num nor sections"),
        ("cast", {}, {"out_dtype": 7}, "out_dtype is 7, which is not one of Paddle's dtypes"),
        ("cast", {}, {}, "out_dtype, the dtype of cast: it is missing"),
        ("fill_constant", {}, {"str_value": "1x"}, "which is not a number"),
        ("elementwise_add", {"Y": ROW}, {"axis": 0}, "axis 0 of y .* has size 3"),
        ("relu", {"X": [X, X]}, {}, "it has 2 variables, but must have one"),
        ("sum", {"X": [X, Y]}, {}, "must have one shape"),
        ("rms_norm", {"x": X, "scale": Y[0]}, {}, "it is not opdock's rms_norm"),
        ("matmul", {"Y": Y[0]}, {"transpose_Y": True}, "Y is a vector"),
        ("elementwise_add", {"Y": ints(1)}, {}, "float64 and int32, which Paddle promotes by"),
    ],
)
def test_a_bad_description_is_refused_by_name(op_type, inputs, attributes, message):
    with pytest.raises(opdock.Error, match=f"^paddle {op_type}: .*{message}"):
        run(op_type, {"X": X, **inputs}, {"Out": 1}, **attributes)
