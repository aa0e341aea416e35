"""The cost of calling a one-element op, beside TVM FFI and PyTorch's dispatcher.

All sides run in this process, in short batches that take turns; the table has their medians.
"""

import argparse
import ctypes
import functools
import os
import statistics
import timeit
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import harness
import numpy as np
import torch
import tvm_ffi

import opdock

BUILT = Path(os.environ["OPDOCK_BUILD_DIR"], "tests/benchmarks/call_peers")
SYSTEMS = ("opdock", "TVM FFI", "PyTorch")


def compiled(side, name):
    function = getattr(ctypes.CDLL(BUILT / f"libcalls_{side}.so"), name)
    function.argtypes = [ctypes.c_int64]
    function.restype = ctypes.c_double
    return function


def interpreted(statement, **names):
    """`statement` leaves the answer in `y`."""
    exec(statement, names)
    assert names["y"] == 7
    timer = timeit.Timer(statement, globals=names)
    return lambda count: timer.timeit(count // 10) / (count // 10) * 1e9


def python_sides():
    x, w = np.float32([2]), np.float32([3])
    in_tvm_ffi = tvm_ffi.load_module(str(BUILT / "libcalls_tvm_ffi.so")).scale_rows
    return (
        interpreted("y = op(x, w, 1.0)", op=opdock.ops.calls.scale_rows, x=x, w=w),
        interpreted(
            "y = empty_like(x); op(x, w, 1.0, y)", op=in_tvm_ffi, empty_like=np.empty_like, x=x, w=w
        ),
        interpreted(
            "y = op(x, w, 1.0)",
            op=torch.ops.native_calls.scale_rows.default,
            x=torch.tensor(x),
            w=torch.tensor(w),
        ),
    )


def in_two_threads(pool, side, count):
    """The time of a call in the slower thread. Batches are long, so that they overlap."""
    return max(pool.map(side, [20 * count] * 2))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=51)
    parser.add_argument("--batch", type=int, default=20_000, help="calls in a batch")
    options = parser.parse_args()
    os.environ["OPDOCK_PLUGIN_PATH"] = str(BUILT / "plugins")

    sides = ("opdock", "tvm_ffi", "torch")
    pool = ThreadPoolExecutor(2)
    rows = {
        "C++, validated, output given": [compiled(side, "given") for side in sides],
        "C++, prepared (TVM FFI: unchecked)": [
            compiled("opdock", "prepared"),
            compiled("tvm_ffi", "unchecked"),
        ],
        "C++, allocating": [compiled(side, "allocating") for side in sides],
        "C++, validated, shapes not seen lately": [compiled("opdock", "unplanned")],
        "C++, validated, in two threads at once": [
            functools.partial(in_two_threads, pool, compiled(side, "given")) for side in sides
        ],
        "Python, NumPy in and out (PyTorch: its tensors)": python_sides(),
    }
    times = {(row, i): [] for row, calls in rows.items() for i in range(len(calls))}
    for _ in range(options.rounds):
        for (row, i), samples in times.items():
            samples.append(rows[row][i](options.batch))
            assert samples[-1] > 0, f"{SYSTEMS[i]} gave a wrong answer in: {row}"

    print(harness.describe_machine(), end="\n\n")
    print("| Call |", " | ".join(SYSTEMS), "|\n|---|---|---|---|")
    for row, calls in rows.items():
        ours, *others = (statistics.median(times[row, i]) for i in range(len(calls)))
        cells = [f"{ours:.1f} ns", *(f"{ns:.1f} ns ({ours / ns:.2f})" for ns in others)]
        print(f"| {row} |", " | ".join(cells + [""] * (len(SYSTEMS) - len(cells))), "|")
    print("\nIn brackets: opdock's time as a share of the peer's.")


if __name__ == "__main__":
    main()
