"""Ops from formulas, against the same formulas in PyTorch, and the SDK's messages for mistakes."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.nn import functional
from torch.testing import assert_close

import opdock
import opdock.torch

HERE = Path(__file__).parent


def medley(a, b, c):
    waves = a.sin() * b.cos() - (c / 2).erf() * a**3
    other = (1 + a.abs()) ** b * (1 + c * c).rsqrt() + (2 + b * b).log()
    return torch.where((a < b) & ~(c > 1), waves, other)


# The op, its attributes, how many tensors it has, and the same in PyTorch.
FORMULAS = [
    ("swiglu", (), 2, lambda a, b: functional.silu(a) * b),
    ("elu", (), 1, functional.elu),
    ("elu", (0.25, True), 1, lambda x: 2 * functional.elu(x, 0.25)),
    ("mish", (), 1, lambda x: 2 * functional.mish(x)),
    ("mish", (-0.5,), 1, lambda x: -0.5 * functional.mish(x)),
    ("root_plus", (), 2, lambda a, b: a.maximum(a.new_zeros(())).sqrt() + b),
    ("soft_clamp", (-0.5, 2), 1, lambda x: functional.softplus(x.clamp(-0.5, 2)) + x.relu()),
    ("medley", (), 3, medley),
]
each_formula = pytest.mark.parametrize(("name", "attributes", "count", "reference"), FORMULAS)
TOLERANCES = {torch.float64: 1e-12, torch.float32: 1e-5, torch.float16: 1e-3, torch.bfloat16: 8e-3}


@pytest.fixture(scope="module")
def plugin(stage):
    return stage.parent / "tests/sdk/sdk_test_formulas.so"


@pytest.fixture(scope="module")
def ops(plugin):
    opdock.load(plugin)
    return torch.ops.formula


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def with_gradients(function, inputs, out_grad):
    inputs = [x.detach().requires_grad_() for x in inputs]
    out = function(*inputs)
    return [out, *torch.autograd.grad(out, inputs, out_grad.to(out.dtype))]


@each_formula
@pytest.mark.parametrize("dtype", TOLERANCES)
def test_values_and_gradients_are_pytorchs(ops, name, attributes, count, reference, dtype):
    *inputs, out_grad = (torch.randn(3, 831, dtype=dtype) for _ in range(count + 1))
    results = with_gradients(lambda *x: getattr(ops, name)(*x, *attributes), inputs, out_grad)
    expected = with_gradients(reference, [x.double() for x in inputs], out_grad)
    for result, exact in zip(results, expected, strict=True):
        assert result.dtype == dtype
        assert_close(result.double(), exact, rtol=TOLERANCES[dtype], atol=TOLERANCES[dtype] / 4)


@each_formula
def test_second_derivatives_hold_with_broadcasting(ops, name, attributes, count, reference):
    shapes = [(2, 3), (3,), (2, 1)][:count]
    inputs = [torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in shapes]
    assert torch.autograd.gradgradcheck(lambda *x: getattr(ops, name)(*x, *attributes), inputs)


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_any_strides_and_broadcasts_give_the_bits_of_a_plain_call(ops, dtype):
    random = np.random.default_rng(0)

    def strided(shape):
        shape = [size if random.random() < 0.8 else 1 for size in shape]
        steps = random.choice([1, 1, 1, 2, -1], len(shape))
        order = random.permutation(len(shape))
        whole = random.standard_normal([2 * shape[i] for i in order]).astype(dtype)
        view = whole.transpose(np.argsort(order))[(..., *(slice(None, None, s) for s in steps))]
        return view[(..., *map(slice, shape))]

    for _ in range(60):
        shape = random.choice([0, 1, 2, 3, 9, 16, 50], random.integers(0, 4))
        a, b = strided(shape), strided(shape)
        plain = [np.array(x, order="C") for x in np.broadcast_arrays(a, b)]
        swiglu = opdock.ops.formula.swiglu
        np.testing.assert_array_equal(swiglu(a, b), swiglu(*plain), strict=True)


def test_nan_and_infinities_pass_through_and_spoil_no_other_slope(ops):
    x = torch.tensor([float("nan"), float("inf"), float("-inf"), 1e30, -1e30, 0, -1e-42])
    assert_close(ops.swiglu(x, x.flip(0)), functional.silu(x) * x.flip(0), equal_nan=True)
    _, a_grad, b_grad = with_gradients(ops.root_plus, [torch.tensor([0.0, -1])] * 2, torch.ones(2))
    assert (a_grad.tolist(), b_grad.tolist()) == ([float("inf"), 0], [1, 1])
    assert with_gradients(ops.elu, [torch.tensor([200.0])], torch.ones(1))[1].item() == 1


def test_inputs_are_promoted_and_each_gradient_has_its_own_dtype(ops):
    inputs = [torch.randn(5, dtype=torch.bfloat16), torch.randn(5)]
    results = with_gradients(ops.swiglu, inputs, torch.ones(5))
    assert [x.dtype for x in results] == [torch.float32, torch.bfloat16, torch.float32]
    assert opdock.ops.formula.swiglu(np.float16([20]), 1e-6)[0] == np.float16(2e-5)


def test_an_integer_attribute_is_exact_or_refused(ops):
    assert ops.odd(torch.ones(()), 2**53 + 1, -3).item() == -2
    with pytest.raises(opdock.Error, match="does not fit"):
        opdock.ops.formula.odd(np.ones(1), 1, 2**40)


def test_softplus_keeps_its_curvature_at_zero(ops):
    assert torch.func.hessian(ops.soft_clamp)(torch.zeros(())).item() == 0.25


def test_the_formulas_pass_their_check(plugin):
    assert set(opdock.check(plugin, "elu", "soft_clamp").statuses.values()) == {"passed"}


SWIGLU = """
#include <opdock/elementwise.h>
using namespace opdock::math;
OPDOCK_PLUGIN(demo, "1.0.0", p) {
  p.elementwise("swiglu(Tensor a, Tensor b) -> Tensor(out)",
                [](auto a, auto b) { return a * sigmoid(a) * b; });
}
"""


@pytest.mark.parametrize(
    ("compiler", "bits"), [("c++", 512), ("clang++", 512), ("c++", 256), ("c++", 128)]
)
def test_swiglu_passes_its_check_with_each_compiler_and_width(build_plugin, compiler, bits):
    flags = ["-Wall", "-Werror", f"-DOPDOCK_VECTOR_BITS={bits}"]
    reference = {"demo.swiglu": lambda a, b: a / (1 + np.exp(-a)) * b}
    assert opdock.check(
        build_plugin(SWIGLU, *flags, compiler=compiler), reference=reference
    ).statuses


@pytest.mark.parametrize(
    "case", ["a=float32[3, 37], b=float32[37]", "a=bfloat16[300], b=bfloat16[300]"]
)
def test_a_functor_passes_its_check_on_the_emulated_gpu(cli, stage, case):
    folder = stage.parent / "emulated/plugins"
    if not (folder / "functor.so").exists():
        pytest.skip("the emulated GPU is not built")
    printed = cli("check", folder / "functor.so", "swiglu", "--case", case, "-p", folder, "--json")
    assert {(op["status"], *op["not_checked"]) for op in json.loads(printed.stdout)["ops"]} == {
        ("passed",)
    }


def compiler_errors(stage, code, compiler="c++", header="elementwise"):
    source = f"#include <opdock/{header}.h>\nusing namespace opdock;\n{code}"
    language = (
        ["-x", "cu", "-c", "-o", os.devnull]
        if compiler == "nvcc"
        else ["-x", "c++", "-fsyntax-only"]
    )
    command = [compiler, "-std=c++17", f"-I{stage}/include", *language, "-"]
    result = subprocess.run(command, input=source, capture_output=True, text=True)
    return [line for line in result.stderr.splitlines() if "error" in line]


@pytest.mark.parametrize("compiler", ["c++", "clang++"])
@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ('p.op("f").kernel(no_context)', "first parameter is opdock::Context&"),
        ('p.op("f").kernel(by_value, KernelOptions())', "first parameter is opdock::Context&"),
        ('p.op("f").kernel(generic)', "write kernel(f<float>)"),
        ('p.op("f").kernel([](Context&) {})', "with a leading +"),
        ('p.elementwise("f", [&p](auto x) { return x; })', "pass a value as an attribute"),
        ('p.elementwise("f", [](float x) { return x; })', "a formula is generic"),
    ],
)
def test_the_compilers_first_error_names_the_fix(stage, compiler, statement, message):
    code = f"""
        void no_context(In<float>, Out<float>);
        void by_value(Context, In<float>, Out<float>);
        template <class T> void generic(Context&, In<T>, Out<T>);
        void add(PluginBuilder& p) {{ {statement}; }}"""
    header = "elementwise" if "elementwise" in statement else "plugin"
    assert message in compiler_errors(stage, code, compiler, header)[0]


def test_nvcc_refuses_a_functor_that_is_not_marked_for_the_gpu(stage):
    if not shutil.which("nvcc"):
        pytest.skip("nvcc is missing")
    code = """struct F { template <class T> T operator()(T x) const { return x * x; } };
              void add(PluginBuilder& p) { p.elementwise("f", F{}); }"""
    assert "__host__ function" in compiler_errors(stage, code, "nvcc")[0]


@pytest.mark.parametrize(
    ("schema", "message"),
    [
        (
            "f(Tensor a, int b, double c) -> Tensor(out)",
            "has 3 arguments, but the formula takes 2",
        ),
        ("f(double c, Tensor a) -> Tensor(out)", "tensors and then numbers"),
        ("f(Tensor a, str mode) -> Tensor(out)", "can't take str mode"),
        ("f(Tensor a, double c) -> Tensor(out)", "takes double c as an integer"),
        ("f(Tensor a, Tensor b) -> Tensor(out)", "auto for each tensor"),
        ("f(Tensor a, double c) -> Tensor(x), Tensor(y)", r"must end with -> Tensor\(out\)"),
    ],
)
def test_a_schema_that_does_not_suit_its_formula_is_refused(build_plugin, schema, message):
    source = f"""#include <opdock/elementwise.h>
        OPDOCK_PLUGIN(wrong, "1.0.0", p) {{
          opdock::detail::FormulaOps(p, "{schema}", {{1, 2, 2}});
        }}"""
    with pytest.raises(opdock.Error, match=message):
        opdock.Runtime(isolated=True).load(build_plugin(source, "-O0"))


INDEXING = """
#include <opdock/plugin.h>
using namespace opdock;
void pick(Context&, StridedIn<float> x, In<float> same, int row, int place, Out<float> out) {
  out[0] = x(row, 1);
  out(1) = same(row, 1);
  out[2] = x[place];
}
OPDOCK_PLUGIN(indexing, "1.0.0", p) {
  p.op("pick(Tensor x, Tensor same, int row, int place) -> Tensor(out)")
      .rule("*, * -> 3").kernel(pick);
}
"""


def test_indices_follow_strides_and_a_debug_build_checks_them(build_plugin):
    runtime = opdock.Runtime(build_plugin(INDEXING, "-O0").parent, isolated=True)
    x = np.arange(6, dtype=np.float32).reshape(2, 3).T
    assert runtime.ops.indexing.pick(x, x, 2, 3).tolist() == [x[2, 1], x[2, 1], x.flat[3]]
    with pytest.raises(opdock.Error, match=r"index \[3, 1\] is out of range for shape \[3, 2\]"):
        runtime.ops.indexing.pick(x, x, 3, 0)
    with pytest.raises(opdock.Error, match="index -1 is out of range"):
        runtime.ops.indexing.pick(x, x, 0, -1)
    with pytest.raises(opdock.Error, match=r"index \[0, 1\] is out of range for shape \[6\]"):
        runtime.ops.indexing.pick(x.ravel(), x, 0, 0)
