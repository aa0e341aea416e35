"""Writes the folder of the release that is built now: its headers, its names and stored files."""

import pickle
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import jax
import ml_dtypes
import numpy as np

import opdock
import opdock.jax

HERE = Path(__file__).resolve().parent
HAND_WRITTEN = ["audio.yaml", "kernels.cc", "config.ini", "model.textproto"]


def output(*command):
    return subprocess.check_output(command, text=True)


def store_plugin_and_lock(folder):
    flags = ["-std=c++17", "-Os", "-s", "-shared", "-fPIC"]
    flags += shlex.split(output("opdock", "config", "--cflags"))
    source = "samples/scale_rows/scale_rows.cc"
    subprocess.run(
        ["c++", *flags, source, "-o", folder / "demo.so"], cwd=HERE.parents[1], check=True
    )
    # The search path names this machine's compiler. Removing it alone would leave its text.
    output("patchelf", "--set-rpath", "", folder / "demo.so")
    output("patchelf", "--remove-rpath", folder / "demo.so")
    output("opdock", "lock", "--isolated", "-p", folder / "demo.so", "-o", folder / "opdock.lock")


def store_jax_export(folder):
    """Attributes of several types, a list, a symbolic size and a gradient."""
    ops = opdock.jax.ops

    def model(x):
        joined = ops.concat([x, ops.scale(x, 2.0, bias=1.0)], axis=1)
        return ops.sum(ops.einsum([joined, joined], "bi,bj->ij"), axis=[0])

    # Otherwise the export holds the path of this file.
    jax.config.update("jax_traceback_in_locations_limit", 0)
    x = jax.ShapeDtypeStruct(jax.export.symbolic_shape("batch, 3"), np.float32)
    (folder / "export.jax").write_bytes(jax.export.export(jax.jit(model))(x).serialize(vjp_order=1))


def store_tensors(folder):
    values = np.arange(6, dtype=np.float32).reshape(3, 2)
    tensors = {
        "lod": opdock.Tensor(values, lod=[[0, 1, 3]]),
        "selected rows": opdock.Tensor(values, rows=[4, 0, 4], height=5),
        "layout": opdock.Tensor(values.reshape(1, 3, 2, 1), layout="NHWC"),
        "bfloat16 constant": opdock.constant(values.astype(ml_dtypes.bfloat16)),
    }
    (folder / "tensors.pickle").write_bytes(pickle.dumps(tensors))


def freeze():
    previous = max(
        HERE.glob("[0-9]*"), key=lambda path: [int(part) for part in path.name.split(".")]
    )
    folder = HERE / opdock.__version__
    folder.mkdir()
    shutil.copytree(
        Path(output("opdock", "config", "--prefix").strip(), "include"), folder / "include"
    )
    # The manual does not show the ops that only serve mappings.
    names = output(sys.executable, HERE / "surface.py").splitlines(keepends=True)
    (folder / "surface.txt").write_text("".join(n for n in names if not n.startswith("op compat.")))
    for name in HAND_WRITTEN:
        shutil.copy(previous / name, folder)
    store_plugin_and_lock(folder)
    store_jax_export(folder)
    store_tensors(folder)


if __name__ == "__main__":
    freeze()
