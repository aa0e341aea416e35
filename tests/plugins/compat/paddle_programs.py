"""Real Paddle's programs, run op by op through the mappings and held to Paddle's values.

test_paddle_mappings.py runs this file in a process of its own.
"""

import contextlib
import itertools
import re

import ml_dtypes
import numpy as np
import paddle
import pytest
from paddle.base import core

import opdock

paddle.enable_static()


def array(tensor):
    """Paddle gives bfloat16 as uint16."""
    values = np.array(tensor)
    return values.view(ml_dtypes.bfloat16) if values.dtype == "uint16" else values


def paddle_values(program, feed, variables):
    executor = paddle.static.Executor(paddle.CPUPlace())
    feed = {
        name: x.view("uint16") if x.dtype == "bfloat16" else x.copy() for name, x in feed.items()
    }
    with paddle.static.scope_guard(core.Scope()):
        return list(map(array, executor.run(program, feed, variables)))


def call(op):
    """Also holds inference to the call."""
    results = op.call()
    for slot, metas in op.infer().items():
        for meta, result in zip(metas, results[slot], strict=True):
            if result is not None:
                assert meta.dtype == result.dtype
                assert all(a in (b, None) for a, b in zip(meta.shape, result.shape, strict=True))
    return results


class Builder:
    """Makes a program with its gradients. Inputs are arrays, or what an earlier op has returned."""

    def __init__(self):
        self.feed, self.floats = {}, []

    def variable(self, x):
        if isinstance(x, list):
            return [self.variable(item) for item in x]
        if not isinstance(x, np.ndarray):
            return x
        name = f"input{len(self.feed)}"
        self.feed[name] = x
        variable = paddle.static.data(name, x.shape, x.dtype.name)
        variable.stop_gradient = x.dtype.kind in "biu"
        if not variable.stop_gradient:
            self.floats.append(variable)
        return variable

    def run(self, build, has_gradients=True):
        """Returns a function for opdock's values of the results and gradients, and Paddle's."""
        with self.mode():
            self.program = paddle.static.Program()
            with paddle.static.program_guard(self.program, paddle.static.Program()):
                results = build(self)
                results = list(results) if isinstance(results, list | tuple) else [results]
                if has_gradients:
                    results += self.gradients(results)
            expected = paddle_values(
                self.program.clone() if self.is_changed_by_run else self.program,
                self.feed,
                self.fetch(results),
            )
        return lambda: self.interpret(results), expected

    def gradients(self, results):
        assert self.floats
        seeds, inputs = [], list(self.floats)
        for result in results:
            dtype = paddle.base.data_feeder.convert_dtype(result.dtype)
            seeds.append(
                self.variable(data(*result.shape, dtype=dtype.replace("uint16", "bfloat16")))
            )
        found = paddle.static.gradients(results, inputs, seeds)
        return [gradient for gradient in found if gradient is not None]


class Legacy(Builder):
    mode = paddle.pir_utils.OldIrGuard
    is_changed_by_run = True

    def fetch(self, results):
        return [result.name for result in results]

    def op(self, op_type, inputs, outputs=("Out",), **attributes):
        """Returns the first output slot's variable, or list of them. A name may be repeated."""
        block = self.program.global_block()
        inputs = {slot: self.variable(x) for slot, x in inputs.items()}
        slots = {slot: [block.create_var() for _ in range(outputs.count(slot))] for slot in outputs}
        block.append_op(type=op_type, inputs=inputs, outputs=slots, attrs=attributes)
        first = slots[outputs[0]]
        return first if len(first) > 1 else first[0]

    def interpret(self, results):
        values = dict(self.feed)
        for op in self.program.global_block().ops:
            inputs = {
                slot: [values.get(name) for name in op.input(slot)] for slot in op.input_names
            }
            outputs = {
                slot: [name != core.kEmptyVarName() for name in op.output(slot)]
                for slot in op.output_names
            }
            version = self.program.desc._version()
            found = call(
                opdock.ForeignOp("paddle", op.type, inputs, outputs, op.all_attrs(), version)
            )
            for slot, arrays in found.items():
                values.update(zip(op.output(slot), arrays, strict=True))
        return [values[result.name] for result in results]


class Pir(Builder):
    mode = contextlib.nullcontext
    is_changed_by_run = False

    def fetch(self, results):
        return results

    def op(self, name, *args):
        return getattr(paddle._C_ops, name)(*map(self.variable, args))

    def interpret(self, results):
        values = paddle.autograd.backward_utils.ValueDict()
        for op in self.program.global_block().ops:
            given = [values[x] if x.initialized() else None for x in op.operands_source()]
            if op.name() == "pd_op.fetch":
                continue
            if op.name() == "pd_op.data":
                made = [self.feed[op.attrs()["name"]]]
            elif op.name() == "builtin.combine":
                made = [given]
            elif op.name() == "builtin.split":
                made = given[0]
            else:
                inputs = dict(zip(op.get_input_names(), given, strict=True))
                outputs = {
                    slot: len(y.type().as_vec_type().as_list()) if y.is_combine() else 1
                    for slot, y in zip(op.get_output_names(), op.results(), strict=True)
                    if y.initialized()
                }
                found = call(opdock.ForeignOp("pir", op.name(), inputs, outputs, op.attrs()))
                made = [
                    y.initialized() and (found[slot] if y.is_combine() else found[slot][0])
                    for slot, y in zip(op.get_output_names(), op.results(), strict=True)
                ]
            for y, value in zip(op.results(), made, strict=True):
                values[y] = value
        return [values[result] for result in results]


def data(*shape, dtype="float64"):
    random = np.random.default_rng([*shape, 7])
    if np.dtype(dtype).kind in "biu":
        signs = random.choice([-1, 1] if np.dtype(dtype).kind == "i" else [1], shape)
        return np.asarray(
            random.integers(dtype != "bool", 99 if dtype != "bool" else 2, shape) * signs
        ).astype(dtype)
    real, imaginary = random.uniform(0.5, 2, (2, *shape)) * random.choice([-1, 1], (2, *shape))
    return np.asarray(real + 1j * imaginary if "complex" in dtype else real).astype(dtype)


def compare(got, expected):
    for index, (ours, theirs) in enumerate(zip(got, expected, strict=True)):
        assert (index, ours.dtype, ours.shape) == (index, theirs.dtype, theirs.shape)
        if ours.dtype.kind in "biu":
            np.testing.assert_array_equal(ours, theirs)
        else:
            error = max(1e-7, 30 * float(ml_dtypes.finfo(ours.dtype).eps))
            np.testing.assert_allclose(ours.astype(complex), theirs.astype(complex), error, error)


def ints(*values):
    return np.array(values, "int32")


INTEGERS = ["int32", "int64"]
SHAPES = [(), (3,), (2, 3, 4), (0, 3)]
X, M, V = data(2, 3, 4), data(3, 4), data(4)
TIES = np.array([[1.0, 3, 3], [2, 2, 2]])
EXTREME = np.array([[-50, 1, -500], [1e30, -0.0, 1], [0, 0, 0]])
INFINITE = np.array([[-np.inf, 1, 0], [-np.inf] * 3, [np.inf, 1, 2]])
BINARY = {"add": "add", "subtract": "sub", "multiply": "mul", "divide": "div"}
VAR_TYPES = {"bool": 0, "int32": 2, "int64": 3, "float16": 4, "float32": 5, "float64": 6}
VAR_TYPES |= {"uint8": 20, "int8": 21, "bfloat16": 22, "complex64": 23}


def dtype_of(name):
    return getattr(paddle, name)


def cases():
    """Each is PIR's op with its arguments, and the legacy op with its inputs and attributes."""
    pairs = [((), ()), ((), (3,)), ((2, 3, 4), (4,)), ((3, 1), (2, 1, 4)), ((0, 3), (3,))]
    operands = [(data(*a), np.asarray(data(*b) + 3)) for a, b in pairs]
    others = [*INTEGERS, "uint8", "bool", "float32", "complex64"]
    operands += [(data(2, 3, dtype=each), data(3, dtype=each)) for each in others]
    operands += [(M.astype("float32"), V), (M.astype("float32"), data()), (ints(7), data(1))]
    for x, y in operands:
        for name, end in BINARY.items():
            yield (name, x, y), (f"elementwise_{end}", {"X": x, "Y": y}, {})
        for name in ("greater_than", "less_than"):
            yield (name, x, y), (name, {"X": x, "Y": y}, {})
    for end, (x, y) in itertools.product(BINARY.values(), [(X, data(3)), (data(3), X)]):
        yield None, (f"elementwise_{end}", {"X": x, "Y": y}, {"axis": 1})

    for x in [*(data(*shape) for shape in SHAPES), M.astype("float32"), EXTREME]:
        for name in ("relu", "silu", "conj"):
            yield (name, x), (name, {"X": x}, {})
        for flag in (False, True):
            yield ("gelu", x, flag), ("gelu", {"X": x}, {"approximate": flag})
        for axis in (0, -1):
            yield ("softmax", x, axis), ("softmax", {"X": x}, {"axis": axis})
        yield ("mean_all", x), ("mean", {"X": x}, {})
        yield ("add_n", [x, x.copy(), x]), ("sum", {"X": [x, x.copy(), x]}, {})
        yield ("add_n", [x]), ("sum", {"X": [x]}, {})
        yield (
            ("full_like", x, 2.0, paddle.float32, core.Place()),
            ("fill_any_like", {"X": x}, {"value": 2.0}),
        )
    yield ("softmax", INFINITE, 1), ("softmax", {"X": INFINITE}, {"axis": 1})
    yield ("conj", data(3, dtype="complex64")), None

    reduced = [(X, [0, -1]), (X, []), (X, [1]), (data(), []), (data(), [0]), (TIES, [1])]
    reduced += [(TIES, []), (INFINITE, [1]), (data(0, 3), [0]), (data(0, 3), [1]), (data(0, 3), [])]
    others = [*INTEGERS, "uint8", "int8", "int16", "bool", "float16", "complex64"]
    reduced += [(data(2, 5, dtype=each), [1]) for each in others]
    reduced += [(np.array([2**40 + 1, 2**40 + 3]), [0]), (ints(2**30, 2**30, 2**30), [0])]
    for (x, axis), keep in zip(reduced, itertools.cycle([False, True, False])):
        legacy = {"X": x}, {"dim": axis, "keep_dim": keep}
        yield ("sum", x, axis, None, keep), ("reduce_sum", *legacy)
        yield ("mean", x, axis, keep), ("reduce_mean", *legacy)
        yield ("max", x, axis, keep), ("reduce_max", *legacy)
    for name in ("sum", "mean", "max"):
        yield None, (f"reduce_{name}", {"X": X}, {"dim": [1], "reduce_all": True})
    for x, dtype in [(M, "float32"), (M, "int32"), (ints(1, 2), "float32"), (M, "bool")]:
        attributes = {
            "dim": [0],
            "in_dtype": VAR_TYPES[x.dtype.name],
            "out_dtype": VAR_TYPES[dtype],
        }
        yield ("sum", x, [0], dtype_of(dtype), False), ("reduce_sum", {"X": x}, attributes)

    for x in [M, data(), data(0, 3), *(data(4, dtype=each) for each in [*INTEGERS, "uint8"])]:
        for scale, bias, after in [(2.0, 1.0, False), (2.5, 1.5, True), (2.5, 1.5, False)]:
            attributes = {"scale": scale, "bias": bias, "bias_after_scale": after}
            yield ("scale", x, scale, bias, after), ("scale", {"X": x}, attributes)
    yield None, ("scale", {"X": M, "ScaleTensor": np.float32([3])}, {"scale": 2.0})
    yield None, ("scale", {"X": M, "BiasTensor": np.float32([3])}, {"bias": 2.0})

    for x, dtype in [
        *((M * 9, each) for each in VAR_TYPES if each != "uint8"),
        (ints(300, -1), "uint8"),
        (data(3, dtype="complex64"), "float32"),
        (np.array([1j, 0], "complex64"), "bool"),
    ]:
        attributes = {"in_dtype": VAR_TYPES[x.dtype.name], "out_dtype": VAR_TYPES[dtype]}
        yield ("cast", x, dtype_of(dtype)), ("cast", {"X": x}, attributes)
    for shape, value, dtype in [
        ([2], 1.5, "float16"),
        ([], 1.5, "int32"),
        ([0], 1.0, "float32"),
        ([2], 2.0, "bool"),
        ([1], 0.1, "float64"),
        ([1], -1.0, "uint8"),
    ]:
        attributes = {"shape": shape, "value": value, "dtype": VAR_TYPES[dtype]}
        yield (
            ("full", shape, value, dtype_of(dtype), paddle.CPUPlace()),
            ("fill_constant", {}, attributes),
        )

    products = [((4,), (4,)), ((4, 4), (4,)), ((4,), (2, 4, 4)), ((2, 1, 4, 4), (3, 4, 4))]
    products += [((2, 4, 4), (4, 4)), ((1,), (1, 1)), ((0, 0), (0, 0))]
    for (a, b), tx, ty in itertools.product(products, [False, True], [False, True]):
        x, y = data(*a), data(*b) + 1
        yield (
            ("matmul", x, y, tx, ty),
            ("matmul_v2", {"X": x, "Y": y}, {"trans_x": tx, "trans_y": ty}),
        )
        attributes = {"transpose_X": tx, "transpose_Y": ty, "alpha": 0.5 if tx else 1.0}
        yield None, ("matmul", {"X": x.astype("f"), "Y": y.astype("f")}, attributes)
    for dtype in ("int32", "complex64"):
        x = data(3, 3, dtype=dtype)
        yield (
            ("matmul", x, x + 1, True, False),
            ("matmul_v2", {"X": x, "Y": x + 1}, {"trans_x": True}),
        )
    for equation, operands in [
        ("bij,ij->b", [X, M]),
        ("ij,kj->ik", [M, M + 1]),
        ("ij->j", [M]),
        ("ii->i", [data(3, 3)]),
        ("bij,j->bi", [X, V]),
        ("j,j->", [V, V + 1]),
        ("ij,ij->ij", [M, M[:1]]),
    ]:
        yield (
            ("einsum", operands, equation),
            ("einsum", {"Operands": operands}, {"equation": equation}),
        )

    for x, shape in [
        (X, [0, -1]),
        (data(), [1]),
        (data(1), []),
        (data(0, 3), [3, 0]),
        (data(2, 0), [0, 5]),
        (data(2, 0), [0, 0]),
        (data(0, 4), [0, -1]),
        (data(0, 4), [-1, 2]),
        (data(0, 4), [0, 2, -1]),
        (data(4, 0), [0, -1]),
        (data(4, 0), [-1, 0]),
        (data(0, 4), [2, 2, 0]),
    ]:
        yield ("reshape", x, shape), ("reshape2", {"X": x}, {"shape": shape})
    for x, perm in [(X, [2, 0, 1]), (X, [-1, 0, 1]), (data(), []), (data(0, 3), [1, 0])]:
        yield ("transpose", x, perm), ("transpose2", {"X": x}, {"axis": perm})
    for x, times in [(M, [2]), (V, [2, 3]), (data(), [2]), (M, []), (M, [0, 1]), (M, [-1, 2])]:
        yield ("tile", x, times), ("tile", {"X": x}, {"repeat_times": times})
    for xs, axis in [([X, X[:, :1]], -2), ([M], 0), ([M, M[:0]], 0), ([ints(1), ints(2, 3)], 0)]:
        yield ("concat", xs, axis), ("concat", {"X": xs}, {"axis": axis})
    for x, sections, axis in [(X, [1, -1], 1), (X, [0, 4], -1), (data(0, 3), [1, 2], 1)]:
        yield (
            ("split", x, sections, axis),
            ("split", {"X": x}, {"sections": sections, "axis": axis}),
        )
    yield ("split_with_num", X, 2, 2), ("split", {"X": X}, {"num": 2, "axis": 2})
    for x in (M > 0, M.clip(0), data(), np.zeros(3), data(0, 3)):
        yield ("nonzero", x), ("where_index", {"Condition": x}, {})

    for ids, padding in itertools.product(
        [np.array([[2, 0], [2, 1]]), ints(), np.array(1)], [-1, 2]
    ):
        yield (
            ("embedding", ids, M, padding, False),
            ("lookup_table_v2", {"Ids": ids, "W": M}, {"padding_idx": padding}),
        )
    for x, scale, bias, axis in [
        (X, V, V + 1, 2),
        (X, data(12), None, 1),
        (M, None, V, 1),
        (M, None, None, 1),
        (V, V, V, 0),
        (M.astype("float32"), None, None, 1),
        (data(0, 4), V, V, 1),
    ]:
        inputs = {
            slot: x for slot, x in {"X": x, "Scale": scale, "Bias": bias}.items() if x is not None
        }
        yield (
            ("layer_norm", x, scale, bias, 1e-3, axis),
            ("layer_norm", inputs, {"epsilon": 1e-3, "begin_norm_axis": axis}),
        )


OUTPUTS = {
    "einsum": ("Out", "InnerCache", "XShape"),
    "layer_norm": ("Y", "Mean", "Variance"),
    "reshape2": ("Out", "XShape"),
    "split": ("Out", "Out"),
    "transpose2": ("Out", "XShape"),
}


def brief(value):
    if isinstance(value, np.ndarray):
        return f"{value.dtype}{list(value.shape)}"
    if isinstance(value, dict):
        return " ".join(f"{key}={brief(item)}" for key, item in value.items())
    if isinstance(value, list | tuple):
        return f"({' '.join(map(brief, value))})"
    return str(value)


def one_op(builder, case):
    if isinstance(builder, Pir):
        results = builder.op(*case)
        return (
            results[0]
            if case[0] in OUTPUTS and case[0] != "split" and isinstance(results, tuple | list)
            else results
        )
    op_type, inputs, attributes = case
    outputs = OUTPUTS.get(op_type, ("Out",))
    if op_type == "einsum":
        outputs = ("Out", *outputs[1:] * len(inputs["Operands"]))
    return builder.op(op_type, inputs, outputs, **attributes)


# What Paddle computes and the mappings refuse.
REFUSALS = [
    "(divide|mean|sum_grad): no kernel for cpu bool",
    "(greater|less)_than: no kernel for cpu complex64",
    "sum_grad: no kernel for cpu int32",
    "(add|subtract)_grad: out_grad is float32, but",
    "which Paddle promotes by other rules",
    "value -1 is out of range for uint8",
    "is a vector, whose transpose is ambiguous",
]


def run_if_paddle_can(kind, case):
    """With gradients, or else without."""
    for has_gradients in (True, False):
        with contextlib.suppress(Exception):
            return kind().run(lambda builder: one_op(builder, case), has_gradients), has_gradients
    return None, False


@pytest.mark.parametrize(("kind", "forward", "backward"), [(Pir, 309, 245), (Legacy, 319, 240)])
def test_each_op_gives_paddle_s_result_or_is_refused(kind, forward, backward):
    matches, failures = [], []
    for case in filter(None, (pair[kind is Legacy] for pair in cases())):
        program, has_gradients = run_if_paddle_can(kind, case)
        if program is None:
            continue
        interpret, expected = program
        try:
            compare(interpret(), expected)
            matches.append(has_gradients)
        except (AssertionError, opdock.Error) as error:
            if not re.search("|".join(REFUSALS), str(error)):
                failures.append(f"{brief(case)}: {error}")
    assert not failures, "\n".join(failures)
    assert len(matches) >= forward
    assert sum(matches) >= backward


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("kind", [Pir, Legacy])
@pytest.mark.parametrize(("name", "length"), [("relu", 1), ("max", 1), ("max", 2), ("max", 36)])
def test_nan_and_infinity_give_paddle_s_values_and_gradients(name, length, kind, dtype):
    special = np.array([np.nan, np.inf, -np.inf, -1, 0, 2], dtype)
    x = np.repeat(special, 6).reshape(-1, length)
    pair = {
        "relu": [("relu", x), ("relu", {"X": x}, {})],
        "max": [("max", x, [1], False), ("reduce_max", {"X": x}, {"dim": [1]})],
    }[name]

    def build(b):
        y = one_op(b, pair[kind is Legacy])
        seed = b.variable(np.resize(special[::-1], y.shape))
        return [y, *paddle.static.gradients([y], b.floats[:1], [seed])]

    interpret, expected = kind().run(build, has_gradients=False)
    compare(interpret(), expected)


def test_silu_s_gradient_is_that_of_swish_where_paddle_s_silu_overflows():
    x = np.float32([-100, -800, -1e30, np.inf, np.nan] * 3)
    interpret, _ = Pir().run(lambda b: b.op("silu", x))
    _, expected = Pir().run(lambda b: b.op("swish", x))
    compare(interpret(), expected)


@pytest.mark.parametrize(
    ("name", "x", "args", "attributes"),
    [
        ("relu", np.array([np.nan, -1, 2]), (), {}),
        ("scale", ints(3, -4), (2.5, 1.5, True), {"scale": 2.5, "bias": 1.5}),
        ("scale", V, (2.5, 1.5, True), {"scale": 2.5, "bias": 1.5}),
    ],
)
def test_an_in_place_op_writes_paddle_s_result(name, x, args, attributes):
    _, expected = Pir().run(lambda b: b.op(f"{name}_", x, *args), has_gradients=False)
    written = x.copy()
    opdock.ForeignOp("pir", f"pd_op.{name}_", {"x": written}, {"out": 1}, attributes).call()
    compare([written], expected)


@pytest.mark.parametrize("axis", [1, 2])
def test_layer_norm_s_statistics_are_paddle_s(axis):
    def legacy(b):
        b.op("layer_norm", {"X": X}, OUTPUTS["layer_norm"], begin_norm_axis=axis)
        block = b.program.global_block()
        return [block.var(block.ops[-1].output(slot)[0]) for slot in ("Mean", "Variance")]

    def pir(b):
        y = paddle.nn.functional.layer_norm(b.variable(X), X.shape[axis:])
        return y.get_defining_op().results()[1:]

    for kind, build in [(Legacy, legacy), (Pir, pir)]:
        interpret, expected = kind().run(build, has_gradients=False)
        compare(interpret(), expected)


def test_sgd_is_paddle_s():
    rate = np.array([0.25])

    def legacy(b):
        inputs = {"Param": b.variable(M.copy()), "LearningRate": rate, "Grad": M * M}
        slots = {slot: b.variable(x) for slot, x in inputs.items()}
        b.program.global_block().append_op(
            type="sgd", inputs=slots, outputs={"ParamOut": slots["Param"]}
        )
        return slots["Param"]

    def pir(b):
        return b.op("sgd_", M.copy(), rate, M * M, None, False)[0]

    for kind, build in [(Legacy, legacy), (Pir, pir)]:
        interpret, expected = kind().run(build, has_gradients=False)
        compare(interpret(), expected)


@pytest.mark.parametrize("pooltype", ["AVERAGE", "SUM", "SQRT", "MAX", "FIRST", "LAST"])
def test_sequence_pool_is_paddle_s(pooltype):
    x, lod = data(5, 2, dtype="float32"), [[0, 2, 2, 5]]
    ragged = core.DenseTensor()
    ragged.set(x, paddle.CPUPlace())
    ragged.set_lod(lod)
    attributes = {"pooltype": pooltype, "pad_value": 9.0}
    with Legacy.mode(), paddle.static.program_guard(paddle.static.Program()):
        builder = Legacy()
        builder.program = paddle.static.default_main_program()
        given = paddle.static.data("x", x.shape, "float32", lod_level=1)
        out = builder.op("sequence_pool", {"X": given}, ("Out", "MaxIndex"), **attributes)
        expected = paddle.static.Executor().run(builder.program, {"x": ragged}, [out])
    inputs = {"X": opdock.Tensor(x, lod=lod)}
    op = opdock.ForeignOp("paddle", "sequence_pool", inputs, {"Out": 1}, attributes)
    compare([np.asarray(op.call()["Out"][0])], expected)


def test_no_legacy_op_passes_for_one_of_ours_by_its_name_alone(cli):
    mapped = re.findall(r"^paddle\s+(\w+)", cli("list", "--mappings").stdout, re.MULTILINE)
    assert set(core.get_all_op_names()) & set(opdock.ops) <= set(mapped)


BATCH, LENGTH, WIDTH, HEADS, WORDS = 2, 5, 8, 2, 11


def transformer(embed, norm, linear, attend, gelu, add, loss):
    """Two blocks and a head that shares the embedding's weight, in an API's own functions."""
    table = data(WORDS, WIDTH)
    x = embed(data(BATCH, LENGTH, dtype="uint8").astype("int64") % WORDS, table)
    for _ in range(2):
        x = add(x, linear(attend(linear(norm(x), WIDTH, 3 * WIDTH)), WIDTH, WIDTH))
        x = add(x, linear(gelu(linear(norm(x), WIDTH, 4 * WIDTH)), 4 * WIDTH, WIDTH))
    return loss(norm(x))


def weights():
    random = np.random.default_rng(0)
    return lambda *shape: random.normal(0, 0.4, shape)


MASK = np.triu(np.full((LENGTH, LENGTH), -np.inf), 1)


def pir_transformer(b):
    functional, draw, tables = paddle.nn.functional, weights(), []

    def weight(*shape):
        return b.variable(draw(*shape))

    def embed(ids, table):
        tables.append(b.variable(table))
        return functional.embedding(b.variable(ids), tables[0])

    def attend(x):
        q, k, v = (
            each.reshape([0, 0, HEADS, -1]).transpose([0, 2, 1, 3]) for each in x.split(3, 2)
        )
        scores = paddle.einsum("bhqd,bhkd->bhqk", q, k) * 0.5 + b.variable(MASK)
        return (functional.softmax(scores) @ v).transpose([0, 2, 1, 3]).reshape([0, 0, WIDTH])

    def loss(x):
        logits = paddle.matmul(x, tables[0], transpose_y=True)
        errors = functional.softmax(logits - logits.max(-1, keepdim=True)) - weight(WORDS)
        return (errors * errors).sum(-1).mean()

    return transformer(
        embed,
        lambda x: functional.layer_norm(x, WIDTH, weight(WIDTH), weight(WIDTH)),
        lambda x, m, n: x @ weight(m, n) + weight(n),
        attend,
        functional.gelu,
        paddle.add,
        loss,
    )


def legacy_transformer(b):
    """Paddle 3's functions no longer make legacy descriptions, so the forward ops are named here.

    Paddle adds the backward ops.
    """
    weight, tables = weights(), []

    def unary(op_type, x, **attributes):
        return b.op(op_type, {"X": x}, OUTPUTS.get(op_type, ("Out",)), **attributes)

    def binary(op_type, x, y, **attributes):
        return b.op(op_type, {"X": x, "Y": y}, **attributes)

    def add(x, y):
        return binary("elementwise_add", x, y)

    def embed(ids, table):
        tables.append(b.variable(table))
        return b.op("lookup_table_v2", {"Ids": ids, "W": tables[0]})

    def norm(x):
        inputs = {"X": x, "Scale": weight(WIDTH), "Bias": weight(WIDTH)}
        return b.op("layer_norm", inputs, OUTPUTS["layer_norm"], begin_norm_axis=2)

    def attend(x):
        q, k, v = (
            unary("transpose2", unary("reshape2", each, shape=[0, 0, HEADS, -1]), axis=[0, 2, 1, 3])
            for each in b.op("split", {"X": x}, ("Out",) * 3, num=3, axis=2)
        )
        outputs = ("Out", *OUTPUTS["einsum"][1:] * 2)
        scores = b.op("einsum", {"Operands": [q, k]}, outputs, equation="bhqd,bhkd->bhqk")
        mixed = binary(
            "matmul_v2", unary("softmax", add(unary("scale", scores, scale=0.5), MASK)), v
        )
        return unary("reshape2", unary("transpose2", mixed, axis=[0, 2, 1, 3]), shape=[0, 0, WIDTH])

    def loss(x):
        logits = binary("matmul_v2", x, tables[0], trans_y=True)
        top = unary("reduce_max", logits, dim=[-1], keep_dim=True)
        shares = unary("softmax", binary("elementwise_sub", logits, top))
        errors = binary("elementwise_sub", shares, weight(WORDS))
        return unary(
            "mean", unary("reduce_sum", binary("elementwise_mul", errors, errors), dim=[-1])
        )

    return transformer(
        embed,
        norm,
        lambda x, m, n: add(binary("matmul_v2", x, weight(m, n)), weight(n)),
        attend,
        lambda x: unary("gelu", x),
        add,
        loss,
    )


@pytest.mark.parametrize(("kind", "build"), [(Pir, pir_transformer), (Legacy, legacy_transformer)])
def test_a_transformer_runs_op_by_op_to_paddle_s_loss_and_gradients(kind, build):
    builder = kind()
    interpret, expected = builder.run(build)
    assert len(expected) == 1 + 30  # the table, 5 norms, 8 linear layers, 2 masks and the target
    assert all(np.abs(value).max() > 1e-5 for value in expected)
    compare(interpret(), expected)
