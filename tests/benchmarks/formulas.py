"""Ops from formulas in PyTorch, beside the same formula under torch.compile and in eager mode."""

from dataclasses import dataclass

import harness

SOURCE = """
#include <opdock/elementwise.h>
using namespace opdock::math;
OPDOCK_PLUGIN(formulas, "1.0.0", p) {
  p.elementwise("swiglu(Tensor a, Tensor b) -> Tensor(out)",
                [](auto a, auto b) { return a * sigmoid(a) * b; });
  p.elementwise("geglu(Tensor a, Tensor b) -> Tensor(out)",
                [](auto a, auto b) { return 0.5 * a * (1 + erf(a * 0.7071067811865476)) * b; });
  p.elementwise("mish(Tensor x) -> Tensor(out)", [](auto x) { return x * tanh(log1p(exp(x))); });
  p.elementwise("snake(Tensor x, Tensor alpha) -> Tensor(out)",
                [](auto x, auto alpha) { return x + pow(sin(alpha * x), 2) / (1 + abs(alpha)); });
  p.elementwise("relu2(Tensor x) -> Tensor(out)", [](auto x) { return pow(max(x, 0), 2); });
}
"""


@dataclass
class Case:
    op: str
    shapes: list[tuple[int, ...]]
    dtype: str
    has_gradient: bool

    @property
    def name(self):
        return f"{self.op}({', '.join('x'.join(map(str, shape)) for shape in self.shapes)})"


def written_in_pytorch(op):
    from torch.nn import functional

    return {
        "swiglu": lambda a, b: functional.silu(a) * b,
        "geglu": lambda a, b: functional.gelu(a) * b,
        "mish": functional.mish,
        "snake": lambda x, alpha: x + (alpha * x).sin() ** 2 / (1 + alpha.abs()),
        "relu2": lambda x: x.relu() ** 2,
    }[op]


def call_of(case, function):
    import torch

    torch.manual_seed(0)
    dtype = getattr(torch, case.dtype)
    inputs = [torch.randn(s, dtype=dtype, requires_grad=case.has_gradient) for s in case.shapes]
    if not case.has_gradient:
        return lambda: function(*inputs)
    out_grad = torch.randn(case.shapes[0], dtype=dtype)
    return lambda: torch.autograd.grad(function(*inputs), inputs, out_grad)


def in_opdock(case):
    import torch

    import opdock.torch

    opdock.compile(SOURCE)
    return call_of(case, getattr(torch.ops.formulas, case.op))


def compiled(case):
    import torch

    torch.compiler.reset()
    return call_of(case, torch.compile(written_in_pytorch(case.op), dynamic=False))


def eager(case):
    return call_of(case, written_in_pytorch(case.op))


def main():
    options = harness.arguments(__doc__, rounds=9).parse_args()
    print(f"{harness.describe_machine('torch')}, {options.threads} threads")
    shape = (512, 1536)
    shapes = [("swiglu", [each] * 2) for each in [(64, 1536), shape, (2048, 2048)]]
    shapes += [("geglu", [shape] * 2), ("mish", [shape]), ("snake", [shape, shape[1:]])]
    shapes += [("relu2", [shape])]
    peers = {"opdock": in_opdock, "torch.compile": compiled, "eager": eager}
    for dtype in ("float32", "bfloat16"):
        for has_gradient in (False, True):
            print(f"\n{dtype}, {'with the gradient' if has_gradient else 'forward'}\n")
            cases = [Case(op, own, dtype, has_gradient) for op, own in shapes]
            harness.print_table(harness.measure(cases, peers, options, harness.TOLERANCES[dtype]))


if __name__ == "__main__":
    main()
