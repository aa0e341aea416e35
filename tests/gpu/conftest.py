"""Holds the cuda plugin against the reference kernels.

Without a GPU these tests skip. With --emulator they run the same sources on the CPU, which
tests/plugins/cuda/test_emulated.py does; that says nothing of a real GPU.
"""

import ctypes
import os
import random
import shutil
import warnings
import zlib
from pathlib import Path

import numpy as np
import pytest

import opdock

# Of the largest value in a result, as sums cancel. A test that takes `dtype` runs for the floats.
TOLERANCES = {
    "float16": 2e-3,
    "bfloat16": 1.6e-2,
    "float32": 1e-5,
    "float64": 1e-12,
    "complex64": 1e-5,
    "complex128": 1e-12,
}


def pytest_addoption(parser):
    parser.addoption("--emulator", metavar="FOLDER", help="run on the emulated GPU that is there")


def pytest_generate_tests(metafunc):
    marks = metafunc.definition.iter_markers("parametrize")
    if "dtype" in metafunc.fixturenames and not any("dtype" in mark.args[0] for mark in marks):
        metafunc.parametrize("dtype", [name for name in TOLERANCES if "float" in name])


@pytest.fixture(scope="session")
def emulator(request):
    """The folder of the emulated GPU, or None on a real one."""
    return request.config.getoption("--emulator", None)


@pytest.fixture(scope="session")
def plugin(emulator, stage):
    file = Path(emulator or stage / "lib/opdock", "plugins/cuda.so")
    if not file.exists():
        pytest.skip("the cuda plugin is not built")
    return file


@pytest.fixture(scope="session")
def runtime(plugin, stage, tmp_path_factory):
    """With the reference kernels, which serve tensors on the CPU, and the cuda plugin."""
    reference = tmp_path_factory.mktemp("reference")
    shutil.copy(stage / "lib/opdock/plugins/standard.so", reference)
    runtime = opdock.Runtime([reference], threads=min(4, os.cpu_count()), isolated=True)
    runtime.load(plugin)
    try:
        runtime.ops.full([], 0, place="cuda")
    except opdock.Error as error:
        if error.code != "not_found":
            raise
        pytest.skip(str(error).removeprefix("full: "))
    return runtime


@pytest.fixture(scope="session")
def ops(runtime):
    return runtime.ops


@pytest.fixture(scope="session")
def cudart(runtime, emulator):
    """The CUDA runtime, for ctypes."""
    return ctypes.CDLL(
        str(Path(emulator, "libcuda_emulator.so")) if emulator else "libcudart.so.13"
    )


@pytest.fixture(autouse=True)
def _on_a_gpu(runtime):
    """Skips every test here where there is none, and fails a call that falls back to the CPU."""
    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".*runs on the CPU", opdock.Warning)
        yield


def each_tensor(function, value):
    if isinstance(value, list | tuple):
        return type(value)(each_tensor(function, item) for item in value)
    if isinstance(value, dict):
        return {name: each_tensor(function, item) for name, item in value.items()}
    return function(value) if isinstance(value, opdock.Tensor | np.ndarray) else value


def leaves(value):
    found = []
    each_tensor(found.append, value)
    return found


class DLTensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device", ctypes.c_int32 * 2),
        ("rank", ctypes.c_int32),
        ("dtype", ctypes.c_uint32),
        ("shape", ctypes.c_void_p),
        ("strides", ctypes.c_void_p),
        ("byte_offset", ctypes.c_uint64),
    )


def element_size(dtype):
    return 2 if dtype == "bfloat16" else np.dtype(dtype).itemsize


def as_strided(flat, shape, strides, offset):
    """A view of a tensor on any device, made by editing its DLPack description."""
    capsule = flat.__dlpack__()
    address = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
        ("PyCapsule_GetPointer", ctypes.pythonapi)
    )
    description = DLTensor.from_address(address(capsule, b"dltensor"))
    numbers = np.array([shape, strides], np.int64)
    description.rank, description.byte_offset = len(shape), offset * element_size(flat.dtype)
    description.shape, description.strides = numbers[0].ctypes.data, numbers[1].ctypes.data
    return opdock.Tensor(capsule)


class Draw(random.Random):
    """Seeded shapes and tensors, on the CPU."""

    def __init__(self, seed, runtime):
        super().__init__(seed)
        self.runtime = runtime
        self.numbers = np.random.default_rng(seed)

    def shapes(self, count=4, min_rank=0):
        """The smallest, an empty one, one of several blocks, and random ones."""
        yield from [(1,) * min_rank, (3, 0, 2), (3, 37, 48)]
        for _ in range(count):
            rank = self.randint(max(min_rank, 1), 4)
            yield tuple(self.choice([1, 2, 3, 5, 8, 17]) for _ in range(rank))

    def tensor(self, shape, dtype="float32"):
        if dtype in TOLERANCES:
            values = self.numbers.standard_normal((2, *shape))
            values = values[0] + 1j * values[1] if "complex" in dtype else values[0]
        else:
            low, high = (0, 2) if dtype == "bool" else (0 if "uint" in dtype else -100, 100)
            values = self.numbers.integers(low, high, shape)
        return opdock.Tensor(np.asarray(values)).to(dtype=dtype, runtime=self.runtime)

    def view(self, flat, shape, strides, offset=0):
        """A copy of a vector on the GPU, seen with those strides."""
        return as_strided(flat.to("cuda", runtime=self.runtime), shape, strides, offset)

    def on_gpu(self, tensor):
        """A copy: row-major, or out of alignment, or permuted, reversed and with gaps."""
        tensor = opdock.Tensor(tensor)
        copy = tensor.to("cuda", runtime=self.runtime)
        style = self.choice(["plain", "plain", "shifted", "strided"])
        if style == "plain" or tensor.lod or tensor.rows is not None or 0 in tensor.shape:
            return copy
        axes = list(range(tensor.ndim))
        strides, size, offset = [0] * tensor.ndim, 1, 1
        for axis in self.sample(axes, len(axes)) if style == "strided" else axes[::-1]:
            step = self.choice([1, 1, 1, -1, 2]) if style == "strided" else 1
            strides[axis] = size * step
            offset += (tensor.shape[axis] - 1) * max(-strides[axis], 0)
            size *= tensor.shape[axis] * abs(step)
        ops = self.runtime.ops
        gap = np.nan if tensor.dtype in TOLERANCES else 1
        flat = opdock.Tensor(ops.full([size + 1], gap, tensor.dtype, "cuda"))
        return ops.cast(copy, tensor.dtype, out=as_strided(flat, tensor.shape, strides, offset))


@pytest.fixture
def draw(request, runtime):
    return Draw(zlib.crc32(request.node.name.encode()), runtime)


@pytest.fixture(scope="session")
def fetch(runtime):
    """fetch(tensor) is its values as a NumPy array, in double precision unless they are exact."""

    def run(tensor):
        tensor = opdock.Tensor(tensor).to("cpu", runtime=runtime)
        if tensor.dtype in TOLERANCES:
            wide = "complex128" if "complex" in tensor.dtype else "float64"
            tensor = tensor.to(dtype=wide, runtime=runtime)
        return tensor.to_dense().numpy()

    return run


@pytest.fixture(scope="session")
def assert_close(fetch):
    """assert_close(results on the GPU, those on the CPU, text), at `slack` times the tolerance."""

    def run(actual, expected, about="", slack=1):
        for index, pair in enumerate(zip(leaves(actual), leaves(expected), strict=True)):
            found, wanted = map(opdock.Tensor, pair)
            where = f"result {index} of {about}"
            assert found.device.startswith("cuda"), where
            assert (found.dtype, found.lod, found.height) == (
                wanted.dtype,
                wanted.lod,
                wanted.height,
            ), where
            tolerance = slack * TOLERANCES.get(found.dtype, 0)
            found, wanted = fetch(found), fetch(wanted)
            if tolerance == 0:
                np.testing.assert_array_equal(found, wanted, where, strict=True)
            else:
                limit = tolerance * np.abs(wanted[np.isfinite(wanted)]).max(initial=1)
                np.testing.assert_allclose(found, wanted, 0, limit, err_msg=where, strict=True)

    return run


@pytest.fixture
def check(ops, draw, assert_close):
    """check(name, *args, **attributes) calls an op on the GPU and on the CPU, and compares.

    Tensors are given on the CPU, and get random strides on the GPU. With `gradient` it compares the
    pullbacks too. `slack` multiplies the tolerance: 0 for an op that only moves elements.
    """

    def run(name, *args, gradient=True, slack=1, **keywords):
        op = ops[name]
        moved, moved_keywords = each_tensor(draw.on_gpu, (args, keywords))
        summary = each_tensor(lambda t: (t.dtype, t.shape, t.strides), (moved, moved_keywords))
        about = f"{name}{summary}"
        if not gradient:
            assert_close(op(*moved, **moved_keywords), op(*args, **keywords), about, slack)
            return
        found, pullback = opdock.vjp(op, *moved, **moved_keywords)
        wanted, reference = opdock.vjp(op, *args, **keywords)
        assert_close(found, wanted, about, slack)
        seeds = each_tensor(lambda out: draw.tensor(out.shape, opdock.Tensor(out).dtype), wanted)
        seeds = seeds if isinstance(seeds, tuple) else (seeds,)
        gradients = pullback(*each_tensor(draw.on_gpu, seeds))
        assert_close(gradients, reference(*seeds), f"the gradient of {about}", max(slack, 1))

    return run
