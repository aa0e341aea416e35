"""Time and memory at a usual size and at ten times that. Each figure is from a new process."""

import argparse
import ctypes
import itertools
import multiprocessing
import os
import shlex
import subprocess
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import harness
import numpy as np

import opdock

PLACEHOLDER = "plugin_000000"
PLUGIN = f"""
#include <opdock/plugin.h>

void copy(opdock::Context&, opdock::In<float> x, opdock::Out<float> out) {{
  for (int64_t i = 0; i < x.numel(); ++i) out.data()[i] = x.data()[i];
}}

OPDOCK_PLUGIN({PLACEHOLDER}, "1", p) {{
  for (int i = 0; i < OPS; ++i) {{
    const std::string forward = opdock::text("f", i), backward = forward + "_grad";
    p.op((forward + "(Tensor x) -> Tensor(out)").c_str())
        .rule("... -> ...").backward(backward.c_str()).kernel(copy);
    p.op((backward + "(Tensor out_grad) -> Tensor(x_grad)").c_str()).kernel(copy);
  }}
}}
"""


def plugin_directory(root, plugins, ops):
    """Each plugin is the first one's bytes with another name in them."""
    folder = root / f"{plugins}x{ops}"
    if not folder.exists():
        folder.mkdir(0o755)
        flags = shlex.split(subprocess.check_output(["opdock", "config", "--cflags"], text=True))
        command = ["c++", "-std=c++17", "-shared", "-fPIC", *flags, f"-DOPS={ops // 2}", "-xc++"]
        subprocess.run([*command, "-", "-o", root / "a.so"], input=PLUGIN, text=True, check=True)
        for i in range(plugins):
            name = f"plugin_{i:06}"
            image = (root / "a.so").read_bytes().replace(PLACEHOLDER.encode(), name.encode())
            (folder / f"{name}.so").write_bytes(image)
        subprocess.run(["opdock", "list", "--isolated", "-p", folder], capture_output=True)
    return folder


def start(folder):
    x = np.ones(1, np.float32)
    return lambda: opdock.Runtime([folder], isolated=True).ops[f"{PLACEHOLDER}.f0"](x)


def ops_in_a_plugin(root, count):
    return start(plugin_directory(root, 1, count))


def plugins_in_a_directory(root, count):
    return start(plugin_directory(root, count, 2))


def operands_of_einsum(root, count):
    labels = [chr(0x4E00 + i) for i in range(count + 1)]
    equation = ",".join(map("".join, itertools.pairwise(labels)))
    operands = [np.eye(4, dtype=np.float32)] * count
    opdock.einsum("ij,jk", *operands[:2])
    return lambda: opdock.einsum(equation, *operands)


def tensors_in_a_list(root, count):
    parts = [np.ones(16, np.float32)] * count
    opdock.ops.split_with_num(opdock.ops.concat(parts[:2]), 2, 0)
    return lambda: opdock.ops.split_with_num(opdock.ops.concat(parts), count, 0)


JOBS = {
    ops_in_a_plugin: 500,
    plugins_in_a_directory: 50,
    operands_of_einsum: 20,
    tensors_in_a_list: 400,
}


def peak_kib():
    return int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0])


def cost(job, root, count):
    """Milliseconds, and how far the peak of resident memory rises, in KiB."""
    run = job(root, count)
    ctypes.CDLL(None).malloc_trim(0)  # or a small job fits in freed pages, and seems to need none
    Path("/proc/self/clear_refs").write_text("5")  # which resets the peak
    before, started = peak_kib(), time.perf_counter()
    run()
    return 1000 * (time.perf_counter() - started), peak_kib() - before


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5, help="whose median is the result")
    rounds = parser.parse_args().rounds
    print(harness.describe_machine(), end="\n\n")
    print("| Job | Sizes | Time, ms | Growth | Memory, KiB |\n|---|---:|---:|---:|---:|")
    pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1)
    with pool, tempfile.TemporaryDirectory() as root:
        os.environ["XDG_CACHE_HOME"] = f"{root}/cache"
        for job, size in JOBS.items():
            small, large = (
                np.median(
                    [pool.submit(cost, job, Path(root), n).result() for _ in range(rounds)], 0
                )
                for n in (size, 10 * size)
            )
            print(
                f"| {job.__name__.replace('_', ' ').capitalize()} | {size}, {10 * size}"
                f" | {small[0]:.2f}, {large[0]:.2f} | {large[0] / small[0]:.1f}"
                f" | {small[1]:.0f}, {large[1]:.0f} |"
            )


if __name__ == "__main__":
    main()
