"""einsum against torch.einsum, on the CPU benchmark's cases grown to fill a GPU.

Results are row-major, and neither library uses TF32.
"""

import dataclasses
import math
import re
import sys
from statistics import geometric_mean

import harness
import timing
import torch
from _einsum_cases import CASES

import opdock

TARGET = 1.3
SMALLEST_GROWING_SIZE = 16  # Below it lie counts such as heads, and the sides of tiny matrices.


def grown(case, elements):
    """Doubles one label after another, the longest first, until the tensors are large enough."""
    sizes = dict(case.sizes)
    terms = re.split(",|->", case.equation)
    labels = [label for label in sizes if sizes[label] >= SMALLEST_GROWING_SIZE]
    labels.sort(key=sizes.get, reverse=True)
    while labels and sum(math.prod(map(sizes.get, term)) for term in terms) < elements:
        sizes[labels[0]] *= 2
        labels = [*labels[1:], labels[0]]
    return dataclasses.replace(case, sizes=sizes)


def measure(case, dtype, options):
    operands = [
        torch.randn([case.sizes[label] for label in term], dtype=dtype, device=options.device)
        for term in case.equation.split("->")[0].split(",")
    ]
    calls = {
        "opdock": lambda: opdock.einsum(case.equation, *operands),
        "PyTorch": lambda: torch.einsum(case.equation, *operands).contiguous(),
    }
    timing.require_agreement(calls["opdock"](), calls["PyTorch"]())
    return harness.Result(case, timing.median_times(calls, options))


def main():
    options = timing.parse_options(__doc__)
    print(f"PyTorch has opt_einsum: {torch.backends.opt_einsum.is_available()}")
    torch.set_float32_matmul_precision("highest")
    cases = [grown(c, options.megabytes * 1e6 / 4) for c in CASES]
    failures, means = [], []

    def results(dtype):
        for case in cases:
            try:
                if re.search(options.pattern, case.name):
                    yield measure(case, dtype, options)
            except (opdock.Error, ArithmeticError, RuntimeError) as error:
                failures.append(f"{case.name} in {dtype}: {error}")

    for dtype in (torch.float32, torch.bfloat16):
        print(f"\n{dtype}\n")
        if done := harness.print_table(results(dtype)):
            means.append(f"{geometric_mean(map(harness.speedup, done)):.2f} in {dtype}")
    print(*failures, sep="\n")
    print(f"ratio to PyTorch {', '.join(means)}; the target is {TARGET}")
    sys.exit(bool(failures))


if __name__ == "__main__":
    main()
