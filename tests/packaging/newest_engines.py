"""The wheel beside PyPI's newest engines. Only `./dev test --wheel` runs this, and CI does not."""

import re
import shutil
import sys
from pathlib import Path

import pytest

from dev import installer
from dev.checkout import SHARED_STATE

# The oldest Python that the wheel serves, and the newest that the README's engines have wheels for.
ENGINES = {
    "3.12": ["torch", "jax", "onnxruntime", "paddle"],
    "3.14": ["torch", "jax", "onnxruntime"],
}


@pytest.fixture(scope="module", params=ENGINES)
def version(request):
    return request.param


@pytest.fixture(scope="module")
def user(new_user, package, root, version):
    prefix = SHARED_STATE / "pythons" / version
    installer.install(prefix, [f"python {version}.*", "python-gil"])
    user = new_user("venv/bin")
    user.variables["PATH"] += f":{sys.prefix}/bin"  # for a system that has no compiler
    user.run(prefix / "bin/python", "-m", "venv", "venv")
    # One at a time, so that no engine holds another back to an older release.
    for name in [*reversed(ENGINES[version]), "onnxscript"]:
        user.pip("install", "--no-compile", name.replace("paddle", "paddlepaddle"))
    user.pip("install", package("opdock-*.whl"))
    listed = re.findall(r"^(?:torch|jax|onnxruntime|paddlepaddle)==.*", user.pip("freeze"), re.M)
    print(f"\nPython {version}:", *listed)
    shutil.copytree(root / "samples", user.home / "samples")
    yield user
    shutil.rmtree(user.home)


def test_the_readme_runs_as_it_is_written(user, root):
    blocks = re.findall(r"```sh\n(.*?)```", (root / "README.md").read_text(), re.DOTALL)
    script = "".join(block for block in blocks if not block.startswith("./dev"))
    user.run("bash", "-ec", script, quiet=False)
    printed = user.run("python", "samples/scale_rows/in_engines.py", quiet=False)
    assert printed.splitlines() == [
        "NumPy [1. 2. 3. 4. 5. 6.]",
        "PyTorch [4. 4. 4. 4. 4. 4.]",
        "JAX [4. 4. 4. 4. 4. 4.]",
        "ONNX Runtime [1. 2. 3. 4. 5. 6.]",
    ]


def test_the_fast_kernels_serve_beside_each_engine_whichever_comes_first(user, version):
    script = Path(__file__).with_name("beside_engine.py")
    for engine in ENGINES[version]:
        user.run("python", script, "opdock", engine, quiet=False)
        user.run("python", script, engine, "opdock", quiet=False)
