"""Valid calls of every standard op, from the `example` properties in its YAML.

The tests that must cover all standard ops draw on these, so a new op needs no entry in any of them.
docs/reference/checks.md gives the language of examples and ranges.
"""

import dataclasses
import functools
import math
import re

import numpy as np

import opdock

# Replacements that turn an example into the keyword arguments of a Python call.
TO_PYTHON = [
    (r"\b((?:bool|u?int|b?float|complex)\d*)\[(.*?)\]", r"Tensor('\1', [\2])"),
    (r" lod \{(.*?)\}", r".with_lod([\1])"),
    (r" rows \{(.*?)\} of (\d+)", r".with_rows([\1], \2)"),
    (r"\) \{(.*?)\}", r").with_elements([\1])"),
    (r"DataType::(\w+)", r"'\1'.lower()"),
    (r"\{", "["),
    (r"\}", "]"),
]
CONSTANTS = {"true": True, "false": False, "INFINITY": math.inf, "NAN": math.nan}


@dataclasses.dataclass(frozen=True)
class TensorExample:
    dtype: str
    shape: list
    lod: tuple = ()
    rows: list | None = None
    height: int | None = None
    elements: list | None = None
    bounds: tuple | None = None  # from the op's `range`

    def with_lod(self, level):
        return dataclasses.replace(self, lod=(*self.lod, level))

    def with_rows(self, rows, height):
        return dataclasses.replace(self, rows=rows, height=height)

    def with_elements(self, elements):
        return dataclasses.replace(self, elements=elements)

    @property
    def is_dense(self):
        return not self.lod and self.rows is None

    def values(self, random, dtype):
        """Floats are odd multiples of 1/64, so sums of them are exact.

        No two in a small tensor are equal and none is 0, since max and relu have no derivative
        there.
        """
        kind, size = np.dtype(dtype).kind, math.prod(self.shape)
        if self.elements is not None:
            numbers = np.array(self.elements)
            is_pairs = self.dtype.startswith("complex")
            return numbers[::2] + 1j * numbers[1::2] if is_pairs else numbers
        if kind not in "fc":
            low, high = self.bounds or (0, 1 if kind == "b" else 9)
            return random.integers(max(low, -99), min(high, 99), size, endpoint=True)
        choices = np.arange(-127, 128, 2) / 64
        if self.bounds:
            choices = choices[(self.bounds[0] < choices) & (choices < self.bounds[1])]
            choices = choices if choices.size else np.linspace(*np.clip(self.bounds, -1e3, 1e3), 64)
        real, imaginary = (random.choice(choices, size, size > choices.size) for _ in range(2))
        return real + 1j * imaginary if kind == "c" else real

    def make(self, random, floats):
        dtype = self.dtype
        if floats and "float" in dtype:
            dtype = floats
        elif floats == "float64" and "complex" in dtype:
            dtype = "complex128"
        array = self.values(random, dtype).astype(dtype).reshape(self.shape)
        if self.rows is not None:
            return opdock.Tensor(array, rows=self.rows, height=self.height)
        return opdock.Tensor(array, lod=self.lod) if self.lod else array


@dataclasses.dataclass(frozen=True)
class Example:
    name: str  # of the op
    text: str
    given: dict  # all of the op's arguments by name, with a TensorExample for each tensor

    def __str__(self):
        return f"{self.name}({self.text})"

    @property
    def tensors(self):
        lists = (value if isinstance(value, list) else [value] for value in self.given.values())
        return [item for items in lists for item in items if isinstance(item, TensorExample)]

    @property
    def is_dense(self):
        """Whether an engine without LoD and selected rows can make the call and take its gradient.

        The attribute `sparse` asks for a gradient in selected rows.
        """
        return all(tensor.is_dense for tensor in self.tensors) and not self.given.get("sparse")

    def arguments(self, floats=None, random=0):
        """Positional arguments. Dense tensors are NumPy arrays.

        `floats` replaces the dtype of each float tensor. `random` is a seed or a NumPy generator.
        """
        random = np.random.default_rng(random)

        def make(value):
            if isinstance(value, list):
                return [make(item) for item in value]
            return value.make(random, floats) if isinstance(value, TensorExample) else value

        return [make(value) for value in self.given.values()]


def describe(name):
    return opdock.ops[name]._handle.describe()


def derivative_count(name):
    """How many times the op can be differentiated."""
    backward = describe(name).backward
    return 1 + derivative_count(backward) if backward else 0


def parse(info, text):
    code = text
    for pattern, replacement in TO_PYTHON:
        code = re.sub(pattern, replacement, code)
    given = {arg.name: arg.default for arg in info.args}
    given |= eval(f"dict({code})", {"Tensor": TensorExample, **CONSTANTS})

    def evaluate(end):
        end = end.replace(".dims()", ".shape").replace(".size()", ".__len__()")
        return eval(end, dict(CONSTANTS), given)

    ranges = ", ".join(value for key, value in info.properties if key == "range")
    for name, *ends in re.findall(r"(\w+): ([^,]+) to ([^,]+)", ranges):
        if isinstance(given[name], TensorExample):
            given[name] = dataclasses.replace(given[name], bounds=tuple(map(evaluate, ends)))
    return Example(info.name, text, given)


def is_accepted(example):
    try:
        opdock.ops[example.name](*example.arguments())
    except opdock.Error:
        return False
    return True


def standard_forward_ops():
    infos = [describe(name) for name in opdock.ops]
    backward = {info.backward for info in infos}
    return {i.name: i for i in infos if i.plugin == "standard" and i.name not in backward}


@functools.cache
def standard_examples():
    """The examples of each forward op. An in-place variant gets those of its op that it accepts."""
    forward, examples = standard_forward_ops(), []
    for name, info in forward.items():
        own = [parse(info, text) for key, text in info.properties if key == "example"]
        is_variant = name.endswith("_") and name[:-1] in forward
        examples += filter(is_accepted, own) if is_variant else own
    return examples
