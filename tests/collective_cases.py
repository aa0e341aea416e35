"""Calls of the collectives with every rank's input, and what NumPy makes of those inputs.

It needs only NumPy and opdock, so that any job can check its own rank: on MPI, or on GPUs.
"""

import dataclasses
import functools
import itertools

import numpy as np

import opdock

INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
DTYPES = ["bool", *INTEGERS, "float16", "float32", "float64", "complex64", "complex128"]
REDUCERS = {
    "add": lambda parts: functools.reduce(np.add, parts),
    "mean": lambda parts: functools.reduce(np.add, parts) / len(parts),
    "mul": lambda parts: functools.reduce(np.multiply, parts),
    "min": lambda parts: functools.reduce(np.minimum, parts),
    "max": lambda parts: functools.reduce(np.maximum, parts),
    "and": lambda parts: np.all(parts, axis=0),
    "or": lambda parts: np.any(parts, axis=0),
    "square_add": lambda parts: functools.reduce(np.add, [part * part for part in parts]),
}


@dataclasses.dataclass
class Case:
    name: str
    inputs: list  # for each rank of the group
    keywords: dict

    def __str__(self):
        return f"{self.name} of {self.inputs[0].dtype} {self.inputs[0].shape}, {self.keywords}"


def flat_part(whole, size, position):
    length = -(-whole.size // size)
    padded = np.concatenate([whole.ravel(), np.zeros(length * size - whole.size, whole.dtype)])
    return padded[position * length : (position + 1) * length]


def expected(case, position):
    inputs, size, keywords = case.inputs, len(case.inputs), case.keywords
    own = inputs[position]
    if "op" in keywords:
        reduced = np.asarray(REDUCERS[keywords["op"]](inputs)).astype(own.dtype)
        return reduced if "all_reduce" in case.name else flat_part(reduced, size, position)
    match case.name:
        case "replica_sharded_slice":
            return flat_part(own, size, position)
        case "replicated_slice":
            return np.split(own, size, keywords["axis"])[position]
        case "replicated_all_gather":
            join = np.stack if keywords["output_shape"] == "new_axis" else np.concatenate
            return join(inputs, keywords["axis"])
        case "replicated_all_to_all":
            pieces = [np.split(each, size, keywords["split_axis"])[position] for each in inputs]
            return np.concatenate(pieces, keywords["concat_axis"])
    return inputs[keywords["root"]]


def values(random, shape, dtype):
    """Integers take any value, so their sums wrap around. Floats are small and whole."""
    if dtype in INTEGERS:
        limits = np.iinfo(dtype)
        whole = random.integers(limits.min, limits.max, shape, dtype, endpoint=True)
        return np.where(random.random(shape) < 0.2, np.zeros_like(whole), whole)
    real, imaginary = random.integers(-3, 4, (2, *shape))
    return np.asarray(real + 1j * imaginary if "complex" in dtype else real).astype(dtype)


def reductions(size, seed=0):
    """Every reducer on every dtype that has it, with enough elements for vector code."""
    random = np.random.default_rng(seed)
    for op, dtype in itertools.product(REDUCERS, DTYPES):
        kind = np.dtype(dtype).kind
        if (op == "mean" and kind not in "fc") or (op in ("min", "max") and kind == "c"):
            continue
        for name in ("replicated_all_reduce", "replicated_reduce_scatter"):
            yield Case(name, [values(random, (7, 19), dtype) for _ in range(size)], {"op": op})


def shapes(size, seed=0, count=12):
    """Every op on random shapes, empty ones included, and on inputs that are not contiguous."""
    random = np.random.default_rng(seed)
    for _ in range(count):
        rank = int(random.integers(1, 4))
        lengths = random.choice(4, rank, p=[0.05, 0.25, 0.35, 0.35])
        axis, other = map(int, random.integers(-rank, rank, 2))
        even = lengths.copy()
        even[axis] *= size
        for name, shape, keywords in (
            ("replicated_all_reduce", lengths[1:], {"op": "add"}),
            ("replicated_all_reduce_", lengths, {"op": "square_add"}),
            ("replicated_reduce_scatter", lengths, {"op": "max"}),
            ("replicated_reduce_scatter", even, {"op": "add"}),
            ("replica_sharded_slice", lengths, {}),
            ("replicated_slice", even, {"axis": axis}),
            ("replicated_all_gather", lengths, {"axis": axis, "output_shape": "concat"}),
            ("replicated_all_gather", lengths[1:], {"axis": axis, "output_shape": "new_axis"}),
            ("replicated_all_to_all", even, {"split_axis": axis, "concat_axis": other}),
            ("replicated_broadcast", lengths[1:], {"root": int(random.integers(size))}),
            ("replicated_broadcast_", lengths, {"root": size - 1}),
        ):
            dtype = random.choice(["int16", "float16", "float32", "int64"])
            inputs = [values(random, tuple(shape), dtype) for _ in range(size)]
            if random.random() < 0.5:
                inputs = [each.copy("F") for each in inputs]
            yield Case(name, inputs, keywords)


def check(cases, position, group=None, device=None, runtime=opdock.default_runtime):
    """Runs this rank's side of each case, and returns how many there were."""
    count = 0
    for case in cases:
        given = case.inputs[position].copy("K")
        if device is not None:
            given = opdock.Tensor(given).to(device, runtime=runtime)
        result = runtime.ops.collective[case.name](given, group=group, **case.keywords)
        found = opdock.Tensor(result).to("cpu").numpy()
        with np.errstate(over="ignore"):
            wanted = expected(case, position)
        if case.keywords.get("op") == "mean":
            tolerance = 2 * np.finfo(wanted.dtype).eps
            np.testing.assert_allclose(found, wanted, tolerance, 4 * tolerance, strict=True)
        else:
            np.testing.assert_array_equal(found, wanted, str(case), strict=True)
        count += 1
    return count
