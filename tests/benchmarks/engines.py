"""opdock inside ONNX Runtime and JAX: the cost of a call beside the same op written natively for
the engine, and how much of its speed einsum keeps there."""

import ctypes
import functools
import os
import re
import statistics
import timeit
from pathlib import Path

import harness
import numpy as np
from _einsum_cases import CASES

BUILT = Path(os.environ["OPDOCK_BUILD_DIR"], "tests/benchmarks")
CHAIN = 200  # calls in a row within one graph


def onnx_session(nodes, feed, options, threads):
    import onnxruntime
    from onnx import TensorProto, helper

    graph = helper.make_graph(
        nodes,
        "benchmark",
        [helper.make_tensor_value_info(n, TensorProto.FLOAT, x.shape) for n, x in feed.items()],
        [helper.make_tensor_value_info(nodes[-1].output[0], TensorProto.FLOAT, None)],
    )
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid(nodes[0].domain, 1)]
    model = helper.make_model(graph, opset_imports=opsets, ir_version=10)
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    names = list(nodes[-1].output)
    return lambda: session.run(names, feed)[0]


def calls_in_onnxruntime(length):
    """A chain of calls of opdock's op, and one of the native op."""
    import onnxruntime
    from onnx import helper

    import opdock.onnx

    native = onnxruntime.SessionOptions()
    native.register_custom_ops_library(str(BUILT / "engine_peers/libnative_in_onnxruntime.so"))
    sides = {"ai.opdock": opdock.onnx.register(onnxruntime.SessionOptions()), "native": native}
    feed = {"x0": np.float32([2]), "w": np.float32([1])}
    for domain, options in sides.items():
        make = functools.partial(helper.make_node, "calls.scale_rows", domain=domain, bias=1.0)
        yield onnx_session(
            [make([f"x{i}", "w"], [f"x{i + 1}"]) for i in range(length)], feed, options, 1
        )


@functools.cache
def native_in_jax():
    import jax

    library = ctypes.CDLL(BUILT / "engine_peers/libnative_in_xla.so")
    jax.ffi.register_ffi_target("native", jax.ffi.pycapsule(library.native_scale_rows))
    return lambda x, w, bias: jax.ffi.ffi_call("native", jax.typeof(x))(x, w, bias=np.float64(bias))


def calls_in_jax(length, transform):
    import jax

    import opdock.jax

    x, w = jax.numpy.float32([2]), jax.numpy.float32([1])

    def chain(op, x, w):
        for _ in range(length):
            x = op(x, w, 1.0)
        return x

    for op in (opdock.jax.ops.calls.scale_rows, native_in_jax()):
        function = transform(functools.partial(chain, op))
        yield lambda function=function: function(x, w).block_until_ready()


def compare_calls(options):
    import jax

    import opdock

    opdock.load(BUILT / "call_peers/plugins")
    rows = [
        ("ONNX Runtime, `run` of one node", 1, calls_in_onnxruntime(1)),
        (f"ONNX Runtime, each of {CHAIN} nodes", CHAIN, calls_in_onnxruntime(CHAIN)),
        ("JAX, eager", 1, calls_in_jax(1, lambda function: function)),
        ("JAX, `jit` of one call", 1, calls_in_jax(1, jax.jit)),
        (f"JAX, each of {CHAIN} calls under `jit`", CHAIN, calls_in_jax(CHAIN, jax.jit)),
    ]
    print("| Call | opdock | Native | Ratio |\n|---|---:|---:|---:|")
    for name, length, made in rows:
        sides = list(made)
        assert [side()[0] for side in sides] == [2 + length] * 2
        count = max(round(options.batch / 4 / timeit.timeit(sides[1], number=10) * 10), 1)
        rounds = [
            [timeit.timeit(side, number=count) for side in sides] for _ in range(5 * options.rounds)
        ]
        ours, native = (
            statistics.median(times) / count / length for times in zip(*rounds, strict=True)
        )
        print(f"| {name} | {ours * 1e9:,.0f} ns | {native * 1e9:,.0f} ns | {ours / native:.2f} |")


def einsum_alone(case):
    import opdock

    operands = case.operands()
    return lambda: opdock.einsum(case.equation, *operands)


def einsum_in_onnxruntime(case):
    import onnxruntime
    from onnx import helper

    import opdock.onnx

    feed = {f"x{i}": x for i, x in enumerate(case.operands())}
    node = helper.make_node("einsum", list(feed), ["y"], domain="ai.opdock", equation=case.equation)
    options = opdock.onnx.register(onnxruntime.SessionOptions())
    return onnx_session([node], feed, options, len(os.sched_getaffinity(0)))


def einsum_in_jax(case):
    import jax

    import opdock.jax

    operands = [jax.numpy.array(x) for x in case.operands()]
    compiled = jax.jit(functools.partial(opdock.jax.einsum, case.equation))
    return lambda: compiled(*operands).block_until_ready()


def compare_einsum(options):
    """Without the one case that takes less time than an engine's entry does."""
    peers = {"Alone": einsum_alone, "ONNX Runtime": einsum_in_onnxruntime, "JAX": einsum_in_jax}
    cases = [case for case in CASES if case.name != "tiny_matmul"]
    print("| Case | Alone | Speed in ONNX Runtime | Speed in JAX |\n|---|---:|---:|---:|")
    kept = []
    for result in harness.measure(cases, peers, options):
        alone, *inside = result.seconds.values()
        kept.append([alone / seconds for seconds in inside])
        shares = " | ".join(f"{share:.0%}" for share in kept[-1])
        print(f"| {result.case.name} | {alone * 1e3:.3g} ms | {shares} |", flush=True)
    means = (statistics.geometric_mean(shares) for shares in zip(*kept, strict=True))
    print("| Geometric mean | |", " | ".join(f"{mean:.0%}" for mean in means), "|")


def main():
    options = harness.arguments(__doc__, rounds=9).parse_args()
    print(harness.describe_machine(), end="\n\n")
    if options.pattern != "calls":
        compare_einsum(options)
        print()
    if re.search(options.pattern, "calls"):
        compare_calls(options)


if __name__ == "__main__":
    main()
