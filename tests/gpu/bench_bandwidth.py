"""The ops that memory bounds, as a share of the bandwidth of a device-to-device copy.

An op is counted as reading each input and writing each output once.
"""

import re
import sys
from statistics import geometric_mean

import timing
import torch
from torch.nn import functional

import opdock

TARGET = 0.85
WIDTH = 4096


def cases(x, y, row):
    """By name: the inputs, opdock's call and PyTorch's."""
    ops = opdock.ops
    other = torch.bfloat16 if x.dtype == torch.float32 else torch.float32
    heads = x.view(-1, 8, 32, WIDTH // 32)
    return {
        "add": ([x, y], lambda: ops.add(x, y), lambda: x + y),
        "add a row": ([x, row], lambda: ops.add(x, row), lambda: x + row),
        "scale": ([x], lambda: ops.scale(x, 0.5), lambda: x * 0.5),
        "relu": ([x], lambda: ops.relu(x), x.relu),
        "silu": ([x], lambda: ops.silu(x), lambda: functional.silu(x)),
        "gelu": ([x], lambda: ops.gelu(x), lambda: functional.gelu(x)),
        "greater_than": ([x, y], lambda: ops.greater_than(x, y), lambda: x > y),
        "cast": ([x], lambda: ops.cast(x, other), lambda: x.to(other)),
        "transpose": ([x], lambda: ops.transpose(x, [1, 0]), lambda: x.T.contiguous()),
        "transpose heads": (
            [x],
            lambda: ops.transpose(heads, [0, 2, 1, 3]),
            lambda: heads.transpose(1, 2).contiguous(),
        ),
        "concat": ([x, y], lambda: ops.concat([x, y], 1), lambda: torch.cat([x, y], 1)),
        "sum of rows": ([x], lambda: ops.sum(x, [1]), lambda: x.sum(1)),
        "sum of columns": ([x], lambda: ops.sum(x, [0]), lambda: x.sum(0)),
        "softmax": ([x], lambda: ops.softmax(x, -1), lambda: x.softmax(-1)),
        "layer_norm": (
            [x],
            lambda: ops.layer_norm(x, row, row),
            lambda: functional.layer_norm(x, [WIDTH], row, row),
        ),
    }


def measure(dtype, options, failures):
    """Prints a row for each case, and yields opdock's shares."""
    rows = max(round(options.megabytes * 1e6 / dtype.itemsize / WIDTH / 64), 1) * 64
    x, y = torch.randn(2, rows, WIDTH, dtype=dtype, device=options.device)
    target = torch.empty_like(x)
    for name, (inputs, ours, theirs) in cases(x, y, y[0]).items():
        if not re.search(options.pattern, name):
            continue
        try:
            result = ours()
            timing.require_agreement(result, theirs())
            calls = {"opdock": ours, "PyTorch": theirs, "copy": lambda: target.copy_(x)}
            times = timing.median_times(calls, options)
        except (opdock.Error, ArithmeticError, RuntimeError) as error:
            failures.append(f"{name} in {dtype}: {error}")
            continue
        moved = sum(tensor.nbytes for tensor in [*inputs, result])
        limit = 2 * x.nbytes / times["copy"]
        share, their_share = (moved / times[peer] / limit for peer in ("opdock", "PyTorch"))
        print(f"| {name} | {dtype} | {share:.0%} | {their_share:.0%} | {limit / 1e9:.0f} GB/s |")
        yield share


def main():
    options = timing.parse_options(__doc__)
    print("\n| Op | Dtype | opdock | PyTorch | The copy |\n|---|---|---:|---:|---:|")
    failures = []
    shares = [s for d in (torch.float32, torch.bfloat16) for s in measure(d, options, failures)]
    print(*failures, sep="\n")
    if shares:
        print(
            f"{geometric_mean(shares):.0%} of a copy in geometric mean, and at least "
            f"{min(shares):.0%}; the target is {TARGET:.0%}"
        )
    sys.exit(bool(failures))


if __name__ == "__main__":
    main()
