"""How an einsum would be computed."""

from __future__ import annotations

import json
from dataclasses import dataclass
from typing import Any

import numpy

from opdock._attributes import require_equation
from opdock._runtime import Runtime, given_or_default


@dataclass(frozen=True, kw_only=True)
class EinsumStep:
    """One contraction. Operands are numbered from 0, and each step's result takes the next number.

    `equation` leaves out the axes of size 1 and those that are broadcast, and calls the axes of an
    ellipsis <0>, <1> and so on.
    """

    __module__ = "opdock"

    operands: tuple[int, ...]
    equation: str
    multiply_adds: int
    result_bytes: int
    kernel: str


@dataclass(frozen=True, kw_only=True, repr=False)
class EinsumPath:
    """The steps of an einsum. It prints as a table.

    `peak_bytes` is the extra memory that the steps need. It does not count the operands, the
    result, or copies of either in the dtype of the arithmetic.
    """

    __module__ = "opdock"

    steps: tuple[EinsumStep, ...]
    peak_bytes: int

    @property
    def multiply_adds(self) -> int:
        """The cost of all steps together."""
        return sum(step.multiply_adds for step in self.steps)

    def __repr__(self) -> str:
        rows = [("operands", "equation", "multiply-adds", "result bytes", "kernel")]
        for step in self.steps:
            operands = ", ".join(map(str, step.operands))
            counts = f"{step.multiply_adds:,}", f"{step.result_bytes:,}"
            rows.append((operands, step.equation, *counts, step.kernel))
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        layout = "{{:<{}}}  {{:<{}}}  {{:>{}}}  {{:>{}}}  {{}}".format(*widths)
        total = f"{self.multiply_adds:,} multiply-adds; at most {self.peak_bytes:,} temporary bytes"
        return "\n".join([*(layout.format(*row) for row in rows), total])


def einsum_path(equation: str, /, *operands: Any, runtime: Runtime | None = None) -> EinsumPath:
    """Plans `einsum(equation, *operands)`, and returns its steps without running them.

    The plan depends on the operands' shapes, strides and dtypes, and on the runtime's plugins and
    threads. No element is read.
    """
    require_equation(equation, "einsum_path")
    text = given_or_default(runtime).ops["einsum_path"](operands, equation)
    plan = json.loads(numpy.from_dlpack(text, device="cpu").tobytes())
    steps = (EinsumStep(**{**step, "operands": tuple(step["operands"])}) for step in plan["steps"])
    return EinsumPath(steps=tuple(steps), peak_bytes=plan["peak_bytes"])
