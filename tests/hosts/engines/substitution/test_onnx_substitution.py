"""Unchanged ONNX models on opdock's kernels, in ONNX Runtime."""

import os
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import numpy_helper

import opdock
from opdock._substitution import mapped_types
from opdock.onnx import report, substitute

pytestmark = pytest.mark.filterwarnings("error::opdock.Warning")
DATA = Path(onnx.__file__).parent / "backend/test/data/node"


def random(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)


def model_of(graph, opset=20, **weights):
    """From ONNX's text. Each weight is an array, or a shape to fill at random."""
    header = f'<ir_version: 10, opset_import: ["": {opset}, "ai.opdock": 1]> g '
    model = onnx.parser.parse_model(header + graph)
    for seed, (name, value) in enumerate(weights.items()):
        array = random(*value, seed=seed) if isinstance(value, tuple) else np.asarray(value)
        array = array.astype(np.float32) if array.dtype == float else array
        model.graph.initializer.append(numpy_helper.from_array(array, name))
    return model.SerializeToString()


class Both:
    """A model in ONNX Runtime alone, and with opdock."""

    def __init__(self, model, policy="always", **keywords):
        self.alone = onnxruntime.InferenceSession(model)
        self.options = substitute(onnxruntime.SessionOptions(), policy=policy, **keywords)
        self.session = onnxruntime.InferenceSession(model, self.options, ["CPUExecutionProvider"])

    def check(self, tolerance=1e-4, **inputs):
        results, expected = (each.run(None, inputs) for each in (self.session, self.alone))
        for result, wanted in zip(results, expected, strict=True):
            np.testing.assert_allclose(result, wanted, tolerance, tolerance, strict=True)
        return self

    def report(self):
        return report(self.options)


MLP = "(float[n, 8] x) => (float[n, 9] y) { h = MatMul(x, w) s = Add(h, b) y = Softmax(s) }"


def test_a_strangers_kernel_serves_an_unchanged_model(drop_in, served):
    drop_in("right")
    both = Both(model_of(MLP, w=(8, 9), b=(9,)))
    for rows in (3, 3, 40):
        both.check(x=random(rows, 8))
    assert served(both.report(), "strangers") == {"Softmax": 3}


@pytest.mark.parametrize("policy", ["faster", "always"])
def test_a_kernel_that_is_two_percent_off_is_never_used(drop_in, runs, policy):
    drop_in("wrong")
    both = Both(model_of(MLP, w=(8, 9), b=np.zeros(9)), policy)
    both.check(x=np.zeros((3, 8), np.float32))
    message = "from strangers differs from Softmax"
    with pytest.warns(opdock.Warning, match=message) as caught:  # noqa: PT031
        for rows in (3, 3, 5000):
            both.check(x=random(rows, 8))
    assert (len(caught), runs()) == (1, 1)


def test_a_reload_reaches_a_session_and_a_slow_kernel_loses(drop_in, served):
    both = Both(model_of(MLP, w=(8, 9), b=(9,)), "faster").check(x=random(3, 8))
    drop_in("slow")
    both.check(x=random(3, 8))
    assert served(both.report(), "strangers") == {}
    assert re.search("Softmax .* from strangers: it is not faster", both.report())


def test_a_strangers_mapping_serves_a_convolution(drop_in, served):
    drop_in("right")
    graph = "(float[n, 5, 4, 7] x) => (float[n, 2, 2, 5] y) { h = Conv(x, v) y = Conv(h, w) }"
    both = Both(model_of(graph, v=(6, 5, 1, 1), w=(2, 6, 3, 3))).check(x=random(2, 5, 4, 7))
    assert served(both.report(), "strangers") == {"Conv": 1}


ERF = "d = Div(h, root) e = Erf(d) a = Add(e, one) "
NORM = "p = Pow(c, two) v = ReduceMean<axes=[-1]>(p) t = Add(v, tiny) r = Sqrt(t) "
LINEAR = "m = MatMul(x, w) h = Add(b, m) "
PATTERNS = [
    ("MatMul+Add", "m = MatMul(x, w) y = Add(m, b)"),
    ("MatMul+Add+Relu", LINEAR + "y = Relu(h)"),
    ("MatMul+Add+Swish", LINEAR + "s = Sigmoid(h) y = Mul(s, h)"),
    ("MatMul+Add+Gelu", LINEAR + ERF + "p = Mul(h, a) y = Mul(p, half)"),
    ("MatMul+Add+Gelu", LINEAR + ERF + "p = Mul(half, h) y = Mul(p, a)"),
    ("Gelu (pattern)", "h = Neg(x) " + ERF + "p = Mul(a, half) y = Mul(h, p)"),
    (
        "LayerNormalization (pattern)",
        "m = ReduceMean<axes=[2]>(x) c = Sub(x, m) "
        + NORM
        + "n = Div(c, r) s = Mul(n, g) y = Add(s, b)",
    ),
    (
        "RMSNormalization (pattern)",
        "c = Neg(x) " + NORM + "i = Div(one, r) n = Mul(c, i) y = Mul(g, n)",
    ),
]
CONSTANTS = {"w": (16, 16), "b": (16,), "g": (16,), "root": 2**0.5, "one": 1.0, "two": 2.0}
CONSTANTS |= {"half": 0.5, "tiny": 1e-3}


def layer(nodes, outputs="float[n, 3, 16] y", opset=13):
    used = {
        name: value for name, value in CONSTANTS.items() if re.search(rf"[( ]{name}[,)]", nodes)
    }
    return model_of(f"(float[n, 3, 16] x) => ({outputs}) {{ {nodes} }}", opset, **used)


@pytest.mark.parametrize(("title", "nodes"), PATTERNS)
def test_the_nodes_of_a_layer_run_as_one_op(served, title, nodes):
    assert served(Both(layer(nodes)).check(x=random(2, 3, 16)).report()) == {title: 1}


@pytest.mark.parametrize(
    ("nodes", "outputs"),
    [
        (LINEAR + "y = Relu(h)", "float[n, 3, 16] y, float[n, 3, 16] m"),
        (LINEAR + ERF + "p = Mul(h, a) y = Mul(p, two)", "float[n, 3, 16] y"),
        (LINEAR + "unread = Relu(h) y = Neg(x)", "float[n, 3, 16] y"),
        (PATTERNS[-2][1].replace("axes=[2]", "axes=[1]"), "float[n, 3, 16] y"),
        (PATTERNS[-1][1].replace("Div(one, r)", "Div(two, r)"), "float[n, 3, 16] y"),
    ],
)
def test_nodes_that_only_look_like_a_layer_keep_their_meaning(nodes, outputs):
    Both(layer(nodes, outputs), verify=False).check(x=random(2, 3, 16))


def attention(weights):
    graph = f"""(float[n, l, 2, 16] q, float[n, l, 2, 16] k, float[n, l, 2, 16] v,
                 float[n, 1, l, l] mask) => (float[n, l, 2, 16] y) {{
        qt = Transpose<perm=[0, 2, 1, 3]>(q)  kt = Transpose<perm=[0, 2, 3, 1]>(k)
        vt = Transpose<perm=[0, 2, 1, 3]>(v)  qs = Mul(qt, half)  p = MatMul(qs, kt)
        d = Div(p, two)  s = Add(mask, d)  {weights}  o = MatMul(a, vt)
        y = Transpose<perm=[0, 2, 1, 3]>(o) }}"""
    return model_of(graph, half=0.5, two=2.0, **({"zero": 0.0} if "zero" in weights else {}))


def attention_inputs(length):
    inputs = {name: random(2, length, 2, 16, seed=seed) for seed, name in enumerate("qkv")}
    return inputs | {"mask": random(2, 1, length, length)}


@pytest.mark.parametrize(
    "weights", ["a = Softmax(s)", "e = Softmax(s) nan = IsNaN(e) a = Where(nan, zero, e)"]
)
def test_attention_is_one_op_and_keeps_the_nodes_meaning_for_masked_and_nan_rows(served, weights):
    both, inputs = Both(attention(weights)), attention_inputs(20)
    both.check(**inputs).check(**attention_inputs(23))
    assert served(both.report()) == {"Attention (pattern)": 2}
    inputs["mask"][1, 0, 3] = -np.inf
    both.check(**inputs)
    inputs["q"][0, 5, 1, 2] = np.nan
    both.check(**inputs)


def test_a_pattern_does_not_hide_a_strangers_kernel(drop_in, served):
    drop_in("right")
    both = Both(attention("a = Softmax(s)")).check(**attention_inputs(20))
    assert served(both.report(), "strangers") == {"Softmax": 1}
    both = Both(layer(PATTERNS[2][1])).check(x=random(2, 3, 16))
    assert served(both.report()) == {"MatMul+Add": 1, "Swish (pattern)": 1}


def test_faster_leaves_what_the_engine_would_fuse_and_names_what_has_no_kernel(tmp_path):
    graph = "(float[1, 8, 64, 64] x) => (float[1, 8, 62, 62] y) { h = Conv(x, w) y = Relu(h) }"
    options = substitute(onnxruntime.SessionOptions())
    options.enable_profiling, options.profile_file_prefix = True, str(tmp_path / "profile")
    session = onnxruntime.InferenceSession(model_of(graph, w=(8, 8, 3, 3)), options)
    session.run(None, {"x": random(1, 8, 64, 64)})
    assert re.search("Relu +1 node +ONNX Runtime may fuse it", report(options))
    assert [(op.op, op.count) for op in report(options).unmapped] == [("Conv", 1)]
    assert any(
        "Conv" in op.op and op.seconds > 0
        for op in report(options, session.end_profiling()).unmapped
    )


def test_what_a_kernel_refuses_goes_to_the_engine_and_the_engines_errors_come_through(served):
    both = Both(model_of("(int64[n] i) => (float[n, 4] y) { y = Gather(w, i) }", w=(5, 4)))
    both.check(i=np.array([1, 2])).check(i=np.array([1, -1])).check(i=np.zeros(0, np.int64))
    assert served(both.report()) == {"Gather": 1}
    with pytest.raises(Exception, match=r"INVALID_ARGUMENT.*out of data bounds"):
        both.session.run(None, {"i": np.array([1, 5])})


def test_axes_that_come_as_an_input_may_change_from_run_to_run():
    graph = "(float[4, 4] x, int64[1] axes) => (float[a, b] y) { y = ReduceSum(x, axes) }"
    both = Both(model_of(graph))
    for axis in (0, 1, 0, -1):
        both.check(x=random(4, 4), axes=np.array([axis]))


def test_a_model_with_subgraphs_runs_from_several_threads(served):
    graph = """(bool c, float[n, 8] x) => (float[n, 9] y) { i = If(c) <
        then_branch = a () => (float[n, 9] r) { m = MatMul(x, w) r = Relu(m) },
        else_branch = b () => (float[n, 9] r) { m = MatMul(x, w) r = Softmax(m) }> y = Gelu(i) }"""
    both = Both(model_of(graph, w=(8, 9)))
    for choice in (True, False):
        both.check(c=np.array(choice), x=random(3, 8))
    has_subgraphs = tuple(map(int, onnxruntime.__version__.split(".")[:2])) >= (1, 32)
    in_branches = {"MatMul+Relu": 1, "MatMul": 1, "Softmax": 1} if has_subgraphs else {}
    assert served(both.report()) == {"Gelu": 2, **in_branches}
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda i: both.check(c=np.array(i % 2 == 0), x=random(i, 8)), range(1, 60)))


def test_float16_stays_with_the_engine_unless_ops_names_it(served):
    graph = "(float16[4, 9] x) => (float16[4, 9] y) { y = Softmax(x) }"
    x = random(4, 9).astype(np.float16)
    assert served(Both(model_of(graph)).check(x=x).report()) == {}
    assert served(Both(model_of(graph), ops="Softmax").check(1e-3, x=x).report()) == {"Softmax": 1}


def test_a_misspelt_attribute_of_opdocks_own_node_is_refused():
    graph = "(float[4] x) => (float[4] y) {{ y = ai.opdock.scale<{}=2.0>(x) }}"
    options = substitute(onnxruntime.SessionOptions())
    session = onnxruntime.InferenceSession(model_of(graph.format("scale")), options)
    assert session.run(None, {"x": np.ones(4, np.float32)})[0].tolist() == [2] * 4
    with pytest.raises(Exception, match="scael"):
        onnxruntime.InferenceSession(model_of(graph.format("scael")), options)


def test_a_session_that_can_have_no_substitution_still_runs_and_says_so(tmp_path):
    options = substitute(onnxruntime.SessionOptions())
    options.optimized_model_filepath = str(tmp_path / "optimised.onnx")
    with pytest.warns(Warning, match="nothing is substituted"):
        onnxruntime.InferenceSession(model_of(MLP, w=(8, 9), b=(9,)), options)
    assert (tmp_path / "optimised.onnx").exists()


def test_bad_arguments_are_refused():
    with pytest.raises(opdock.Error, match="did you mean Softmax"):
        substitute(onnxruntime.SessionOptions(), ["SoftMax"])
    with pytest.raises(opdock.Error, match="substitute already"):
        substitute(substitute(onnxruntime.SessionOptions()))
    with pytest.raises(opdock.Error, match=r"that opdock\.onnx\.substitute has returned"):
        report(onnxruntime.SessionOptions())


def test_a_c_program_substitutes_and_gets_the_warning_in_the_engines_log(
    stage, strangers, tmp_path
):
    model = tmp_path / "model.onnx"
    model.write_bytes(model_of("(float[3] x) => (float[3] y) { y = Softmax(x) }"))
    host = stage.parent / "tests/hosts/engines/onnxruntime/onnxruntime_host"
    for build, line in [("right", "Softmax +1 +strangers"), ("wrong", "Softmax .* it differs")]:
        result = subprocess.run(
            [host, "substitute", model, stage / "lib/libopdock_onnxruntime.so"],
            env={**os.environ, "OPDOCK_PLUGIN_PATH": str(strangers(build).parent)},
            capture_output=True,
            text=True,
            timeout=300,
        )
        assert result.returncode == 0, result.stdout + result.stderr
        assert result.stdout.startswith("0.0900306 0.244728 0.665241\n")
        assert re.search(line, result.stdout)
        assert ("from strangers differs" in result.stderr) == (build == "wrong")


def node_tests(op_type):
    """Those of ONNX's own tests with one such node, which ONNX Runtime alone can run."""
    prefix = re.sub("[^a-z]", "", op_type.lower())
    for folder in sorted(DATA.iterdir()):
        if not folder.name.replace("_", "").startswith("test" + prefix):
            continue
        model = onnx.load(folder / "model.onnx")
        if [node.op_type for node in model.graph.node] != [op_type]:
            continue
        # The tests are in the newest opset, which ONNX Runtime may not have yet.
        model.opset_import[0].version = min(model.opset_import[0].version, 24)
        model.ir_version = 10
        inputs, outputs = (
            [
                numpy_helper.to_array(onnx.load_tensor(path))
                for path in sorted(folder.glob(f"test_data_set_0/{role}_*.pb"))
            ]
            for role in ("input", "output")
        )
        if op_type == "LayerNormalization":  # only its first output is mapped
            del model.graph.output[1:], outputs[1:]
        feeds = dict(zip([each.name for each in model.graph.input], inputs, strict=True))
        try:
            alone = onnxruntime.InferenceSession(model.SerializeToString()).run(None, feeds)
            for result, expected in zip(alone, outputs, strict=True):
                np.testing.assert_allclose(result, expected, 1e-3, 1e-5)
        except Exception:
            continue
        yield model.SerializeToString(), feeds, outputs


# ONNX has no tests for the first two, and nothing is gained by substituting a view.
NOT_SERVED = {"opdock.Linear", "SimplifiedLayerNormalization", "Reshape"}


@pytest.mark.parametrize("op_type", sorted(set(mapped_types("onnx")) - NOT_SERVED))
def test_onnxs_own_tests_pass_with_no_comparison(served, op_type):
    options = substitute(onnxruntime.SessionOptions(), op_type, "always", verify=False)
    for model, feeds, outputs in node_tests(op_type):
        session = onnxruntime.InferenceSession(model, options)
        for result, expected in zip(session.run(None, feeds), outputs, strict=True):
            np.testing.assert_allclose(result, expected, 2e-3, 1e-5, strict=True)
    # None of the tests of Gather takes rows of a matrix.
    assert op_type in served(report(options)) or op_type == "Gather"
