"""What opdock.torch costs: a call beside the same op written for PyTorch, and einsum beside the
same op outside PyTorch."""

import os
import statistics
import timeit
from pathlib import Path

import harness
from _einsum_cases import CASES
from einsum import in_opdock

BUILT = Path(os.environ["OPDOCK_BUILD_DIR"], "tests/benchmarks/call_peers")


def load_peers():
    """The C++ op alone, and the same kernels with a gradient by torch.library.register_autograd."""
    import torch

    torch.ops.load_library(BUILT / "libcalls_torch.so")
    native = torch.ops.native_calls

    def save(ctx, inputs, output):
        ctx.save_for_backward(*inputs[:2])

    def backward(ctx, out_grad):
        return *native.scale_rows_grad.default(*ctx.saved_tensors, out_grad), None

    trained = native.trained_scale_rows.default
    torch.library.register_autograd(trained, backward, setup_context=save)
    return native.scale_rows.default, trained


def time_calls(rounds):
    """All sides run in this process, in short batches that take turns."""
    import torch

    import opdock.torch

    opdock.load(BUILT / "plugins")
    ours = torch.ops.calls.scale_rows.default
    native, trained = load_peers()
    call, both = "y = op(x, w, 1.0)", "y = op(x, w, 1.0); grads = grad(y, (x, w), w)"
    rows = [
        ("A call", "C++", native, call, False, torch.enable_grad),
        ("A call in inference mode", "C++", native, call, False, torch.inference_mode),
        ("A call", "C++, Python autograd", trained, call, False, torch.enable_grad),
        ("A call that is recorded", "C++, Python autograd", trained, call, True, torch.enable_grad),
        (
            "The same and its backward",
            "C++, Python autograd",
            trained,
            both,
            True,
            torch.enable_grad,
        ),
    ]
    print("| Case | opdock | Peer | Peer's time | Ratio |\n|---|---:|---|---:|---:|")
    for title, peer, theirs, statement, requires_grad, mode in rows:
        x, w = (torch.tensor([value], requires_grad=requires_grad) for value in (2.0, 3.0))
        sides = [{"op": op, "x": x, "w": w, "grad": torch.autograd.grad} for op in (ours, theirs)]
        timers = [timeit.Timer(statement, globals=names) for names in sides]
        count = 200 if requires_grad else 1000
        with mode():
            for names in sides:
                exec(statement, names)
                assert (names["y"], *names.get("grads", (9, 6))) == (7, 9, 6)
            times = [[timer.timeit(count) / count * 1e6 for timer in timers] for _ in range(rounds)]
        own, other = map(statistics.median, zip(*times, strict=True))
        print(f"| {title} | {own:.2f} µs | {peer} | {other:.2f} µs | {own / other:.2f} |")


def in_pytorch(case):
    import torch

    import opdock.torch  # noqa: F401

    # Both sides read NumPy's memory, which unlike PyTorch's is in huge pages.
    operands, einsum = list(map(torch.from_numpy, case.operands())), torch.ops.opdock.einsum
    return lambda: einsum(operands, case.equation)


def main():
    parser = harness.arguments(__doc__)
    parser.add_argument("--only", choices=["calls", "einsum"])
    options = parser.parse_args()
    print(harness.describe_machine(), end="\n\n")
    if options.only != "calls":
        peers = {"in PyTorch": in_pytorch, "from NumPy": in_opdock}
        harness.print_table(harness.measure(CASES, peers, options))
        print()
    if options.only != "einsum":
        time_calls(5 * options.rounds)


if __name__ == "__main__":
    main()
