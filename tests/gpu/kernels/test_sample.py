from pathlib import Path

import pytest


@pytest.fixture(scope="module", autouse=True)
def _sample(runtime, emulator, stage):
    folder = Path(emulator, "plugins") if emulator else stage.parent / "tests/gpu"
    runtime.load(folder / "rms_norm.so")
    runtime.load(folder / "functor.so")


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("shape", [(1,), (0, 4), (5, 31), (2, 3, 700)])
def test_rms_norm_agrees_with_its_own_cpu_kernel(check, draw, dtype, shape):
    check("sample.rms_norm", draw.tensor(shape, dtype), draw.tensor(shape[-1:], dtype), 1e-3)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64"])
@pytest.mark.parametrize("shapes", [[(0, 4), (4,)], [(5, 1), (31,)], [(2, 3, 700)] * 2])
def test_a_functor_agrees_with_its_own_cpu_kernel(check, draw, dtype, shapes):
    check("functor.swiglu", *(draw.tensor(shape, dtype) for shape in shapes))
