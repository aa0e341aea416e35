"""opdock's ops in sessions of ONNX Runtime. The nodes here pin the format of saved models."""

import os
import runpy
import subprocess
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnxruntime as ort
import pytest
from onnx import TensorProto, helper, numpy_helper
from onnxruntime.capi.onnxruntime_pybind11_state import Fail, InvalidArgument, NotImplemented

import opdock
import opdock.onnx
from opdock import _node

pytestmark = pytest.mark.usefixtures("plugins")

X = np.arange(12, dtype=np.float32).reshape(2, 6) - 3
W = np.linspace(1, 2, 6, dtype=np.float32)


def node(op, inputs, outputs="y", **attributes):
    """A "-" leaves a tensor out, and `opdock_inputs=` stands for "opdock.inputs"."""
    inputs, outputs = ([name.strip("-") for name in names.split()] for names in (inputs, outputs))
    attributes = {name.replace("opdock_", "opdock."): value for name, value in attributes.items()}
    return helper.make_node(op, inputs, outputs, domain="ai.opdock", **attributes)


def declare(name, array, shape):
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), shape)


def model(nodes, inputs, outputs="y", shapes=None, types=None):
    """Inputs have their arrays' shapes, and outputs no type, unless these say otherwise."""
    shapes, types = shapes or {}, types or {}
    graph = helper.make_graph(
        nodes,
        "test",
        [declare(name, array, shapes.get(name, array.shape)) for name, array in inputs.items()],
        [
            helper.make_tensor_value_info(name, types[name], None)
            if name in types
            else helper.make_empty_tensor_value_info(name)
            for name in outputs.split()
        ],
    )
    opsets = [helper.make_opsetid("", 18), helper.make_opsetid("ai.opdock", 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=9).SerializeToString()


def session(*args, options=None, threads=1, **kwargs):
    options = options or opdock.onnx.register(ort.SessionOptions())
    options.intra_op_num_threads = threads
    options.log_severity_level = 4
    return ort.InferenceSession(model(*args, **kwargs), options)


def run(nodes, inputs, *args, **kwargs):
    results = session(nodes, inputs, *args, **kwargs).run(None, inputs)
    return results[0] if len(results) == 1 else results


def declared(session):
    return [(output.type, output.shape) for output in session.get_outputs()]


def test_a_session_serves_any_batch_and_knows_its_outputs_shape():
    scale_rows = node("demo.scale_rows", "x w", bias=0.5)
    served = session([scale_rows], {"x": X, "w": W}, shapes={"x": ["batch", None]})
    assert declared(served) == [("tensor(float)", ["batch", 6])]
    for x in (X, X[:1], X[:0], np.tile(X, (5, 1)), X):
        np.testing.assert_allclose(served.run(None, {"x": x, "w": W})[0], x * W + 0.5, 1e-6)


def test_every_attribute_type_is_saved_as_documented_and_arrives_exactly(every_attribute, lines_of):
    values, lines = every_attribute
    saved = {
        "flag": 1,
        "count": -(2**62) - 1,
        "real": "0.1",
        "word": 'größe, "a b"',
        "shape": "",
        "reals": "1e-300 -inf 2.0",
        "scalar": "(0.5,-0.1)",
        "dtype": TensorProto.BFLOAT16,
        "place": "cpu",
        "flags": [1, 0],
        **{"words": 3, "words.0": "a b", "words.1": "", "words.2": "c"},
        "scalars": "true 9007199254740993 2.0",
    }
    info = opdock.ops.graph.show._handle.describe()
    assert _node.encode_attributes(info, values) == saved
    assert lines_of(opdock.onnx.run_node(node("graph.show", "", **saved), [])[0]) == lines
    served = session([node("graph.show", "", **saved)], {})
    assert declared(served) == [("tensor(uint8)", [400])]
    assert lines_of(served.run(None, {})[0]) == lines


def test_attributes_may_have_the_types_that_onnx_users_write(lines_of):
    show = node("graph.show", "", real=2, reals=[0.25], scalar=0.5, scalars=[1, 2], word="")
    show.attribute.append(helper.make_attribute("shape", [], attr_type=7))
    assert lines_of(run([show], {})) == (
        ["0", "3", "2", "", "[]", "0.25;", "float:0.5", "float32", "cpu", "", "", "int:1;int:2;"]
    )


@pytest.mark.parametrize(
    "layer_norm",
    [
        node("layer_norm", "x w", opdock_inputs="x bias", epsilon="1e-05"),
        node("layer_norm", "x - w"),
    ],
    ids=["named", "empty name"],
)
def test_an_optional_tensor_may_be_absent(layer_norm):
    served = session([layer_norm], {"x": X, "w": W})
    assert declared(served) == [("tensor(float)", [2, 6])]
    expected = (X - X.mean(1, keepdims=True)) / np.sqrt(X.var(1, keepdims=True) + 1e-5) + W
    np.testing.assert_allclose(served.run(None, {"x": X, "w": W})[0], expected, 1e-5)


def test_intermediate_outputs_are_there_for_the_asking():
    layer_norm = node("layer_norm", "x", "v m", opdock_outputs="variance mean")
    variance, mean = run([layer_norm], {"x": X}, "v m")
    np.testing.assert_allclose([mean.ravel(), variance.ravel()], [X.mean(1), X.var(1)], 1e-5)


def test_lists_are_flat_inputs_and_outputs():
    nodes = [
        node("split", "x", "a b", sections=[2, -1], axis=1, opdock_outputs="out out"),
        node("concat", "b a b", "c", axis=1),
        node("einsum", "a b", "d", equation="ij,ik->jk"),
        node("tour.total", "x x w", "e", opdock_inputs="terms terms start"),
        node("tour.total", " ".join(["x"] * 40), "f", opdock_inputs="terms " * 40),
    ]
    served = session(nodes, {"x": X, "w": W}, "c d e f")
    assert [shape for _, shape in declared(served)] == [[2, 10], [2, 4], [2, 6], [2, 6]]
    a, b = X[:, :2], X[:, 2:]
    expected = [np.hstack([b, a, b]), a.T @ b, 2 * X + W, 40 * X]
    for found, wanted in zip(served.run(None, {"x": X, "w": W}), expected, strict=True):
        np.testing.assert_allclose(found, wanted, 1e-6)


@pytest.mark.parametrize(("outputs", "signs"), [("p m", [1, -1]), ("p", [1]), ("- m", [-1])])
def test_outputs_may_be_left_out(outputs, signs):
    served = session([node("graph.signs", "x", outputs)], {"x": X}, outputs.strip("-"))
    np.testing.assert_array_equal(served.run(None, {"x": X}), [sign * X for sign in signs])


def test_a_shape_or_scalar_may_come_at_run_time():
    nodes = [
        node("reshape", "x shape", "r", opdock_inputs="x shape"),
        node("scale", "r factor", opdock_inputs="x scale"),
    ]
    inputs = {"x": X, "shape": np.int64([3, 4]), "factor": np.array(2.0)}
    served = session(nodes, inputs)
    assert [(kind, len(shape)) for kind, shape in declared(served)] == [("tensor(float)", 2)]
    for shape in ([3, 4], [6, 2]):
        found = served.run(None, {**inputs, "shape": np.int64(shape)})[0]
        np.testing.assert_array_equal(found, 2 * X.reshape(shape))


def test_the_model_gives_the_type_where_even_the_rank_comes_at_run_time():
    nodes = [
        node("reshape", "x shape", "r", opdock_inputs="x shape"),
        helper.make_node("Shape", ["r"], ["y"]),
    ]
    inputs = {"x": X, "shape": np.int64([3, 4])}
    served = session(nodes, inputs, "r y", shapes={"shape": [None]}, types={"r": TensorProto.FLOAT})
    for shape in ([12], [2, 3, 2]):
        assert served.run(["y"], {"x": X, "shape": np.int64(shape)})[0].tolist() == shape


def test_an_op_that_works_in_place_leaves_its_input_alone():
    x = X.copy()
    np.testing.assert_array_equal(run([node("add_", "x w")], {"x": x, "w": W}), X + W)
    np.testing.assert_array_equal(x, X)


def test_a_size_that_depends_on_data_is_not_folded_into_a_constant():
    nodes = [node("nonzero", "x"), helper.make_node("Shape", ["y"], ["shape"])]
    served = session(nodes, {"x": X}, "y shape")
    for x in (X, 0 * X, X.clip(0)):
        indices, shape = served.run(None, {"x": x})
        np.testing.assert_array_equal(indices, np.argwhere(x))
        assert tuple(shape) == indices.shape


@pytest.mark.parametrize("shape", [None, [None, None], ["n", 6]], ids=str)
def test_what_is_unknown_of_a_shape_stays_unknown(shape):
    nodes = [
        node("demo.scale_rows", "x w", "scaled"),
        node("concat", "scaled x", "both"),
        helper.make_node("Shape", ["both"], ["y"]),
    ]
    assert list(run(nodes, {"x": X, "w": W}, shapes={"x": shape})) == [4, 6]


def test_two_unknown_sizes_are_not_taken_for_one():
    nodes = [node("tour.positives", "x", "a"), node("tour.positives", "w", "b")]
    (_, a), (_, b) = declared(session(nodes, {"x": X, "w": W}, "a b"))
    assert a != b


def test_a_later_output_of_another_type_must_be_named():
    with pytest.raises(Exception, match=r"index is int64, .* name its outputs in opdock\.outputs"):
        run([node("graph.largest", "w", "top y")], {"w": W})
    assert run([node("graph.largest", "w", "top y", opdock_outputs="out index")], {"w": W}) == 5


def test_output_types_are_inferred():
    nodes = [
        node("cast", "x", "a", dtype=TensorProto.DOUBLE),
        node("greater_than", "x s", "b"),
        node("multiply", "x s", "c", opdock_scalars=[1]),
        node("sum", "s", "d", opdock_scalars=[0]),
        node("full", "", "e", shape=[2], value=7, dtype=TensorProto.INT8),
    ]
    inputs = {"x": X, "s": np.array(2, np.int32)}
    served = session(nodes, inputs, "a b c d e")
    types = ["double", "bool", "float", "int64", "int8"]
    assert [kind for kind, _ in declared(served)] == [f"tensor({kind})" for kind in types]
    for found, expected in zip(served.run(None, inputs), [X, X > 2, X * 2, 2, [7, 7]], strict=True):
        np.testing.assert_array_equal(found, expected)


def test_a_type_that_onnx_runtime_guesses_wrong_is_an_error():
    with pytest.raises(InvalidArgument, match=r"multiply: out is float32.*int32.*opdock\.scalars"):
        run([node("multiply", "x s")], {"x": X, "s": np.array(2, np.int32)})


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (node("demo.scale_rows", "w x"), r"demo\.scale_rows: .*\bw\b"),
        (node("demo.scale_rows", "x"), r"demo\.scale_rows: expected one input for w"),
        (node("demo.scale_rows", "x w w"), "has 3 inputs, but the schema is"),
        (node("demo.scale_rows", "x w", "y z"), "has 2 outputs, but this call produces 1"),
        (node("demo.scale_rows", "x w", bias="1,5"), 'bias: expected a number, but got "1,5"'),
        (node("demo.scale_rows", "x w", bias=[1.0, 2.0]), "bias: expected one number, but got 2"),
        (node("sum", "x", axis=numpy_helper.from_array(np.int64([1]))), "axis: expected the type"),
        (node("sum", "x", axis=["1"]), "axis: expected the type INT, INTS"),
        (node("sum", "x", axis=helper.make_graph([], "g", [], [])), "axis: expected the type"),
        (node("sum", "x", axis=[1.0]), "axis.* integer"),
        (node("sum", "x", keepdim=2), "keepdim"),
        (node("einsum", "x", equation=["ij"]), "equation: expected the type"),
        (node("einsum", "x", equation=1), "equation: expected a string"),
        (node("layer_norm", "x", bias=1.0), "attribute"),
        (node("scale", "x w", scale=2, opdock_inputs="x scale"), "scale is .*an attribute"),
        (node("relu", "x", opdock_scalars="0"), r"opdock\.scalars: expected integers"),
        (node("graph.show", "", words=-1), "words: expected the number of"),
        (node("graph.show", "", **{"words": 0, "words.0": "a"}), "words"),
        (node("demo.scale_rows", "x w", opdock_inputs="x v"), "has the input v, but the schema"),
        (node("demo.scale_rows", "x w", opdock_inputs="x"), "2 inputs, but opdock.inputs names 1"),
        (node("demo.scale_rows", "x w w", opdock_inputs="x w bias"), "bias must be an attribute"),
        (node("demo.scale_rows", "x w", opdock_outputs="out out"), "names out twice"),
        (node("tour.total", "x w"), "needs the attribute opdock.inputs"),
        (node("softmax", "x"), "softmax: the argument axis is missing"),
        (node("softmax", "x", axis=0.5), "softmax: axis must be an integer"),
        (node("split", "x", sections=[1] * 6, axis=1), "has 1 outputs, but this call produces 6"),
        (node("graph.explode", "x"), r"graph\.explode: boom"),
    ],
)
def test_a_bad_node_gets_our_message_in_onnx_runtimes_exception(bad, message):
    with pytest.raises(Exception, match=message) as raised:
        run([bad], {"x": X, "w": W}, types={"y": TensorProto.FLOAT} if bad.input else {})
    assert raised.type.__module__ == Fail.__module__
    with pytest.raises(opdock.Error, match=bad.op_type):
        opdock.onnx.run_node(bad, {"x": X, "w": W})


@pytest.mark.parametrize(
    "good",
    [
        node("demo.scale_rows", "x w", bias="0.1"),
        node("layer_norm", "x - w"),
        node("layer_norm", "x w", "v m", opdock_inputs="x bias", opdock_outputs="variance mean"),
        node("concat", "x x x", axis=1),
        node("split", "x", "a b", sections=[2, -1], axis=1),
        node("split", "x", "- b", sections="2 -1", axis=1, opdock_outputs="out out"),
        node("graph.signs", "x", "p"),
        node("reshape", "x shape", opdock_inputs="x shape"),
        node("sum", "x", axis=1, keepdim=1, dtype=TensorProto.DOUBLE),
        node("add_", "x w"),
    ],
    ids=lambda good: good.op_type,
)
def test_run_node_and_infer_node_agree_with_a_session(good):
    inputs = {"x": X.copy(), "w": W, "shape": np.int64([3, 4])}
    names = [name for name in good.output if name]
    expected = dict(
        zip(names, session([good], inputs, " ".join(names)).run(None, inputs), strict=True)
    )
    found = zip(
        opdock.onnx.run_node(good, inputs), opdock.onnx.infer_node(good, inputs), strict=True
    )
    for name, (array, meta) in zip(good.output, found, strict=True):
        np.testing.assert_array_equal(array, expected.get(name), strict=True)
        assert meta == (opdock.Meta(array.shape, array.dtype) if name else None)
    np.testing.assert_array_equal(inputs["x"], X)


def test_a_session_goes_on_after_an_error():
    served = session([node("demo.scale_rows", "x w")], {"x": X, "w": W}, shapes={"w": [None]})
    with pytest.raises(InvalidArgument, match=r"demo\.scale_rows: .*5"):
        served.run(None, {"x": X, "w": W[:5]})
    np.testing.assert_array_equal(served.run(None, {"x": X, "w": W})[0], X * W)


def test_dtypes_without_a_kernel_or_a_name_are_errors():
    with pytest.raises(NotImplemented, match="no kernel for cpu float64"):
        run([node("graph.signs", "x")], {"x": np.float64(X)})
    with pytest.raises(InvalidArgument, match="no dtype for tensors of the TensorProto"):
        run([node("graph.signs", "x")], {"x": np.array(["a"], object)})


def test_the_kernel_reads_and_writes_the_engines_own_memory():
    served = session([node("graph.addresses", "x")], {"x": X})
    out = np.zeros(2, np.uint32)
    binding = served.io_binding()
    binding.bind_cpu_input("x", X)
    binding.bind_output("y", "cpu", 0, np.uint32, [2], out.ctypes.data)
    served.run_with_iobinding(binding)
    assert list(out) == [X.ctypes.data % 2**32, out.ctypes.data % 2**32]


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="it needs two CPUs")
def test_loops_run_on_the_sessions_threads():
    assert list(run([node("graph.meet", "x")], {"x": X}, threads=2)) == [2, 0]


def test_threads_may_share_a_session():
    served = session([node("demo.scale_rows", "x w")], {"x": X, "w": W}, shapes={"x": [None, 6]})

    def is_right(rows):
        x = np.full((rows, 6), rows, np.float32)
        return np.array_equal(served.run(None, {"x": x, "w": W})[0], x * W)

    assert all(ThreadPoolExecutor(4).map(is_right, range(0, 4000, 10)))


@pytest.mark.parametrize("mode", ort.ExecutionMode.__members__.values(), ids=str)
def test_effectful_nodes_run_once_in_each_run_and_in_the_models_order(mode):
    nodes = [
        helper.make_node("Constant", [], ["constant"], value=numpy_helper.from_array(W)),
        helper.make_node("Neg", ["x"], ["negated"]),
        node("graph.tick", "negated", "a"),
        node("graph.tick", "x", "b"),
        node("graph.tick", "x", "unused"),
        node("graph.tick", "x", "measured"),
        helper.make_node("Shape", ["measured"], ["shape"]),
        node("graph.tick", "constant", "c"),
    ]
    options = opdock.onnx.register(ort.SessionOptions())
    options.execution_mode = mode
    last = opdock.ops.graph.tick(W)[0]
    served = session(nodes, {"x": W}, "c b a shape", options=options)
    for start in (last, last + 5):
        assert [out[0] - start for out in served.run(["a", "b", "c"], {"x": W})] == [1, 2, 5]


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("size", r"shape \[4\], but the session was built for \[2\]"),
        ("named_size", r"shape \[1\], but the session was built for \[n\]"),
        ("rank", r"shape \[1\], but the session was built for \[\]"),
        ("dtype", "is int32, but ONNX Runtime takes it for float32"),
    ],
)
def test_a_session_refuses_outputs_that_it_was_not_built_for(change_to, name, message):
    change_to(1, "redefined")
    served = session([node(f"redefined.{name}", "x")], {"x": W}, shapes={"x": ["n"]})
    (before,) = served.run(None, {"x": W})
    change_to(2, "redefined")
    with pytest.raises(InvalidArgument, match=rf"redefined\.{name}: out .*{message}.* again"):
        served.run(None, {"x": W})
    change_to(1, "redefined")
    np.testing.assert_array_equal(served.run(None, {"x": W})[0], before)


def test_a_session_follows_a_new_default_or_write(change_to):
    change_to(1, "redefined")
    x = W.copy()
    nodes = [node("redefined.times", "x", "a"), node("redefined.written_", "x", "b")]
    served = session(nodes, {"x": x}, "a b")
    change_to(2, "redefined")
    np.testing.assert_allclose([*served.run(None, {"x": x}), x], [3 * W, 2 * W, W])


def test_a_session_reads_an_attribute_that_a_reload_adds(change_to):
    change_to(1)
    served = session([node("changing.which", "x", more=5.0)], {"x": W})
    change_to(2)
    assert served.run(None, {"x": W})[0][0] == 7


def test_ops_that_are_loaded_later_and_reloads_reach_options_and_sessions(change_to):
    options = opdock.onnx.register(opdock.onnx.register(ort.SessionOptions()))
    change_to(1)
    served = session([node("changing.which", "x")], {"x": W}, options=options)
    for version in (1, 2, 1):
        change_to(version)
        assert served.run(None, {"x": W})[0][0] == version
    change_to(2)
    with_attribute = session([node("changing.which", "x", more=5.0)], {"x": W})
    assert with_attribute.run(None, {"x": W})[0][0] == 7
    change_to(1)
    with pytest.raises(InvalidArgument, match="has the attribute more, but the schema is"):
        with_attribute.run(None, {"x": W})
    change_to(4)
    with pytest.raises(Fail, match=r"no op named changing\.which"):
        served.run(None, {"x": W})


def test_register_names_what_it_expects():
    with pytest.raises(opdock.Error, match=r"expected onnxruntime\.SessionOptions, but got str"):
        opdock.onnx.register("model.onnx")


@pytest.fixture
def from_c(built_tests, tmp_path):
    def serve(how, only_node, plugin, *arguments):
        (tmp_path / "model.onnx").write_bytes(model([only_node], {"x": W[:3]}))
        (tmp_path / "plugin.so").symlink_to(plugin)
        result = subprocess.run(
            [
                built_tests / "hosts/engines/onnxruntime/onnxruntime_host",
                how,
                tmp_path / "model.onnx",
                *arguments,
            ],
            env={**os.environ, "OPDOCK_PLUGIN_PATH": str(tmp_path)},
            capture_output=True,
            text=True,
            timeout=300,
        )
        assert (result.returncode, result.stderr) == (0, ""), result.stdout
        return result.stdout.splitlines()

    return serve


def test_a_c_program_needs_only_the_librarys_path_and_lends_its_allocator(from_c, plugins, stage):
    detour = node("graph.detour", "x", bytes=1_280_000)
    printed = from_c("path", detour, plugins[0], stage / "lib/libopdock_onnxruntime.so")
    assert printed == ["allocated 1280000", "1 2 3"]


def test_a_release_that_is_too_old_is_refused_in_c_and_at_import(from_c, plugins, monkeypatch):
    message = "opdock needs ONNX Runtime 1.24 or newer, but this is 1.23.2; upgrade it"
    assert from_c("old", node("multiply", "x x"), plugins[0]) == [message]
    monkeypatch.setattr(ort, "__version__", "1.23.2")
    with pytest.raises(ImportError, match=message):
        runpy.run_path(opdock.onnx.__file__)


def test_a_c_program_can_change_plugins_under_a_session(from_c, built_tests):
    first, second = (built_tests / f"hosts/python/python_test_version{n}.so" for n in (1, 2))
    assert from_c("own", node("changing.which", "x"), first, second) == ["1 1 1", "2 2 2"]


@pytest.mark.parametrize("library", ["libopdock_onnxruntime.so", "opdock/libopdock_xla.so"])
def test_an_adapter_links_nothing_of_its_engine_or_of_python(stage, library):
    dynamic = subprocess.check_output(["readelf", "-d", stage / "lib" / library], text=True)
    needed = [line.split("[")[1].split(".")[0] for line in dynamic.splitlines() if "NEEDED" in line]
    assert {name for name in needed if name.startswith("lib")} <= (
        {"libopdock", "libstdc++-opdock", "libgcc_s", "libc", "libm", "libpthread", "libdl"}
    )
